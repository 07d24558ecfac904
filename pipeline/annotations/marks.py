"""Works out what one video's marks say, together with what the label file says of it.

Applying marks to labels that already hold them changes nothing. So the table that `pipeline labels
--out` writes may stand in for the label file.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from pipeline.annotations.annotation import (
    BOUNDARY,
    CLICK_SLACK_SECONDS,
    Intervals,
    Point,
    Span,
    VideoAnnotation,
)
from pipeline.annotations.rows import without_actions
from pipeline.annotations.verdicts import INSTANT_SLACK_SECONDS, SAME_EVENT_IOU, iou, verdicts_on
from pipeline.core.segments import WHOLE_VIDEO, Segment, Stretches, difference, union
from pipeline.storage.edits import Event, Mark

_DECIMALS = 6  # as many as a label table keeps
_ROUNDING_SECONDS = 0.0051  # A file or the page may have rounded a segment's times to 0.01 s.


def events_of(annotation: VideoAnnotation) -> list[Event]:
    """List the spans, points and boundaries of a video's labels, in the form that marks use."""
    times = sorted({time for of_annotator in annotation.boundaries for time in of_annotator})
    return [
        *((label, start, end) for label, start, end, _ in annotation.spans),
        *((label, time, time) for label, time in annotation.points),
        *((BOUNDARY, time, time) for time in times),
    ]


def annotation_of_events(video: str, events: Collection[Event]) -> VideoAnnotation:
    """Return the labels that hold some spans and points, and say nothing of any other time."""
    points = tuple(Point(label, start) for label, start, end in events if start == end)
    spans = tuple(Span(label, start, end) for label, start, end in events if start < end)
    return VideoAnnotation(video, points=points, spans=spans, watched=())


def is_of_boundaries(mark: Mark) -> bool:
    """Tell whether a mark was made in a review of event boundaries."""
    return mark.label == BOUNDARY or BOUNDARY in mark.classes


def rejected_event(mark: Mark) -> Event | None:
    """Return what a mark denies: a rejected segment, or a candidate accepted as another class."""
    if mark.verdict == "rejected":
        return _event(mark)
    if mark.verdict == "accepted" and mark.candidate and mark.candidate[0] != mark.label:
        return _rounded(mark.candidate)
    return None


class _Events:
    """Events that can be looked up by their class and their time."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.events = list(events)
        self._times = Intervals((start, end) for _, start, end in self.events)

    def touching(self, event: Event, slack_seconds: float = 0.0) -> list[int]:
        """Return the indices of those of an event's class that come so near to it."""
        label, start, end = event
        indices = self._times.touching(start - slack_seconds, end + slack_seconds)
        return [index for index in indices if self.events[index][0] == label]

    def equal_to(self, event: Event) -> list[int]:
        """Return the indices of those that differ from an event only by rounding."""
        return [
            index
            for index in self.touching(event, _ROUNDING_SECONDS)
            if abs(self.events[index][1] - event[1]) <= _ROUNDING_SECONDS
            and abs(self.events[index][2] - event[2]) <= _ROUNDING_SECONDS
        ]

    def same_as(self, event: Event) -> list[int]:
        """Return the indices of those that are this event, if with other ends, the best first."""
        ious = {index: iou(event[1:], self.events[index][1:]) for index in self.touching(event)}
        alike = [index for index in ious if ious[index] >= SAME_EVENT_IOU]
        return [*self.equal_to(event), *sorted(alike, key=lambda index: -ious[index])]


class MarkedVideo:
    """A video's marks, laid over its labels.

    Args:
        labels: What the label file says of the video, which may be nothing.
        marks: The marks, the oldest first. They and the labels give classes their present names.
    """

    def __init__(self, labels: VideoAnnotation, marks: Sequence[Mark]) -> None:
        self._labels, self._marks = labels, marks
        self._decided = [mark for mark in marks if mark.verdict in ("accepted", "rejected")]

    @cached_property
    def accepted(self) -> list[Event]:
        """The accepted events. Of two that are one event, the later stands.

        Two overlapping ones that the person drew, or that the label file has, are meant as two.
        """
        marks = [mark for mark in self._decided if mark.verdict == "accepted"]
        events, superseded = _Events(map(_event, marks)), set[int]()

        def is_deliberate(index: int) -> bool:
            return marks[index].candidate is None or marks[index].is_in_labels

        for later, event in reversed([*enumerate(events.events)]):
            if later not in superseded:
                equal = events.equal_to(event)
                superseded.update(
                    earlier
                    for earlier in events.same_as(event)
                    if earlier < later
                    and (earlier in equal or not (is_deliberate(earlier) and is_deliberate(later)))
                )
        return [event for index, event in enumerate(events.events) if index not in superseded]

    def actions(self, labelled_classes: Collection[str]) -> VideoAnnotation:
        """Return the labels with the marks applied, as a label table could say it.

        Args:
            labelled_classes: The classes that have a label or a decision in some video. One that
                was looked for in only some of the watched time is unsought, and rejected there.
        """
        labels = self._decided_labels
        tags = labels.untimed_tags - self._watched_throughout
        without_spans = tags | {point.label for point in labels.points}
        watched, empty = list(labels.watched), list[tuple[float, float]]()
        for mark, stretches in self._watched:
            if not labelled_classes or not {*mark.classes}.isdisjoint(labelled_classes):
                watched += stretches
                empty += stretches if without_spans.issubset(mark.classes) else ()
        all_watched, unsought, rejections = union(watched), set[str](), list(labels.rejections)
        for label in {*labelled_classes, *labels.unsought} if all_watched else ():
            of_marks = self.watched_by_class.get(label, ())
            if union([*labels.watched_for(label), *of_marks]) != all_watched:
                unsought.add(label)
                of_file = difference(labels.fully_timed(label), labels.ambiguous)
                rejections += [Span(label, *part) for part in (*of_file, *of_marks)]
        parts = without_actions(rejections, labels.timed_actions, tags)
        return replace(
            labels,
            untimed_tags=tags,
            rejections=tuple(sorted({part for of_rejection in parts for part in of_rejection})),
            watched=all_watched,
            empty=labels.empty if union(empty) == WHOLE_VIDEO else union([*labels.empty, *empty]),
            unsought=frozenset(unsought),
        )

    def boundaries(self) -> VideoAnnotation | None:
        """Return the video's boundaries with the marks applied, if all of them are known."""
        labels = self._labels
        if not labels.boundaries and BOUNDARY not in self._watched_throughout:
            return None
        by_annotator = []
        for times in labels.event_boundaries():
            points = tuple(Point(BOUNDARY, time) for time in times)
            marked = MarkedVideo(VideoAnnotation(labels.video, points=points), self._marks)
            by_annotator.append(tuple(time for _, time in marked._decided_labels.points))
        return replace(
            without_labels(labels),
            watched=WHOLE_VIDEO,
            boundaries=tuple(by_annotator),
            annotators=labels.annotators or ("",),
        )

    def known(self, classes_of_file: Collection[str]) -> VideoAnnotation:
        """Return what is known, with all watched time turned into rejections of its classes.

        Unlike `actions`, this says nothing of a class that nobody has looked for.
        """
        labels = self._decided_labels
        rejections = list(labels.rejections)
        for mark, stretches in self._watched:
            rejections += [Span(label, *part) for label in mark.classes for part in stretches]
        # A file's boundaries and its actions say nothing of each other.
        for label in {BOUNDARY} if self._labels.boundaries else classes_of_file:
            stretches = difference(labels.fully_timed(label), labels.ambiguous)
            rejections += [Span(label, *part) for part in stretches]
        return replace(labels, rejections=tuple(rejections), watched=(), empty=())

    def verdicts(
        self, segments: Sequence[Segment], classes_of_file: Collection[str]
    ) -> list[bool | None]:
        """Give each segment the verdict of the decision on that very one, or else `verdict_on`."""
        labels = {segment.label for segment in segments}
        return self._verdicts(segments, self.known(labels.intersection(classes_of_file)))

    def _verdicts(self, segments: Sequence[Segment], known: VideoAnnotation) -> list[bool | None]:
        verdicts = verdicts_on(segments, known)
        marks = [mark for mark in self._decided if mark.candidate]
        candidates = _Events(mark.candidate for mark in marks if mark.candidate)
        for position, (_, label, start, end, *_) in enumerate(segments if marks else ()):
            if equal := candidates.equal_to((label, start, end)):
                mark = marks[max(equal)]
                verdicts[position] = mark.verdict == "accepted" and mark.label == label
        return verdicts

    @cached_property
    def _decided_labels(self) -> VideoAnnotation:
        """The labels with the accepted and rejected marks applied, but not the watched ones."""
        labels = self._labels
        of_file = _Events(events_of(labels))
        corrected = {
            index
            for mark in self._decided
            if mark.is_in_labels and mark.candidate
            for index in of_file.equal_to(mark.candidate)
        }
        replaced, accepted_spans = set[int](), []
        for event in self.accepted:
            same = [index for index in of_file.same_as(event) if index not in replaced]
            same.sort(key=lambda index: (of_file.events[index] != event, index not in corrected))
            replaced.update(same[:1])
            if event[1] < event[2]:
                is_span = bool(same) and same[0] < len(labels.spans)
                accepted_spans.append(
                    Span(*event, labels.spans[same[0]].click_seconds if is_span else None)
                )
        kept = sorted({*range(len(of_file.events))} - corrected - replaced)
        spans = [labels.spans[index] for index in kept if index < len(labels.spans)]
        points = [Point(*of_file.events[index][:2]) for index in kept if index >= len(labels.spans)]
        kept_spans = _Events(span[:3] for span in spans)
        points += [
            Point(*event[:2])
            for event in self.accepted
            if event[1] == event[2] and not kept_spans.touching(event)
        ]
        points = _without_clicks(sorted(points, key=lambda point: point[::-1]), accepted_spans)
        spans = sorted([*spans, *accepted_spans], key=lambda span: (*span[1:3], span.label))

        listed_tags = labels.listed_tags
        if listed_tags is not None:
            timed = {action.label for action in (*spans, *points)}
            gone = {span.label for span in labels.spans} - timed
            listed_tags = (listed_tags - gone) | {label for label, _, _ in self.accepted}
        return replace(
            labels,
            points=tuple(points),
            spans=tuple(spans),
            rejections=(*labels.rejections, *self._rejections),
            boundaries=(),
            annotators=(),
            listed_tags=listed_tags,
        )

    @cached_property
    def _rejections(self) -> tuple[Span, ...]:
        return tuple(Span(*event) for mark in self._decided if (event := rejected_event(mark)))

    @cached_property
    def _watched(self) -> list[tuple[Mark, Stretches]]:
        """Each watched mark, with the time of which it tells.

        That lacks its open segments, the skipped ones, and any label that the file no longer has.
        """
        marks = [mark for mark in self._marks if mark.verdict == "watched"]
        if not marks:
            return []
        skipped = [_event(mark) for mark in self._marks if mark.verdict == "skipped"]
        doubted = [*{*skipped, *(each for mark in marks for each in mark.undecided + mark.labels)}]
        segments = [Segment(self._labels.video, *event) for event in doubted]
        # The file's rejections settle nothing, as they may stem from these very marks.
        decided = replace(self._decided_labels, rejections=self._rejections, watched=(), empty=())
        verdicts = dict(zip(doubted, self._verdicts(segments, decided), strict=True))
        watched = []
        for mark in marks:
            events = (*skipped, *mark.undecided, *mark.labels)
            holes = [_hole(event) for event in events if verdicts[event] is None]
            watched.append((mark, difference(union([_event(mark)[1:]]), holes)))
        return watched

    @cached_property
    def watched_by_class(self) -> dict[str, Stretches]:
        """The time that the marks say was watched for each class."""
        stretches_by_class = defaultdict[str, list[tuple[float, float]]](list)
        for mark, stretches in self._watched:
            for label in mark.classes:
                stretches_by_class[label] += stretches
        return {label: union(stretches) for label, stretches in stretches_by_class.items()}

    @property
    def _watched_throughout(self) -> set[str]:
        return {label for label, time in self.watched_by_class.items() if time == WHOLE_VIDEO}


def without_labels(annotation: VideoAnnotation) -> VideoAnnotation:
    """Return a video as one that nobody has watched, in the same split and group."""
    return VideoAnnotation(
        annotation.video,
        watched=(),
        split=annotation.split,
        group=annotation.group,
        duration_seconds=annotation.duration_seconds,
        fps=annotation.fps,
    )


def with_renamed_classes(labels: VideoAnnotation, renames: Mapping[str, str]) -> VideoAnnotation:
    """Give the classes in a video's labels their present names."""
    if not renames:
        return labels

    def present(label: str) -> str:
        return renames.get(label, label)

    def renamed(spans: Iterable[Span]) -> tuple[Span, ...]:
        return tuple(span._replace(label=present(span.label)) for span in spans)

    return replace(
        labels,
        untimed_tags=frozenset(map(present, labels.untimed_tags)),
        points=tuple(Point(present(label), time) for label, time in labels.points),
        spans=renamed(labels.spans),
        rejections=renamed(labels.rejections),
        listed_tags=labels.listed_tags and frozenset(map(present, labels.listed_tags)),
        unsought=frozenset(map(present, labels.unsought)),
    )


def _without_clicks(points: Sequence[Point], spans: list[Span]) -> list[Point]:
    """Return the points that are no span's event. The others become its click, in place."""
    events, others = _Events(span[:3] for span in spans), []
    for label, time in points:
        event = (label, time, time)
        holding = events.touching(event) or events.touching(event, CLICK_SLACK_SECONDS)
        if not holding:
            others.append(Point(label, time))
        elif spans[holding[0]].click_seconds is None:
            spans[holding[0]] = spans[holding[0]]._replace(click_seconds=time)
    return others


def _event(mark: Mark) -> Event:
    return _rounded((mark.label, mark.start, math.inf if mark.end is None else mark.end))


def _rounded(event: Event) -> Event:
    return event[0], round(event[1], _DECIMALS), round(event[2], _DECIMALS)


def _hole(event: Event) -> tuple[float, float]:
    """Return the time that an open segment leaves unknown."""
    label, start, end = event
    margin_seconds = INSTANT_SLACK_SECONDS if start == end else 0.0
    return _rounded((label, max(start - margin_seconds, 0.0), end + margin_seconds))[1:]
