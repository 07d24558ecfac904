"""All that the labels say of one video, and what they leave unknown."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from pipeline.core.segments import WHOLE_VIDEO, Segment, Stretches, difference, union

BOUNDARY = "boundary"  # the class of all event boundaries
UNNAMED = "action"  # the class of spans that come without one
AMBIGUOUS = "Ambiguous"  # as a label, marks an interval that nobody could decide
UNWATCHED = "?"  # as a label, marks a video or a stretch that nobody has watched

CLICK_SLACK_SECONDS = 1.0  # a click may lie this far outside its action
_BOUNDARY_GAP_SECONDS = 0.6  # Kinetics-GEBD merges boundaries that lie closer


class Point(NamedTuple):
    """A class happens at about this time, for an unknown while."""

    label: str
    time_seconds: float


class Span(NamedTuple):
    """A class happens from one time to another or, as a rejection, does not happen there."""

    label: str
    start_seconds: float
    end_seconds: float
    click_seconds: float | None = None  # a single timestamp that an annotator also gave it


class Intervals:
    """An index of (start, end) pairs in seconds, which may overlap and may have no length."""

    def __init__(self, intervals: Iterable[tuple[float, float]]) -> None:
        self._sorted = sorted((start, end, index) for index, (start, end) in enumerate(intervals))
        self._latest_ends = list(accumulate((end for _, end, _ in self._sorted), max))

    @classmethod
    def of(cls, actions: Iterable[Point | Span]) -> "Intervals":
        """Index the times of some points and spans."""
        return cls(
            (action.time_seconds, action.time_seconds)
            if isinstance(action, Point)
            else (action.start_seconds, action.end_seconds)
            for action in actions
        )

    def touching(self, start_seconds: float, end_seconds: float) -> list[int]:
        """Return the indices of the intervals that share an instant with this one, by start."""
        first = bisect_left(self._latest_ends, start_seconds)
        stop = bisect_right(self._sorted, (end_seconds, math.inf, math.inf))
        return [index for _, end, index in self._sorted[first:stop] if end >= start_seconds]

    def near(self, time_seconds: float, slack_seconds: float = 0.0) -> list[int]:
        """Return the indices of the intervals that hold a time, or miss it by at most the slack."""
        return self.touching(time_seconds - slack_seconds, time_seconds + slack_seconds)


@dataclass(frozen=True)
class VideoAnnotation:
    """All that is known of one video. Times are in seconds, and an infinite end is the video's.

    Attributes:
        video: The video's name.
        untimed_tags: The classes that happen somewhere, perhaps at times that no label gives.
        points: One rough time for each of some actions.
        spans: The actions whose start and end are known.
        rejections: Where a class does not happen.
        watched: The time in which nothing happens but what the tags, points and spans say.
        empty: The part of `watched` in which nothing happens but the points and spans. Unlike the
            rest, it hides no action of an untimed tag.
        ambiguous: Intervals that nobody could decide, which each protocol treats in its own way.
        boundaries: Each annotator's event boundaries, or nothing if none were labelled.
        split: "train", "val" or "test", if it has one.
        group: Names the videos that belong together, such as one animal's.
        duration_seconds: The video's length, if the labels state it.
        fps: The video's frame rate, if the labels state it.
        annotators: The annotators' names, one for each entry of `boundaries`.
        listed_tags: The tags, where a benchmark lists them apart from its spans. Its spans are
            then taken as complete, even if the two name different classes.
        unsought: The classes that nobody looked for, of which `watched` and `empty` say nothing.
    """

    video: str
    untimed_tags: frozenset[str] = frozenset()
    points: tuple[Point, ...] = ()
    spans: tuple[Span, ...] = ()
    rejections: tuple[Span, ...] = ()
    watched: Stretches = WHOLE_VIDEO
    empty: Stretches = ()
    ambiguous: tuple[tuple[float, float], ...] = ()
    boundaries: tuple[tuple[float, ...], ...] = ()
    split: str | None = None
    group: str | None = None
    duration_seconds: float | None = None
    fps: float | None = None
    annotators: tuple[str, ...] = ()
    listed_tags: frozenset[str] | None = None
    unsought: frozenset[str] = frozenset()

    @property
    def timed_actions(self) -> list[Point | Span]:
        """The points, followed by the spans."""
        return [*self.points, *self.spans]

    @cached_property
    def tags(self) -> frozenset[str]:
        """Every class that is known to happen, with or without times."""
        if self.listed_tags is not None:
            return self.listed_tags
        return self.untimed_tags | {action.label for action in self.timed_actions}

    @cached_property
    def classes_without_spans(self) -> frozenset[str]:
        """The classes that have an action whose start and end are not known."""
        return self.untimed_tags | {point.label for point in self.points}

    @property
    def is_watched_throughout(self) -> bool:
        """Whether a class that is not among the tags is known not to happen."""
        return self.watched_for() == WHOLE_VIDEO

    @property
    def is_labelled(self) -> bool:
        """Whether anything is known of what happens. A video with only a `?` row is not."""
        return bool(self.watched or self.tags or self.rejections or self.boundaries)

    def watched_for(self, label: str | None = None) -> Stretches:
        """Return the time that was watched for a class or, given none, for every class."""
        is_unsought = bool(self.unsought) if label is None else label in self.unsought
        return () if is_unsought else self.watched

    def fully_timed(self, label: str) -> Stretches:
        """Return the watched time in which each event of a class has a span or a point."""
        watched = self.watched_for(label)
        return self.empty if watched and label in self.untimed_tags else watched

    def known_time(self, label: str | None = None) -> Stretches:
        """Return the time of which it is known, at every moment, whether a class happens.

        Args:
            label: The class, or None to ask whether any action happens.
        """
        spans = [span for span in self.spans if label in (None, span.label)]
        rejections = [span for span in self.rejections if span.label == label]
        stated = [(span.start_seconds, span.end_seconds) for span in (*spans, *rejections)]
        if self.unsought and not self.watched_for(label):
            return union(stated)
        lacking = self.classes_without_spans
        if not (bool(lacking) if label is None else label in lacking):
            return union([*self.watched, *stated])
        # An action without a span may reach anywhere, but for an empty stretch with no point in it.
        points = Intervals.of(point for point in self.points if label in (None, point.label))
        with_points = [stretch for stretch in self.empty if points.touching(*stretch)]
        return union([*difference(self.empty, with_points), *stated])

    def event_boundaries(self, duration_seconds: float = math.inf) -> list[list[float]]:
        """Return each annotator's boundaries, as they were labelled or else from the spans' ends.

        As in Kinetics-GEBD, a span's end is no boundary if it lies within 0.3 s of the video's own
        start or end, or within 0.6 s of the boundary before it.
        """
        if self.boundaries:
            return [list(times) for times in self.boundaries]
        intervals = [(span.start_seconds, span.end_seconds) for span in self.spans]
        margin, kept = _BOUNDARY_GAP_SECONDS / 2, list[float]()
        for time in sorted(time for ends in (*intervals, *self.ambiguous) for time in ends):
            is_inside = margin <= time <= duration_seconds - margin
            if is_inside and (not kept or time - kept[-1] > _BOUNDARY_GAP_SECONDS):
                kept.append(time)
        return [kept]


def true_instances(annotations: Mapping[str, VideoAnnotation]) -> list[Segment]:
    """Return every true span, each video's in the order in which they were written."""
    return [
        Segment(video, span.label, span.start_seconds, span.end_seconds)
        for video, annotation in annotations.items()
        for span in annotation.spans
    ]


def ambiguous_intervals(annotations: Mapping[str, VideoAnnotation]) -> list[Segment]:
    """Return the intervals that nobody could decide, as segments without a label."""
    return [
        Segment(video, "", start, end)
        for video, annotation in annotations.items()
        for start, end in annotation.ambiguous
    ]
