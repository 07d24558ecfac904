"""Where the steps of the pyramid stand in time, and which actions each is responsible for."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.segments import Spans

_LONGEST_REACH_STRIDES = 4  # A step leaves an action with a farther bound to the next level.


@dataclass(frozen=True)
class Steps:
    """The S steps of a pyramid. All times are in rows, from the start of the network's input.

    Attributes:
        levels: (S,), the level of each step, ascending.
        times: (S,), where each step stands.
        strides: (S,), the time between the steps of its level. It is the unit of its distances.
        ranges: (S, 2), the least and the most that the farther bound of its action may be away.
        first_rows: (S,). A step is real, and not padding, if the input has this row.
    """

    levels: NDArray[np.int64]
    times: NDArray[np.float64]
    strides: NDArray[np.float64]
    ranges: NDArray[np.float64]
    first_rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.times)

    def spans(self, distances: NDArray[np.floating]) -> Spans:
        """Turn (..., S, 2) distances in strides into (..., S, 2) starts and ends in rows."""
        return np.asarray(self.times[:, None] + distances * self.strides[:, None] * [-1, 1])


@dataclass(frozen=True)
class Pyramid:
    """The shape of a pyramid.

    Attributes:
        levels: How many levels it has.
        pooled_rows: How many rows make one step of the finest level.
        offset_rows: How much later a step stands than the centre of the rows that it starts from.
    """

    levels: int
    pooled_rows: int = 1
    offset_rows: float = 0.0

    @property
    def coarsest_stride(self) -> int:
        """The rows between the steps of the last level."""
        return self.pooled_rows << (self.levels - 1)

    def round_up(self, rows: int) -> int:
        """Give the least length, from `rows` on, that every level's stride divides."""
        return math.ceil(rows / self.coarsest_stride) * self.coarsest_stride

    def steps(self, rows: int) -> Steps:
        """List the steps for an input of so many rows, padding included."""
        level_strides = self.pooled_rows << np.arange(self.levels)
        by_level = [np.arange(0, self.round_up(rows), stride) for stride in level_strides]
        levels = np.arange(self.levels).repeat([len(first_rows) for first_rows in by_level])
        first_rows = np.concatenate(by_level)
        limits = np.array([0, *(_LONGEST_REACH_STRIDES * level_strides[:-1]), np.inf])
        return Steps(
            levels,
            times=first_rows + self.pooled_rows / 2 + self.offset_rows,
            strides=level_strides[levels].astype(np.float64),
            ranges=np.stack([limits[levels], limits[levels + 1]], axis=1),
            first_rows=first_rows,
        )
