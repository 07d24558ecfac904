"""Lays a video's rows out evenly on its clock, fills what a table lacks, and resamples them."""

import logging
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from pipeline.core.grid import RowClock, span_rows
from pipeline.core.wording import named
from pipeline.extraction.importing.rows import FeatureError, Matrix, Rows
from pipeline.extraction.importing.timing import StatedTiming
from pipeline.extraction.poses import Skeleton

logger = logging.getLogger(__name__)

_MAX_VALUES = 2**31  # of a video, once rows have been added to it
_MAX_COUNTER = 1e15  # of a frame or a time, which may be milliseconds since 1970
_MOST_ROWS_PER_GIVEN_ROW = 100
_LEAST_ROUNDED_STEP = 10  # From here on, uneven steps are rounded ones, as in 0, 33, 67, 100 ms.
_JITTER_ROWS, _JITTER_SECONDS = 0.9, 0.06  # Timestamps within either of their rows' count as even.
_RATE_SLACK = 0.1  # the share by which timestamps may run faster or slower than the stated rate
_RATE_ROWS = 10  # Their rate is measured over so many rows, as they may be rounded.
_DAY_SECONDS = 86_400  # A later first timestamp is a date, and says nothing of the offset.


def on_clock(
    rows: Rows, stated: StatedTiming, window_rows: Fraction, location: str
) -> tuple[Rows, RowClock]:
    """Return a video's rows, evenly spaced and with no value missing, and their clock.

    Raises:
        FeatureError: If a table's frames or times do not fit the rate, or no row is in the video.
    """
    rate, offset_seconds = stated.rows_per_second, 0.0
    if rows.columns:
        places, first_row = _places(rows, stated)
        values = _filled(_spread(rows.streams[0], places), rows.columns, location)
        rows = Rows([values], rows.columns)
        if first_row > 1.01:  # Some programs count from 1.
            offset_seconds = first_row / float(rate)
    if stated.offset_seconds is not None:
        offset_seconds = stated.offset_seconds

    # A row whose middle lies before the video's start is not of this video.
    early_count = max(math.ceil(-offset_seconds * rate - window_rows / 2 - 1e-6), 0)
    row_count = min(map(len, rows.streams)) - early_count
    if row_count < 1:
        raise FeatureError(f"at the offset {offset_seconds:g} s, it ends before its video starts")
    offset_seconds = round(offset_seconds + float(early_count / rate), 9) + 0.0  # not -0.0
    end_seconds = offset_seconds + float((row_count - 1 + window_rows) / rate)
    duration = stated.duration_seconds
    is_near = duration and 1e-6 < abs(duration - end_seconds) < min(Fraction(1), window_rows) / rate
    rows = replace(rows, streams=[matrix[early_count:] for matrix in rows.streams])
    return rows, RowClock(rate, offset_seconds, duration if is_near else None)


def _places(rows: Rows, stated: StatedTiming) -> tuple[NDArray[np.int64], float]:
    """Return where a table's rows belong, from 0 on, and how many rows precede the first."""
    count, frames, stamps = len(rows.streams[0]), rows.frames, rows.timestamps
    in_turn, rate = np.arange(count), float(stated.rows_per_second)
    counter = frames if stamps is None else stamps
    if counter is None or count < 2:
        return in_turn, 0
    if not (np.abs(counter) < _MAX_COUNTER).all():
        raise FeatureError("one of its frames or times is empty or huge; correct it")
    steps = np.diff(counter)
    is_in_order = steps > 0 if stamps is None else steps >= 0
    if not is_in_order.all():
        row = int(np.argmin(is_in_order))
        raise FeatureError(
            f"its {'frame' if stamps is None else 'time'} {counter[row]:g} is followed by "
            f"{counter[row + 1]:g}; save one row for each frame, in order"
        )
    if stamps is None or (steps == 1).all():
        step = _frames_per_row(steps, stated)
        return np.rint((counter - counter[0]) / step).astype(np.int64), counter[0] / step

    lag = min(_RATE_ROWS, max(count // 4, 1))
    step = float(np.median(stamps[lag:] - stamps[:-lag])) / lag
    for seconds in (stamps, stamps / 1000):
        places = (seconds - seconds[0]) * rate
        first_row = seconds[0] * rate if seconds[0] < _DAY_SECONDS else 0
        if np.abs(places - in_turn).max() <= max(_JITTER_ROWS, _JITTER_SECONDS * rate):
            return in_turn, first_row
        if abs(step * rate - 1) <= _RATE_SLACK:
            return np.rint(places).astype(np.int64), first_row
        step /= 1000
    raise FeatureError(
        f"its times are {step * 1e6:.4g} apart, where {rate:g} rows a second are "
        f"{1 / rate:.4g} s apart; correct the rate, or remove that column"
    )


def _frames_per_row(steps: NDArray[np.float64], stated: StatedTiming) -> float:
    """Say how far a table's counter goes from one row to the next, given its rising steps."""
    step = float(np.quantile(steps, 0.5, method="lower"))
    if step <= 1 or (steps % 1).any():  # It counts single frames, or else seconds.
        return step
    if (steps % step).any():
        if step >= _LEAST_ROUNDED_STEP and stated.stride_frames in (None, 1):
            return float(steps[np.abs(steps - step) <= 1].mean())
        if stated.stride_frames != 1:
            raise FeatureError(
                "its frames are unevenly apart; give the video's fps with --timing, and no --stride"
            )
        return 1
    if stated.stride_frames not in (None, step):
        raise FeatureError(f"its frames are {step:g} apart; give --stride {step:g}")
    return step


def stride_caution(rows: Rows, stated: StatedTiming) -> str | None:
    """Say what a rate implies for frames such as 0, 5, 10, in case it is the frame rate."""
    if rows.frames is None or rows.timestamps is not None or stated.stride_frames:
        return None
    steps, rate = np.diff(rows.frames), float(stated.rows_per_second)
    if not (len(steps) and np.isfinite(steps).all()):
        return None
    if (step := float(steps.min())) <= 1 or (steps % step).any():
        return None
    return (
        f"Frames are {step:g} apart, so {rate:g} rows a second are {rate * step:g} frames a "
        f"second. If {rate:g} is the frame rate, the rows a second are {rate / step:g}"
    )


def _spread(values: Matrix, places: NDArray[np.int64]) -> NDArray[np.float64]:
    """Put rows in their places, with NaN where there is none."""
    count = int(places[-1]) + 1
    if count > _MOST_ROWS_PER_GIVEN_ROW * len(values) or count * values.shape[1] > _MAX_VALUES:
        raise FeatureError(
            f"its {len(values):,} rows are spread over {count:,}; check its frames or times"
        )
    spread = np.full((count, values.shape[1]), np.nan)
    spread[places] = values
    return spread


def _filled(values: NDArray[np.float64], columns: tuple[str, ...], location: str) -> Matrix:
    """Fill each gap in place, with a straight line across it. A lost point has the likelihood 0."""
    if np.isnan(values).all():
        raise FeatureError("all its values are missing; export it again")
    if skeleton := Skeleton.of(columns):
        for coordinates, likelihood in zip(skeleton.coordinates, skeleton.likelihoods, strict=True):
            if likelihood is not None:
                # DeepLabCut 3 writes -1 for a point that it has not found.
                values[np.flatnonzero(values[:, likelihood] < 0)[:, None], coordinates] = np.nan
                is_lost = np.isnan(values[:, [*coordinates, likelihood]]).any(axis=1)
                values[is_lost, likelihood] = 0
    is_missing, empty = np.isnan(values), []
    for column in np.flatnonzero(is_missing.any(axis=0)):
        gaps, known = np.flatnonzero(is_missing[:, column]), np.flatnonzero(~is_missing[:, column])
        values[gaps, column] = np.interp(gaps, known, values[known, column]) if len(known) else 0
        if not len(known):
            empty.append(columns[column])
    if empty:
        logger.warning(f"{location} has no value at all for {named(empty)}; 0 stands in")
    return values


def resampled(
    values: NDArray[np.float32], clock: RowClock, window_rows: Fraction, rate: Fraction
) -> tuple[NDArray[np.float32], RowClock]:
    """Bring (T, D) rows to another rate. A new row is the mean of the old ones over its time.

    Raises:
        FeatureError: If that would make too many rows.
    """
    times = clock.row_times(len(values), window_rows)
    start_seconds, end_seconds = float(times[0, 0]), float(times[-1, 1])
    count = max(round((end_seconds - start_seconds) * rate), 1)
    if count * values.shape[1] > _MAX_VALUES:
        raise FeatureError(f"it would have {count:,} rows; give --resample a lower rate")
    new_clock = RowClock(rate, start_seconds, end_seconds)
    bounds_rows = span_rows(new_clock.row_times(count, Fraction(1)), times)
    # The sum of the rows up to any position, which may lie within a row.
    whole = bounds_rows.astype(np.int64).clip(max=len(values) - 1)
    before = np.cumsum(values, axis=0, dtype=np.float64) - values
    sums = before[whole] + (bounds_rows - whole)[..., None] * values[whole]
    means = (sums[:, 1] - sums[:, 0]) / np.diff(bounds_rows)
    return means.astype(np.float32), new_clock
