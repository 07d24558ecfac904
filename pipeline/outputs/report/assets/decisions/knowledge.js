// What one video's marks amount to, for the offline report, which has no server to ask.
// It follows the rules of pipeline/annotations/marks.py and verdicts.py, and a test compares them.

const SAME_EVENT_IOU = 0.5;
const SAME_EVENT_SHARE = 1 / 3; // of the shorter of two spans
const WRONG_SHARE = 2 / 3;
const CLICK_SLACK_SECONDS = 1;
const INSTANT_SLACK_SECONDS = 0.5;

const isPoint = ({ start, end }) => start === end;
const lengthOf = ({ start, end }) => end - start;
const touches = (a, b, slack = 0) => a.start - slack <= b.end && b.start <= a.end + slack;
const sharedSeconds = (a, b) => Math.max(Math.min(a.end, b.end) - Math.max(a.start, b.start), 0);
const iou = (a, b) => sharedSeconds(a, b) / (Math.max(a.end, b.end) - Math.min(a.start, b.start) || 1);
const gapsBetween = (stretches) => uncovered({ start: 0, end: Infinity }, stretches);

// Returns those of some parts that touch a segment. They are in order, and do not overlap.
function partsTouching(parts, { start, end }) {
  let [first, stop] = [0, parts.length];
  while (first < stop) {
    const middle = (first + stop) >> 1;
    if (parts[middle].end < start) first = middle + 1;
    else stop = middle;
  }
  while (parts[stop]?.start <= end) stop++;
  return parts.slice(first, stop);
}

// Its `accepted`, `rejected` and `watched` are lists of {label, start, end}. Each of the last has
// the `classes` that it tells of, and lacks the segments that are still undecided in it.
class Knowledge {
  #byClass = new Map();

  constructor(segments, review) {
    const eventOf = ([label, start, end]) => ({ label: review.present(label), start, end });
    const inState = (state) => segments.filter((segment) => segment.mark?.verdict === state);
    const relabelled = inState("accepted").filter(({ candidate, label }) => candidate && review.present(candidate[0]) !== label);
    this.accepted = withoutDoubles(inState("accepted"));
    this.rejected = [...inState("rejected"), ...relabelled.map(({ candidate }) => eventOf(candidate))];
    this.watched = [];

    const keyOf = ({ label, start, end }) => candidateId([label, start, end]);
    const decided = new Set(segments.filter((segment) => segment.isDecided && segment.candidate).map(({ candidate }) => keyOf(eventOf(candidate))));
    this.watched = inState("watched").flatMap(({ mark }) => {
      const open = [...inState("skipped"), ...mark.undecided.map(eventOf)].filter((event) => !decided.has(keyOf(event)) && !this.answers(event));
      const holes = open.map((event) => (isPoint(event) ? { start: event.start - INSTANT_SLACK_SECONDS, end: event.end + INSTANT_SLACK_SECONDS } : event));
      const classes = mark.classes.map((label) => review.present(label));
      return uncovered({ start: mark.start, end: mark.end ?? Infinity }, holes).map((part) => ({ ...part, classes }));
    });
    this.#byClass.clear();
  }

  // Tells whether the decisions show a segment to be right or to be wrong.
  answers(segment) {
    const { spans, points, rejectedPoints, allAbsent } = this.#of(segment.label);
    const absent = partsTouching(allAbsent, segment);
    const any = (events, slack) => events.some((event) => touches(event, segment, slack));
    if (isPoint(segment)) return any(spans) || any(absent) || any(points, INSTANT_SLACK_SECONDS) || any(rejectedPoints, INSTANT_SLACK_SECONDS);
    return spans.some((span) => touches(span, segment) && sharedSeconds(span, segment) >= SAME_EVENT_SHARE * Math.min(lengthOf(span), lengthOf(segment)))
      || any(points, CLICK_SLACK_SECONDS)
      || absent.reduce((seconds, part) => seconds + sharedSeconds(part, segment), 0) >= WRONG_SHARE * lengthOf(segment);
  }

  // Returns what is left of a rejection beside the accepted events of its class. A segment may be
  // rejected for its bad ends. Nothing is left around a point, as nobody knows how far that reaches.
  remainsOf(rejection) {
    const { spans, points } = this.#of(rejection.label);
    if (points.some((point) => touches(point, rejection))) return [];
    if (isPoint(rejection)) return spans.some((span) => span.start < rejection.start && rejection.start < span.end) ? [] : [rejection];
    return uncovered(rejection, spans.filter((span) => touches(span, rejection))).map((part) => ({ ...part, label: rejection.label }));
  }

  // Tells whether an accepted point only repeats an accepted span.
  isClick(event) {
    return isPoint(event) && this.#of(event.label).spans.some((span) => touches(span, event, CLICK_SLACK_SECONDS));
  }

  #of(label) {
    if (!this.#byClass.has(label)) {
      const [accepted, rejected] = [this.accepted, this.rejected].map((events) => events.filter((event) => event.label === label));
      const spans = accepted.filter((event) => !isPoint(event));
      const denied = [...rejected, ...this.watched.filter(({ classes }) => classes.includes(label))];
      const allAbsent = gapsBetween([...gapsBetween(denied), ...spans]);
      this.#byClass.set(label, { spans, points: accepted.filter(isPoint), rejectedPoints: rejected.filter(isPoint), allAbsent });
    }
    return this.#byClass.get(label);
  }
}

// Of two accepted segments that are one event, the later stands. Two that a person drew are meant
// as two. They come in order of their starts.
function withoutDoubles(accepted) {
  const earlierDoubles = new Map(accepted.map((segment) => [segment, []]));
  accepted.forEach((first, index) => {
    for (let next = index + 1; accepted[next]?.start <= first.end; next++) {
      const second = accepted[next];
      const isEqual = first.start === second.start && first.end === second.end;
      const isDouble = isEqual || (iou(first, second) >= SAME_EVENT_IOU && (first.candidate || second.candidate));
      const [earlier, later] = first.markNumber < second.markNumber ? [first, second] : [second, first];
      if (isDouble && first.label === second.label) earlierDoubles.get(later).push(earlier);
    }
  });
  const standing = new Set(accepted);
  for (const later of accepted.toSorted((a, b) => b.markNumber - a.markNumber)) {
    if (standing.has(later)) for (const earlier of earlierDoubles.get(later)) standing.delete(earlier);
  }
  return [...standing];
}
