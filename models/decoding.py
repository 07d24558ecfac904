"""From class probabilities to detections, and from overlapping detections to a short list."""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from models.data import Detection, Prediction
from models.segments import (
    Runs,
    Scores,
    Spans,
    contrast_unless_whole,
    crossings,
    runs,
    span_lengths,
    span_means,
    temporal_iou,
)

_LEVELS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_NMS_SIGMA = 0.3
_NMS_BLOCK = 512  # so many spans share one running maximum
_MAX_DECAY_EXPONENT = 700  # keeps the decay above 0, as 0 times an emitted span's -inf is NaN


def decode_probabilities(
    probabilities: NDArray[np.float32], typical_rows: Scores | None = None
) -> Prediction:
    """Make a whole prediction from the (T, K) probability of each class in each row.

    Every run above one of ten levels is a candidate. It is ranked by the average of its mean
    probability and its contrast with its flanks, and then by soft-NMS within its class.

    Args:
        probabilities: (T, K).
        typical_rows: (K,): how long each class's events usually are. If it is given, a shorter
            candidate's rank falls in proportion to its length, since a flicker is weak evidence
            and no whole event, and the rank is the confidence too. Otherwise `merge` gives that.
    """
    detections = []
    for label, scores in enumerate(probabilities.T.astype(np.float64)):
        runs_by_level = {level: runs(scores > level) for level in _LEVELS}
        spans = np.concatenate(list(runs_by_level.values()))
        bounds = np.concatenate(
            [crossings(scores, above, level) for level, above in runs_by_level.items()]
        )
        ranks = (span_means(scores, spans) + contrast_unless_whole(scores, spans).clip(0)) / 2
        has_length = span_lengths(bounds) > 0
        if typical_rows is not None:
            ranks *= np.minimum(span_lengths(bounds) / typical_rows[label], 1)
        bounds, ranks = bounds[has_length], ranks[has_length]
        order, decayed = soft_nms(bounds, ranks, _NMS_SIGMA)
        detections += as_detections(label, bounds[order], decayed)
    merged = merge(detections, probabilities) if typical_rows is None else disjoint(detections)
    return Prediction(detections, probabilities.max(axis=0), merged, probabilities)


def as_detections(label: int, spans: Spans, scores: Scores) -> list[Detection]:
    """Make the detections of one class from (N, 2) spans in rows and their (N,) scores."""
    scored_spans = zip(spans.tolist(), scores.tolist(), strict=True)
    return [Detection(label, start, end, score) for (start, end), score in scored_spans]


def soft_nms(
    spans: Spans,
    scores: Scores,
    sigma: float,
    max_kept: int | None = None,
    tolerated_iou: Scores | None = None,
) -> tuple[NDArray[np.int64], Scores]:
    """Apply Gaussian soft-NMS (Bodla et al., 2017).

    The best remaining span is emitted, and every other's score is multiplied by
    exp(-IoU² / sigma). A step touches only the span's neighbours in time, so the work is close to
    linear in the video's length.

    Args:
        spans: (N, 2).
        scores: (N,).
        sigma: The width of the Gaussian.
        max_kept: Stop after so many spans. None emits all.
        tolerated_iou: (N,). When a span is emitted, it spares those with at most this IoU.

    Returns:
        The indices of the emitted spans, and their decayed scores, both in the order of emission.
    """
    by_start = np.argsort(spans[:, 0], kind="stable")
    spans = np.asfortranarray(spans[by_start], dtype=np.float64)
    starts, ends = spans.T
    first_neighbours = np.maximum.accumulate(ends).searchsorted(starts)
    neighbour_ends = starts.searchsorted(ends, "right")

    # Emitted spans and padding score -inf. The blocks' maxima spare a search of all the scores.
    pending = np.full(math.ceil(len(spans) / _NMS_BLOCK) * _NMS_BLOCK, -np.inf)
    pending[: len(spans)] = scores[by_start]
    blocks = pending.reshape(-1, _NMS_BLOCK)
    block_maxima = blocks.max(axis=1)

    count = len(spans) if max_kept is None else min(max_kept, len(spans))
    emitted, emitted_scores = np.zeros(count, np.int64), np.zeros(count)
    for rank in range(count):
        block = block_maxima.argmax()
        best = block * _NMS_BLOCK + blocks[block].argmax()
        emitted[rank], emitted_scores[rank] = by_start[best], pending[best]
        pending[best] = -np.inf

        neighbours = slice(first_neighbours[best], neighbour_ends[best])
        iou = temporal_iou(spans[best], spans[neighbours])
        if tolerated_iou is not None:
            iou[iou <= tolerated_iou[by_start[best]]] = 0
        pending[neighbours] *= np.exp(-np.minimum(iou**2 / sigma, _MAX_DECAY_EXPONENT))
        touched = slice(neighbours.start // _NMS_BLOCK, (neighbours.stop - 1) // _NMS_BLOCK + 1)
        block_maxima[touched] = blocks[touched].max(axis=1)
    return emitted, emitted_scores


def inclusive_soft_nms(spans: Runs, scores: Scores, sigma: float) -> Scores:
    """Give each of (N, 2) spans its score after soft-NMS, in the order given.

    As in DELU's code, the IoU counts lengths and intersections one row longer than they are.
    """
    order, decayed = soft_nms(spans + np.array([0, 1]), scores, sigma)
    return decayed[order.argsort()]


def rows_of(detection: Detection) -> slice:
    """Give the rows whose centres lie within a detection, and always at least one."""
    first = min(math.ceil(detection.start_row - 0.5), math.ceil(detection.end_row) - 1)
    return slice(first, max(math.floor(detection.end_row + 0.5), first + 1))


def disjoint(detections: Sequence[Detection]) -> list[Detection]:
    """Keep, best first, the detections that overlap no better one that is kept in their class."""
    kept = []
    spans_by_label: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)  # sorted
    for detection in sorted(detections, key=lambda detection: -detection.score):
        taken = spans_by_label[detection.label]
        span = detection.start_row, detection.end_row
        position = bisect.bisect(taken, span)
        neighbours = taken[max(position - 1, 0) : position + 1]
        if all(
            end <= detection.start_row or detection.end_row <= start for start, end in neighbours
        ):
            taken.insert(position, span)
            kept.append(detection)
    return kept


def merge(detections: Sequence[Detection], probabilities: Scores) -> list[Detection]:
    """Keep the `disjoint` detections, and score each with a confidence from 0 to 1.

    The confidence is the mean of its class's (T, K) probabilities over its better half of rows.
    """
    merged = []
    for detection in disjoint(detections):
        ascending = np.sort(probabilities[rows_of(detection), detection.label])
        confidence = float(ascending[len(ascending) // 2 :].mean())
        merged.append(replace(detection, score=confidence))
    return merged
