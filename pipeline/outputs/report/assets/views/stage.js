// The picture with its controls, the timeline and the row of classes, which the queue and the video view share.

const SPEEDS = [0.25, 0.5, 1, 1.5, 2, 4, 8, 16];
const DIGIT_CLASSES = 9;

class Stage {
  video = null;
  isLooping = false;
  #classBar = "";

  // `view()` returns the view that is on screen, which hears of the playhead and of the timeline's use.
  constructor(app, view) {
    Object.assign(this, { app, view });
    this.player = new Player(byId("screen"), { addressOf: app.store.isLive ? serverAddress : null });
    this.timeline = new Timeline(byId("timeline"), {
      seek: (time) => this.seek(time),
      pick: (segment) => view().pick(segment),
      timesAfter: (segment, by, edge) => {
        this.player.pause();
        return moved(segment, by, edge, this.video);
      },
      move: (segment, times) => view().move(segment, times),
      redraw: () => app.redraw(),
    });
    this.player.addEventListener("time", () => this.#drawTime());
    this.player.addEventListener("state", () => this.#drawControls());
    this.player.addEventListener("duration", () => this.#learnDuration());
    byId("screen").onclick = this.commands.play;
  }

  get time() { return this.player.time; }

  commands = {
    play: () => (this.player.isPlaying ? this.player.pause() : this.player.play()),
    frameBack: () => this.player.step(-1),
    frameOn: () => this.player.step(1),
    slower: () => (this.player.speed = SPEEDS.findLast((speed) => speed < this.player.speed) ?? SPEEDS[0]),
    faster: () => (this.player.speed = SPEEDS.find((speed) => speed > this.player.speed) ?? SPEEDS.at(-1)),
    mute: () => (this.player.isMuted = !this.player.isMuted),
  };

  open(video) {
    if (video === this.video) return;
    this.video = video;
    this.player.open(video);
  }

  loop(start, end) {
    this.isLooping = true;
    this.player.playStretch(start, end, { loop: true });
  }

  // Moves the playhead, which ends any loop or stretch.
  seek(time) {
    this.isLooping = false;
    this.player.seek(time);
  }

  // Draws the heading above the picture, with `badges` beside the video's name, and the controls.
  draw(badges) {
    const { video } = this;
    setText("name", video.name);
    const heldOut = element("span", { class: "badge held-out", title: "It is never trained on. Each round is scored on it." }, "Held out");
    const advice = !video.has_file && !video.source && "to see it, run “pipeline review --videos DIR”";
    byId("about").replaceChildren(...[video.is_held_out && heldOut, ...[...badges, advice].map((text) => text && element("span", {}, text))].filter(Boolean));
    this.#drawControls();
    this.#drawTime();
  }

  // Draws the classes, which are the timeline's legend too. `verb` says what a click does.
  drawClasses(verb, pressed = []) {
    const { review } = this.app;
    const state = JSON.stringify([review.classes, verb]);
    if (state !== this.#classBar) {
      this.#classBar = state;
      byId("class-keys").replaceChildren(...review.classes.map((label, index) => element(
        "button",
        { class: "chip", "data-command": "useClass", "data-index": index, title: `${verb} ${label}`, style: `--class: ${review.colourOf(label)}` },
        index < DIGIT_CLASSES ? element("kbd", {}, index + 1) : swatch(review.colourOf(label)),
        element("span", {}, label),
      )));
    }
    [...byId("class-keys").children].forEach((chip, index) => chip.setAttribute("aria-pressed", pressed.includes(review.classes[index])));
    byId("no-classes").hidden = review.classes.length > 0;
  }

  // Names, on the picture, what is happening at the playhead. Each is {text, colour}.
  drawCaptions(captions) {
    const state = JSON.stringify(captions);
    if (state === this.captions) return;
    this.captions = state;
    byId("captions").replaceChildren(...captions.map(({ text, colour }) => element("span", { style: `background: ${colour}` }, text)));
    byId("picture").style.setProperty("--frame", captions[0]?.colour ?? "transparent");
  }

  #drawTime() {
    if (!this.video) return;
    setText("time", clock(this.time, 2));
    setText("duration", `/ ${clock(this.video.duration, this.video.duration < 10 ? 2 : 0)}`);
    this.view().followPlayhead?.(this.time);
  }

  #drawControls() {
    const { isPlaying, isMuted, speed } = this.player;
    byId("play").classList.toggle("on", isPlaying);
    byId("play").setAttribute("aria-label", isPlaying ? "Pause" : "Play");
    byId("mute").classList.toggle("on", isMuted);
    byId("mute").setAttribute("aria-label", isMuted ? "Turn the sound on" : "Turn the sound off");
    setText("speed", `${speed}×`);
  }

  // The server does not know the length of a video that has no features yet.
  #learnDuration() {
    if (this.video.duration || !this.player.duration) return;
    this.video.duration = this.player.duration;
    this.app.review.follow([this.video.name]);
    this.app.redraw();
  }
}

// Draws the card that says which segment the keys act on. `details` are further words about it.
function drawSegmentCard(box, review, video, segment, details) {
  const isSaving = review.store.isSaving(video.name, segment.id);
  box.style.setProperty("--class", review.colourOf(segment.label));
  box.replaceChildren(
    element("div", { class: "card-head" }, element("h3", {}, segment.label || "Watched time"), stateBadge(segment.state, isSaving)),
    element("p", { class: "muted" }, [timesText(segment), !isPoint(segment) && `${lengthOf(segment).toFixed(1)} s`, ...details].filter(Boolean).join(" · ")),
  );
}

function stateBadge(state, isSaving) {
  return element("span", { class: `badge ${isSaving ? "saving" : state}` }, isSaving ? "Saving…" : STATE_NAMES[state]);
}
