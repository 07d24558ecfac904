"""Divides a video's time into bins, and counts and times one class's events in each."""

import math
import re
from bisect import bisect_right
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from pipeline.core.errors import InputError
from pipeline.core.segments import Segment, Stretches, complement, union

_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_LEAST_BIN_SECONDS = 0.1
_DECIMALS = 6  # Finer differences between times are the rounding of floats.


def parse_bin(duration: str | float) -> float:
    """Return the seconds of a duration such as 90, "30s", "10m" or "1.5h".

    Raises:
        InputError: It is written in another way, or is too short.
    """
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) ?(s|m|min|h|)", str(duration).strip().lower())
    if match is None:
        raise InputError(f"write --bin like 90, 30s, 10m or 1.5h, not {str(duration)!r}")
    seconds = round(float(match[1]) * _SECONDS_BY_UNIT[match[2]], 3)
    if seconds < _LEAST_BIN_SECONDS:
        raise InputError(f"--bin takes at least {_LEAST_BIN_SECONDS} seconds")
    return seconds


def bin_count(video_seconds: float, bin_seconds: float) -> int:
    """Return how many bins cover a video. The last may be shorter than the others."""
    return max(math.ceil(round(video_seconds / bin_seconds, 9)), 1)


def bin_start(index: int, bin_seconds: float) -> float:
    """Return the time, in seconds, at which a bin starts and the one before it ends."""
    return round(index * bin_seconds, _DECIMALS)


@dataclass(slots=True)
class Tally:
    """The events of one class in one bin, of one video or of several. Times are in seconds.

    Attributes:
        count: How many events start in the bin.
        confirmed: How many of those a person has accepted or added in a review.
        covered_seconds: How much of the bin any event covers. NaN if some are only points.
        length_seconds: The whole lengths of the counted events, added up. NaN likewise.
        first_start: When the first counted event starts, or infinity.
        observed_seconds: How much of the bin was observed. NaN if a video's length is unknown.
        first_unobserved: The first time in the bin that was not observed, or infinity.
    """

    count: int = 0
    confirmed: int = 0
    covered_seconds: float = 0.0
    length_seconds: float = 0.0
    first_start: float = math.inf
    observed_seconds: float = 0.0
    first_unobserved: float = math.inf

    def add(self, other: "Tally") -> None:
        """Pool the same bin of another video with this one."""
        self.count += other.count
        self.confirmed += other.confirmed
        self.covered_seconds += other.covered_seconds
        self.length_seconds += other.length_seconds
        self.first_start = min(self.first_start, other.first_start)
        self.observed_seconds += other.observed_seconds
        self.first_unobserved = min(self.first_unobserved, other.first_unobserved)


def tally_events(
    events: Sequence[Segment],
    observed: Stretches,
    starts: Sequence[float],
    video_seconds: float | None,
    has_lengths: bool = True,
    confirmed: Container[Segment] = (),
) -> list[Tally]:
    """Tally one class's events in each bin of a video.

    An event counts in the bin in which it starts, and its time is divided among those that it
    covers. The last bin also takes whatever lies past the video's end.

    Args:
        events: The events, in any order.
        observed: The time in which no other event of the class happens.
        starts: When each bin starts, in order from 0.
        video_seconds: The video's length, if it is known.
        has_lengths: False if some of the events are points, whose lengths are unknown.
        confirmed: The events that a review has confirmed.
    """
    no_time = 0.0 if has_lengths else math.nan
    tallies = [Tally(covered_seconds=no_time, length_seconds=no_time) for _ in starts]
    for event in events:
        tally = tallies[_bin_of(event.start_seconds, starts)]
        tally.count += 1
        tally.confirmed += event in confirmed
        tally.length_seconds += event.end_seconds - event.start_seconds
        tally.first_start = min(tally.first_start, event.start_seconds)
    covered = union((event.start_seconds, event.end_seconds) for event in events)
    for index, start, end in _divided(covered, starts, math.inf):
        tallies[index].covered_seconds += end - start

    video_end = math.inf if video_seconds is None else video_seconds
    for index, start, end in _divided(observed, starts, video_end):
        tallies[index].observed_seconds += end - start if end < math.inf else math.nan
    for index, start, _ in _divided(complement(observed), starts, video_end):
        tallies[index].first_unobserved = min(tallies[index].first_unobserved, start)
    return tallies


def _bin_of(time_seconds: float, starts: Sequence[float]) -> int:
    return max(bisect_right(starts, time_seconds) - 1, 0)


def _divided(
    stretches: Stretches, starts: Sequence[float], limit_seconds: float
) -> Iterable[tuple[int, float, float]]:
    """Cut stretches at the bins' edges and at a limit, and yield each piece's bin and times."""
    for start, whole_end in stretches:
        index, end = _bin_of(start, starts), min(whole_end, limit_seconds)
        piece_start = start
        while piece_start < end:
            piece_end = min(end, starts[index + 1]) if index + 1 < len(starts) else end
            yield index, piece_start, piece_end
            index, piece_start = index + 1, piece_end
