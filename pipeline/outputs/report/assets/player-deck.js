// A deck is one video element. It plays a video's own file if it can, and otherwise converted pieces.
// Its times are on extraction's clock. It sends "change" whenever its state may have changed.
class PlayerDeck extends EventTarget {
  static #AHEAD_SECONDS = 3; // of playing, so more of the video at a higher speed
  static #MOST_AHEAD_SECONDS = 12;

  element = document.createElement("video");
  video = null;
  problem = ""; // why there is no picture, in one line
  steps = null; // finds the times of frames
  isHint = true; // whether it is being made ready out of sight
  stopSeconds = Infinity; // no pieces are converted for long after this
  #addressOf;
  #facts = null;
  #ways = []; // those left to try, the present one first: "file", or a codec to convert to
  #feed = null;
  #loading = new AbortController();
  #soughtSeconds = 0; // the exact time, until playing moves on from it; then null
  #isSeekDue = false;

  constructor(addressOf) {
    super();
    this.#addressOf = addressOf;
    Object.assign(this.element, { preload: "auto", playsInline: true, disablePictureInPicture: true, tabIndex: -1 });
    const events = ["loadedmetadata", "loadeddata", "durationchange", "seeked", "canplay", "playing", "waiting", "pause", "timeupdate", "ended"];
    for (const name of events) this.element.addEventListener(name, () => this.#update());
    this.element.addEventListener("error", () => this.element.error && this.#tryNextWay());
  }

  get time() {
    return this.#soughtSeconds ?? Math.max(this.element.currentTime - PLAYER_SLACK_SECONDS, 0);
  }

  // The length as well as it is known. A header may state it wrongly, or not at all.
  get duration() {
    const statedSeconds = this.video?.duration || this.#facts?.duration;
    if (this.#feed) return this.#feed.endSeconds ?? Math.max(statedSeconds, this.#feed.reachedSeconds);
    return statedSeconds || (Number.isFinite(this.element.duration) ? this.element.duration : 0);
  }

  // The time past which it cannot go, as far as that is sure.
  get endSeconds() {
    const isBeingConverted = this.#addressOf && this.#ways[0] !== "file" && !this.problem;
    return (isBeingConverted ? this.#feed?.endSeconds : this.duration) || Infinity;
  }

  // Whether the picture on screen is the one at `time`.
  get isReady() {
    return !this.problem && !this.#isSeekDue && !this.element.seeking && this.element.readyState >= HTMLMediaElement.HAVE_CURRENT_DATA;
  }

  // Whether it has its picture, and all that playing needs for now.
  get isFed() {
    return this.isReady && (!this.#feed || this.#feed.has(Math.min(this.time + 1, this.stopSeconds)));
  }

  load(video, seconds) {
    this.unload();
    this.video = video;
    this.seek(seconds);
    if (!(this.#addressOf ? video.has_file : video.source)) {
      this.#giveUp("There is no video file for these features.");
    } else if (this.#addressOf) {
      this.#askForFacts((facts) => [...(facts.is_direct ? ["file"] : []), ...PlayerFeed.codecs()]);
    } else {
      this.#ways = ["file"];
      this.#start();
    }
  }

  // Let go of the video, and with it of its connections and memory.
  unload() {
    this.#stop();
    this.video = this.#facts = null;
    this.#ways = [];
    this.problem = "";
  }

  // Stop at a time. Playing goes on with play(), once the picture is ready.
  seek(seconds) {
    this.element.pause();
    this.#soughtSeconds = seconds;
    this.#isSeekDue = true;
    this.#update();
  }

  // Start the element, from a picture that is ready.
  play() {
    this.#soughtSeconds = null;
    return this.element.play();
  }

  // Ask for the pieces that playing will need next.
  feed() {
    const from = this.time + PLAYER_SLACK_SECONDS;
    const speed = this.isHint ? 0.5 : Math.max(this.element.playbackRate, 1);
    const to = from + Math.min(PlayerDeck.#AHEAD_SECONDS * speed, PlayerDeck.#MOST_AHEAD_SECONDS);
    this.#feed?.want(from, Math.min(to, Math.max(this.stopSeconds, from) + 1), this.isHint);
  }

  #address(path, parameters = {}) {
    return this.#addressOf(`/media/${path}`, { video: this.video.name, ...parameters });
  }

  async #askForFacts(waysGiven) {
    const { signal } = this.#loading;
    try {
      const answer = await playerFetch(this.#address("facts", { hint: Number(this.isHint) }), signal);
      if (signal.aborted) return;
      this.#facts = answer.json();
      this.#ways = waysGiven(this.#facts);
      this.#start();
    } catch (error) {
      if (!signal.aborted) this.#giveUp(error.message);
    }
  }

  #start() {
    const [way] = this.#ways;
    if (!way) {
      this.#giveUp(this.#addressOf ? "This browser cannot play this video. Try Chromium or Firefox."
        : "This video cannot be played. If it has moved, run “pipeline report” again.");
      return;
    }
    if (way === "file") {
      this.element.src = this.#addressOf ? this.#addressOf("/media/file", { video: this.video.name }) : this.video.source;
    } else {
      this.#feed = new PlayerFeed(this.element, {
        codec: way,
        hasSound: this.#facts.has_sound,
        pieceSeconds: this.#facts.piece_seconds,
        addressOf: (parameters) => this.#address("piece", parameters),
        onPiece: () => this.#update(),
        onError: (error) => (error instanceof PlayerRefusal ? this.#giveUp(error.message) : this.#tryNextWay()),
      });
    }
    const { signal } = this.#loading;
    const framesOf = async (index) => (await playerFetch(this.#address("frames", { index, ...this.#feed?.format }), signal)).json();
    this.steps = this.#addressOf ? new PlayerSteps(framesOf, this.#facts.piece_seconds) : new PlayerOfflineSteps(this.element, this.video.fps);
    this.#update();
  }

  // Stop loading, and keep the time for whatever is tried next.
  #stop() {
    this.#soughtSeconds = this.time;
    this.#isSeekDue = true;
    this.#loading.abort();
    this.#loading = new AbortController();
    this.#feed?.close();
    this.#feed = this.steps = null;
    this.element.removeAttribute("src");
    this.element.load();
  }

  #tryNextWay() {
    this.#stop();
    this.#ways.shift();
    // The server knows best why a file fails: it may be gone, or have changed.
    if (this.#addressOf) this.#askForFacts(() => this.#ways);
    else this.#start();
  }

  #giveUp(problem) {
    this.#stop();
    this.problem = problem;
    this.#update();
  }

  #update() {
    const hasHeader = this.element.readyState >= HTMLMediaElement.HAVE_METADATA;
    if (hasHeader && !this.#feed && !this.element.videoWidth) { // it would play the sound alone
      this.#tryNextWay();
      return;
    }
    if (this.#soughtSeconds > this.endSeconds) this.#soughtSeconds = this.endSeconds;
    this.feed();
    if (this.#isSeekDue && hasHeader) {
      const seconds = Math.min(this.#soughtSeconds + PLAYER_SLACK_SECONDS, this.endSeconds - PLAYER_SLACK_SECONDS);
      // Asked for a time that it lacks, a browser may settle for a picture nearby.
      if (!this.#feed || this.#feed.has(seconds)) {
        this.#isSeekDue = false;
        this.element.currentTime = seconds;
      }
    }
    this.dispatchEvent(new Event("change"));
  }
}
