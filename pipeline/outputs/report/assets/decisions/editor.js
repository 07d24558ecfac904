// Turns what a person does into edits. Each method tells whether the store took its edit.

const SHORTEST_SECONDS = 0.04; // that moving an end leaves of a span
const WHOLE_VIDEO_ID = "watched";
const VERBS = { accepted: "Accept", rejected: "Reject", skipped: "Skip" };

const toMilliseconds = (seconds) => Math.round(seconds * 1000) / 1000;
const tidyName = (name) => name.normalize().trim().replace(/\s+/g, " ");

// Returns a segment's times with one edge moved by so many seconds or, with no `edge`, both.
// It keeps some length, and stays inside the video.
function moved({ start, end }, by, edge, video) {
  const last = Math.max(video.duration || Infinity, end);
  if (start === end || !edge) {
    by = clamp(by, -start, last - end);
    return { start: toMilliseconds(start + by), end: toMilliseconds(end + by) };
  }
  if (edge === "start") return { start: toMilliseconds(clamp(start + by, 0, Math.max(end - SHORTEST_SECONDS, start))), end };
  return { start, end: toMilliseconds(clamp(end + by, Math.min(start + SHORTEST_SECONDS, end), last)) };
}

// Returns a segment's times with one edge at a time. If that is beyond its other edge, that one
// goes along, so that a start and then an end can put it anywhere. A point becomes a span only by its end.
function withEdgeAt({ start, end }, edge, time, video, isBoundary) {
  const [length, last] = [end - start, video.duration || Infinity];
  time = toMilliseconds(time);
  if (isBoundary || (length === 0 && (edge === "start" || time <= start))) return { start: time, end: time };
  if (edge === "start") {
    time = Math.min(time, toMilliseconds(last - SHORTEST_SECONDS));
    return { start: time, end: time < end ? end : toMilliseconds(Math.min(time + length, last)) };
  }
  time = Math.max(time, SHORTEST_SECONDS);
  return { start: time > start ? start : toMilliseconds(Math.max(time - length, 0)), end: time };
}

class Editor {
  constructor(review) {
    this.review = review;
  }

  // Gives a verdict. To change a segment's class or times is to accept it with those `changes`.
  decide(video, segment, verdict, changes = {}) {
    const mark = this.#markOn(segment, verdict, changes);
    let text = `${VERBS[verdict]} ${mark.label}`;
    if (verdict === "accepted" && mark.label !== segment.label) text = `Relabel ${segment.label} as ${mark.label}`;
    else if (verdict === "accepted" && (mark.start !== segment.start || mark.end !== segment.end)) text = `Correct ${mark.label}`;
    return this.#apply(video, `${text} at ${clock(mark.start)}`, { [segment.id]: mark });
  }

  acceptAll(video, segments) {
    const marks = Object.fromEntries(segments.map((segment) => [segment.id, this.#markOn(segment, "accepted", {})]));
    return this.#apply(video, `Accept ${counted(segments.length, this.review.report.task.noun)}`, marks);
  }

  // Adds a span, or a point if its times are the same. Returns its id if the store took it.
  add(video, label, times) {
    const [id, [start, end]] = [randomId(), times.map(toMilliseconds).sort((a, b) => a - b)];
    return this.#apply(video, `Mark ${label} at ${clock(start)}`, { [id]: { verdict: "accepted", label, start, end, candidate: null } }) && id;
  }

  // Takes back a decision. A candidate is then undecided again, also in time that is marked as watched.
  reset(video, segment) {
    if (segment.state === "watched") return this.unwatch(video, [segment]);
    const marks = { [segment.id]: null };
    if (segment.candidate && !segment.mark.is_in_labels) {
      const candidate = segment.candidate.slice(0, 3);
      for (const { id, mark } of this.#stretchesOf(video)) {
        const isOpenThere = mark.undecided.some((other) => candidateId(other) === candidateId(candidate));
        if (!isOpenThere && candidate[2] >= mark.start && candidate[1] <= (mark.end ?? Infinity)) marks[id] = { ...mark, undecided: [...mark.undecided, candidate] };
      }
    }
    return this.#apply(video, `${segment.candidate ? "Reset" : "Remove"} ${segment.label} at ${clock(segment.start)}`, marks);
  }

  // Returns the open segments in a stretch, whatever the filter hides: those of the short list,
  // and any that a lower threshold shows.
  undecidedIn(video, start, end) {
    const isShown = (segment) => this.review.isListed(segment) || segment.score >= segment.threshold;
    return this.review.segmentsOf(video).filter((segment) => segment.isOpen && isShown(segment) && segment.end >= start && segment.start <= (end ?? Infinity));
  }

  // Marks a stretch as watched or, with no times, the whole video.
  watch(video, times = null) {
    const [start, end] = times?.map(toMilliseconds).sort((a, b) => a - b) ?? [0, null];
    const undecided = this.undecidedIn(video, start, end).map((segment) => segment.candidate.slice(0, 3));
    const mark = { verdict: "watched", label: "", start, end, candidate: null, undecided, classes: this.review.classes };
    return this.#apply(video, `Mark ${times ? timesText({ start, end }) : "everything"} as watched`, { [times ? randomId() : WHOLE_VIDEO_ID]: mark });
  }

  unwatch(video, stretches = this.#stretchesOf(video)) {
    return this.#apply(video, "Take back “watched”", Object.fromEntries(stretches.map(({ id }) => [id, null])));
  }

  addClass(name) {
    return this.#apply(null, `Add the class ${name}`, {}, { add_class: name });
  }

  renameClass(former, name) {
    return this.#apply(null, `Rename ${former} to ${name}`, {}, { rename_class: [former, name] });
  }

  #stretchesOf(video) {
    return this.review.segmentsOf(video).filter((segment) => segment.state === "watched");
  }

  // Any verdict but "accepted" is on the candidate as it was shown, whatever was changed since.
  #markOn(segment, verdict, changes) {
    const candidate = segment.candidate?.slice(0, 3) ?? null;
    const { label, start, end } = verdict === "accepted" || !candidate
      ? { ...segment, ...changes }
      : { label: this.review.present(candidate[0]), start: candidate[1], end: candidate[2] };
    return { verdict, label, start, end, candidate, is_in_labels: segment.origin === "labels" || Boolean(segment.mark?.is_in_labels) };
  }

  #apply(video, text, marks, fields = {}) {
    return this.review.store.apply({ id: randomId(), text: video ? `${text} in ${video.name}` : text, video: video?.name ?? null, marks, ...fields });
  }
}
