"""Thinning out segments that overlap."""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from models.data import Detection
from models.segments import Scores

_BLOCK = 512  # spans that share one running maximum


def soft_nms(
    spans: NDArray[np.number],
    scores: Scores,
    sigma: float,
    keep: int | None = None,
    tolerated: Scores | None = None,
) -> tuple[NDArray[np.int64], Scores]:
    """Gaussian soft-NMS: the best span lowers the scores of those it overlaps, then the next.

    A span leaves alone those within its `tolerated` IoU. Returns the first `keep` spans' places
    and scores, in that order. Each step touches only a span's neighbours, so that the time is
    close to linear in the video's length.
    """
    order = np.argsort(spans[:, 0], kind="stable")
    starts, ends = spans[order].T.astype(np.float64)
    lengths, reach = ends - starts, np.maximum.accumulate(ends)
    waiting = np.full(-(-len(spans) // _BLOCK) * _BLOCK, -np.inf)
    waiting[: len(spans)] = scores[order]
    blocks = waiting.reshape(-1, _BLOCK)
    maxima = blocks.max(axis=1)
    count = len(spans) if keep is None else min(keep, len(spans))
    places, final = np.zeros(count, np.int64), np.zeros(count)
    for rank in range(count):
        block = maxima.argmax()
        best = block * _BLOCK + blocks[block].argmax()
        places[rank], final[rank] = order[best], waiting[best]
        waiting[best] = -np.inf
        near = slice(reach.searchsorted(starts[best]), starts.searchsorted(ends[best], "right"))
        shared = np.minimum(ends[best], ends[near]) - np.maximum(starts[best], starts[near])
        iou = shared.clip(0) / (lengths[best] + lengths[near] - shared.clip(0))
        if tolerated is not None:
            iou *= iou > tolerated[order[best]]
        waiting[near] *= np.exp(-np.minimum(iou**2 / sigma, 700))  # never 0, which meets -inf
        touched = slice(near.start // _BLOCK, (near.stop - 1) // _BLOCK + 1)
        maxima[touched] = blocks[touched].max(axis=1)
    return places, final


def inclusive_soft_nms(spans: NDArray[np.int64], scores: Scores, sigma: float) -> Scores:
    """Each span's new score. As in DELU's code, lengths count one row more than they have."""
    places, final = soft_nms(spans + np.array([0, 1]), scores, sigma)
    return final[places.argsort()]


def rows_of(detection: Detection) -> slice:
    """Those whose centres it holds, and at least one."""
    first = min(math.ceil(detection.start_row - 0.5), math.ceil(detection.end_row) - 1)
    return slice(first, max(math.floor(detection.end_row + 0.5), first + 1))


def disjoint(detections: Sequence[Detection]) -> list[Detection]:
    """The best of each class's overlapping detections."""
    taken: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)  # in order of time
    chosen = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        own, span = taken[detection.label], (detection.start_row, detection.end_row)
        at = bisect.bisect(own, span)
        if all(end <= span[0] or span[1] <= start for start, end in own[max(at - 1, 0) : at + 1]):
            own.insert(at, span)
            chosen.append(detection)
    return chosen


def merge(detections: Sequence[Detection], probabilities: Tensor) -> list[Detection]:
    """`disjoint`, scored by the mean (T, K) probability over the better half of their rows."""

    def confidence(detection: Detection) -> float:
        values = np.sort(probabilities[rows_of(detection), detection.label].numpy())
        return float(values[len(values) // 2 :].mean())

    return [replace(d, score=confidence(d)) for d in disjoint(detections)]
