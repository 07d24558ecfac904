// A reviewer's decisions, which the browser keeps, and the label file that they amount to.

const UNWATCHED = "?";

const byStart = (a, b) => a.start - b.start;

// Returns the parts of a segment that none of the others covers.
function uncovered({ start, end }, others) {
  const parts = [];
  for (const other of others.toSorted(byStart)) {
    if (other.start >= end) break;
    if (other.start > start) parts.push({ start, end: other.start });
    start = Math.max(start, other.end);
  }
  return start < end ? [...parts, { start, end }] : parts;
}

// Each video gets two fields. `candidates` are its segments, each with a verdict or null, and with
// null in place of an added one that was removed. `watched` is null until the reviewer marks the
// video as watched, and then holds the indices of the segments that were `open` at that moment.
class Review {
  constructor(report) {
    this.report = report;
    this.threshold = null; // null for the run's thresholds, one for each class
    this.thresholds = new Map(Object.entries(report.thresholds));
    this.isStored = true;
    for (const video of report.videos) this.load(video);
  }

  // Each video has its own key in the browser's storage, so that two tabs lose nothing.
  keyOf(video) {
    return `untrimmed-${this.report.identity}/${video.name}`;
  }

  load(video) {
    video.candidates = video.segments.map((_, index) => this.predicted(video, index));
    video.watched = null;
    try {
      const { watchedMark = null, items = [] } = JSON.parse(localStorage.getItem(this.keyOf(video))) ?? {};
      video.watched = watchedMark;
      for (const segment of items) video.candidates[segment.index] = segment;
    } catch {
      this.isStored = false;
    }
  }

  save(video) {
    const items = video.candidates.filter((segment) => segment?.verdict);
    try {
      localStorage.setItem(this.keyOf(video), JSON.stringify({ watchedMark: video.watched, items }));
    } catch {
      this.isStored = false;
    }
  }

  // Returns a segment as the run predicted it, or null for one that the reviewer added.
  predicted(video, index) {
    if (index >= video.segments.length) return null;
    const [label, start, end, score, uncertainty] = video.segments[index];
    return { index, label, start, end, score, uncertainty, verdict: null };
  }

  // Returns the segments at or above the threshold, and any that have a verdict.
  listed(video) {
    const ofFold = (label) => (Object.hasOwn(video.thresholds, label) ? video.thresholds[label] : null);
    const thresholdOf = ({ label }) => this.threshold ?? ofFold(label) ?? this.thresholds.get(label) ?? 0;
    return video.candidates.filter((segment) => segment && (segment.verdict || segment.score >= thresholdOf(segment)));
  }

  withVerdict(video, verdict) {
    return video.candidates.filter((segment) => segment?.verdict === verdict).sort(byStart);
  }

  // Once a video is marked as watched, moving the threshold no longer changes these.
  undecided(video) {
    const segments = video.watched?.open.map((index) => video.candidates[index]) ?? this.listed(video);
    return segments.filter((segment) => !segment.verdict);
  }

  isReviewed(video) {
    return Boolean(video.watched) || video.candidates.some((segment) => segment?.verdict);
  }

  toggleWatched(video) {
    video.watched = video.watched ? null : { open: this.undecided(video).map((segment) => segment.index) };
  }

  // To change a segment is to accept it as changed.
  change(video, segment, values) {
    Object.assign(segment, { verdict: "accepted" }, values);
    const rounded = (time) => Math.round(Math.min(Math.max(time, 0), video.duration) * 1000) / 1000;
    [segment.start, segment.end] = [segment.start, segment.end].map(rounded).sort((a, b) => a - b);
  }

  add(video, label, start, end) {
    const segment = { index: video.candidates.length, label, score: 1, uncertainty: null };
    video.candidates.push(segment);
    this.change(video, segment, { start, end });
    return segment;
  }

  // Takes back a verdict with any change. An added segment is removed.
  reset(video, segment) {
    const predicted = this.predicted(video, segment.index);
    video.candidates[segment.index] = predicted && Object.assign(segment, predicted);
    if (predicted && video.watched && !video.watched.open.includes(segment.index)) video.watched.open.push(segment.index);
  }

  // Returns where a class does not happen: in a rejected segment, and in one that was given another
  // class. A segment may be rejected for its bad ends, so accepted time of its class is spared.
  rejections(video) {
    const accepted = this.withVerdict(video, "accepted");
    const relabelled = accepted.flatMap(({ index, label, start, end }) => {
      const predicted = this.predicted(video, index);
      if (!predicted || predicted.label === label) return [];
      return [{ label: predicted.label, start: Math.max(start, predicted.start), end: Math.min(end, predicted.end) }];
    });
    return [...this.withVerdict(video, "rejected"), ...relabelled].flatMap((rejection) => {
      const spared = accepted.filter(({ label }) => label === rejection.label);
      return uncovered(rejection, spared).map((part) => ({ ...part, label: rejection.label }));
    });
  }

  // Returns a video's rows of the label table. Only the mark "watched" says anything of the time
  // outside its decided segments.
  spanRows(video) {
    const rowOf = (verdict) => ({ label, start, end }) => ({
      label,
      start,
      end,
      verdict,
      // A reader could split a class such as "a, b", or take one such as "NA" for no class at all.
      verbatim: this.report.verbatim.includes(label) ? "yes" : "",
    });
    const accepted = this.withVerdict(video, "accepted");
    const rows = [...accepted.map(rowOf("accepted")), ...this.rejections(video).map(rowOf("rejected"))];
    if (!video.watched) return [...rows, { label: UNWATCHED, start: 0 }];
    const unknown = this.undecided(video).map(({ start, end }) => ({ label: UNWATCHED, start, end }));
    return [...(accepted.length ? [] : [{ label: "" }]), ...rows, ...unknown];
  }

  // A file of boundaries lists all of a video's, so it cannot hold a video that is half done.
  boundaryRows(video) {
    if (!video.watched || this.undecided(video).length) return [];
    const rows = this.withVerdict(video, "accepted").map(({ start }) => ({ time: start }));
    return rows.length ? rows : [{}];
  }

  rowsOf(video) {
    return this.report.task.instants ? this.boundaryRows(video) : this.spanRows(video);
  }

  // Returns the label file as the commands write one: text that a spreadsheet would run gets an
  // apostrophe, and text beyond ASCII a byte-order mark.
  csv() {
    const reviewed = this.report.videos.filter((video) => this.isReviewed(video));
    const rows = reviewed.flatMap((video) => this.rowsOf(video).map((row) => ({ video: video.name, ...row })));
    const columns = this.report.task.instants ? ["video", "time"] : ["video", "label", "start", "end", "verdict"];
    if (rows.some((row) => row.verbatim)) columns.push("verbatim");
    const cell = (value = "") => {
      if (typeof value === "number") return value;
      const text = /^'*[=+\-@\t\r]/.test(value) ? `'${value}` : value;
      return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    };
    const lines = [columns, ...rows.map((row) => columns.map((column) => cell(row[column])))];
    const text = lines.map((cells) => `${cells.join(",")}\n`).join("");
    return /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text;
  }
}
