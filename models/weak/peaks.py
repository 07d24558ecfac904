"""The decoding `peaks`, which suits short clips that each hold an action or two."""

import math

import numpy as np
import torch
from torch import Tensor

from models.data import Detection
from models.decoding import as_detections, sparse_soft_nms
from models.levels import Candidates, LevelRuns, best_candidates
from models.segments import contrast, smooth, span_maxima
from models.weak.pooling import top_k_mean
from models.weak.settings import WeakSettings

_DROPS = (0.4, 0.5, 0.6, 0.7)  # below a class's peak, as shares of its range in the video
_TOP_K_DIVISOR = 8
_CONTRAST_WEIGHT = 0.5
_NMS_SIGMA = 0.1
_MIN_CANDIDATES = 1000  # a longer video keeps as many as it has rows
_MAX_EXPONENT = 600  # keeps exp within float64


def decode_peaks(cas: Tensor, settings: WeakSettings) -> list[Detection]:
    """Detect the runs around each class's peaks in a (T, K + 1) CAS whose background is last.

    The papers first decide which classes a video holds, and lose every segment of a class that
    they miss. Here every class proposes. A run is ranked by how far its peak stands above the
    video-level logits of all classes, and by its contrast with its flanks.
    """
    smoothed = smooth(cas.double().numpy().T, settings.smoothing_rows)  # (K + 1, T)
    video_logits = top_k_mean(torch.from_numpy(smoothed.T), math.ceil(len(cas) / _TOP_K_DIVISOR))
    log_normaliser = video_logits.logsumexp(dim=0).item()

    def propose(classes: slice) -> Candidates:
        curves = smoothed[classes]
        levels = curves.max(axis=1, keepdims=True) - np.outer(np.ptp(curves, axis=1), _DROPS)
        found = LevelRuns.find(curves, levels, sub_row_bounds=settings.sub_row_bounds).distinct()
        labels, spans = found.labels, found.spans
        heights = span_maxima(curves, spans, labels)
        ranks = heights - log_normaliser + _CONTRAST_WEIGHT * contrast(curves, spans, labels)
        return Candidates(labels, spans, found.bounds, ranks)

    most = max(_MIN_CANDIDATES, len(cas))
    labels, spans, bounds, ranks = best_candidates(propose, cas[:, :-1].shape, most)
    odds = np.exp(ranks.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    inclusive_spans = spans + np.array([0, 1])  # as DELU's soft-NMS counts them
    return as_detections(labels, bounds, sparse_soft_nms(labels, inclusive_spans, odds, _NMS_SIGMA))
