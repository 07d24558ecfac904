"""The default decoding of a CAS, `decoding=contrast`. The papers' own are with their methods.

Every class proposes the runs of its curve above nine levels. A run's rank has three parts: whether
its surroundings hold the class, whether the run does, and whether it has the shape of one whole
event. More idle time changes little in any of them.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.data import Detection
from models.decoding import disjoint, ranked_detections, sparse_soft_nms
from models.levels import Candidates, LevelRuns, best_candidates
from models.segments import Scores, span_lengths, span_maxima, span_means, weighted_means
from models.weak.pooling import top_k_mean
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

    def propose(classes: slice) -> Candidates:
        smoothed = blurred(curves[:, classes].double().numpy().T, settings.smoothing_rows)
        found, shape_ranks = ranked_runs(smoothed, settings.sub_row_bounds)
        labels, spans = found.labels, found.spans
        peaks = span_maxima(blurred(in_row.T[classes], settings.smoothing_rows), spans, labels)
        hops = (spans[:, 0] + spans[:, 1]) // (2 * _SCENE_HOP_ROWS)
        ranks = context_ranks[:, classes][hops, labels] + peaks + shape_ranks
        return Candidates(labels, spans, found.bounds, ranks)

    most = max(_MIN_CANDIDATES, len(cas) // _ROWS_PER_CANDIDATE)
    labels, _, bounds, ranks = best_candidates(propose, curves.shape, most)
    odds = np.exp(ranks.clip(min=_LOWEST_RANK))
    return ranked_detections(labels, bounds, sparse_soft_nms(labels, bounds, odds, _NMS_SIGMA))


def merge_by_odds(detections: list[Detection]) -> list[Detection]:
    """Keep the `disjoint` detections, and turn their odds into confidences from 0 to 1."""
    return [each._replace(score=each.score / (1 + each.score)) for each in disjoint(detections)]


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


def ranked_runs(
    curves: Scores,
    sub_row_bounds: bool,
    best_cut: float = _BEST_CUT,
    length_weight: float = _LENGTH_WEIGHT,
) -> tuple[LevelRuns, Scores]:
    """Find the distinct runs of (K, T) curves above the levels.

    Returns:
        The N runs, and the (N,) part of their rank that is their shape.
    """
    floors = np.quantile(curves, _FLOOR_QUANTILE, axis=1, keepdims=True)
    highest = curves.max(axis=1, keepdims=True)
    levels = np.minimum(floors + _LEVELS * (highest - floors), highest)
    found = LevelRuns.find(curves, levels, sub_row_bounds=sub_row_bounds).distinct()
    floor, curve_range = floors[found.labels, 0], np.ptp(curves, axis=1)[found.labels]
    cuts = (found.levels - floor) / (span_maxima(curves, found.spans, found.labels) - floor + _TINY)
    ranks = (
        _CONTRAST_WEIGHT * _flank_contrast(curves, found) / (curve_range + _TINY)
        + length_weight * np.log(span_lengths(found.spans))
        - _CUT_WEIGHT * (cuts - best_cut) ** 2
    )
    return found, ranks


def _flank_contrast(curves: Scores, found: LevelRuns) -> Scores:
    """Give each run's mean less that of its flanks, or 0 if it is the whole video."""
    labels, spans, lengths = found.labels, found.spans, span_lengths(found.spans)
    flank_rows = np.maximum(np.round(_FLANK_SHARE * lengths), 1).astype(np.int64)
    widened = (spans + flank_rows[:, None] * [-1, 1]).clip(0, curves.shape[1])
    flank_shares = 1 - lengths / span_lengths(widened)
    excess = span_means(curves, spans, labels) - span_means(curves, widened, labels)
    return np.asarray(excess / flank_shares.clip(min=_TINY))


def blurred(scores: Scores, window_rows: int) -> Scores:
    """Smooth (K, T) scores with a triangular window, which keeps close events apart."""
    half = max(window_rows - 1, 0) // 2
    weights = np.bartlett(2 * half + 3)[1:-1]
    padded = np.pad(scores, ((0, 0), (half, half)), mode="edge")
    return weighted_means(padded, weights / weights.sum())
