"""From scores along a video to segments."""

import numpy as np
from numpy.typing import NDArray

Spans = NDArray[np.int64]  # (N, 2): half-open runs of rows
Scores = NDArray[np.floating]


def runs(active: NDArray[np.bool_]) -> Spans:
    """The maximal runs of true rows."""
    return np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)


def smooth(scores: Scores, window_rows: int) -> Scores:
    """A Savitzky-Golay filter of order 1: a moving mean, with a fitted line at either end."""
    half = (min(window_rows, len(scores)) - 1) // 2
    if half < 1 or len(scores) <= 3:
        return scores
    steps = np.arange(2 * half + 1)
    first, last = (
        np.polyval(np.polyfit(steps, stretch, 1), steps)
        for stretch in (scores[: len(steps)], scores[-len(steps) :])
    )
    middle = np.convolve(scores, np.full(len(steps), 1 / len(steps)), mode="valid")
    return np.concatenate([first[:half], middle, last[-half:]])


def contrast(scores: Scores, spans: Spans) -> Scores:
    """The mean score in each span, less the mean in a quarter of its length on either side."""
    totals = np.concatenate([[0], np.cumsum(scores, dtype=np.float64)])
    start, end = spans.T
    length = end - start
    low = np.maximum((start - length / 4).astype(int), 0)
    high = np.minimum((end - 1 + length / 4).astype(int) + 1, len(scores))
    inner = totals[end] - totals[start]
    outer = (totals[high] - totals[low] - inner) / np.maximum(high - low - length, 1)
    return np.asarray(inner / length - outer)


def part_contrast(scores: Scores, spans: Spans) -> Scores:
    """`contrast`, but none for the whole video, which has no surroundings to stand out from."""
    return np.asarray(contrast(scores, spans) * (np.diff(spans)[:, 0] < len(scores)))


def crossings(scores: Scores, spans: Spans, level: float) -> Scores:
    """Runs above a level, with their bounds where lines between the rows' centres cross it."""
    bounds = spans.astype(np.float64)
    for side, outwards in ((0, -1), (1, 1)):
        inner = spans[:, side] - side
        free = (inner + outwards >= 0) & (inner + outwards < len(scores))
        high, low = scores[inner[free]], scores[inner[free] + outwards]
        bounds[free, side] += outwards * ((high - level) / (high - low) - 0.5)
    return bounds
