"""Turns a file's time stamps, as they really come, into a player's clock and an even frame rate.

Times are exact fractions of a second. The frames may be of any type, so nothing here decodes.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, pairwise
from typing import Generic, TypeVar

from extractors.video.interface import VideoError

T = TypeVar("T")

# Matroska, FLV and ASF round times to milliseconds: at 30 a second, frame 2 is "due" at 67 ms.
_ROUNDING_PER_SECOND = 1000
MAX_STILL_HOURS = 6
RESET_SECONDS = 1  # a longer step back is a new clock; a shorter one is jitter


@dataclass(frozen=True)
class Timed(Generic[T]):
    """This holds a frame, the time at which it appears and how long it stays."""

    frame: T
    start_seconds: Fraction
    length_seconds: Fraction

    @cached_property
    def end_seconds(self) -> Fraction:
        """The time at which the frame leaves the screen."""
        return self.start_seconds + self.length_seconds


def shifted(frames: Iterable[Timed[T]], seconds: Fraction) -> Iterator[Timed[T]]:
    """Yield the frames with all their times later by `seconds`."""
    for timed in frames:
        yield Timed(timed.frame, timed.start_seconds + seconds, timed.length_seconds)


def sort_times(frames: Iterable[Timed[T]], depth: int) -> Iterator[Timed[T]]:
    """Keep the frames in their order, but hand their start times out again in rising order.

    A time may have come up to `depth` frames away from the frame that it belongs to.
    """
    waiting: deque[Timed[T]] = deque()
    starts: list[Fraction] = []
    for timed in frames:
        waiting.append(timed)
        heapq.heappush(starts, timed.start_seconds)
        if len(waiting) > depth:
            yield replace(waiting.popleft(), start_seconds=heapq.heappop(starts))
    for timed in waiting:
        yield replace(timed, start_seconds=heapq.heappop(starts))


def on_player_clock(
    frames: Iterable[Timed[T]],
    zero_seconds: Callable[[Fraction], Fraction] = lambda first_start: first_start,
    last_length_seconds: Callable[[Fraction, Fraction], Fraction] = lambda _, stated: stated,
) -> Iterator[Timed[T]]:
    """Put frames on a clock that starts at 0 and never runs back, each held until the next.

    Where the file's clock is reset, as between joined recordings, the rest follows on. Where it
    jumps ahead the picture is held, so later times do not shift.

    Args:
        frames: In the order of display, with times on the file's clock.
        zero_seconds: Gives the file's time at which a player starts, from the first frame's. The
            first frame is shown from then on.
        last_length_seconds: Gives the last frame's length, from its start and its stated length.

    Raises:
        VideoError: If one frame would be held for more than `MAX_STILL_HOURS`.
    """
    remaining = _without_outliers(frames)
    held = next(remaining, None)
    if held is None:
        return
    origin_seconds = zero_seconds(held.start_seconds)  # the file's time at the player's 0
    held_from = Fraction(0)
    for following in remaining:
        held_until = following.start_seconds - origin_seconds
        if held_until < held_from:
            if held_until < held_from - RESET_SECONDS:
                origin_seconds = following.start_seconds - held_from - held.length_seconds
            held_until = max(following.start_seconds - origin_seconds, held_from)
        yield _held(held.frame, held_from, held_until - held_from)
        held, held_from = following, held_until
    # A video's only frame is shown from 0, even if the sound starts before it.
    lead_seconds = max(held.start_seconds - origin_seconds - held_from, Fraction(0))
    length_seconds = last_length_seconds(held.start_seconds, held.length_seconds)
    yield _held(held.frame, held_from, lead_seconds + length_seconds)


def grid_frame_from(seconds: Fraction, fps: Fraction) -> int:
    """Return the first number k whose time k / fps is not before a time that a file states."""
    # This is ceil((seconds - rounding) * fps) in whole numbers, as fractions are slow.
    numerator = (seconds.numerator * _ROUNDING_PER_SECOND - seconds.denominator) * fps.numerator
    return -(-numerator // (seconds.denominator * _ROUNDING_PER_SECOND * fps.denominator))


def on_grid(
    frames: Iterable[Timed[T]], fps: Fraction, first: int = 0
) -> Iterator[tuple[range, Timed[T]]]:
    """Yield each frame that is on screen at some time k / fps, after those numbers k.

    The frames are on a player's clock, and the numbers start at `first`.
    """
    for timed in frames:
        stop = max(grid_frame_from(timed.end_seconds, fps), 1)
        if stop > first:
            yield range(first, stop), timed
            first = stop


def resample(frames: Iterable[Timed[T]], fps: Fraction) -> Iterator[T]:
    """Yield the frame on screen at 0, 1 / fps, 2 / fps and so on, until the last one leaves."""
    for grid_frames, timed in on_grid(frames, fps):
        for _ in grid_frames:
            yield timed.frame


def _without_outliers(frames: Iterable[Timed[T]]) -> Iterator[Timed[T]]:
    """Put a frame whose time lies outside its two neighbours' midway between them."""
    before = None
    for timed, following in pairwise(chain(frames, [None])):
        assert timed is not None
        start = timed.start_seconds
        if before is not None and following is not None:
            after = following.start_seconds
            if not before <= start <= after and before < after:
                start = (before + after) / 2
        yield timed if start is timed.start_seconds else replace(timed, start_seconds=start)
        before = start


def _held(frame: T, start_seconds: Fraction, length_seconds: Fraction) -> Timed[T]:
    if length_seconds > MAX_STILL_HOURS * 3600:
        raise VideoError(
            f"its clock jumps over {MAX_STILL_HOURS} hours at {float(start_seconds):.1f} s; "
            "re-encode it"
        )
    return Timed(frame, start_seconds, length_seconds)
