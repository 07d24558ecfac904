"""From class probabilities to detections, and from overlapping detections to a short list."""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.data import Detection, Prediction
from models.levels import Candidates, LevelRuns, best_candidates
from models.segments import (
    Labels,
    Runs,
    Scores,
    Spans,
    contrast_unless_whole,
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

    def propose(classes: slice) -> Candidates:
        curves = probabilities.T[classes].astype(np.float64)
        levels = np.tile(_LEVELS, (len(curves), 1))
        found = LevelRuns.find(curves, levels, sub_row_bounds=True, strictly=True)
        labels, spans, lengths = found.labels, found.spans, span_lengths(found.bounds)
        contrasts = contrast_unless_whole(curves, spans, labels).clip(0)
        ranks = (span_means(curves, spans, labels) + contrasts) / 2
        if typical_rows is not None:
            ranks *= np.minimum(lengths / typical_rows[classes][labels], 1)
        return Candidates(labels, spans, found.bounds, ranks).where(lengths > 0)

    labels, _, bounds, ranks = best_candidates(propose, probabilities.shape)
    detections = ranked_detections(
        labels, bounds, sparse_soft_nms(labels, bounds, ranks, _NMS_SIGMA)
    )
    merged = merge(detections, probabilities) if typical_rows is None else disjoint(detections)
    return Prediction(detections, probabilities.max(axis=0), merged, probabilities)


def as_detections(labels: Labels | int, spans: Spans, scores: Scores) -> list[Detection]:
    """Make detections from one label or (N,) labels, (N, 2) spans in rows, and (N,) scores."""
    starts, ends = spans.T.tolist()
    all_labels = np.broadcast_to(labels, len(spans)).tolist()
    return list(map(Detection, all_labels, starts, ends, scores.tolist()))


def ranked_detections(labels: Labels, spans: Spans, scores: Scores) -> list[Detection]:
    """Make detections as `as_detections` does, class by class, and each class's best first."""
    order = np.lexsort((spans[:, 0], -scores, labels))
    return as_detections(labels[order], spans[order], scores[order])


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
        pending[neighbours] *= _decay(iou, sigma)
        touched = slice(neighbours.start // _NMS_BLOCK, (neighbours.stop - 1) // _NMS_BLOCK + 1)
        block_maxima[touched] = blocks[touched].max(axis=1)
    return emitted, emitted_scores


def sparse_soft_nms(labels: Labels, spans: Spans, scores: Scores, sigma: float) -> Scores:
    """Give each span its score after `soft_nms` within its class, in the order given.

    It is for scores that are not negative, and spans of which few overlap at any one time. Such
    scores only fall, so a span that beats all its remaining neighbours will be emitted before them.
    Each round therefore emits all such spans together.

    Args:
        labels: (N,).
        spans: (N, 2), none of which starts before 0.
        scores: (N,).
        sigma: The width of the Gaussian.
    """
    earlier, later = _overlapping_pairs(spans + labels[:, None] * (spans.max(initial=0) + 1))
    decays = _decay(temporal_iou(spans[earlier], spans[later]), sigma)
    scores = np.nan_to_num(scores.astype(np.float64))  # with NaN, a round might emit nothing
    while len(decays):
        earlier_wins = scores[earlier] >= scores[later]
        winners, losers = np.where(earlier_wins, [earlier, later], [later, earlier])
        is_beaten = np.zeros(len(scores), bool)
        is_beaten[losers] = True
        waiting = is_beaten[winners]
        np.multiply.at(scores, losers[~waiting], decays[~waiting])
        earlier, later, decays = earlier[waiting], later[waiting], decays[waiting]
    return scores


def _overlapping_pairs(spans: Spans) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give the indices of every two of (N, 2) spans that overlap: the earlier, and the later."""
    by_start = np.argsort(spans[:, 0], kind="stable")
    starts, ends = spans[by_start].T
    counts = (starts.searchsorted(ends) - np.arange(len(spans)) - 1).clip(min=0)
    earlier = np.arange(len(spans)).repeat(counts)
    later = earlier + 1 + np.arange(len(earlier)) - (counts.cumsum() - counts)[earlier]
    return by_start[earlier], by_start[later]


def _decay(iou: Scores, sigma: float) -> Scores:
    return np.asarray(np.exp(-np.minimum(iou**2 / sigma, _MAX_DECAY_EXPONENT)))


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


def disjoint(detections: Sequence[Detection], spare_share: float = 0.0) -> list[Detection]:
    """Keep, best first, the detections that overlap no better one that is kept in their class.

    A detection may give up `spare_share` of its length at its ends to keep clear of better ones.
    Actions that follow each other closely are then all kept, though their segments overlap a bit.
    """
    kept = []
    spans_by_label: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)  # sorted
    for detection in sorted(detections, key=lambda detection: -detection.score):
        taken = spans_by_label[detection.label]
        start, end = detection.start_row, detection.end_row
        position = bisect.bisect(taken, (start, end))
        free_start = max(start, taken[position - 1][1]) if position else start
        free_end = min(end, taken[position][0]) if position < len(taken) else end
        if (free_start - start) + (end - free_end) <= spare_share * (end - start):
            taken.insert(position, (free_start, free_end))
            kept.append(detection._replace(start_row=free_start, end_row=free_end))
    return kept


def merge(detections: Sequence[Detection], probabilities: Scores) -> list[Detection]:
    """Keep the `disjoint` detections, and score each with a confidence from 0 to 1.

    The confidence is the mean of its class's (T, K) probabilities over its better half of rows.
    """
    merged = []
    for detection in disjoint(detections):
        ascending = np.sort(probabilities[rows_of(detection), detection.label])
        confidence = float(ascending[len(ascending) // 2 :].mean())
        merged.append(detection._replace(score=confidence))
    return merged
