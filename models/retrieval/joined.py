"""Filters the rows of several videos at once, as a loop over thousands would be slow."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.segments import Scores

# A row is compared with what is usual within so many seconds of it: its scene, and its daylight.
USUAL_REACH_SECONDS = 600.0
# Only this share of the usual is taken off, so that a state that fills a video still shows.
_USUAL_SHARE = 0.9
# A video of this length tells as much of what is usual in it as the whole collection does.
_TELLING_SECONDS = 3.0


class VideoRows(Protocol):
    """A video's (T, D) features may stay on disk until a slice of them is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> NDArray[np.float32]: ...


def usual_share(seconds: Scores | float) -> Scores:
    """Say how much of the mean of so many seconds of a video is taken off its rows."""
    return np.asarray(_USUAL_SHARE * seconds / (seconds + _TELLING_SECONDS))


class JoinedVideos:
    """Filters V videos that lie end to end, as N rows, and never reaches from one to the next.

    Args:
        lengths: The number of rows in each video.

    Attributes:
        edges: (V + 1,): each video's first row, and then N.
        video_of_row: (N,).
    """

    def __init__(self, lengths: Sequence[int]) -> None:
        self.edges = np.cumsum([0, *lengths])
        self.video_of_row = np.arange(len(lengths)).repeat(lengths)
        self._rows = np.arange(self.edges[-1])
        self._first, self._stop = self.edges[self.video_of_row], self.edges[self.video_of_row + 1]

    def moving_mean(self, values: Scores, reach_rows: float) -> Scores:
        """Average (N,) or (N, D) values within a reach of each row, which may end within a row."""
        totals = np.zeros((len(values) + 1, *values.shape[1:]))
        np.cumsum(values, axis=0, dtype=np.float64, out=totals[1:])
        fraction, whole = math.modf(reach_rows)
        sums, counts = 0.0, 0.0
        for reach, weight in ((int(whole), 1 - fraction), (int(whole) + 1, fraction)):
            first = np.maximum(self._rows - reach, self._first)
            stop = np.minimum(self._rows + reach + 1, self._stop)
            sums = sums + weight * (totals[stop] - totals[first])
            counts = counts + weight * (stop - first)
        return np.asarray((np.transpose(sums) / counts).T, np.float32)

    def blurred(self, values: Scores, sigma_rows: float) -> Scores:
        """Smooth values by two moving means, which come close to a Gaussian of this deviation."""
        variance = sigma_rows**2 / 2  # of each
        whole = int((math.sqrt(1 + 12 * variance) - 1) / 2)
        lacking = (2 * whole + 1) * (variance - whole * (whole + 1) / 3)
        reach_rows = whole + lacking / (2 * ((whole + 1) ** 2 - variance))
        return self.moving_mean(self.moving_mean(values, reach_rows), reach_rows)

    def less_usual(self, curve: Scores, rows_per_second: float) -> Scores:
        """Take what is usual around each row off an (N,) curve whose collection's mean is 0."""
        seconds = np.minimum((self._stop - self._first) / rows_per_second, 2 * USUAL_REACH_SECONDS)
        usual = self.moving_mean(curve, USUAL_REACH_SECONDS * rows_per_second)
        return np.asarray(curve - usual_share(seconds) * usual, np.float32)
