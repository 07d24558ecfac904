// The panel beside a video: the threshold, the list of its segments, and the buttons that decide them.

const SEGMENT_ROW_PX = 30;
const STATE_SIGNS = { accepted: "✓", rejected: "✕", skipped: "»", settled: "–", label: "◆", watched: "✓", open: "" };

class SegmentPanel {
  constructor(app, onPick) {
    this.app = app;
    this.list = new VirtualList(byId("segments"), SEGMENT_ROW_PX, (segment) => this.#rowOf(segment), onPick);
    byId("threshold").oninput = () => app.filter({ threshold: byId("threshold").valueAsNumber });
  }

  draw(video, segments, selected, resettable, running) {
    const { review } = this.app;
    this.video = video;
    this.#drawThreshold(video);
    byId("no-segments").hidden = segments.length > 0;
    if (!segments.length) setText("no-segments", this.#whyEmpty(video));
    this.#drawSelected(video, selected);
    this.list.show(segments, selected);
    const isDecidable = Boolean(selected) && selected.state !== "watched";
    for (const id of ["accept", "reject", "relabel"]) byId(id).disabled = !isDecidable;
    byId("reset").disabled = !resettable;
    byId("reset").title = resettable ? `Take back the decision on ${resettable.label || "watched time"} at ${clock(resettable.start)}` : "";
    byId("watched").setAttribute("aria-pressed", review.summaryOf(video).isWatched);
    byId("watch-stretch").setAttribute("aria-pressed", running.some(({ label }) => label === WATCHING));
    byId("finish").disabled = !segments.some(({ state }) => state === "open");
  }

  #drawSelected(video, segment) {
    const { review } = this.app;
    byId("selected").hidden = !segment;
    if (!segment) return;
    const unwatched = segment.state === "watched" ? review.unwatchedClasses(segment) : [];
    const details = [segment.score !== null && `score ${segment.score.toFixed(2)}`, unwatched.length && `not for ${unwatched.join(", ")}`];
    drawSegmentCard(byId("selected"), review, video, segment, details);
  }

  // Until it is moved, the slider rests at the run's threshold, or amid those of its classes.
  #drawThreshold(video) {
    const { review } = this.app;
    const thresholds = review.thresholdsOf(video).map(([, threshold]) => threshold);
    byId("threshold-row").hidden = !thresholds.length;
    if (!thresholds.length) return;
    const [low, high] = [Math.min(...thresholds), Math.max(...thresholds)];
    const value = review.threshold ?? (low + high) / 2;
    Object.assign(byId("threshold"), { min: Math.min(Math.floor(low), 0), max: Math.max(Math.ceil(high), 1), value });
    const isOne = review.threshold !== null || low.toFixed(2) === high.toFixed(2);
    setText("threshold-value", isOne ? value.toFixed(2) : `${low.toFixed(2)}–${high.toFixed(2)}`);
    byId("threshold-value").title = isOne ? "" : "Each class has its own";
    byId("threshold-reset").disabled = review.threshold === null;
  }

  #whyEmpty(video) {
    const { review } = this.app;
    if (!review.classes.length) return "Name what you are looking for first: press E to add a class.";
    const how = review.isOfBoundaries ? "Press 1 to mark a boundary at the playhead." : "Play the video, and press a class's digit when it starts and again when it ends.";
    if (review.segmentsOf(video).some(({ label }) => review.isChosen(label))) return `Nothing reaches the threshold. Lower it to see weaker candidates. ${how}`;
    return `Nothing ${review.chosenClass === null ? "" : "of this class "}is marked here yet. ${how}`;
  }

  #rowOf(segment) {
    const { review, store } = this.app;
    const isSaving = store.isSaving(this.video.name, segment.id);
    const [label, state] = [segment.label || "watched", isSaving ? "Saving…" : STATE_NAMES[segment.state]];
    return element(
      "div",
      { class: `segment ${segment.state}${isSaving ? " saving" : ""}`, title: `${label}: ${state}`, style: `--class: ${review.colourOf(segment.label)}` },
      element("span", { class: "sign", role: "img", "aria-label": state }, isSaving ? "…" : STATE_SIGNS[segment.state]),
      element("span", { class: "label" }, label),
      element("span", { class: "times" }, timesText(segment)),
      element("span", { class: "score" }, segment.score?.toFixed(2)),
    );
  }
}
