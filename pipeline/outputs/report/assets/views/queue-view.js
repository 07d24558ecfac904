// The queue: one candidate after another, each in a loop, each decided with one key.

const CONTEXT_SECONDS = { least: 1.5, most: 5, share: 0.25 }; // before and after a candidate; a share of its length
const POINT_SHOWN_SECONDS = 0.3; // how long on either side of a point its caption stays up
const LOOP_SLACK_SECONDS = 0.15;
const REFILL_MS = { least: 250, most: 5000, rankings: 5 }; // between rankings, which must leave the server time to save
const LISTED_ENTRIES = 3;

class QueueView {
  #playing = null; // the entry that the player has
  #justDecided = null; // the entry that Reset is meant for, until the person goes to another
  #refillTimer = 0;
  #seenState = "";

  constructor(app) {
    Object.assign(this, { app, review: app.review, editor: app.editor, stage: app.stage });
    this.queue = new Queue(app.review, () => {
      if (!this.queue.current) this.queue.advance();
      app.redraw();
    });
  }

  get isEmpty() { return !this.queue.current; }

  // The current candidate, with any ends that have been moved.
  get segment() {
    const { current } = this.queue;
    return Object.assign(new Segment(), this.queue.segmentOf(current), current.draft);
  }

  commands = {
    accept: () => this.#decide("accepted"),
    reject: () => this.#decide("rejected"),
    skip: () => this.#decide("skipped"),
    useClass: ({ index }) => index < this.review.classes.length && this.#decide("accepted", { label: this.review.classes[index] }),
    relabel: () => pickClass(this.app, "Accept it as", (label) => this.#decide("accepted", { label })),
    findClass: () => this.commands.relabel(),
    reset: () => this.#reset(),
    previous: () => this.#goTo(this.queue.neighbour(-1)),
    next: () => this.#goTo(this.queue.neighbour(1) ?? (!this.isEmpty && !this.segment.isOpen && this.queue.upcoming(1)[0])),
    left: ({ shiftKey }) => this.#redraft(moved(this.segment, -NUDGE_SECONDS, shiftKey ? "end" : null, this.stage.video)),
    right: ({ shiftKey }) => this.#redraft(moved(this.segment, NUDGE_SECONDS, shiftKey ? "end" : null, this.stage.video)),
    setStart: () => this.#setEdge("start"),
    setEnd: () => this.#setEdge("end"),
    escape: () => this.#redraft(null),
    filter: () => (this.queue.kind === "learn" ? this.app.commands.filter() : toast("The random check is of all classes.")),
    learn: () => this.#restart("learn"),
    check: () => this.#restart("check"),
    otherQueue: () => this.#restart(this.queue.kind === "learn" ? "check" : "learn"),
    revisit: () => {
      this.queue.revisitSkipped();
      this.app.redraw();
    },
  };

  worksWhenEmpty = ["reset", "previous", "filter", "learn", "check", "otherQueue", "revisit"];

  enter() {
    this.#playing = this.#justDecided = null;
    const { current } = this.queue;
    const isStale = this.label !== this.review.chosenClass;
    if (isStale) return this.filterChanged();
    if (current && !this.segment.isOpen && !current.draft) this.queue.advance();
    this.queue.refill();
  }

  filterChanged() {
    this.label = this.review.chosenClass;
    this.#restart(this.queue.kind);
  }

  // Shows the candidate of a mark, if it is one of a model's. Tells whether it is.
  show(video, mark) {
    if (!mark?.candidate || mark.is_in_labels) return false;
    const isIt = (row) => row[1] === mark.candidate[1] && row[2] === mark.candidate[2] && row[0] === mark.candidate[0];
    this.#goTo({ video, candidate: video.segments.find(isIt) ?? mark.candidate, draft: null });
    return true;
  }

  move(_, times) {
    this.queue.current.draft = times;
    this.#loop();
  }

  draw() {
    const { queue, review, stage } = this;
    this.#refillIfChanged();
    byId("matrix-box").hidden = true;
    byId("learn").setAttribute("aria-pressed", queue.kind === "learn");
    byId("check").setAttribute("aria-pressed", queue.kind === "check");
    byId("queue-filter").hidden = queue.kind === "check"; // a sample is of all classes
    setText("remaining", queue.isLoading ? "" : `${queue.remaining.toLocaleString("en")} left`);
    this.#drawSample();
    this.#drawNeighbours();
    byId("deciding").hidden = this.isEmpty;
    if (this.isEmpty) return this.#drawEmpty();

    const [{ video, candidate, draft }, { segment }] = [queue.current, this];
    const isNew = this.#playing !== queue.current;
    if (isNew) this.#loop();
    const [next] = queue.upcoming(1);
    if (next && (isNew || queue.keyOf(next) !== this.preparedKey)) stage.player.prepare(next.video, ...loopAround(queue.segmentOf(next), next.video));
    this.preparedKey = next && queue.keyOf(next);

    // The random check hides the score, which would sway the answer.
    const score = queue.kind === "learn" && candidate[3] !== undefined && `score ${candidate[3].toFixed(2)}`;
    drawSegmentCard(byId("candidate"), review, video, segment, [score, draft && "moved, and not yet accepted"]);
    stage.drawClasses("Accept it as", [segment.label]);
    this.#drawStrip(video, segment);
    stage.draw([]);
  }

  followPlayhead(time) {
    if (this.isEmpty || this.#playing !== this.queue.current) return;
    const [{ player, timeline }, { segment }] = [this.stage, this];
    // A seek ends the player's own loop, so it is taken up again from here.
    const [start, end] = loopAround(segment, this.stage.video);
    if (player.isPlaying && !this.stage.isLooping && (time > end - LOOP_SLACK_SECONDS || time < start - LOOP_SLACK_SECONDS)) return this.#loop();
    if (!timeline.inView({ start: time, end: time }) && !timeline.drag && !player.isPlaying) this.app.redraw();
    timeline.drawPlayhead(time, []);
    const isInside = touches(segment, { start: time, end: time }, isPoint(segment) ? POINT_SHOWN_SECONDS : 0);
    this.stage.drawCaptions(isInside ? [{ text: segment.label, colour: this.review.colourOf(segment.label) }] : []);
  }

  #loop() {
    const { stage, queue } = this;
    this.#playing = queue.current;
    stage.open(queue.current.video);
    stage.loop(...loopAround(this.segment, stage.video));
  }

  #drawStrip(video, segment) {
    const { timeline, time } = this.stage;
    if (!timeline.drag) {
      const [start, end] = loopAround(segment, video);
      Object.assign(timeline, { canPan: false, duration: video.duration || end, from: Math.min(start, time), to: Math.max(end, time) });
    }
    const known = this.review.segmentsOf(video).filter((each) => ["accepted", "label"].includes(each.state) && each.id !== segment.id && timeline.inView(each));
    const labels = segmentTrack("Labels", known, this.review, { isMovable: false, mostRows: 1 });
    timeline.draw([rulerTrack(), segmentTrack("Candidate", [segment], this.review, { rowPx: 36 }), labels], segment);
  }

  #drawSample() {
    const sample = this.app.rounds.current?.sample;
    byId("sample").hidden = this.queue.kind !== "check";
    setText("queue-purpose", this.queue.kind === "learn" ? "First what teaches the model most." : "A sample of the short list, for its precision.");
    byId("sample").replaceChildren(...(sample?.checked ? [
      element("p", {}, element("b", {}, `${sample.precision.toFixed(0)}% `), `precision, from ${sample.right} right of ${sample.checked}`),
      element("div", { class: "interval" }, element("i", { style: `left: ${sample.low}%; right: ${100 - sample.high}%` }), element("b", { style: `left: ${sample.precision}%` })),
      element("small", {}, element("span", {}, "0"), element("span", {}, `95% interval: ${sample.low.toFixed(0)} to ${sample.high.toFixed(0)}`), element("span", {}, "100")),
    ] : [element("p", { class: "muted" }, "The precision appears with your first answer, and its interval narrows with each.")]));
  }

  #drawNeighbours() {
    const { queue, review } = this;
    const rowOf = (entry, showsState) => {
      const segment = queue.segmentOf(entry);
      const place = `${clock(segment.start, 0)} in ${entry.video.name}`;
      return element(
        "li",
        { title: `${segment.label} at ${place}` },
        swatch(review.colourOf(segment.label)),
        element("span", { class: "words" }, element("b", {}, segment.label), element("small", {}, place)),
        showsState && stateBadge(segment.state, review.store.isSaving(entry.video.name, segment.id)),
      );
    };
    const before = queue.trail.slice(0, queue.current ? queue.trail.indexOf(queue.current) : Infinity).slice(-LISTED_ENTRIES).reverse();
    for (const [id, entries] of [["recent", before], ["upcoming", queue.upcoming(LISTED_ENTRIES)]]) {
      byId(id).hidden = !entries.length;
      byId(id).querySelector("ol").replaceChildren(...entries.map((entry) => rowOf(entry, id === "recent")));
    }
  }

  #drawEmpty() {
    const { queue, review } = this;
    this.stage.player.pause();
    this.#playing = null;
    if (queue.isLoading) return drawEmptyState("", "Finding the next candidates…");
    if (queue.problem) return drawEmptyState("The queue cannot be loaded", queue.problem);
    if (this.app.store.changes.job) return drawEmptyState("The model is at work", "Its candidates come up here as soon as it has finished.", ["showVideos", "Go to the videos"]);
    const canRetrain = review.report.can_retrain;
    const retrain = canRetrain && ["retrain", review.report.has_run ? "Retrain" : "Train"];
    if (!review.report.videos.some((video) => video.segments.length)) {
      const advice = canRetrain ? "Then train a model, and its guesses will come up here." : "“pipeline extract” then makes the features from which a model can learn.";
      return drawEmptyState("No candidates yet", `Mark about three examples of each class in the videos. ${advice}`, ["showVideos", "Go to the videos"], retrain);
    }
    const { skippedCount } = queue;
    drawEmptyState(
      queue.kind === "learn" ? "The queue is finished" : "The short list is checked",
      `Every candidate ${review.chosenClass === null || queue.kind === "check" ? "" : `of ${review.chosenClass} `}has an answer${skippedCount ? ", but for those that you skipped" : ""}. `
        + (canRetrain ? "Retrain to get new ones, or watch the videos for events that were missed." : "Watch the videos for events that were missed."),
      retrain,
      skippedCount && ["revisit", `See the ${skippedCount} skipped`],
      ["showVideos", "Go to the videos"],
    );
  }

  // Each saved decision may change the ranking, and so does a retraining or the server's return.
  #refillIfChanged() {
    const { changes, status } = this.app.store;
    const state = JSON.stringify([changes.revision, changes.generation, status.state === "failed"]);
    if (state === this.#seenState) return;
    if (this.#seenState) this.#refillTimer ||= setTimeout(() => {
      this.#refillTimer = 0;
      this.queue.refill();
    }, clamp(REFILL_MS.rankings * this.queue.rankingMs, REFILL_MS.least, REFILL_MS.most));
    this.#seenState = state;
  }

  #restart(kind) {
    this.#justDecided = null;
    this.queue.restart(kind);
    this.app.redraw();
  }

  #goTo(entry) {
    if (!entry) return;
    this.#justDecided = null;
    this.queue.goTo(entry);
    this.app.redraw();
  }

  #decide(verdict, changes = {}) {
    const { current } = this.queue;
    const segment = this.queue.segmentOf(current);
    const isNeeded = verdict !== "skipped" || segment.state === "open";
    if (isNeeded && !this.editor.decide(current.video, segment, verdict, { ...current.draft, ...changes })) return;
    current.draft = null;
    this.#justDecided = segment.isOpen || isNeeded ? current : null;
    this.queue.advance();
    this.app.redraw();
  }

  // Takes back the decision just made, or else that on the candidate on screen, or on the one before it.
  #reset() {
    const { queue } = this;
    const entry = [this.#justDecided, queue.current, queue.neighbour(-1)].find((each) => each && queue.segmentOf(each).mark);
    if (entry && this.editor.reset(entry.video, queue.segmentOf(entry))) this.#goTo(entry);
  }

  #setEdge(edge) {
    this.#redraft(withEdgeAt(this.segment, edge, this.stage.time, this.stage.video, this.review.isOfBoundaries));
  }

  #redraft(times) {
    this.queue.current.draft = times;
    this.stage.seek(this.stage.time); // the loop has other ends now
    this.app.redraw();
  }
}

// Returns the start and the end of the loop around a segment.
function loopAround(segment, video) {
  const context = clamp(CONTEXT_SECONDS.share * lengthOf(segment), CONTEXT_SECONDS.least, CONTEXT_SECONDS.most);
  return [Math.max(segment.start - context, 0), Math.min(segment.end + context, Math.max(video.duration || Infinity, segment.end))];
}
