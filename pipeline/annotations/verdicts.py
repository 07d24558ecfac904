"""The one rule for whether labels answer a segment, which exports and the review's queue share.

A later run finds the same events with other ends, so the rule goes by overlap. In this order, a
segment is:

1. Right if it has an IoU of 0.5 with a span of its class, or holds a point of it.
2. Wrong if two thirds of it lie where the class is known not to happen. Half would be too little:
   a fragment of an event is often rejected, and the whole event is still worth asking about.
3. Right if it shares a third of the shorter one with a span, or misses a point by at most 1 s.
   It is that event with poor ends, and no further one.
4. Otherwise open.

An instant, such as a boundary, takes the verdict of the nearest accepted or rejected instant within
half a second, and else that of the time it lies in.
"""

from collections.abc import Iterable

from pipeline.annotations.annotation import (
    BOUNDARY,
    CLICK_SLACK_SECONDS,
    Intervals,
    VideoAnnotation,
)
from pipeline.core.segments import Segment, difference, union

SAME_EVENT_IOU = 0.5
INSTANT_SLACK_SECONDS = 0.5  # the tolerance with which boundaries are scored
_WRONG_SHARE = 2 / 3
# Of the shorter of two intervals. On THUMOS14's training videos, only 23% of the listed segments
# that share 0.3 to 0.5 with a true span match another event; of those that share less, 43% do.
_SAME_EVENT_SHARE = 1 / 3

Interval = tuple[float, float]


def verdict_on(segment: Segment, annotation: VideoAnnotation) -> bool | None:
    """Tell whether a video's labels show a segment to be right or wrong. None leaves it open."""
    return verdicts_on([segment], annotation)[0]


def verdicts_on(segments: Iterable[Segment], annotation: VideoAnnotation) -> list[bool | None]:
    """Give the `verdict_on` each of one video's segments, without going through all its labels."""
    labels_by_class: dict[str, _ClassLabels] = {}
    verdicts = []
    for segment in segments:
        if segment.label not in labels_by_class:
            labels_by_class[segment.label] = _ClassLabels(annotation, segment.label)
        labels = labels_by_class[segment.label]
        verdicts.append(labels.verdict(segment.start_seconds, segment.end_seconds))
    return verdicts


def iou(first: Interval, second: Interval) -> float:
    """Return the share of two intervals' time that both cover, which is 0 if neither has any."""
    whole_seconds = max(first[1], second[1]) - min(first[0], second[0])
    return _shared_seconds(first, second) / whole_seconds if whole_seconds else 0.0


def _shared_seconds(first: Interval, second: Interval) -> float:
    return max(min(first[1], second[1]) - max(first[0], second[0]), 0.0)


class _Times:
    """Intervals that can be looked up by the time that they touch."""

    def __init__(self, intervals: Iterable[Interval]) -> None:
        self._intervals = list(intervals)
        self._index = Intervals(self._intervals)

    def touching(self, start: float, end: float, slack_seconds: float = 0.0) -> list[Interval]:
        if not self._intervals:
            return []
        indices = self._index.touching(start - slack_seconds, end + slack_seconds)
        return [self._intervals[index] for index in indices]


class _ClassLabels:
    """What one video's labels say of one class."""

    def __init__(self, annotation: VideoAnnotation, label: str) -> None:
        spans = [(start, end) for name, start, end, _ in annotation.spans if name == label]
        rejected = [(start, end) for name, start, end, _ in annotation.rejections if name == label]
        times = [time for name, time in annotation.points if name == label]
        times += [start for start, end in spans if start == end]
        watched = annotation.fully_timed(label)
        if annotation.boundaries and label == BOUNDARY:
            times += [time for of_annotator in annotation.boundaries for time in of_annotator]
        elif annotation.boundaries:  # These say nothing of actions.
            watched = ()
        self._spans = _Times((start, end) for start, end in spans if start < end)
        self._points = _Times((time, time) for time in times)
        self._rejected_points = _Times((start, end) for start, end in rejected if start == end)
        absent = union([*difference(watched, annotation.ambiguous), *rejected])
        self._absent = _Times(difference(absent, spans))

    def verdict(self, start: float, end: float) -> bool | None:
        if start == end:
            return self._verdict_on_instant(start)
        segment, seconds = (start, end), end - start
        spans = self._spans.touching(start, end)
        if any(iou(segment, span) >= SAME_EVENT_IOU for span in spans):
            return True
        if self._points.touching(start, end):
            return True
        absent = self._absent.touching(start, end)
        if sum(_shared_seconds(segment, part) for part in absent) >= _WRONG_SHARE * seconds:
            return False
        for span in spans:
            shorter_seconds = min(seconds, span[1] - span[0])
            if _shared_seconds(segment, span) >= _SAME_EVENT_SHARE * shorter_seconds:
                return True
        return True if self._points.touching(start, end, CLICK_SLACK_SECONDS) else None

    def _verdict_on_instant(self, time: float) -> bool | None:
        if self._spans.touching(time, time):
            return True
        near = [
            (abs(other - time), is_wrong)
            for is_wrong, instants in ((False, self._points), (True, self._rejected_points))
            for other, _ in instants.touching(time, time, INSTANT_SLACK_SECONDS)
        ]
        if near:
            return not min(near)[1]
        return False if self._absent.touching(time, time) else None
