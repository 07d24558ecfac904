"""Samples a collection, to learn what its rows are usually like."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.retrieval.joined import JoinedVideos, VideoRows, usual_share
from models.segments import Scores

_STRETCH_ROWS = 128
_MOST_STRETCHES = 400
_MOST_ROWS, _MOST_VALUES = 16_000, 12_000_000
_COVARIANCE_ROWS = 5000  # at least, if there are so many; neighbouring rows add little
_WIDEST_TRUE_WIDTH = 512  # Wider rows vary in no more ways than these do.
_LEAST_VARIANCE_SHARE = 0.1  # of the median column's, so that one that hardly moves counts little
_TINY = 1e-20


class Ridge(NamedTuple):
    """A ridge is added to a covariance, as a share of its mean variance.

    It grows where the rows are few for their width. Such a collection gives a poor covariance, and
    the events that are sought are a large part of it.
    """

    least: float
    per_width_over_rows: float


def draw_stretches(videos: Sequence[VideoRows]) -> list[Scores]:
    """Read (T, D) stretches of rows from all over a collection, or all of a small one."""
    lengths = np.array([len(video) for video in videos])
    counts = np.ceil(lengths / _STRETCH_ROWS).astype(int)
    firsts = counts.cumsum() - counts
    most_rows = min(_MOST_ROWS, _MOST_VALUES // videos[0][:1].shape[1])
    count = min(math.ceil(most_rows * counts.sum() / lengths.sum()), counts.sum(), _MOST_STRETCHES)
    # One is drawn from each of equal parts, as even steps might keep time with the videos' starts.
    parts = np.linspace(0, counts.sum(), count + 1).astype(int)
    stretches: list[Scores] = []
    for number in np.random.default_rng(0).integers(parts[:-1], parts[1:]):
        video = firsts.searchsorted(number, "right") - 1
        first, stop = (number - firsts[video] + np.arange(2)) * lengths[video] // counts[video]
        stretches.append(videos[video][first:stop])
    return stretches


class Sample:
    """A sample stands for a collection, and tells what is unusual in it.

    Args:
        stretches: As `draw_stretches` gives them.
        rows_per_second: The rate of the rows.
        scales_columns: Whether to give the columns the same spread, whatever their units.

    Attributes:
        mean: (D,), the collection's mean row.
        column_scales: (D,), by which the columns are multiplied.
    """

    def __init__(
        self, stretches: Sequence[Scores], rows_per_second: float, *, scales_columns: bool
    ) -> None:
        self.rows_per_second = rows_per_second
        self._stretches, self._row_count = stretches, sum(map(len, stretches))
        sums = [rows.sum(axis=0, dtype=np.float64) for rows in stretches]
        self.mean = (np.sum(sums, axis=0) / self._row_count).astype(np.float32)
        self.column_scales = np.ones_like(self.mean)
        if scales_columns:
            with np.errstate(over="ignore"):
                squares = [np.square(rows - self.mean).sum(axis=0) for rows in stretches]
                variances = np.sum(squares, axis=0) / self._row_count
            check_finite(variances)
            if variances.any():
                least = _LEAST_VARIANCE_SHARE * np.median(variances[variances > 0])
                self.column_scales = (variances + least) ** -0.5

    def usual_row(self, rows: Scores) -> Scores:
        """Give the (D,) row that is usual for (T, D) consecutive rows: mostly their own mean."""
        share = float(usual_share(len(rows) / self.rows_per_second))
        offset = rows.mean(axis=0, dtype=np.float64) - self.mean
        return np.asarray(self.mean + share * offset, np.float32)

    def unusual_part(self, rows: Scores) -> Scores:
        """Take what is usual off (T, D) consecutive rows, and scale their columns."""
        return np.asarray((rows - self.usual_row(rows)) * self.column_scales)

    def discriminants(self, targets: Scores, blur_rows: float, ridge: Ridge) -> Scores:
        """Turn (N, D) targets away from the ways in which the collection's rows often vary.

        This is linear discriminant analysis, with the whole collection as the negative class
        (Hariharan, Malik and Ramanan, ECCV 2012).

        Args:
            targets: How what is sought differs from the usual rows, in scaled columns.
            blur_rows: The deviation with which the collection's rows will be blurred.
            ridge: How little to trust the covariance.

        Returns:
            (N, D) directions, for rows of scaled columns.
        """
        step, width = max(self._row_count // _COVARIANCE_ROWS, 1), len(self.mean)
        blur_by_length = {  # as matrices, which is much faster for wide rows
            length: JoinedVideos([length]).blurred(np.eye(length), blur_rows)[::step]
            for length in set(map(len, self._stretches))
        }
        rows = np.concatenate(
            [blur_by_length[len(each)] @ self.unusual_part(each) for each in self._stretches]
        )
        width_over_rows = min(width, _WIDEST_TRUE_WIDTH) / self._row_count
        ridge_share = ridge.least + ridge.per_width_over_rows * width_over_rows
        rows /= math.sqrt(ridge_share * float(np.vdot(rows, rows)) / width + _TINY)

        def solve(products: Scores, right_sides: Scores) -> Scores:
            return np.linalg.solve(products + np.eye(len(products), dtype=np.float32), right_sides)

        if len(rows) >= width:
            return solve(rows.T @ rows, targets.T).T
        # Woodbury's identity gives the same from the smaller matrix.
        return np.asarray(targets - solve(rows @ rows.T, rows @ targets.T).T @ rows)


def check_finite(squares: Scores) -> None:
    """Raise `OverflowError` if squares of the rows have become too large for float32."""
    if not np.isfinite(squares).all():
        raise OverflowError("the squares of the rows overflow")


def unit_length(vectors: Scores) -> Scores:
    """Scale (..., D) vectors to length 1. A vector of zeros stays."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=_TINY))
