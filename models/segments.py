"""Arithmetic on segments, and the way from scores to segments. This module needs only NumPy.

A function that takes `labels` works on one (T,) curve of scores, or on (K, T) curves at once. The
(N,) labels then say which curve each span lies on.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.floating]
Spans = NDArray[Any]  # (N, 2): half-open, from a start to an end, in whole numbers or fractions
Runs = NDArray[np.int64]  # (N, 2): spans of whole rows
Labels = NDArray[np.int64]  # (N,): indices of classes

_TINY = 1e-30


def temporal_iou(first: Spans, second: Spans) -> NDArray[np.float64]:
    """Compute the temporal intersection over union of segments, pair by pair.

    Args:
        first: (..., 2) starts and ends, in any unit.
        second: (..., 2), broadcast against `first`. For all pairs of (N, 2) and (M, 2)
            segments, pass `first[:, None]` and `second`.

    Returns:
        (...) IoUs from 0 to 1. A segment of no length has the IoU 0 with any other.
    """
    first_start, first_end = first[..., 0], first[..., 1]
    second_start, second_end = second[..., 0], second[..., 1]
    overlap = np.minimum(first_end, second_end) - np.maximum(first_start, second_start)
    intersection = np.maximum(overlap, 0)
    union = (first_end - first_start) + (second_end - second_start) - intersection
    return np.asarray(intersection / np.maximum(union, _TINY))


def runs(active: NDArray[np.bool_]) -> Runs:
    """Find the (N, 2) maximal runs of true values in a (T,) array."""
    return np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)


def span_lengths(spans: Spans) -> NDArray[Any]:
    """Give the (N,) lengths of (N, 2) spans."""
    return np.asarray(spans[:, 1] - spans[:, 0])


def span_means(scores: Scores, spans: Runs, labels: Labels | int = 0) -> Scores:
    """Give the (N,) mean score within each of (N, 2) spans, none of which is empty."""
    return np.asarray(_span_sums(scores, spans, labels) / span_lengths(spans))


def _span_sums(scores: Scores, spans: Runs, labels: Labels | int) -> Scores:
    curves = np.atleast_2d(scores)
    totals = np.zeros((len(curves), curves.shape[1] + 1))  # at `t`, of the rows before `t`
    np.cumsum(curves, axis=1, dtype=np.float64, out=totals[:, 1:])
    return np.asarray(totals[labels, spans[:, 1]] - totals[labels, spans[:, 0]])


def span_maxima(scores: Scores, spans: Runs, labels: Labels | int = 0) -> Scores:
    """Give the (N,) highest score within each of (N, 2) spans, in order of label and start."""
    end_to_end = spans + np.reshape(labels, (-1, 1)) * scores.shape[-1]
    return np.maximum.reduceat(np.append(scores, 0), end_to_end.ravel())[::2]


def weighted_means(scores: Scores, weights: Scores) -> Scores:
    """Slide a symmetric window of W weights along (..., T) scores, giving (..., T - W + 1)."""
    end_to_end = np.convolve(scores.ravel(), weights)[len(weights) - 1 :]
    return end_to_end.reshape(scores.shape)[..., : scores.shape[-1] - len(weights) + 1]


def smooth(scores: Scores, window_rows: int) -> Scores:
    """Smooth (T,) or (K, T) scores with a Savitzky-Golay filter of order 1.

    That is a moving mean, with a fitted line at either end. The window shrinks to an odd length
    that fits the video, and a video of up to three rows is left as it is.
    """
    half = (min(window_rows, scores.shape[-1]) - 1) // 2
    if half < 1 or scores.shape[-1] <= 3:
        return scores
    width = 2 * half + 1
    offsets = np.arange(width)

    def fitted_line(window: Scores) -> Scores:
        slopes, intercepts = np.polyfit(offsets, window.T, 1)[..., None]
        return np.asarray(slopes * offsets + intercepts)

    first_line, last_line = fitted_line(scores[..., :width]), fitted_line(scores[..., -width:])
    means = weighted_means(scores, np.full(width, 1 / width))
    return np.concatenate([first_line[..., :half], means, last_line[..., -half:]], axis=-1)


def contrast(scores: Scores, spans: Runs, labels: Labels | int = 0) -> Scores:
    """Compute the outer-inner contrast of AutoLoc (Shou et al., 2018), as DELU's code has it.

    Args:
        scores: (T,) or (K, T) scores along a video.
        spans: (N, 2) runs of rows.
        labels: (N,), with (K, T) scores.

    Returns:
        (N,): the mean score within each span, less the mean on its flanks. Each flank is a quarter
        of the span's length, cut off at the video's end. With no flanks, that mean counts as 0.
    """
    start, end = spans.T
    length = end - start
    outer_start = np.maximum((start - length / 4).astype(int), 0)
    outer_end = np.minimum((end - 1 + length / 4).astype(int) + 1, scores.shape[-1])
    inner_sum = _span_sums(scores, spans, labels)
    flank_sum = _span_sums(scores, np.stack([outer_start, outer_end], axis=1), labels) - inner_sum
    flank_rows = np.maximum(outer_end - outer_start - length, 1)
    return np.asarray(inner_sum / length - flank_sum / flank_rows)


def contrast_unless_whole(scores: Scores, spans: Runs, labels: Labels | int = 0) -> Scores:
    """Compute `contrast`, but give 0 to the whole video, which has nothing to stand out from."""
    return np.where(span_lengths(spans) < scores.shape[-1], contrast(scores, spans, labels), 0)


def crossings(curves: Scores, spans: Runs, levels: Scores, labels: Labels) -> Scores:
    """Refine the bounds of runs to fractions of a row, by linear interpolation.

    Args:
        curves: (K, T) scores, each of which stands at the centre of its row.
        spans: (N, 2) runs of scores above a level.
        levels: (N,): the threshold that gave each run.
        labels: (N,).

    Returns:
        (N, 2): where the scores cross the level. A bound at an end of the video stays there.
    """
    bounds = spans.astype(np.float64)
    for side, outwards in ((0, -1), (1, 1)):
        row_inside = spans[:, side] - side
        row_outside = row_inside + outwards
        movable = (row_outside >= 0) & (row_outside < curves.shape[1])
        above = curves[labels[movable], row_inside[movable]]
        below = curves[labels[movable], row_outside[movable]]
        bounds[movable, side] += outwards * ((above - levels[movable]) / (above - below) - 0.5)
    return bounds
