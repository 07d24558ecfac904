"""From a file's timestamps, as they really come, to an even rate. Times are exact seconds."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, pairwise
from typing import Generic, TypeVar

from extractors.video.errors import VideoError

T = TypeVar("T")

# Matroska, FLV and ASF round times to milliseconds: at 30 a second, frame 2 is "due" at 67 ms.
ROUNDING_SECONDS = Fraction(1, 1000)
MAX_STILL_HOURS = 6
_RESET_SECONDS = 1  # a longer step back is a new clock; a shorter one is jitter


@dataclass(frozen=True)
class Timed(Generic[T]):
    """A frame, with when it appears and how long it stays."""

    frame: T
    start_seconds: Fraction
    length_seconds: Fraction

    @property
    def end_seconds(self) -> Fraction:
        return self.start_seconds + self.length_seconds


def sort_times(frames: Iterable[Timed[T]], depth: int) -> Iterator[Timed[T]]:
    """Deal the times out again in rising order, for frames up to `depth` places from their own."""
    waiting: deque[Timed[T]] = deque()
    starts: list[Fraction] = []
    for frame in frames:
        waiting.append(frame)
        heapq.heappush(starts, frame.start_seconds)
        if len(waiting) > depth:
            yield replace(waiting.popleft(), start_seconds=heapq.heappop(starts))
    for frame in waiting:
        yield replace(frame, start_seconds=heapq.heappop(starts))


def _without_outliers(frames: Iterable[Timed[T]]) -> Iterator[Timed[T]]:
    """Put a frame whose time lies outside its two neighbours' midway between them."""
    before = None
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        start = frame.start_seconds
        if before is not None and following is not None:
            after = following.start_seconds
            if before < after and not before <= start <= after:
                start = (before + after) / 2
        yield replace(frame, start_seconds=start)
        before = start


def as_shown(
    frames: Iterable[Timed[T]],
    zero_seconds: Callable[[Fraction], Fraction] = lambda first_start: first_start,
    last_length_seconds: Callable[[Fraction, Fraction], Fraction] = lambda _, stated: stated,
) -> Iterator[Timed[T]]:
    """Put frames on a clock that starts at 0 and never runs back, each held until the next.

    Where the file's clock is reset, as between joined recordings, the rest follows on. Where it
    jumps ahead the picture is held, so later times do not shift.

    Args:
        frames: In the order shown, with the file's own times.
        zero_seconds: Gives the file's time at which a player starts, from the first frame's. The
            first frame is shown from then on.
        last_length_seconds: Gives the last frame's length, from its start and its stated length.
    """
    remaining = _without_outliers(frames)
    if (held := next(remaining, None)) is None:
        return
    origin, shown_from = zero_seconds(held.start_seconds), Fraction(0)
    for frame in remaining:
        if frame.start_seconds - origin < shown_from - _RESET_SECONDS:
            origin = frame.start_seconds - shown_from - held.length_seconds
        shown_until = max(frame.start_seconds - origin, shown_from)
        yield _checked(Timed(held.frame, shown_from, shown_until - shown_from))
        held, shown_from = frame, shown_until
    early_seconds = max(held.start_seconds - origin - shown_from, Fraction(0))  # of a lone frame
    length_seconds = last_length_seconds(held.start_seconds, held.length_seconds)
    yield _checked(Timed(held.frame, shown_from, early_seconds + length_seconds))


def _checked(frame: Timed[T]) -> Timed[T]:
    if frame.length_seconds > MAX_STILL_HOURS * 3600:
        raise VideoError(
            f"its clock jumps over {MAX_STILL_HOURS} hours at {float(frame.start_seconds):.1f} s; "
            "re-encode it"
        )
    return frame


def on_grid(
    shown: Iterable[Timed[T]], fps: Fraction, first: int = 0
) -> Iterator[tuple[range, Timed[T]]]:
    """Each frame that is on screen at some k / fps, with those k."""
    for frame in shown:
        stop = max(math.ceil((frame.end_seconds - ROUNDING_SECONDS) * fps), 1)
        if stop > first:
            yield range(first, stop), frame
            first = stop


def resample(shown: Iterable[Timed[T]], fps: Fraction) -> Iterator[T]:
    """The frame on screen at 0, 1 / fps, 2 / fps and so on, until the last one leaves."""
    return (timed.frame for frames, timed in on_grid(shown, fps) for _ in frames)
