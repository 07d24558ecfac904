"""Our default way from class logits to segments."""

import numpy as np
import torch
from torch import Tensor

from models.data import Detection
from models.segments import Scores, Spans, contrast, crossings, runs, smooth
from models.suppression import inclusive_soft_nms
from models.weak.losses import top_k_mean

_DROPS = (0.4, 0.5, 0.6, 0.7)  # below a class's peak, as shares of its range in the video
_POOLING_DIVISOR = 8
_CONTRAST_WEIGHT = 0.5
_NMS_SIGMA = 0.1
_MIN_CANDIDATES = 1000  # a longer video keeps as many as it has rows
_MAX_EXPONENT = 600  # within float64


def _around_peaks(scores: Scores) -> tuple[Spans, Scores]:
    """The distinct runs above each level, and their finer bounds: the mean over those levels."""
    levels = scores.max() - np.multiply(_DROPS, np.ptp(scores))
    above = [runs(scores >= level) for level in levels]
    finer = [crossings(scores, own, level) for own, level in zip(above, levels, strict=True)]
    spans, which, counts = np.unique(
        np.concatenate(above), axis=0, return_inverse=True, return_counts=True
    )
    totals = np.zeros(spans.shape)
    np.add.at(totals, which.ravel(), np.concatenate(finer))
    return spans, totals / counts[:, None]


def peaks(logits: Tensor, smoothing_rows: int, sub_row_bounds: bool) -> list[Detection]:
    """(T, K + 1) logits, with the background last -> the runs around each class's peaks.

    The papers first decide which classes a video holds, and lose every segment of a class that
    they miss. Here every class proposes, and a segment ranks by how far its peak stands above
    the video's other classes, and its rows above their surroundings.
    """
    smoothed = np.stack([smooth(column, smoothing_rows) for column in logits.double().numpy().T])
    pooled = top_k_mean(torch.from_numpy(smoothed.T), -(-len(logits) // _POOLING_DIVISOR))
    rivals = pooled.logsumexp(dim=0).item()
    candidates = []
    for scores in smoothed[:-1]:
        spans, bounds = _around_peaks(scores)
        heights = np.array([scores[start:end].max() for start, end in spans])
        ranks = heights - rivals + _CONTRAST_WEIGHT * contrast(scores, spans)
        candidates.append((spans, bounds if sub_row_bounds else spans.astype(float), ranks))

    all_ranks = np.sort(np.concatenate([ranks for *_, ranks in candidates]))
    lowest_kept = all_ranks[-max(_MIN_CANDIDATES, len(logits)) :][0]
    detections = []
    for label, (spans, bounds, ranks) in enumerate(candidates):
        kept = ranks >= lowest_kept
        odds = np.exp(ranks[kept].clip(-_MAX_EXPONENT, _MAX_EXPONENT))
        scored = zip(
            bounds[kept].tolist(),
            inclusive_soft_nms(spans[kept], odds, _NMS_SIGMA).tolist(),
            strict=True,
        )
        detections += [Detection(label, start, end, score) for (start, end), score in scored]
    return detections
