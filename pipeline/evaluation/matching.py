"""Decides which predictions are right, which are false, and which the truth cannot judge.

A prediction that matches a true span is right. One that matches none is false if it lies mostly in
time that is known for its class (see `VideoAnnotation.known_time`), and is left out otherwise.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.segments import temporal_iou
from pipeline.annotations.annotation import CLICK_SLACK_SECONDS, VideoAnnotation
from pipeline.core.segments import WHOLE_VIDEO, Segment, Stretches, union

SHORTLIST_IOU = 0.5  # at which a segment on the short list is right
_MOST_PAIRS_AT_ONCE = 2**22  # bounds the memory of the IoU matrix

Truth = Mapping[str, VideoAnnotation]  # by the video's name, as the results spell it
Mask = NDArray[np.bool_]

# best: in order of score, a prediction takes the free instance that it overlaps most.
# first: in order of score, it takes the first free instance that it overlaps enough.
# claimed: in file order, an instance takes the free prediction that it overlaps most.
Matching = Literal["best", "first", "claimed"]


class Overlaps(NamedTuple):
    """Pairs of a prediction and an instance that overlap. Each array has the shape (pairs,)."""

    prediction_indices: NDArray[np.int64]
    instance_indices: NDArray[np.int64]
    ious: NDArray[np.float64]


class Verdict(NamedTuple):
    """A prediction's score, and whether the labels bear it out."""

    score: float
    is_right: bool


def labelled_videos(truth: Truth) -> dict[str, VideoAnnotation]:
    """Return the videos of which the truth says anything."""
    return {video: annotation for video, annotation in truth.items() if annotation.is_labelled}


def unwatched_videos(truth: Truth) -> set[str]:
    """Return the videos that the truth lists only to say that nobody watched them."""
    return {
        video
        for video, annotation in truth.items()
        if not annotation.is_labelled and not annotation.ambiguous
    }


def by_label(segments: Iterable[Segment]) -> defaultdict[str, list[Segment]]:
    """Group segments by their class, keeping their order."""
    groups = defaultdict(list)
    for segment in segments:
        groups[segment.label].append(segment)
    return groups


def by_score(segments: Iterable[Segment]) -> list[Segment]:
    """Sort segments with the highest score first. Equal scores keep their order."""
    return sorted(segments, key=lambda segment: -segment.score)


def find_overlaps(
    predictions: Sequence[Segment], instances: Sequence[Segment], least_iou: float = 0.0
) -> Overlaps:
    """Find the pairs of one video that share some time and reach an IoU, whatever their classes."""
    instances_by_video = _indices_by_video(instances)
    blocks = [Overlaps(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    if not instances_by_video:
        return blocks[0]
    prediction_bounds, instance_bounds = _bounds(predictions), _bounds(instances)
    for video, indices in _indices_by_video(predictions).items():
        if video not in instances_by_video:
            continue
        columns = np.array(instances_by_video[video])
        step = max(_MOST_PAIRS_AT_ONCE // len(columns), 1)
        for first in range(0, len(indices), step):
            rows = np.array(indices[first : first + step])
            ious = temporal_iou(prediction_bounds[rows, None], instance_bounds[columns])
            row, column = np.nonzero((ious > 0) & (ious >= least_iou))
            blocks.append(Overlaps(rows[row], columns[column], ious[row, column]))
    return Overlaps(*map(np.concatenate, zip(*blocks, strict=True)))


def overlapping(
    segments: Sequence[Segment], intervals: Sequence[Segment], least_iou: float = 0.0
) -> Mask:
    """Say for each segment whether it overlaps an interval of its video, by at least an IoU."""
    overlaps = np.zeros(len(segments), bool)
    overlaps[find_overlaps(segments, intervals, least_iou).prediction_indices] = True
    return overlaps


def match(
    instances: Sequence[Segment],
    ranked: Sequence[Segment],
    ious: Sequence[float],
    matching: Matching = "best",
) -> Mask:
    """Match one class's predictions to its instances, one to one.

    All three rules are one greedy pass over the pairs that overlap, each in a different order.

    Args:
        instances: The true spans.
        ranked: N predictions, the highest score first.
        ious: The IoU thresholds, at each of which the matching starts afresh.
        matching: Which pairs go first.

    Returns:
        Whether each prediction has an instance, with the shape (thresholds, N).
    """
    ranks, instance_indices, pair_ious = find_overlaps(ranked, instances, min(ious))
    # The last key sorts first. A tie in IoU goes to the instance that is listed first.
    sort_keys = {
        "best": (instance_indices, -pair_ious, ranks),
        "first": (instance_indices, ranks),
        "claimed": (ranks, -pair_ious, instance_indices),
    }
    order = np.lexsort(sort_keys[matching])
    pairs, pair_ious = np.stack([ranks, instance_indices], axis=1)[order], pair_ious[order]
    hits = np.zeros((len(ious), len(ranked)), bool)
    for row, threshold in zip(hits, ious, strict=True):
        suffices = pair_ious > threshold if matching == "claimed" else pair_ious >= threshold
        matched_ranks, taken_instances = set(), set()
        for rank, instance in pairs[suffices].tolist():
            if rank not in matched_ranks and instance not in taken_instances:
                matched_ranks.add(rank)
                taken_instances.add(instance)
        row[list(matched_ranks)] = True
    return hits


def lie_mostly_in(segments: Sequence[Segment], stretches: Stretches) -> Mask:
    """Say for each segment whether half or more of it, or its one instant, is in the stretches."""
    if not stretches or stretches == WHOLE_VIDEO:
        return np.full(len(segments), bool(stretches))
    starts, ends = np.array(stretches).T
    lengths = ends - starts
    seconds_before = np.concatenate([[0], lengths[:-1].cumsum()])
    bounds = _bounds(segments).clip(min=0)  # (N, 2)
    latest = (np.searchsorted(starts, bounds, side="right") - 1).clip(min=0)  # stretch to begin
    covered_until = seconds_before[latest] + (bounds - starts[latest]).clip(0, lengths[latest])
    covered_seconds, seconds = np.diff(covered_until)[:, 0], np.diff(bounds)[:, 0]
    is_inside = (starts[latest] <= bounds) & (bounds <= ends[latest])
    return np.asarray(np.where(seconds > 0, 2 * covered_seconds >= seconds, is_inside[:, 0]))


def in_known_time(truth: Truth, segments: Sequence[Segment], *, by_class: bool = True) -> Mask:
    """Say for each segment whether it lies mostly in known time, and so is false if unmatched.

    Args:
        truth: The labelled videos. A segment of any other video counts as known.
        segments: Predictions.
        by_class: Whether the time must be known for the segment's class, or for actions as such.
    """
    is_known = np.ones(len(segments), bool)
    partly_known = {
        video
        for video, annotation in truth.items()
        if annotation.classes_without_spans or not annotation.is_watched_throughout
    }
    if not partly_known:
        return is_known
    groups: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
    for index, segment in enumerate(segments):
        if segment.video in partly_known:
            groups[segment.video, segment.label if by_class else None].append(index)
    for (video, label), indices in groups.items():
        group = [segments[index] for index in indices]
        is_known[indices] = lie_mostly_in(group, truth[video].known_time(label))
    return is_known


def searched_time(annotation: VideoAnnotation, label: str) -> Stretches:
    """Return the time in which somebody looked for a class.

    An untimed tag is taken to have been seen in the watched time or, if there is none, anywhere.
    """
    if annotation.is_watched_throughout:
        return WHOLE_VIDEO
    watched = annotation.watched_for(label)
    if label in annotation.untimed_tags and not watched:
        return WHOLE_VIDEO
    return union([*watched, *annotation.known_time(label)])


def without_unwatched(annotation: VideoAnnotation, segments: Sequence[Segment]) -> list[Segment]:
    """Drop those of a video's segments that lie where nobody looked for their class.

    A segment stays if it lies mostly in the `searched_time`, or touches a span or a click of its
    class.
    """
    if annotation.is_watched_throughout:
        return list(segments)
    kept: list[Segment] = []
    for label, group in by_label(segments).items():
        looked_at = searched_time(annotation, label)
        spans, clicks = _timed_labels(annotation, group[0].video, label)
        kept += compress(
            group, lie_mostly_in(group, looked_at) | overlapping(group, spans + clicks)
        )
    return kept


def verdicts_by_time(
    annotation: VideoAnnotation, label: str, segments: Iterable[Segment], iou: float
) -> list[Verdict]:
    """Judge one video's segments of a class against its spans and clicks, to set a threshold.

    A span is answered by a segment at this IoU, and a click by the best remaining segment near it.
    Every action in watched time has a span or a click, unless its class is an untimed tag, so any
    other segment there is false. Segments that the labels cannot judge get no verdict.
    """
    ranked = by_score(segment for segment in segments if segment.label == label)
    if not ranked:
        return []
    spans, clicks = _timed_labels(annotation, ranked[0].video, label)
    is_right = match(spans, ranked, [iou])[0]
    remaining = list(compress(ranked, ~is_right))
    is_right[~is_right] = match(clicks, remaining, [0])[0]
    known_time = annotation.known_time(label)
    if label not in annotation.untimed_tags:
        known_time = union([*known_time, *annotation.watched_for(label)])
    verdicts = map(Verdict, (segment.score for segment in ranked), is_right.tolist())
    return list(compress(verdicts, is_right | lie_mostly_in(ranked, known_time)))


def _timed_labels(
    annotation: VideoAnnotation, video: str, label: str
) -> tuple[list[Segment], list[Segment]]:
    """Return a class's spans, and the time around each of its clicks, as segments of `video`."""
    spans = [
        Segment(video, label, span.start_seconds, span.end_seconds)
        for span in annotation.spans
        if span.label == label
    ]
    times = [point.time_seconds for point in annotation.points if point.label == label]
    slack = CLICK_SLACK_SECONDS
    return spans, [Segment(video, label, time - slack, time + slack) for time in times]


def _bounds(segments: Sequence[Segment]) -> NDArray[np.float64]:
    """Return the segments' starts and ends, with the shape (N, 2)."""
    starts = [segment.start_seconds for segment in segments]
    ends = [segment.end_seconds for segment in segments]
    return np.array([starts, ends], float).T


def _indices_by_video(segments: Sequence[Segment]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, segment in enumerate(segments):
        indices[segment.video].append(index)
    return indices
