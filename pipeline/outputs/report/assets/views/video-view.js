// One video at a time: its timeline and segments, and what the keys do to them.

const NUDGE_SECONDS = 0.1;
const JUMP_SECONDS = { short: 5, long: 60 };
const NEW_SPAN_SECONDS = 2;
const POINT_CONTEXT_SECONDS = 1;

class VideoView {
  video = null;
  #selectedId = null;
  #justDecidedId = null; // the selection moves on after a verdict, but Reset is still meant for this one

  constructor(app) {
    Object.assign(this, { app, review: app.review, editor: app.editor, stage: app.stage });
    this.list = new VideoList(app, (video) => this.open(video));
    this.marking = new Marking(app, (id) => (this.#justDecidedId = id || null));
    this.panel = new SegmentPanel(app, (segment) => this.pick(segment));
    this.tracks = new VideoTracks(app);
  }

  // The segment that the keys act on. One that a filter hides is never it.
  get selected() { return this.#visibleWith(this.#selectedId); }

  commands = {
    accept: () => this.#decide("accepted"),
    reject: () => this.#decide("rejected"),
    skip: () => this.#decide("skipped"),
    reset: () => this.#reset(),
    relabel: () => this.#withSelected((segment) => pickClass(this.app, `Relabel ${segment.label} as`, (label) => this.#change(segment, { label }))),
    next: () => this.#stepSegment(1),
    previous: () => this.#stepSegment(-1),
    left: ({ shiftKey }) => this.#nudge(-1, shiftKey),
    right: ({ shiftKey }) => this.#nudge(1, shiftKey),
    setStart: () => this.#setEdge("start"),
    setEnd: () => this.#setEdge("end"),
    escape: () => this.marking.cancel() || this.#select(null),
    useClass: ({ index, shiftKey }) => this.#mark(this.review.classes[index], shiftKey),
    findClass: ({ shiftKey }) => {
      this.stage.player.pause();
      pickClass(this.app, shiftKey ? "Mark a point of" : "Start or end a span of", (label) => this.#mark(label, shiftKey));
    },
    add: () => this.#add(),
    watched: () => this.#withClasses(() => this.#toggleWatched()),
    watchStretch: () => this.#withClasses(() => this.marking.toggle(WATCHING)),
    finish: () => this.#acceptTheRest(),
    nextVideo: () => this.open(this.list.neighbour(1)),
    previousVideo: () => this.open(this.list.neighbour(-1)),
    search: () => byId("search").select(),
    order: () => this.list.pickOrder(),
    zoomIn: () => this.#zoom(0.5),
    zoomOut: () => this.#zoom(2),
    zoomAll: () => this.#zoom(Infinity),
  };

  get isEmpty() { return this.review.videos.size === 0; }

  enter() {
    const { video } = this;
    this.video = null;
    // The first examples should be marked where a model may learn from them.
    const videos = video ? [video] : [...this.list.sorted(), ...this.review.videos.values()];
    this.open(videos.find((each) => !each.is_held_out) ?? videos[0]);
  }

  leave() {
    this.marking.finish();
    this.review.pin(null);
  }

  // A retraining is about to replace the candidates, but not the one that is being looked at.
  keepSelected() {
    const selected = this.video && this.selected;
    if (selected?.isOpen) this.review.pin(this.video, selected.candidate);
  }

  open(video) {
    if (!video || video === this.video) return;
    this.marking.finish();
    this.review.pin(null);
    this.video = video;
    this.#select(null);
    this.stage.open(video);
    this.stage.player.pause();
    this.stage.seek(this.stage.time); // which ends a loop of the queue's
    Object.assign(this.stage.timeline, { canPan: true, duration: 0 });
    this.#fitTimeline();
    this.list.anchorAt(video);
    this.tracks.open(video);
  }

  // Opens a video at a segment or, if that is gone, at where it was. No filter may hide it.
  // The queue gives its `candidate`, which a retraining may have replaced.
  show(video, id, times, candidate = null) {
    this.open(video);
    const find = () => this.review.segmentsOf(video).find((each) => each.id === id);
    const known = find();
    if (!known && candidate) this.review.pin(video, candidate);
    else if (known && !this.review.isListed(known)) this.review.pin(video, known.candidate);
    const segment = find();
    if (segment && !this.review.isChosen(segment.label)) this.review.filter({ chosenClass: null });
    this.#select(segment?.state === "watched" ? null : segment);
    if (!times || times.end === null) return;
    this.stage.timeline.reveal(segment ?? times);
    this.stage.seek((segment ?? times).start);
  }

  // Selects a segment and plays it. One of the truth is only played.
  pick(segment) {
    if (segment.origin !== "truth") this.#select(segment);
    if (segment.state === "watched") return;
    const margin = isPoint(segment) ? POINT_CONTEXT_SECONDS : 0;
    this.stage.timeline.reveal(segment);
    this.stage.player.playStretch(Math.max(segment.start - margin, 0), segment.end + margin);
  }

  move(segment, times) {
    this.#change(segment, times);
  }

  filterChanged() {
    if (!this.selected) this.#selectedId = null;
    this.list.anchorAt(this.video);
  }

  draw() {
    if (this.isEmpty) {
      const advice = this.review.report.are_candidates ? "No video could be searched." : "Every video was trained on. For others, run “pipeline report --videos DIR”.";
      return drawEmptyState("No videos to show", advice);
    }
    if (this.review.videos.get(this.video?.name) !== this.video) {
      this.video = this.review.videos.get(this.video?.name);
      this.enter();
    }
    const [{ video, review, stage, selected }, segments] = [this, this.review.visible(this.video)];
    this.#fitTimeline();
    this.list.draw();
    this.panel.draw(video, segments, selected, this.#resettable, this.marking.running);
    stage.drawClasses(review.isOfBoundaries ? "Mark a" : "Start or end", this.marking.running.map(({ label }) => label));
    stage.timeline.draw(this.tracks.of(video, segments), selected);
    const tags = video.tags && `tagged ${video.tags.map((label) => review.present(label)).join(", ") || "as empty"}`;
    stage.draw([video.plateaus?.length && "trained on", tags]);
  }

  followPlayhead(time) {
    const [{ timeline, player }, { running }] = [this.stage, this.marking];
    // The view turns its page when the playhead leaves it, but stays where a person has panned to.
    const isInView = timeline.inView({ start: time, end: time });
    if (!isInView && time !== this.playhead?.time && (this.playhead?.isInView || !player.isPlaying) && !timeline.drag) {
      const [from, length] = [timeline.from, timeline.to - timeline.from];
      timeline.view(time - length / 10, length);
      if (timeline.from !== from) this.app.redraw();
    }
    this.playhead = { time, isInView: timeline.inView({ start: time, end: time }) };
    timeline.drawPlayhead(time, running);
    this.stage.drawCaptions(running.map(({ label, start, colour }) => ({ text: `● ${label || "watching"} since ${clock(start)}`, colour })));
    this.tracks.drawMatrix(this.video, time);
  }

  get #resettable() {
    return [this.#visibleWith(this.#justDecidedId), this.selected].find((segment) => segment?.mark) ?? null;
  }

  #visibleWith(id) {
    return (id !== null && this.review.visible(this.video).find((segment) => segment.id === id)) || null;
  }

  #fitTimeline() {
    const [{ timeline }, duration] = [this.stage, this.video.duration || 1];
    if (timeline.duration !== duration) Object.assign(timeline, { duration, from: 0, to: duration });
  }

  #select(segment) {
    [this.#selectedId, this.#justDecidedId] = [segment?.id ?? null, null];
    this.panel.list.reveal();
    this.app.redraw();
  }

  #withSelected(act) {
    const { selected } = this;
    if (selected && selected.state !== "watched") act(selected);
    else toast(`Choose a ${this.review.report.task.noun} first: click it, or press ↓.`);
  }

  // Watched time tells only of the classes that there are.
  #withClasses(act) {
    if (this.review.classes.length) act();
    else toast("Add the classes that you looked for first: press E.");
  }

  // With none selected, the playhead says where to start.
  #stepSegment(by) {
    const [segments, { selected }, { time }] = [this.review.visible(this.video), this, this.stage];
    const nearest = by > 0 ? segments.find(({ end }) => end >= time) ?? segments[0] : segments.findLast(({ start }) => start <= time);
    const next = selected ? segments[segments.indexOf(selected) + by] : nearest;
    if (next) this.pick(next);
  }

  #decide(verdict) {
    this.#withSelected((segment) => {
      if (verdict === "skipped" && !segment.isOpen) return this.#stepSegment(1);
      const isSoAlready = segment.state === verdict || (segment.state === "label" && verdict === "accepted");
      const segments = this.review.visible(this.video);
      const later = new Set(segments.slice(segments.indexOf(segment) + 1).map(({ id }) => id));
      if (!isSoAlready && !this.editor.decide(this.video, segment, verdict)) return;
      const next = this.review.visible(this.video).find((each) => later.has(each.id) && (each.isOpen || each.state === "label"));
      if (next) this.pick(next);
      this.#justDecidedId = segment.id;
    });
  }

  #reset() {
    const segment = this.#resettable;
    if (!segment) return toast("There is no decision to take back here. Z undoes the latest edit.");
    if (!this.editor.reset(this.video, segment)) return;
    const restored = this.#visibleWith(segment.id);
    if (restored && segment.id !== this.#selectedId) this.pick(restored);
    else this.#select(restored);
  }

  #change(segment, changes) {
    const isChanged = Object.entries(changes).some(([field, value]) => segment[field] !== value);
    if (!isChanged || this.editor.decide(this.video, segment, "accepted", changes)) this.#select(segment);
  }

  // The arrows move the selected segment, or else the playhead.
  #nudge(direction, isShifted) {
    const { selected } = this;
    if (!selected || selected.state === "watched") return this.stage.seek(this.stage.time + direction * JUMP_SECONDS[isShifted ? "long" : "short"]);
    this.#change(selected, moved(selected, direction * NUDGE_SECONDS, isShifted ? "end" : null, this.video));
  }

  #setEdge(edge) {
    this.#withSelected((segment) => this.#change(segment, withEdgeAt(segment, edge, this.stage.time, this.video, this.review.isOfBoundaries)));
  }

  #mark(label, isAPoint) {
    if (label === undefined) return toast(this.review.classes.length ? "No class has that key." : "There are no classes yet. Press E to add one.");
    if (!this.review.isChosen(label)) this.app.filter({ chosenClass: null });
    if (this.selected) this.stage.seek(this.stage.time); // so that it does not stop at that segment's end
    this.#select(null);
    if (isAPoint || this.review.isOfBoundaries) this.marking.addPoint(label);
    else this.marking.toggle(label);
  }

  #add() {
    const { review, video } = this;
    const add = (label) => {
      const length = review.isOfBoundaries ? 0 : Math.min(NEW_SPAN_SECONDS, video.duration || Infinity);
      const start = Math.min(this.stage.time, (video.duration || Infinity) - length);
      this.#select(this.#visibleWith(this.editor.add(video, label, [start, start + length])));
    };
    const label = review.chosenClass ?? (this.selected?.label || review.classes[0]);
    if (label) add(label);
    else pickClass(this.app, "Add a span of", add);
  }

  #toggleWatched() {
    const { editor, review, video } = this;
    if (review.summaryOf(video).isWatched) return editor.unwatch(video);
    this.marking.finish();
    const count = editor.undecidedIn(video, 0, null).length;
    if (editor.watch(video) && count) toast(`Marked as watched, but for ${counted(count, `undecided ${review.report.task.noun}`)}.`);
  }

  #acceptTheRest() {
    const open = this.review.visible(this.video).filter((segment) => segment.state === "open");
    if (open.length && !this.editor.acceptAll(this.video, open)) return;
    if (open.length) toast(`Accepted ${counted(open.length, this.review.report.task.noun)} in ${this.video.name}. Z undoes it.`);
    this.open(this.list.neighbour(1));
  }

  #zoom(factor) {
    const { timeline, time } = this.stage;
    timeline.zoom(factor, timeline.inView({ start: time, end: time }) ? time : (timeline.from + timeline.to) / 2);
    this.app.redraw();
  }
}
