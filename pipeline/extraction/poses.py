"""Turns tracked points into measures that a model can learn from.

Coordinates mostly say where an animal is, and a few labelled events cannot show a model that the
place seldom matters. So it is also given the distances between the points, and their speeds.
Stored runs depend on these measures: other ones need a new `POSE_REVISION`, beside these.
"""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from pipeline.core.grid import Seconds
from pipeline.storage.features import Index, StoredFeatures
from pipeline.storage.recipes import ImportedRecipe, Recipe

POSE_REVISION = 1

_TITLE = re.compile(
    r"((?P<point>.+)[-_. ])?(?P<part>[xyz]|likelihood|score|confidence|conf|p)", re.IGNORECASE
)
_MOST_PAIRS = 256
_REACHES_SECONDS = (1 / 30, 0.2)  # A speed is taken from so long before a row to so long after.
_SAMPLED_ROWS = 64
_LEAST_LENGTH_SHARE = 1e-3  # of the largest coordinate: about a pixel, in any unit


class TimedRows(Protocol):
    """These are (T, D) rows that are read by indexing, with their (T, 2) times."""

    times: Seconds
    stream_widths: tuple[int, ...]

    def __getitem__(self, rows: Index) -> NDArray[np.float32]: ...


Given = TypeVar("Given", bound=TimedRows)


@dataclass(frozen=True)
class Skeleton:
    """A skeleton says which of a table's columns belong to each of P points.

    Attributes:
        coordinates: Each point's columns of x, y and, if all have one, z.
        likelihoods: Each point's column of the tracker's confidence, if it has one.
    """

    coordinates: tuple[tuple[int, ...], ...]
    likelihoods: tuple[int | None, ...]

    @staticmethod
    @functools.cache
    def of(columns: tuple[str, ...]) -> "Skeleton | None":
        """Find the points among titles such as "nose x" or "nose_y". Without any, return None."""
        parts_by_point: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for place, title in enumerate(columns):
            if match := _TITLE.fullmatch(title):
                part = match["part"].lower()
                parts_by_point[match["point"]][part if part in "xyz" else "likelihood"] = place
        points = [parts for parts in parts_by_point.values() if parts.keys() >= {"x", "y"}]
        if not points:
            return None
        axes = "xyz" if all("z" in parts for parts in points) else "xy"
        return Skeleton(
            tuple(tuple(parts[axis] for axis in axes) for parts in points),
            tuple(parts.get("likelihood") for parts in points),
        )

    @functools.cached_property
    def pairs(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The first and second points of the pairs. Of too many, an even share is taken."""
        first, second = np.triu_indices(len(self.coordinates), k=1)
        chosen = np.linspace(0, len(first) - 1, min(len(first), _MOST_PAIRS)).round().astype(int)
        return first[chosen], second[chosen]


class PoseMeasures(StoredFeatures):
    """These are the measures of a video's poses, which are computed as its rows are read.

    A row has the points' centre, each point's place beside that, the logarithms of the distances
    and of the speeds, and then all the columns that are no coordinates.
    """

    def __init__(self, poses: TimedRows, skeleton: Skeleton) -> None:
        self._poses, self._skeleton, self.times = poses, skeleton, poses.times
        self._coordinates = np.array(skeleton.coordinates)  # (P, axes)
        self._others = np.setdiff1d(np.arange(sum(poses.stream_widths)), self._coordinates)
        point_count, axis_count = self._coordinates.shape
        per_point = axis_count + len(_REACHES_SECONDS)  # The centre counts as one more point.
        width = (point_count + 1) * per_point + len(skeleton.pairs[0]) + len(self._others)
        self.stream_widths = (width,)

    def __getitem__(self, rows: Index) -> NDArray[np.float32]:
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        reaches = np.array(self._reaches_rows)
        shifts = np.concatenate([[0], -reaches, reaches])
        around = (numbers % len(self) + shifts[:, None]).clip(0, len(self) - 1)  # (1 + 2R, n)
        needed, places = np.unique(around, return_inverse=True)
        values, places = self._poses[needed], places.reshape(around.shape)
        points = values[:, self._coordinates]
        points = np.concatenate([points, points.mean(axis=1, keepdims=True)], axis=1)

        now = points[places[0]]  # (n, P + 1, axes), with the centre last
        first, second = self._skeleton.pairs
        measures = [
            now[:, -1],
            (now[:, :-1] - now[:, -1:]).reshape(len(now), self._coordinates.size),
            self._log_lengths(now[:, first] - now[:, second]),
        ]
        # Each way is scaled to the same time, whatever the video's rate.
        scales = np.array(_REACHES_SECONDS) / (reaches * self._row_seconds)
        for scale, before, after in zip(scales, *np.split(places[1:], 2), strict=True):
            measures.append(self._log_lengths(scale * (points[after] - points[before])))
        return np.concatenate([*measures, values[places[0]][:, self._others]], 1, dtype=np.float32)

    def _log_lengths(self, vectors: NDArray[np.floating]) -> NDArray[np.floating]:
        """Take logarithms, so that a point that the tracker has thrown far off stays in range."""
        return np.asarray(np.log(np.linalg.norm(vectors, axis=-1) + self._least_length))

    @functools.cached_property
    def _row_seconds(self) -> float:
        return float(self.times[-1, 1] - self.times[0, 0]) / len(self)

    @functools.cached_property
    def _reaches_rows(self) -> list[int]:
        return [max(round(seconds / self._row_seconds), 1) for seconds in _REACHES_SECONDS]

    @functools.cached_property
    def _least_length(self) -> float:
        rows = np.linspace(0, len(self) - 1, _SAMPLED_ROWS).astype(np.int64)
        largest = float(np.abs(self._poses[rows][:, self._coordinates]).max())
        return _LEAST_LENGTH_SHARE * (largest or 1)


def for_models(rows: Given, recipe: Recipe) -> Given | PoseMeasures:
    """Return what a model takes of some rows: the measures of poses, or else the rows."""
    columns = recipe.columns if isinstance(recipe, ImportedRecipe) and recipe.pose_revision else ()
    skeleton = Skeleton.of(columns)
    return PoseMeasures(rows, skeleton) if skeleton else rows
