"""Temporal detection mAP, by the rules of the ActivityNet toolkit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Written out: a computed 0.30000000000000004 would reject an IoU of exactly 0.3.
DEFAULT_IOUS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


class Segment(NamedTuple):
    video: str
    label: str
    start_seconds: float
    end_seconds: float
    score: float = 1.0


def average_precisions(
    truth: Iterable[Segment], predictions: Iterable[Segment], ious: Sequence[float] = DEFAULT_IOUS
) -> dict[str, NDArray[np.float64]]:
    """For each class in the truth, its AP (0 to 1) at each threshold."""
    predicted = _grouped(predictions, "label")
    results = {}
    for label, instances in sorted(_grouped(truth, "label").items()):
        ranked = sorted(predicted[label], key=lambda segment: -segment.score)
        results[label] = interpolated_ap(_hits(instances, ranked, np.array(ious)), len(instances))
    return results


def interpolated_ap(hits: NDArray[np.bool_], positives: int) -> NDArray[np.float64]:
    """(..., N) hits in rank order -> the area under the best precision at or beyond each recall."""
    precision = hits.cumsum(axis=-1) / np.arange(1, hits.shape[-1] + 1)
    envelope = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
    return np.asarray((envelope * hits).sum(axis=-1) / positives)


def _grouped(segments: Iterable[Segment], field: str) -> defaultdict[str, list[Segment]]:
    groups = defaultdict(list)
    for segment in segments:
        groups[getattr(segment, field)].append(segment)
    return groups


def _hits(
    instances: Sequence[Segment], ranked: Sequence[Segment], ious: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """(thresholds, N): whether each prediction, in its turn, finds a free instance."""
    hits = np.zeros((len(ious), len(ranked)), bool)
    bounds = {
        video: np.array([(s.start_seconds, s.end_seconds) for s in segments]).T
        for video, segments in _grouped(instances, "video").items()
    }
    free = {video: np.ones((len(ious), b.shape[1]), bool) for video, b in bounds.items()}
    every = np.arange(len(ious))
    for rank, (video, _, start, end, _) in enumerate(ranked):
        if video not in bounds:
            continue
        starts, ends = bounds[video]
        shared = np.minimum(end, ends) - np.maximum(start, starts)
        if shared.max() <= 0:
            continue
        shared = shared.clip(min=0)
        offered = np.where(free[video], shared / ((end - start) + (ends - starts) - shared), -1)
        best = offered.argmax(axis=1)  # a tie goes to the instance listed first
        hits[:, rank] = offered[every, best] >= ious
        free[video][every, best] &= ~hits[:, rank]
    return hits
