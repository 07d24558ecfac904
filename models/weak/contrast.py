"""The default decoding of a CAS, `decoding=contrast`. The papers' own are with their methods.

Every class proposes the runs of its curve above nine levels. A run's rank has three parts: whether
its surroundings hold the class, whether the run does, and whether it has the shape of one whole
event. More idle time changes little in any of them.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.data import Detection
from models.decoding import as_detections, disjoint, soft_nms
from models.segments import Runs, Scores, crossings, runs, span_lengths, span_means
from models.weak.losses import top_k_mean
from models.weak.settings import WeakSettings

# Levels are shares of the way from a curve's floor, which is this quantile of it, to its highest.
_FLOOR_QUANTILE = 0.25
_LEVELS = np.linspace(0.1, 0.9, 9)
_FLANK_SHARE = 0.4  # of a run's length, on either side
_SCENE_ROWS = 384  # around a run. They stand for the papers' video, which is about as long.
_SCENE_HOP_ROWS = 64
# Top-k pooling takes an eighth of the rows, but so few that one short event shows.
_TOP_K_DIVISOR = 8
_LARGEST_VIDEO_K = 8
_LARGEST_SCENE_K = 4

# The weights of a run's rank, which is a logarithm
_CONTEXT_WEIGHT = 0.75  # of the class's log probability among the classes, in video and in scene
_CONTRAST_WEIGHT = 4.0  # of its outer-inner contrast, as a share of the curve's range
_LENGTH_WEIGHT = 0.15  # of its log length
_CUT_WEIGHT = 4.5  # of the squared distance of its level from `_BEST_CUT`
_BEST_CUT = 0.3  # as a share of the run's own height above the floor

_NMS_SIGMA = 0.1
_MIN_CANDIDATES = 500
_ROWS_PER_CANDIDATE = 4  # A long video keeps more candidates.
_LOWEST_RANK = -600  # keeps exp within float64
_TINY = 1e-9


def decode_contrast(curves: Tensor, cas: Tensor, settings: WeakSettings) -> list[Detection]:
    """Detect the runs that stand out in each class's curve. Their scores are odds, from 0 up.

    Args:
        curves: (T, K), of any scale. They give the segments' bounds.
        cas: (T, K + 1) logits, with the background last. They say which class is present.
        settings: The smoothing, and whether bounds may lie within a row.
    """
    context_ranks = _context_ranks(cas)
    in_row = cas.log_softmax(dim=1).numpy()
    candidates_by_class = []
    for label, raw_curve in enumerate(curves.double().numpy().T):
        curve = _blurred(raw_curve, settings.smoothing_rows)
        spans, bounds, shape_ranks = _candidates(curve, settings.sub_row_bounds)
        peaks = _span_maxima(_blurred(in_row[:, label], settings.smoothing_rows), spans)
        hops = spans.sum(axis=1) // (2 * _SCENE_HOP_ROWS)
        ranks = context_ranks[hops, label] + peaks + shape_ranks
        candidates_by_class.append((bounds, ranks))

    all_ranks = np.sort(np.concatenate([ranks for _, ranks in candidates_by_class]))
    lowest_kept = all_ranks[-max(_MIN_CANDIDATES, len(cas) // _ROWS_PER_CANDIDATE) :][0]
    detections = []
    for label, (bounds, ranks) in enumerate(candidates_by_class):
        if (kept := ranks >= lowest_kept).any():
            odds = np.exp(ranks[kept].clip(min=_LOWEST_RANK))
            order, decayed = soft_nms(bounds[kept], odds, _NMS_SIGMA)
            detections += as_detections(label, bounds[kept][order], decayed)
    return detections


def merge_by_odds(detections: list[Detection]) -> list[Detection]:
    """Keep the `disjoint` detections, and turn their odds into confidences from 0 to 1."""
    return [replace(each, score=each.score / (1 + each.score)) for each in disjoint(detections)]


def _context_ranks(cas: Tensor) -> Scores:
    """Say how likely each class of a (T, K + 1) CAS is, in the video and around each of its hops.

    The video alone would put down a class wherever a clearer one happens, however far away.

    Returns:
        (hops, K + 1): the part of a run's rank that its surroundings give.
    """

    def pooled(logits: Tensor, largest_k: int) -> Tensor:
        return top_k_mean(logits, min(math.ceil(len(logits) / _TOP_K_DIVISOR), largest_k))

    centres = np.arange(0, len(cas), _SCENE_HOP_ROWS) + _SCENE_HOP_ROWS // 2
    starts = (centres - _SCENE_ROWS // 2).clip(0, max(len(cas) - _SCENE_ROWS, 0))
    scenes = [pooled(cas[start : start + _SCENE_ROWS], _LARGEST_SCENE_K) for start in starts]
    in_scene = torch.stack(scenes).log_softmax(dim=1)
    in_video = pooled(cas, _LARGEST_VIDEO_K).log_softmax(dim=0)
    above_background = functional.logsigmoid(pooled(cas - cas[:, -1:], _LARGEST_VIDEO_K))
    return (_CONTEXT_WEIGHT * (in_scene + in_video) + above_background).numpy()


def _candidates(curve: Scores, sub_row_bounds: bool) -> tuple[Runs, Scores, Scores]:
    """Find the distinct runs of a (T,) curve above the levels.

    Returns:
        The (N, 2) runs, their (N, 2) bounds, and the (N,) part of their rank that is their shape.
    """
    floor = np.quantile(curve, _FLOOR_QUANTILE)
    levels = np.minimum(floor + _LEVELS * (curve.max() - floor), curve.max())
    runs_by_level = [runs(curve >= level) for level in levels]
    spans, span_indices, counts = np.unique(
        np.concatenate(runs_by_level), axis=0, return_inverse=True, return_counts=True
    )

    def mean_over_levels(values: Scores) -> Scores:
        return np.asarray(np.bincount(span_indices.ravel(), values) / counts)

    bounds: Scores = spans.astype(np.float64)
    if sub_row_bounds:
        pairs = zip(runs_by_level, levels, strict=True)
        fine = np.concatenate([crossings(curve, above, level) for above, level in pairs])
        bounds = np.stack([mean_over_levels(side) for side in fine.T], axis=1)

    span_levels = mean_over_levels(np.repeat(levels, [len(above) for above in runs_by_level]))
    cuts = (span_levels - floor) / (_span_maxima(curve, spans) - floor + _TINY)
    ranks = (
        _CONTRAST_WEIGHT * _flank_contrast(curve, spans) / (np.ptp(curve) + _TINY)
        + _LENGTH_WEIGHT * np.log(span_lengths(spans))
        - _CUT_WEIGHT * (cuts - _BEST_CUT) ** 2
    )
    return spans, bounds, ranks


def _flank_contrast(curve: Scores, spans: Runs) -> Scores:
    """Give each run's mean less that of its flanks, or 0 if it is the whole video."""
    lengths = span_lengths(spans)
    flank_rows = np.maximum(np.round(_FLANK_SHARE * lengths), 1).astype(np.int64)
    widened = (spans + flank_rows[:, None] * [-1, 1]).clip(0, len(curve))
    flank_shares = 1 - lengths / span_lengths(widened)
    excess = span_means(curve, spans) - span_means(curve, widened)
    return np.asarray(excess / flank_shares.clip(min=_TINY))


def _span_maxima(scores: Scores, spans: Runs) -> Scores:
    """Give the (N,) highest of (T,) scores within each of (N, 2) spans, sorted by their starts."""
    return np.maximum.reduceat(np.append(scores, 0), spans.ravel())[::2]


def _blurred(scores: Scores, window_rows: int) -> Scores:
    """Smooth (T,) scores with a triangular window, which keeps close events apart."""
    half = max(window_rows - 1, 0) // 2
    weights = np.bartlett(2 * half + 3)[1:-1]
    return np.convolve(np.pad(scores, half, mode="edge"), weights / weights.sum(), mode="valid")
