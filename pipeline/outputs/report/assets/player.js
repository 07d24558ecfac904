// Shows one video at a time, on the clock of its features. It has no controls of its own.
//
// It has two decks: one on screen, and one that is made ready for what comes next. Its methods only
// say what is wanted, and #apply() then brings the decks into line.
// Its events are "time", "duration" and "state" (playing, speed, muting, loading or a problem).
class Player extends EventTarget {
  static #SLOWEST = 0.25;
  static #FASTEST = 16;
  static #TIMED_STOP_SECONDS = 0.25; // this close to a stop, a timer takes over from the frames' ticks
  static #LOADING_NOTICE_MS = 400;

  #addressOf;
  #deck;
  #spare;
  #notice = document.createElement("div");
  #pictures = new PlayerPictures();
  #video = null;
  #dueSeconds = null; // a seek that the decks have yet to hear of
  #stretch = null; // {start, end, loop}
  #hint = null; // {video, start, end}
  #isSparePrepared = false;
  #isPlaying = false;
  #speed = 1;
  #isMuted = false;
  #isSoundRefused = false;
  #moves = 0; // counts the seeks, so that a step can tell that it was overtaken
  #stepping = Promise.resolve();
  #isApplyDue = false;
  #tick = 0;
  #stop = { timer: 0, seenSeconds: null };
  #loadingTimer = 0;
  #announced = {};

  // addressOf(path, parameters) gives the address of something on the server. It is null offline.
  constructor(container, { addressOf = null } = {}) {
    super();
    this.#addressOf = addressOf;
    [this.#deck, this.#spare] = [new PlayerDeck(addressOf), new PlayerDeck(addressOf)];
    const screen = Object.assign(document.createElement("div"), { className: "player-screen" });
    screen.style.cssText = "position: relative; width: 100%; height: 100%; background: #000";
    for (const deck of [this.#deck, this.#spare]) {
      deck.element.style.cssText = "position: absolute; inset: 0; width: 100%; height: 100%; object-fit: contain";
      deck.addEventListener("change", () => this.#applySoon());
      screen.append(deck.element);
    }
    Object.assign(this.#notice, { className: "player-notice", role: "status" });
    this.#notice.style.cssText = "position: absolute; inset: 0; place-content: center; padding: 1em; text-align: center;"
      + "color: #fff; background: #000a; overflow-wrap: anywhere; pointer-events: none";
    screen.append(this.#notice);
    container.append(screen);
    this.#apply();
  }

  get time() {
    const stop = this.#isPlaying ? this.#stretch?.end : null;
    return Math.min(this.#dueSeconds ?? this.#deck.time, stop ?? Infinity, this.#endSeconds);
  }

  get duration() {
    return (this.#shows(this.#deck, this.#video) ? this.#deck.duration : this.#video?.duration) || 0;
  }

  get isPlaying() { return this.#isPlaying; }

  // Whether the picture at `time` has yet to appear.
  get isLoading() { return Boolean(this.#video) && (this.#dueSeconds !== null || !(this.#deck.isReady || this.problem)); }

  // Why there is no picture, in one line, or "".
  get problem() { return this.#shows(this.#deck, this.#video) ? this.#deck.problem : ""; }

  // The video element that is on screen now.
  get element() { return this.#deck.element; }

  get speed() { return this.#speed; }

  set speed(speed) {
    this.#speed = Math.min(Math.max(speed, Player.#SLOWEST), Player.#FASTEST);
    this.#stop.seenSeconds = null;
    this.#applySoon();
  }

  get isMuted() { return this.#isMuted || this.#isSoundRefused; }

  set isMuted(isMuted) {
    [this.#isMuted, this.#isSoundRefused] = [isMuted, false];
    this.#applySoon();
  }

  // Show a video, paused at its start. It is {name, duration}, with has_file, or offline source and fps.
  open(video) {
    this.#video = video;
    this.#isPlaying = false;
    this.seek(0);
  }

  seek(seconds) {
    this.#stretch = null;
    this.#moves++;
    this.#moveTo(seconds);
  }

  play() {
    if (this.problem || this.time >= this.#stopSeconds - 2 * PLAYER_SLACK_SECONDS) {
      // After a stretch that was played once, the video goes on. After its end, it starts again.
      const goesOn = this.problem || (!this.#stretch?.loop && this.time < this.#endSeconds - 2 * PLAYER_SLACK_SECONDS);
      if (goesOn && !this.problem) this.#stretch = null;
      this.#moveTo(goesOn ? this.time : this.#stretch?.start ?? 0);
    }
    this.#startPlaying();
  }

  pause() {
    if (!this.#isPlaying) return;
    this.#deck.element.pause();
    this.#moveTo(this.time); // the picture may be a frame behind the clock
    this.#isPlaying = false;
  }

  // Play from start to end, once or in a loop, until the next seek(), open() or playStretch().
  playStretch(start, end, { loop = false } = {}) {
    this.seek(start);
    this.#stretch = { start: this.#dueSeconds, end, loop };
    if (end > this.#dueSeconds) this.#startPlaying();
    else this.#isPlaying = false;
  }

  // Pause, and move by so many stored frames. The promise is kept once `time` has moved.
  step(frames) {
    this.pause();
    const moves = this.#moves;
    const isOvertaken = () => moves !== this.#moves || this.#isPlaying;
    this.#stepping = this.#stepping.then(async () => {
      const canStep = () => (this.#addressOf ? this.#dueSeconds === null && this.#deck.steps : !this.isLoading);
      while (this.#video && !(canStep() || this.problem || isOvertaken())) await new Promise((resolve) => setTimeout(resolve, 5));
      if (isOvertaken() || !this.#deck.steps) return;
      const seconds = await this.#deck.steps.timeAfter(this.time, frames).catch(() => this.time);
      if (!isOvertaken()) this.#moveTo(seconds);
    });
    return this.#stepping;
  }

  // Say what comes next, so that it starts at once.
  prepare(video, start, end) {
    this.#hint = { video, start: Math.max(start, 0), end };
    this.#applySoon();
  }

  thumbnailsAddress(video) { return this.#pictureAddress("thumbnails", video); }

  posterAddress(video) { return this.#pictureAddress("poster", video); }

  // Give an image element a video's poster when its turn comes, unless it has left the document.
  showPoster(image, video) {
    if (video.has_file) this.#pictures.showPoster(image, this.posterAddress(video));
  }

  // Return a video's strip of thumbnails as an image, or null. A later call abandons this one.
  async loadThumbnails(video) {
    return video.has_file ? this.#pictures.loadStrip(this.thumbnailsAddress(video)) : null;
  }

  #pictureAddress(kind, video) {
    return this.#addressOf?.(`/media/${kind}`, { video: video.name }) ?? null;
  }

  #shows(deck, video) {
    return Boolean(video) && deck.video?.name === video.name;
  }

  get #stopSeconds() {
    return Math.min(this.#stretch?.end ?? Infinity, this.#endSeconds);
  }

  get #endSeconds() {
    return this.#shows(this.#deck, this.#video) ? this.#deck.endSeconds : Infinity;
  }

  #moveTo(seconds) {
    this.#dueSeconds = Math.min(Math.max(seconds, 0) || 0, this.#endSeconds);
    this.#applySoon();
  }

  #startPlaying() {
    this.#isPlaying = Boolean(this.#video);
    if (navigator.userActivation?.hasBeenActive) this.#isSoundRefused = false;
    this.#applySoon();
  }

  // Calls that follow one another, like open() and playStretch(), so cost one seek.
  #applySoon() {
    if (this.#isApplyDue) return;
    this.#isApplyDue = true;
    queueMicrotask(() => {
      this.#isApplyDue = false;
      this.#apply();
    });
  }

  #apply() {
    if (this.#dueSeconds !== null && this.#video) this.#seekDeck(this.#dueSeconds);
    this.#dueSeconds = null;
    const deck = this.#deck;
    const { element } = deck;
    if (deck.problem) this.#isPlaying = false;
    deck.stopSeconds = this.#stretch?.end ?? Infinity;
    if (element.playbackRate !== this.#speed) element.playbackRate = this.#speed;
    element.muted = this.isMuted;
    element.style.opacity = 1;
    this.#spare.element.style.opacity = 0;
    deck.feed();

    this.#watchForTheStop();
    if (!this.#isPlaying) element.pause();
    else if (element.paused && deck.isReady && this.#dueSeconds === null) this.#startDeck();
    if (this.#hint && (deck.isFed || deck.problem || !deck.video)) this.#takeHint();
    cancelAnimationFrame(this.#tick);
    if (this.#isPlaying) this.#tick = requestAnimationFrame(() => this.#apply());
    this.#showNotice();
    this.#announce();
  }

  #seekDeck(seconds) {
    const isLoaded = (deck) => this.#shows(deck, this.#video) && !deck.problem;
    const isPrepared = isLoaded(this.#spare) && this.#spare.time === seconds && this.#isSparePrepared;
    if (isPrepared || (isLoaded(this.#spare) && !isLoaded(this.#deck))) {
      [this.#deck, this.#spare] = [this.#spare, this.#deck];
      this.#isSparePrepared = false;
      this.#spare.element.pause();
      if (!isLoaded(this.#spare)) this.#spare.unload(); // a long video is slow to open again
    }
    [this.#deck.isHint, this.#spare.isHint] = [false, true];
    this.#deck.stopSeconds = this.#stretch?.end ?? Infinity;
    if (!isLoaded(this.#deck)) this.#deck.load(this.#video, seconds);
    else if (!isPrepared) this.#deck.seek(seconds);
  }

  #takeHint() {
    const { video, start, end } = this.#hint;
    this.#hint = null;
    this.#isSparePrepared = true;
    this.#spare.stopSeconds = end;
    if (!this.#shows(this.#spare, video) || this.#spare.problem) this.#spare.load(video, start);
    else this.#spare.seek(start);
  }

  // Until the person has clicked or pressed a key, a browser may refuse to play with sound.
  #startDeck() {
    const { isMuted } = this;
    this.#deck.play().catch((error) => {
      if (error.name !== "NotAllowedError") return; // a pause or another video came first
      if (isMuted) this.#isPlaying = false;
      else this.#isSoundRefused = true;
      this.#applySoon();
    });
  }

  // At 16 times the speed, a quarter of a second passes between two ticks, so the stop is timed.
  #watchForTheStop() {
    const { element, time, isReady } = this.#deck;
    const isRunning = this.#isPlaying && isReady && !element.paused && element.readyState >= HTMLMediaElement.HAVE_FUTURE_DATA;
    if (isRunning && time === this.#stop.seenSeconds) return; // a browser's clock moves in jerks
    clearTimeout(this.#stop.timer);
    const hasMoved = this.#stop.seenSeconds !== null;
    this.#stop.seenSeconds = isRunning ? time : null;
    const leftSeconds = (this.#stopSeconds - time) / this.#speed;
    if (this.#isPlaying && isReady && (leftSeconds <= 0 || element.ended)) {
      this.#reachTheStop();
    } else if (isRunning && hasMoved && leftSeconds < Player.#TIMED_STOP_SECONDS) {
      this.#stop.timer = setTimeout(() => this.#reachTheStop(), 1000 * leftSeconds);
    }
  }

  #reachTheStop() {
    const stop = Math.min(this.#stopSeconds, this.#deck.element.ended ? this.#deck.element.duration : Infinity);
    this.#deck.element.pause();
    this.#isPlaying = Boolean(this.#stretch?.loop) && this.#stretch.start < stop - 2 * PLAYER_SLACK_SECONDS;
    this.#moveTo(this.#isPlaying ? this.#stretch.start : stop);
  }

  #showNotice() {
    const show = (text) => {
      if (this.#notice.textContent !== text) this.#notice.textContent = text;
      this.#notice.style.display = text ? "grid" : "none";
    };
    if (!this.isLoading) {
      clearTimeout(this.#loadingTimer);
      this.#loadingTimer = 0;
      show(this.problem);
    } else if (!this.#loadingTimer) {
      show("");
      this.#loadingTimer = setTimeout(() => show("Loading…"), Player.#LOADING_NOTICE_MS);
    }
  }

  #announce() {
    const state = [this.#isPlaying, this.#speed, this.isMuted, this.isLoading, this.problem].join();
    const name = this.#video?.name;
    for (const [event, value] of Object.entries({ duration: `${this.duration} ${name}`, state, time: `${this.time} ${name}` })) {
      if (this.#announced[event] === value) continue;
      this.#announced[event] = value;
      if (this.#video) this.dispatchEvent(new Event(event));
    }
  }
}
