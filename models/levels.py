"""Finds where curves lie above several levels, which is how most decodings propose segments.

All of a video's classes are handled together, since a loop over hundreds of them would take far
longer than the network.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from models.segments import Labels, Runs, Scores, crossings, runs

_SCORES_AT_ONCE = 2**16


@dataclass(frozen=True)
class LevelRuns:
    """The N maximal runs of rows in which K curves lie above their levels."""

    labels: Labels  # (N,): each run's curve, ascending
    spans: Runs  # (N, 2)
    levels: Scores  # (N,)
    bounds: Scores  # (N, 2): the spans, perhaps refined to fractions of a row

    @classmethod
    def find(
        cls, curves: Scores, levels: Scores, *, sub_row_bounds: bool, strictly: bool = False
    ) -> Self:
        """Find the runs of (K, T) curves that reach, or `strictly` exceed, their (K, L) levels.

        With `sub_row_bounds`, the bounds are the curves' `crossings` of the levels.
        """
        is_above = np.greater if strictly else np.greater_equal
        # The curves lie end to end, once for each level, with a row between that no run holds.
        active = np.zeros((*levels.shape, curves.shape[1] + 1), bool)
        is_above(curves[:, None], levels[..., None], out=active[..., :-1])
        joined = runs(active.ravel())
        level_indices = joined[:, 0] // active.shape[2]
        spans = joined - level_indices[:, None] * active.shape[2]
        labels, run_levels = level_indices // levels.shape[1], levels.ravel()[level_indices]
        bounds = crossings(curves, spans, run_levels, labels) if sub_row_bounds else spans
        return cls(labels, spans, run_levels, bounds.astype(np.float64))

    def distinct(self) -> Self:
        """Merge the runs that several levels gave, each with the mean of their levels and bounds.

        A curve's runs are then in order of their starts.
        """
        starts, ends = self.spans.T
        size = ends.max(initial=0) + 1  # A curve of NaN has no runs.
        keys = (self.labels * size + starts) * size + ends
        _, firsts, indices, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        levels, *bounds = (
            np.bincount(indices, values) / counts for values in (self.levels, *self.bounds.T)
        )
        return type(self)(self.labels[firsts], self.spans[firsts], levels, np.stack(bounds, axis=1))


class Candidates(NamedTuple):
    """N ranked segments of a video, of any classes."""

    labels: Labels  # (N,)
    spans: Runs  # (N, 2)
    bounds: Scores  # (N, 2), in rows or fractions of one
    ranks: Scores  # (N,)

    def where(self, is_kept: NDArray[np.bool_]) -> "Candidates":
        """Keep the candidates that an (N,) mask marks."""
        return Candidates._make(values[is_kept] for values in self)


def best_candidates(
    propose: Callable[[slice], Candidates], shape: Sequence[int], most: int | None = None
) -> Candidates:
    """Gather a video's candidates from a few classes at a time, which bounds the memory.

    Args:
        propose: Gives the candidates of a slice of the classes, with labels that count from 0.
        shape: The video's T and K.
        most: Keep only so many of the highest ranks, and any that equal the last of them.
    """
    num_rows, num_classes = shape
    group_size = max(_SCORES_AT_ONCE // num_rows, 1)
    groups = []
    for first in range(0, num_classes, group_size):
        group = _best(propose(slice(first, min(first + group_size, num_classes))), most)
        groups.append(group._replace(labels=group.labels + first))
    return _best(Candidates(*map(np.concatenate, zip(*groups, strict=True))), most)


def _best(candidates: Candidates, most: int | None) -> Candidates:
    if most is None or len(candidates.ranks) <= most:
        return candidates
    return candidates.where(candidates.ranks >= np.partition(candidates.ranks, -most)[-most])
