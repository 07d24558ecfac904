"""Samples a collection, to learn what its rows are usually like."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from models.retrieval.joined import JoinedVideos, VideoRows, usual_share
from models.segments import Scores

_STRETCH_ROWS = 128
_MOST_STRETCHES = 400
_MOST_ROWS, _MOST_VALUES = 16_000, 12_000_000
_COVARIANCE_ROWS = 5000  # at least, if there are so many; neighbouring rows add little
# The ridge, as a share of the mean variance. It grows where the rows are few for their width.
_RIDGE, _RIDGE_PER_WIDTH = 1.0, 15.0
_WIDEST_TRUE_WIDTH = 512  # Wider rows vary in no more ways than these do.
_LEAST_VARIANCE_SHARE = 0.1  # of the median column's, so that one that hardly moves counts little
_TINY = 1e-20


class Sample:
    """A sample is stretches of rows from all over a collection, or all of a small one.

    Attributes:
        rows_per_second: The rate of the rows.
        mean: (D,), the collection's mean row.
        mean_unit_row: (D,), the mean of its rows at unit length.
        column_scales: (D,), which give the columns the same spread, whatever their units.
    """

    def __init__(self, videos: Sequence[VideoRows], rows_per_second: float) -> None:
        self.rows_per_second = rows_per_second
        self._stretches = _stretches(videos)
        self._row_count = sum(map(len, self._stretches))

        def mean_of(function: Callable[[Scores], Scores]) -> Scores:
            total = sum(function(rows).sum(axis=0, dtype=np.float64) for rows in self._stretches)
            return np.asarray(total / self._row_count, np.float32)

        self.mean = mean_of(lambda rows: rows)
        self.mean_unit_row = mean_of(unit_length)
        variances = mean_of(lambda rows: (rows - self.mean) ** 2)
        least = (
            _LEAST_VARIANCE_SHARE * np.median(variances[variances > 0]) if variances.any() else 1
        )
        self.column_scales = np.asarray((variances + least) ** -0.5, np.float32)

    def usual_row(self, rows: Scores) -> Scores:
        """Give the (D,) row that is usual for (T, D) consecutive rows: mostly their own mean."""
        share = float(usual_share(len(rows) / self.rows_per_second))
        return np.asarray(self.mean + share * (rows.mean(axis=0) - self.mean))

    def unusual_part(self, rows: Scores) -> Scores:
        """Take what is usual off (T, D) consecutive rows, and give them equal column scales."""
        return np.asarray((rows - self.usual_row(rows)) * self.column_scales)

    def discriminants(self, descriptors: Scores, blur_rows: float) -> Scores:
        """Find the directions that best tell each of (N, D) descriptors from the usual rows.

        This is linear discriminant analysis, with the whole collection as the negative class.

        Args:
            descriptors: Means of rows, as `unusual_part` gives them.
            blur_rows: The deviation with which the collection's rows will be blurred.

        Returns:
            (N, D) directions, for rows of equal column scales.
        """
        step, width = max(self._row_count // _COVARIANCE_ROWS, 1), len(self.mean)
        rows = np.concatenate(
            [
                JoinedVideos([len(stretch)]).blurred(self.unusual_part(stretch), blur_rows)[::step]
                for stretch in self._stretches
            ]
        )
        ridge_share = _RIDGE + _RIDGE_PER_WIDTH * min(width, _WIDEST_TRUE_WIDTH) / self._row_count
        ridge = ridge_share * float(np.vdot(rows, rows)) / width + _TINY

        def with_ridge(products: Scores) -> Scores:
            return np.asarray(products / ridge + np.eye(len(products), dtype=np.float32))

        if len(rows) >= width:
            return np.linalg.solve(with_ridge(rows.T @ rows), descriptors.T).T
        # Woodbury's identity gives the same from the smaller matrix.
        weights = np.linalg.solve(with_ridge(rows @ rows.T), rows @ descriptors.T)
        return np.asarray(descriptors - weights.T @ rows / ridge)


def unit_length(vectors: Scores) -> Scores:
    """Scale (..., D) vectors to length 1. A vector of zeros stays."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=_TINY))


def _stretches(videos: Sequence[VideoRows]) -> list[NDArray[np.float32]]:
    """Cut the videos into stretches, and read some that are spread evenly over them all."""
    lengths = np.array([len(video) for video in videos])
    counts = np.ceil(lengths / _STRETCH_ROWS).astype(int)
    firsts = counts.cumsum() - counts
    most_rows = min(_MOST_ROWS, _MOST_VALUES // videos[0][:1].shape[1])
    count = min(math.ceil(most_rows * counts.sum() / lengths.sum()), counts.sum(), _MOST_STRETCHES)
    # One is drawn from each of equal parts, as even steps might keep time with the videos' starts.
    parts = np.linspace(0, counts.sum(), count + 1).astype(int)
    stretches = []
    for number in np.random.default_rng(0).integers(parts[:-1], parts[1:]):
        video = firsts.searchsorted(number, "right") - 1
        first, stop = (number - firsts[video] + np.arange(2)) * lengths[video] // counts[video]
        stretches.append(videos[video][first:stop])
    return stretches
