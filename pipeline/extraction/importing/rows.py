"""Defines a video's rows as a file gives them, and makes them of arrays or of named columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_UNPACKED_BYTES = 2**35  # of one video's features
FEATURE_KEYS = ("feats", "features", "feature")
INDEX = "index"  # the name that readers give to a table's untitled index

_FRAME_TITLE = re.compile(
    r"(frame|sample|row(?=.))s?(index|idx|number|num|no|nr|id)?|index|idx|unnamed0"
)
_TIME_TITLE = re.compile(
    r"(t|(date|frame|trial|recording|video|elapsed)?time(stamp)?|elapsed)?(in)?"
    r"(m?s|m?secs?|(milli)?seconds)?"
)

Matrix = NDArray[Any]  # (T, D), of any type of number


class FeatureError(Exception):
    """A file gives no usable features. The message says why, in one line."""


@dataclass(frozen=True)
class Rows:
    """These are one video's rows, as its files hold them.

    Attributes:
        streams: A matrix for each stream that is stored apart. A table has one.
        columns: The names of a table's columns. Only a table may have missing values, as NaN.
        frames: (T,), a table's index or column of frame numbers.
        timestamps: (T,), a table's column of times, in seconds or milliseconds.
    """

    streams: Sequence[Matrix]
    columns: tuple[str, ...] = ()
    frames: NDArray[np.float64] | None = None
    timestamps: NDArray[np.float64] | None = None

    @classmethod
    def of_table(cls, titles: Sequence[str], values: Matrix) -> "Rows":
        """Set a table's frame numbers and times apart from its features, by their titles.

        Raises:
            FeatureError: If it has no rows or no features, or two columns share a title.
        """
        frames = [place for place, title in enumerate(titles) if _names_frames(title)]
        times = [place for place, title in enumerate(titles) if _names_times(title)]
        kept = sorted({*range(len(titles))} - {*frames, *times})
        if not (kept and len(values)):
            raise FeatureError("it holds no rows of features; export it again")
        columns = tuple(titles[place] for place in kept)
        ((commonest, count),) = Counter(columns).most_common(1)
        if count > 1:
            raise FeatureError(f"it has two columns named {commonest!r}; rename one")
        # An untitled index comes first, and says less than a column of frames beside it.
        return cls(
            [values[:, kept]],
            columns,
            frames=values[:, frames[-1]].astype(np.float64) if frames else None,
            timestamps=values[:, times[0]].astype(np.float64) if times else None,
        )


@dataclass(frozen=True)
class VideoRows:
    """This says where one video's rows are, and reads them on demand."""

    location: str  # the file or files, for messages
    read: Callable[[], Rows]


def names_clock(title: str) -> bool:
    """Tell whether a column's title is that of frame numbers or of times, and so of no feature."""
    return _names_frames(title) or _names_times(title)


def _names_frames(title: str) -> bool:
    return bool(_FRAME_TITLE.fullmatch(_bare(title)))


def _names_times(title: str) -> bool:
    bare = _bare(title)
    return bare not in ("", "s", "in", "ins") and bool(_TIME_TITLE.fullmatch(bare))


def _bare(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read a file into a FeatureError."""
    try:
        if not path.is_file():
            raise ValueError("not a regular file")
        yield
    except FeatureError:
        raise
    except Exception as error:  # each format's reader fails in ways of its own
        cause = " ".join(str(error).split())
        raise FeatureError(f"it cannot be read ({cause}); copy or save it again") from error


def as_matrix(value: Any) -> Matrix:
    """Turn an array or a tensor into a (T, D) array, by dropping axes of length 1.

    Raises:
        FeatureError: If it holds no numbers, or has another shape.
    """
    if hasattr(value, "detach"):  # a tensor, perhaps of a type that NumPy lacks
        value = value.detach().to_dense().float().numpy()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise FeatureError("it holds no array of numbers; save one (rows, width) array")
    matrix = np.asarray(value)
    while matrix.ndim > 2 and 1 in matrix.shape:  # as a pooling layer or a batch leaves it
        matrix = matrix.squeeze(max(axis for axis, size in enumerate(matrix.shape) if size == 1))
    if matrix.ndim != 2 or not matrix.size:
        raise FeatureError(f"its shape is {value.shape}; save one (rows, width) array")
    return matrix
