"""Makes the examples of a method that learns from any mix of labels.

Such a method is told which rows are watched and known, so no label has to be left out. An example
is a stretch of labelled time with some unwatched context on either side. A few labels in hundreds
of hours thus cost a few thousand rows, and time that lies far from every label reaches nothing.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from models.data import TimedLabels
from pipeline.annotations.annotation import (
    CLICK_SLACK_SECONDS,
    Intervals,
    Point,
    Span,
    VideoAnnotation,
)
from pipeline.core.grid import Seconds, rows_within
from pipeline.core.segments import WHOLE_VIDEO, Stretches, difference, union
from pipeline.extraction.collection import FeatureCollection
from pipeline.training.coverage import row_coverage, touched_rows
from pipeline.training.data import Example, Excerpt

CONTEXT_ROWS = 128  # on either side of labelled time, so that an event's surroundings are seen

_Interval = TypeVar("_Interval", bound=tuple[object, ...])


@dataclass(frozen=True, order=True)
class MixedExample(Example):
    """An example with labels of every kind, of which only some time may be watched.

    Attributes:
        untimed_tags: Those of its tags that may happen at times that no label gives.
        rejections: Each rejection's start, end and class, in sorted order.
        watched: As in `VideoAnnotation`, but without the ambiguous intervals.
        empty: Likewise.
        unsought: The classes of which those two say nothing.
        video_seconds: The length of the whole video.
    """

    untimed_tags: tuple[str, ...] = ()
    rejections: tuple[tuple[float, float, str], ...] = ()
    watched: Stretches = ()
    empty: Stretches = ()
    unsought: tuple[str, ...] = ()
    video_seconds: float = field(default=0.0, compare=False)

    def timed_labels(self, classes: Sequence[str], excerpt: Excerpt) -> TimedLabels:
        """Convert the timed labels to rows, and add which rows are watched and known."""
        coverage = row_coverage(self.as_truth(self.video), classes, excerpt.times)
        return replace(super().timed_labels(classes, excerpt), coverage=coverage)

    def as_truth(self, name: str) -> VideoAnnotation:
        """Return the example's labels, by which its context is unwatched."""
        return replace(
            super().as_truth(name),
            untimed_tags=frozenset(self.untimed_tags),
            rejections=tuple(Span(label, start, end) for start, end, label in self.rejections),
            watched=self.watched,
            empty=self.empty,
            unsought=frozenset(self.unsought),
        )

    def has_every_event(self, label: str) -> bool:
        """Tell whether it has watched time in which each event of a class has a span or a click."""
        return bool(self.watched) and label not in (*self.untimed_tags, *self.unsought)

    @property
    def strata(self) -> set[str]:
        """Its classes and, as further ones, each class of its spans, clicks and rejections."""
        timed = {
            f"\0{'span' if start < end else 'click'} {label}" for start, end, label in self.spans
        }
        return {*self.tags, *timed, *(f"\0rejection {label}" for _, _, label in self.rejections)}

    def digested(self) -> list[object]:
        """Return all of the example that shapes a model."""
        coverage = [self.untimed_tags, self.rejections, self.watched, self.empty, *self.unsought]
        return [*super().digested(), *coverage]


@dataclass(frozen=True)
class MixedSelector:
    """Cuts each video down to its labelled time and the context of that, and keeps every label.

    Attributes:
        classes: The classes that happen in the training videos. A rejection of any other class
            says nothing that the model could use.
    """

    classes: Collection[str]

    @classmethod
    def for_training(
        cls, annotations: Collection[VideoAnnotation], features: FeatureCollection
    ) -> Self:
        """Return the selector for the classes that have a tag, or a time within its video."""
        classes = {label for annotation in annotations for label in annotation.untimed_tags}
        for annotation in annotations:
            if not classes.issuperset(action.label for action in annotation.timed_actions):
                video_seconds = float(features.open(annotation.video).times[-1, 1])
                classes.update(label for *_, label in _spans_and_clicks(annotation, video_seconds))
        return cls(classes)

    def examples(self, annotation: VideoAnnotation, features: FeatureCollection) -> list[Example]:
        """Return the examples that a video with features gives, which may be none."""
        if annotation.boundaries:  # These say nothing of actions.
            return []
        stored = features.open(annotation.video)
        row_times = stored.times
        video = self._whole_video(annotation, features, float(row_times[-1, 1]))
        spans, rejections = (
            Intervals((start, end) for start, end, _ in labels)
            for labels in (video.spans, video.rejections)
        )
        watched, empty = Intervals(video.watched), Intervals(video.empty)
        examples: list[Example] = []
        for rows in _rows_with_context(video, row_times):
            start = row_times[rows.start, 0] if rows.start else -math.inf
            end = row_times[rows[-1], 1] if rows.stop < len(row_times) else math.inf
            timed = _at(video.spans, spans.touching(start, end))
            part = replace(
                video.cut_to([rows], stored),
                tags=tuple(sorted({*video.untimed_tags, *(label for _, _, label in timed)})),
                spans=timed,
                rejections=_at(video.rejections, rejections.touching(start, end)),
                watched=_at(video.watched, watched.touching(start, end)),
                empty=_at(video.empty, empty.touching(start, end)),
            )
            examples.append(part)
        return examples

    validation_examples = examples

    def rejections(self, annotation: VideoAnnotation, features: FeatureCollection) -> list[Example]:
        """Return no examples, since those of `examples` hold every rejection."""
        return []

    def _whole_video(
        self, annotation: VideoAnnotation, features: FeatureCollection, video_seconds: float
    ) -> MixedExample:
        """Gather the labels that lie within a video, in a form that their order does not affect."""

        def within_video(stretches: Stretches) -> Stretches:
            decided = difference(stretches, annotation.ambiguous)
            clipped = difference(decided, [(video_seconds, math.inf)])
            return WHOLE_VIDEO if clipped == union([(0.0, video_seconds)]) else clipped

        rejections = {
            (start, min(end, video_seconds), label)
            for label, start, end, _ in annotation.rejections
            if label in self.classes and start < video_seconds
        }
        return replace(
            MixedExample.of_video(annotation.video, features),
            spans=_spans_and_clicks(annotation, video_seconds),
            untimed_tags=tuple(sorted(annotation.untimed_tags)),
            rejections=tuple(sorted(rejections)),
            watched=within_video(annotation.watched),
            empty=within_video(annotation.empty),
            unsought=tuple(sorted(annotation.unsought.intersection(self.classes))),
            video_seconds=video_seconds,
        )


def _spans_and_clicks(
    annotation: VideoAnnotation, video_seconds: float
) -> tuple[tuple[float, float, str], ...]:
    """List each action once. A click within a span of its class is that span's."""
    spans = [span for span in annotation.spans if span.start_seconds < span.end_seconds]
    instants = [Point(label, start) for label, start, end, _ in annotation.spans if not start < end]
    span_times = Intervals.of(spans)
    actions = {(start, end, label) for label, start, end, _ in spans if start < video_seconds}
    for label, time in (*annotation.points, *instants):
        has_span = any(spans[index].label == label for index in span_times.near(time))
        if not has_span and time < video_seconds + CLICK_SLACK_SECONDS:
            actions.add((time, time, label))
    return tuple(sorted(actions))


def _rows_with_context(video: MixedExample, row_times: Seconds) -> list[range]:
    """Widen each stretch of labelled time by its context, and join those that then meet."""
    if video.untimed_tags:  # Their actions may be anywhere.
        return [range(len(row_times))]
    pairs = zip(video.watched, rows_within(video.watched, row_times), strict=True)
    labelled: list[tuple[float, float]] = [stretch for stretch, rows in pairs if rows]
    labelled += [(start, end) for start, end, _ in (*video.spans, *video.rejections)]
    widened = touched_rows(labelled, row_times) + (-CONTEXT_ROWS, CONTEXT_ROWS)  # noqa: RUF005
    joined = union(map(tuple, widened.clip(0, len(row_times)).tolist()))
    return [range(int(first), int(stop)) for first, stop in joined]


def _at(intervals: Sequence[_Interval], indices: Sequence[int]) -> tuple[_Interval, ...]:
    return tuple(intervals[index] for index in sorted(indices))
