"""Our default way from class logits to segments, and the short list of either way."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from models.contract import Detection
from models.weak.losses import top_k_mean
from models.weak.segments import contrast, runs, smooth, soft_nms

_DROPS = (0.4, 0.5, 0.6, 0.7)  # below a class's peak, as shares of its range in the video
_POOLING_DIVISOR = 8
_CONTRAST_WEIGHT = 0.5
_NMS_SIGMA = 0.1
_MIN_CANDIDATES = 1000  # a longer video keeps as many as it has rows
_MAX_EXPONENT = 600  # within float64


def peaks(logits: Tensor, smoothing_rows: int) -> list[Detection]:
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
        levels = scores.max() - np.multiply(_DROPS, np.ptp(scores))
        spans = np.unique(np.concatenate([runs(scores >= level) for level in levels]), axis=0)
        heights = np.array([scores[start:end].max() for start, end in spans])
        candidates.append((spans, heights - rivals + _CONTRAST_WEIGHT * contrast(scores, spans)))

    all_ranks = np.sort(np.concatenate([ranks for _, ranks in candidates]))
    lowest_kept = all_ranks[-max(_MIN_CANDIDATES, len(logits)) :][0]
    detections = []
    for label, (spans, ranks) in enumerate(candidates):
        kept = ranks >= lowest_kept
        odds = np.exp(ranks[kept].clip(-_MAX_EXPONENT, _MAX_EXPONENT))
        scored = zip(
            spans[kept].tolist(), soft_nms(spans[kept], odds, _NMS_SIGMA).tolist(), strict=True
        )
        detections += [Detection(label, start, end, score) for (start, end), score in scored]
    return detections


def shortlist(
    detections: Sequence[Detection], probabilities: Tensor, min_confidence: float
) -> list[Detection]:
    """The best of each class's overlapping detections, if the method is confident of it.

    Confidence is the mean of the class's (T, K) probabilities over the better half of the rows.
    """
    taken = np.zeros(probabilities.shape, bool)
    chosen = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        label, start, end = detection.label, detection.start_row, detection.end_row
        if taken[start:end, label].any():
            continue
        taken[start:end, label] = True
        confidence = top_k_mean(probabilities[start:end, [label]], (end - start + 1) // 2).item()
        if confidence >= min_confidence:
            chosen.append(Detection(label, start, end, confidence))
    return chosen
