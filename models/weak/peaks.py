"""The decoding `peaks`, which suits short clips that each hold an action or two."""

import math

import numpy as np
import torch
from torch import Tensor

from models.data import Detection
from models.decoding import as_detections, inclusive_soft_nms
from models.segments import Runs, Scores, contrast, crossings, runs, smooth
from models.weak.losses import top_k_mean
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
    smoothed = np.stack(
        [smooth(scores, settings.smoothing_rows) for scores in cas.double().numpy().T]
    )
    video_logits = top_k_mean(torch.from_numpy(smoothed.T), math.ceil(len(cas) / _TOP_K_DIVISOR))
    log_normaliser = video_logits.logsumexp(dim=0).item()
    candidates_by_class = []
    for scores in smoothed[:-1]:
        spans, fine_bounds = _runs_around_peaks(scores)
        heights = np.array([scores[start:end].max() for start, end in spans])
        ranks = heights - log_normaliser + _CONTRAST_WEIGHT * contrast(scores, spans)
        bounds = fine_bounds if settings.sub_row_bounds else spans.astype(float)
        candidates_by_class.append((spans, bounds, ranks))

    all_ranks = np.sort(np.concatenate([ranks for _, _, ranks in candidates_by_class]))
    lowest_kept = all_ranks[-max(_MIN_CANDIDATES, len(cas)) :][0]
    detections = []
    for label, (spans, bounds, ranks) in enumerate(candidates_by_class):
        kept = ranks >= lowest_kept
        odds = np.exp(ranks[kept].clip(-_MAX_EXPONENT, _MAX_EXPONENT))
        decayed = inclusive_soft_nms(spans[kept], odds, _NMS_SIGMA)
        detections += as_detections(label, bounds[kept], decayed)
    return detections


def _runs_around_peaks(scores: Scores) -> tuple[Runs, Scores]:
    """Find the distinct runs of (T,) scores above several levels.

    Returns:
        The (N, 2) runs, and their (N, 2) `crossings`, averaged over the levels that gave each.
    """
    runs_by_level, bounds_by_level = [], []
    for level in scores.max() - np.multiply(_DROPS, np.ptp(scores)):
        above = runs(scores >= level)
        runs_by_level.append(above)
        bounds_by_level.append(crossings(scores, above, level))
    spans, span_indices, counts = np.unique(
        np.concatenate(runs_by_level), axis=0, return_inverse=True, return_counts=True
    )
    totals = np.zeros(spans.shape)
    np.add.at(totals, span_indices.ravel(), np.concatenate(bounds_by_level))
    return spans, totals / counts[:, None]
