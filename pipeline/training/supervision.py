"""Takes from each video's labels what a method can learn from, and says what it leaves out.

Methods take every row that they are given as watched, and as background unless a label says
otherwise. So a video is cut down to the time in which the method's kind of labels is complete.
A method that learns from times gets each such stretch as a video of its own. One that learns from
tags gets them joined, as it is not known which of them holds a tag. The exception is a method that
learns from any mix of labels, whose examples `mixed_examples` makes.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from models.contract import Supervision
from pipeline.annotations.annotation import Intervals, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.errors import InputError
from pipeline.core.grid import Seconds, rows_within
from pipeline.core.segments import WHOLE_VIDEO, Stretch, Stretches, difference, intersection, union
from pipeline.core.wording import counted, named
from pipeline.extraction.collection import FeatureCollection
from pipeline.training.data import Example
from pipeline.training.mixed_examples import MixedSelector
from pipeline.training.settings import ModelChoice

TRAINING_SPLITS = ("train", None)
COLUMNS: dict[Supervision, str] = {
    "tags": "video,label",
    "points": "video,label,time",
    "spans": "video,label,start,end",
    "boundaries": "video,time",
}
_LABEL = {"tags": "a tag", "points": "a click", "spans": "a span", "boundaries": "its boundaries"}
NO_LABEL_WITHIN_VIDEO = "no training label lies within its video; write times in seconds"
_LEAST_STRETCH_ROWS = 3  # A shorter stretch cannot show what an action's start or end looks like.


@dataclass(frozen=True)
class LabelSelector:
    """Selects the time and the labels of a video that one kind of supervision can use.

    Attributes:
        supervision: The kind of labels that the method learns from. For "points", every span
            must have its click.
        classes: All the classes that the method is to tell from the background.
    """

    supervision: Supervision
    classes: Collection[str]

    def usable_time(self, annotation: VideoAnnotation) -> Stretches:
        """Return the time in which no action lacks a label of the kind that the method needs."""
        if self.supervision == "nothing":
            return WHOLE_VIDEO
        if annotation.boundaries:  # These say nothing of actions.
            return annotation.watched if self.supervision == "boundaries" else ()
        if self.supervision == "points":  # That their extents are unknown is no obstacle.
            annotation = replace(annotation, points=())
        if annotation.unsought:
            unsought = annotation.unsought.intersection(self.classes)
            annotation = replace(annotation, unsought=unsought)
        usable = list(annotation.known_time())
        if (annotation.rejections or annotation.unsought) and self.classes:
            # A rejection is background only where no other class can be happening.
            all_known = WHOLE_VIDEO
            for label in self.classes:
                all_known = intersection(all_known, annotation.known_time(label))
            usable += all_known
        if self.supervision == "tags":
            usable += annotation.watched_for()
        return union(usable)

    def has_usable_label(self, annotation: VideoAnnotation) -> bool:
        """Tell, without any features, whether the usable time holds an action or a boundary."""
        usable = self.usable_time(annotation)
        if self.supervision == "boundaries":
            times = [time for times in annotation.event_boundaries() for time in times]
            edges = {edge for stretch in usable for edge in stretch}
            return any(map(Intervals(usable).near, set(times) - edges))
        if self.supervision != "points":
            # Spans that are cut out of their surroundings add to other labels, but alone they
            # never show an action beginning or ending.
            bare = {(span.start_seconds, span.end_seconds) for span in annotation.spans}
            usable = tuple(stretch for stretch in usable if stretch not in bare)
        return bool(self._tags_in(annotation, usable))

    def examples(self, annotation: VideoAnnotation, features: FeatureCollection) -> list[Example]:
        """Return the examples that a video with features gives, which may be none."""
        video = Example.of_video(annotation.video, features)
        if self.supervision == "nothing":
            return [video]
        usable = self.usable_time(annotation)
        if usable == WHOLE_VIDEO and self.supervision != "boundaries":  # No file need be opened.
            return [self._with_labels(video, annotation, usable)]

        stored = features.open(annotation.video)
        row_times = stored.times
        least_rows = 1 if self.supervision == "tags" else _LEAST_STRETCH_ROWS
        rows_by_stretch = _rows_by_stretch(usable, row_times, least_rows)
        if self.supervision == "tags" and rows_by_stretch:
            joined = video.cut_to(rows_by_stretch.values(), stored)
            return [self._with_labels(joined, annotation, tuple(rows_by_stretch))]
        parts = [video.cut_to([rows], stored) for rows in rows_by_stretch.values()]
        if self.supervision == "boundaries":
            annotators = list(map(sorted, annotation.event_boundaries(float(row_times[-1, 1]))))
            return [
                replace(part, boundaries=_boundaries(annotators, rows, row_times))
                for part, rows in zip(parts, rows_by_stretch.values(), strict=True)
            ]
        spans, points = Intervals.of(annotation.spans), Intervals.of(annotation.points)
        examples = []
        for part, stretch in zip(parts, rows_by_stretch, strict=True):
            in_stretch = replace(
                annotation,
                spans=tuple(annotation.spans[index] for index in spans.touching(*stretch)),
                points=tuple(annotation.points[index] for index in points.touching(*stretch)),
            )
            examples.append(self._with_labels(part, in_stretch, (stretch,)))
        return examples

    def validation_examples(
        self, annotation: VideoAnnotation, features: FeatureCollection
    ) -> list[Example]:
        """Return the examples of a validation video. Its spans judge a method of tags too."""
        if self.supervision == "tags" and not annotation.classes_without_spans:
            return replace(self, supervision="spans").examples(annotation, features)
        return self.examples(annotation, features)

    def rejections(self, annotation: VideoAnnotation, features: FeatureCollection) -> list[Example]:
        """Return an example for each rejected stretch that `examples` do not show as such."""
        if not annotation.rejections or self.supervision in ("nothing", "boundaries"):
            return []
        video = Example.of_video(annotation.video, features)
        usable = self.usable_time(annotation)
        stored = features.open(annotation.video)
        row_times = stored.times
        # A tag does not say where in the usable time its class is absent.
        tags = self._tags_in(annotation, usable) if self.supervision == "tags" else ()
        examples = []
        for label in {rejection.label for rejection in annotation.rejections} & {*self.classes}:
            rejected = union(
                (rejection.start_seconds, rejection.end_seconds)
                for rejection in annotation.rejections
                if rejection.label == label
            )
            unused = rejected if label in tags else difference(rejected, usable)
            for rows in _rows_by_stretch(unused, row_times, least_rows=1).values():
                examples.append(replace(video.cut_to([rows], stored), rejected_class=label))
        return examples

    def _tags_in(self, annotation: VideoAnnotation, stretches: Stretches) -> frozenset[str]:
        """Return the classes that happen in usable stretches or, for a method of tags, that may."""
        if stretches == WHOLE_VIDEO:
            return annotation.tags
        times = [(span.label, span.start_seconds) for span in annotation.spans]
        usable = Intervals(stretches)
        tags = {label for label, time in (*times, *annotation.points) if usable.near(time)}
        if self.supervision == "tags":
            watched = intersection(stretches, annotation.watched)
            for tag in annotation.untimed_tags:
                if difference(watched, annotation.known_time(tag)):
                    tags.add(tag)
        return frozenset(tags)

    def _with_labels(
        self, example: Example, annotation: VideoAnnotation, stretches: Stretches
    ) -> Example:
        """Give an example the tags of its stretches, and all the annotation's clicks or spans."""
        tags = self._tags_in(annotation, stretches)
        timed: list[tuple[float, float, str]] = []
        if self.supervision == "spans":
            for span in annotation.spans:
                if span.end_seconds > span.start_seconds:
                    timed.append((span.start_seconds, span.end_seconds, span.label))
        elif self.supervision == "points":
            timed = [(time, time, label) for time, label in _clicks(annotation, stretches[0])]
        return replace(example, tags=tuple(sorted(tags)), spans=tuple(sorted(timed)))


def selector_for(
    supervision: Supervision, annotations: Collection[VideoAnnotation], features: FeatureCollection
) -> LabelSelector | MixedSelector:
    """Return what makes the examples of a method, given the labels of the training videos."""
    if supervision == "any":
        return MixedSelector.for_training(annotations, features)
    return LabelSelector(supervision, classes_of(annotations))


def training_part(labels: Annotations) -> Annotations:
    """Select the labelled videos that are for training, as are those without a split."""
    return labels.labelled().in_split(*TRAINING_SPLITS)


def check_labels_serve(training: Annotations, supervision: Supervision) -> None:
    """Check that the labelled training videos give a method something to learn from.

    Raises:
        InputError: They do not. The message says what to label.
    """
    if supervision == "nothing" and training:
        return
    has_times = training.has_spans or training.has_points
    is_served: dict[Supervision, bool] = {  # Richer labels serve poorer methods.
        "tags": bool(classes_of(training.values())),
        "points": has_times,
        "spans": training.has_spans,
        "boundaries": training.has_spans or training.has_boundaries,
    }
    if not any(is_served.values()):
        raise InputError(
            f"{training.path} labels no training video with an action; "
            "label some and, if the file has a split, mark their rows as split train"
        )
    if supervision == "any":
        if is_served["tags"] or has_times:
            return
        raise InputError(
            f"{training.path} holds boundaries, which name no action; learn from them with "
            "`pipeline run sboco`, or label actions after `pipeline labels --template tags`"
        )
    if not is_served[supervision]:
        raise InputError(
            f"{training.path} holds {training.contents}, and this method learns from "
            f"{supervision}; give --labels a file with the columns {COLUMNS[supervision]}"
        )
    selector = LabelSelector(supervision, classes_of(training.values()))
    if not any(map(selector.has_usable_label, training.values())):
        raise nothing_to_learn_error(supervision)


def nothing_to_learn_error(supervision: Supervision) -> InputError:
    """Return the error for labels of the right kind, of which none lies in usable time."""
    if supervision == "any":
        return InputError(NO_LABEL_WITHIN_VIDEO)
    return InputError(
        f"this method learns from {supervision} in watched time, and the training videos have "
        f"none there; label every action ({COLUMNS[supervision]}) in a video, or in a stretch "
        "that also holds the time around them, and keep `?` rows for the rest"
    )


def classes_of(annotations: Iterable[VideoAnnotation | Example]) -> list[str]:
    """Return, in sorted order, every class that is known to happen in some of the videos."""
    return sorted({tag for annotation in annotations for tag in annotation.tags})


def describe_left_out(
    model: ModelChoice,
    annotations: Iterable[VideoAnnotation],
    examples: Sequence[Example],
    rejections: Sequence[Example],
) -> list[str]:
    """Say which training videos, time and rejections a method does not learn from.

    Args:
        model: The method.
        annotations: The labels of the training videos.
        examples: The examples that they gave.
        rejections: The rejected stretches that those leave out.
    """
    method, label = model.method, _LABEL[model.settings.learns_from]
    lines = []
    used = {example.video for example in examples}
    if unused := sorted({annotation.video for annotation in annotations} - used):
        lines.append(
            f"{method} needs watched time in which every action has {label}, so it leaves out "
            f"{counted(len(unused), 'training video')}: {named(unused)}"
        )
    if partly_used := sorted({example.video for example in examples if example.row_ranges}):
        lines.append(
            f"{method} leaves out the time that is unwatched, or where an action may lack "
            f"{label}, in {counted(len(partly_used), 'training video')}: {named(partly_used)}"
        )
    if rejections:
        lines.append(
            f"{method} leaves {counted(len(rejections), 'rejection')} out of training, and uses "
            "such rejections only to set their classes' thresholds"
        )
    return lines


def _clicks(annotation: VideoAnnotation, stretch: Stretch) -> list[tuple[float, str]]:
    """Return the time and class of each click, for actions that all lie in a stretch."""
    start, end = stretch
    clicks = [(time, label) for label, time in annotation.points]
    for span in annotation.spans:
        if span.click_seconds is not None:
            # A click may miss its span, and so the stretch.
            clicks.append((min(max(span.click_seconds, start), end), span.label))
    return clicks


def _boundaries(
    annotators: Sequence[Sequence[float]], rows: range, row_times: Seconds
) -> tuple[tuple[float, ...], ...]:
    """Select each annotator's sorted boundaries in some rows, a row or more away from any cut."""
    earliest = row_times[rows[0], 1] if rows.start > 0 else -math.inf
    latest = row_times[rows[-1], 0] if rows.stop < len(row_times) else math.inf
    return tuple(
        tuple(times[bisect_left(times, earliest) : bisect_right(times, latest)])
        for times in annotators
    )


def _rows_by_stretch(
    stretches: Stretches, row_times: Seconds, least_rows: int
) -> dict[Stretch, range]:
    """Return the rows that lie wholly in each stretch, for the stretches that have enough."""
    least_rows = min(least_rows, len(row_times))
    pairs = zip(stretches, rows_within(stretches, row_times), strict=True)
    return {stretch: rows for stretch, rows in pairs if len(rows) >= least_rows}
