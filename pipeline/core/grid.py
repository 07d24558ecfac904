"""Converts between frames, rows and seconds. No other module does.

A row is one feature vector, computed from a window of frames: the papers' snippet.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator

from pipeline.core.errors import InputError

Seconds = NDArray[np.float64]

_MOST_RATE_RATIO = Fraction(4, 3)  # Cameras' 24, 25 and 30 frames a second lie within it.


def _as_rate(written: object) -> Fraction:
    """Parse a rate through its text, so that 29.97 is exactly 2997/100."""
    numerator, _, denominator = str(written).partition("/")
    try:
        if 1e-4 <= float(numerator) / float(denominator or 1) <= 1000:
            return Fraction(numerator) / Fraction(denominator or 1)
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError("write a rate from 0.0001 to 1000, like 25, 29.97 or 25/16")


Rate = Annotated[Fraction, BeforeValidator(_as_rate)]  # of frames or rows, a second


def rate_option(option: str, written: float | str | Fraction) -> Fraction:
    """Parse a rate that a user gave, or raise an InputError that names its option."""
    try:
        return _as_rate(written)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from error


def are_alike(rate: Fraction, other: Fraction) -> bool:
    """Tell whether two rates of rows are near enough for one model, which counts in rows."""
    return max(rate, other) <= _MOST_RATE_RATIO * min(rate, other)


@dataclass(frozen=True)
class Grid:
    """Says where a video's rows lie in time.

    Frame k is on screen at k / fps seconds. Row i is the window that starts at frame i * stride.
    """

    fps: Fraction
    stride_frames: int
    window_frames: int

    @property
    def rows_per_second(self) -> Fraction:
        """How many rows a second of video gives."""
        return self.fps / self.stride_frames

    @property
    def window_rows(self) -> Fraction:
        """How many strides a row's window is long."""
        return Fraction(self.window_frames, self.stride_frames)

    def seconds(self, frames: ArrayLike) -> Seconds:
        """Convert frame numbers, or counts of frames, to seconds."""
        return np.asarray(frames, np.float64) * self.fps.denominator / self.fps.numerator

    def first_frame(self, row: int) -> int:
        """Return the number of the frame at which a row's window starts."""
        return row * self.stride_frames

    def row_count(self, frame_count: int) -> int:
        """Count a video's rows. The last is the first to reach its end, and may need padding."""
        frames_after_first_row = max(frame_count - self.window_frames, 0)
        to_reach_end = 1 + math.ceil(frames_after_first_row / self.stride_frames)
        return min(to_reach_end, math.ceil(frame_count / self.stride_frames))

    def row_times(self, row_count: int, duration_seconds: float) -> Seconds:
        """Return each row's start and end in seconds, as (T, 2). None ends after the video."""
        first = np.arange(row_count) * self.stride_frames
        times = self.seconds(np.stack([first, first + self.window_frames], axis=1))
        if duration_seconds - times[-1, 1] < self.seconds(1):  # also takes up a rounded clock
            times[-1, 1] = duration_seconds
        return times


@dataclass(frozen=True)
class RowClock:
    """Says where one imported video's rows lie in that video's time.

    Attributes:
        rows_per_second: Its own rate.
        offset_seconds: When the window of its row 0 starts. Row i starts i / rate later.
        end_seconds: The video's end, if that is known and near the end of its last row.
    """

    rows_per_second: Fraction
    offset_seconds: float = 0.0
    end_seconds: float | None = None

    @property
    def identity(self) -> str:
        """A text that only equal clocks share. Stored digests include it."""
        return f"{self.rows_per_second} {self.offset_seconds!r} {self.end_seconds!r}"

    def row_times(self, row_count: int, window_rows: Fraction) -> Seconds:
        """Return each row's start and end in seconds, as (T, 2). None starts before the video."""
        first = np.arange(row_count)
        bounds_rows = np.stack([first, first + float(window_rows)], axis=1)
        times = Grid(self.rows_per_second, 1, 1).seconds(bounds_rows) + self.offset_seconds
        if self.end_seconds is not None:
            times[-1, 1] = self.end_seconds
        return times.clip(0, times[-1, 1])


def span_seconds(row_spans: NDArray[np.floating], row_times: Seconds) -> Seconds:
    """Convert positions in rows, of any shape, to seconds, given the rows' (T, 2) times.

    Where windows overlap or leave gaps, one row hands over to the next midway between their
    centres. A fraction of a row is that fraction of its time.
    """
    return np.asarray(np.interp(row_spans, np.arange(len(row_times) + 1), _edges(row_times)))


def span_rows(seconds: Seconds, row_times: Seconds) -> NDArray[np.float64]:
    """Convert seconds to positions in rows, undoing `span_seconds`. Later times are the end."""
    return np.asarray(np.interp(seconds, _edges(row_times), np.arange(len(row_times) + 1)))


def rows_within(stretches: Iterable[tuple[float, float]], row_times: Seconds) -> list[range]:
    """Return, for each stretch of time, the rows that show nothing outside it. It may have none."""
    slack_seconds = 1e-3  # labels are written to the millisecond
    return [
        range(
            int(np.searchsorted(row_times[:, 0], start_seconds - slack_seconds)),
            int(np.searchsorted(row_times[:, 1], end_seconds + slack_seconds, side="right")),
        )
        for start_seconds, end_seconds in stretches
    ]


def _edges(row_times: Seconds) -> Seconds:
    """Return the T + 1 times at which the rows begin, hand over to the next, and end."""
    handovers = (row_times[:-1, 1] + row_times[1:, 0]) / 2
    return np.concatenate([row_times[:1, 0], handovers, row_times[-1:, 1]])
