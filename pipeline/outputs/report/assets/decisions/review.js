// Joins a report with a store's marks into the segments that the page shows.

const PALETTE = ["#3672d9", "#cf6a08", "#1b8c5c", "#cc3f50", "#8159cc", "#0f8799", "#c0449a", "#92683d", "#768210", "#647084"];
const WATCHED_COLOUR = "#4f9d8f";
const STATE_NAMES = {
  open: "Undecided",
  accepted: "Accepted",
  rejected: "Rejected",
  skipped: "Skipped",
  settled: "Answered by other labels",
  label: "In the label file",
  watched: "Watched",
};

// A span, a point or a watched stretch, as it is now.
//   origin      "model", "labels" (the label file), or "person" (drawn, or decided in an earlier round)
//   candidate   [label, start, end] as it was before any decision, or null if a person drew it
//   mark        the decision on it, or null. A later one has a higher `markNumber`.
//   isSettled   whether other decisions or labels have answered it
//   isPinned    whether it is listed whatever its score
class Segment {
  constructor(origin, label, start, end, candidate) {
    this.origin = origin;
    this.label = label;
    this.start = start;
    this.end = end;
    this.candidate = candidate;
    this.score = this.threshold = this.uncertainty = this.mark = this.markId = this.markNumber = null;
    this.isSettled = this.isPinned = false;
  }

  get id() { return this.markId ?? candidateId(this.candidate, this.origin === "labels"); }
  get isOpen() { return this.state === "open" || this.state === "skipped"; }
  get isDecided() { return this.state === "accepted" || this.state === "rejected"; }

  // One of STATE_NAMES.
  get state() {
    const verdict = this.mark?.verdict;
    if (verdict && verdict !== "skipped") return verdict;
    if (this.origin === "labels") return "label";
    return this.isSettled ? "settled" : verdict ?? "open";
  }
}

class Review {
  videos = new Map();
  threshold = null; // null for the run's thresholds, one for each class
  chosenClass = null; // null for all
  #pinned = null; // {video, row}
  #segments = new Map();
  #summaries = new Map();

  constructor(store) {
    this.store = store;
    this.follow([]);
  }

  get classes() { return this.store.names.classes; }
  get isOfBoundaries() { return this.report.task.instants; }
  present(label) { return this.store.names.present(label); }
  isChosen(label) { return this.chosenClass === null || label === this.chosenClass; }

  // Past the palette, hues that lie the golden angle apart keep neighbours distinct.
  colourOf(label) {
    const index = Math.max(this.classes.indexOf(label), 0);
    return label ? PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 50% ${index % 2 ? 32 : 42}%)` : WATCHED_COLOUR;
  }

  // Forgets what it had worked out of these videos, or of all if the report or the classes have changed.
  follow(changedVideos) {
    const { report, names } = this.store;
    if (report !== this.report || names.signature !== this.signature) {
      // A video stays the same object, so that the views can keep it through a retraining.
      const kept = (video) => Object.assign(this.videos.get(video.name) ?? {}, video, { duration: video.duration || this.videos.get(video.name)?.duration || 0 });
      if (report !== this.report) this.videos = new Map(report.videos.map((video) => [video.name, kept(video)]));
      if (report.generation !== this.report?.generation) this.threshold = null; // another model scores on another scale
      [this.report, this.signature] = [report, names.signature];
      this.thresholds = new Map(Object.entries(report.thresholds));
      this.#segments.clear();
      const chosenClass = this.present(this.chosenClass);
      this.filter({ chosenClass: this.classes.includes(chosenClass) ? chosenClass : null });
    }
    this.#forget(changedVideos);
  }

  // Sets the threshold or the chosen class.
  filter(fields) {
    Object.assign(this, fields);
    this.#summaries.clear();
  }

  // Lists one of a model's rows, also if it is below the threshold or a retraining has replaced it.
  // This ends the listing of the one before. With no video, it does only that.
  pin(video, row) {
    const names = [this.#pinned?.video.name, video?.name];
    this.#pinned = video && { video, row };
    this.#forget(names);
  }

  // Returns the threshold of each chosen class in a video, as [label, threshold].
  thresholdsOf(video) {
    const thresholds = new Map([...this.thresholds, ...Object.entries(video?.thresholds ?? {})]);
    return [...thresholds].map(([label, threshold]) => [this.present(label), threshold]).filter(([label]) => this.isChosen(label));
  }

  // Returns all of a video's segments, in order of their starts.
  segmentsOf(video) {
    if (!this.#segments.has(video.name)) this.#segments.set(video.name, this.#joined(video));
    return this.#segments.get(video.name);
  }

  // Returns those of the chosen class that reach the threshold, are decided, or are not the model's.
  visible(video) {
    return this.segmentsOf(video).filter((segment) => segment.state === "watched" || (this.isChosen(segment.label) && this.isListed(segment)));
  }

  isListed(segment) {
    return segment.origin !== "model" || segment.mark !== null || segment.isPinned || segment.score >= (this.threshold ?? segment.threshold);
  }

  // Returns a candidate with any decision on it, also if a retraining has since replaced it.
  segmentFor(video, candidate) {
    const [label, start, end] = [this.present(candidate[0]), candidate[1], candidate[2]];
    const isIt = ({ origin, candidate: other }) => origin !== "labels" && other?.[1] === start && other[2] === end && this.present(other[0]) === label;
    return this.segmentsOf(video).find(isIt) ?? new Segment("model", label, start, end, candidate);
  }

  // Returns the counts by which videos are ordered and the progress is told.
  summaryOf(video) {
    if (this.#summaries.has(video.name)) return this.#summaries.get(video.name);
    const summary = { events: 0, open: 0, decided: 0, bestScore: -Infinity, uncertainty: 0, isWatched: false, watchedSeconds: 0 };
    const watched = [];
    for (const segment of this.segmentsOf(video)) {
      if (segment.state === "watched") watched.push(segment);
      if (segment.state === "watched" || !this.isChosen(segment.label)) continue;
      if (segment.isOpen) summary.bestScore = Math.max(summary.bestScore, segment.score);
      if (!this.isListed(segment)) continue;
      summary.events += segment.state !== "rejected" && segment.state !== "settled";
      summary.decided += segment.isDecided;
      summary.open += segment.isOpen;
      if (segment.isOpen) summary.uncertainty += 1 - Math.abs(2 * segment.score - 1);
    }
    // A method's own measure, or else how near the scores are to a half. It falls as segments are decided.
    const openShare = summary.decided ? summary.open / (summary.open + summary.decided) : 1;
    summary.uncertainty = (video.uncertainty ?? summary.uncertainty / (summary.open || 1)) * openShare;
    if (watched.length) {
      const complete = watched.filter((stretch) => this.unwatchedClasses(stretch).length === 0);
      const gaps = uncovered({ start: 0, end: video.duration }, complete);
      summary.watchedSeconds = gaps.reduce((seconds, gap) => seconds - (gap.end - gap.start), video.duration);
      summary.isWatched = complete.length > 0 && gaps.length === 0;
    }
    this.#summaries.set(video.name, summary);
    return summary;
  }

  // Returns the classes that were added after a stretch was watched. Of them it says nothing.
  unwatchedClasses({ mark }) {
    const watched = new Set(mark.classes.map((label) => this.present(label)));
    return this.classes.filter((label) => !watched.has(label));
  }

  #forget(videoNames) {
    for (const name of videoNames) for (const cache of [this.#segments, this.#summaries]) cache.delete(name);
  }

  #joined(video) {
    const pinned = this.#pinned?.video === video && this.#pinned.row;
    const isPinned = (row) => Boolean(pinned) && candidateId(row) === candidateId(pinned);
    const rows = pinned && !video.segments.some(isPinned) ? [...video.segments, pinned] : video.segments;
    const settled = this.store.settledOf(video.name);
    const ofFold = new Map(Object.entries(video.thresholds));
    const segments = rows.map((row, index) => {
      const segment = new Segment("model", this.present(row[0]), row[1], row[2], row);
      [segment.score, segment.uncertainty, segment.isPinned] = [row[3] ?? null, row[4] ?? null, isPinned(row)];
      segment.threshold = ofFold.get(row[0]) ?? this.thresholds.get(row[0]) ?? 0;
      // While a decision is being taken back, the server's view of it is out of date.
      segment.isSettled = Boolean(settled?.has(index)) && !this.store.isSaving(video.name, segment.id);
      return segment;
    });
    for (const row of video.labels ?? []) segments.push(new Segment("labels", this.present(row[0]), row[1], row[2], row));
    const marks = Object.entries(this.store.marksOf(video.name));
    if (marks.length) this.#addMarks(video, segments, marks);
    segments.sort(byStart);
    if (marks.length && !settled) {
      const knowledge = new Knowledge(segments, this);
      for (const segment of segments) if (segment.isOpen) segment.isSettled = knowledge.answers(segment);
    }
    return segments;
  }

  #addMarks(video, segments, marks) {
    const keyOf = ([label, start, end], isInLabels) => candidateId([this.present(label), start, end], isInLabels);
    const byKey = new Map(segments.map((segment) => [keyOf(segment.candidate, segment.origin === "labels"), segment]));
    for (const [markNumber, [markId, mark]] of marks.entries()) {
      let segment = mark.candidate && byKey.get(keyOf(mark.candidate, mark.is_in_labels));
      if (!segment || segment.mark) {
        if (mark.verdict === "skipped") continue;
        segments.push((segment = new Segment("person", "", 0, 0, mark.candidate ?? null)));
      }
      Object.assign(segment, { markId, markNumber, mark, label: this.present(mark.label), start: mark.start, end: mark.end ?? video.duration });
    }
  }
}
