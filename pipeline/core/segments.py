"""Segments, and sets of stretches of a video's time. All times are in seconds."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Segment(NamedTuple):
    """An event of one class, true or predicted. A point or a boundary is one of no length."""

    video: str
    label: str
    start_seconds: float
    end_seconds: float
    score: float = 1.0
    uncertainty: float | None = None


class Stretch(NamedTuple):
    """A stretch of a video's time. An infinite end stands for the end of the video."""

    start_seconds: float
    end_seconds: float


# A set of times, as stretches that are in order, have some length, and neither touch nor overlap.
Stretches = tuple[Stretch, ...]

WHOLE_VIDEO: Stretches = (Stretch(0.0, math.inf),)


def union(stretches: Iterable[tuple[float, float]]) -> Stretches:
    """Return the time that any of the (start, end) pairs covers. They may come in any order."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if end <= start:
            continue
        if joined and start <= joined[-1].end_seconds:
            previous = joined.pop()
            joined.append(Stretch(previous.start_seconds, max(previous.end_seconds, end)))
        else:
            joined.append(Stretch(start, end))
    return tuple(joined)


def complement(stretches: Iterable[tuple[float, float]]) -> Stretches:
    """Return the time of a video that none of the (start, end) pairs covers."""
    covered = union(stretches)
    starts = [0.0, *(stretch.end_seconds for stretch in covered)]
    ends = [*(stretch.start_seconds for stretch in covered), math.inf]
    return union(zip(starts, ends, strict=True))


def total_seconds(stretches: Stretches) -> float:
    """Add up the stretches' lengths. The sum is infinite if one runs to the video's end."""
    return sum(end - start for start, end in stretches)


def difference(stretches: Stretches, removed: Iterable[tuple[float, float]]) -> Stretches:
    """Return the time that `stretches` cover and `removed` does not."""
    return complement([*complement(stretches), *removed])


def intersection(first: Stretches, second: Stretches) -> Stretches:
    """Return the time that both sets cover."""
    return difference(first, complement(second))
