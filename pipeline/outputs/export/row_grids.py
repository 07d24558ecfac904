"""Fits rows to the one rule by which ActionFormer and OpenTAD tell their times.

Both place row i at (i * stride + window / 2) / fps. The fps may be each video's own, but the stride
and the window are the whole set's, and there is no offset.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pipeline.core.grid import Grid, RowClock
from pipeline.storage.features import Features

_SLACK_FRAMES = 0.05
_MOST_WIDENING_ROWS = 32


def exported_grids(usual: Grid, clock_by_video: Mapping[str, RowClock]) -> dict[str, Grid]:
    """Give each video its grid. A short offset that all of them share widens the window."""
    stride = usual.stride_frames
    widenings = np.array(
        [2 * c.offset_seconds * float(c.rows_per_second) * stride for c in clock_by_video.values()]
    )
    widening = round(widenings[0])
    is_shared = np.abs(widenings - widening).max() < _SLACK_FRAMES
    if is_shared and -usual.window_frames < widening <= _MOST_WIDENING_ROWS * stride:
        usual = replace(usual, window_frames=usual.window_frames + widening)
    return {
        video: _centred_on_frames(replace(usual, fps=clock.rows_per_second * stride))
        for video, clock in clock_by_video.items()
    }


def rows_on_grid(
    features: Features, clock: RowClock, usual: Grid, grid: Grid
) -> NDArray[np.float32]:
    """Return a video's rows as they are or, if they lie off its grid, interpolated onto that.

    The first row then stands in for any time before it.
    """
    offset_rows = clock.offset_seconds * float(clock.rows_per_second)
    late_rows = offset_rows + float(usual.window_rows - grid.window_rows) / 2
    if abs(late_rows) * usual.stride_frames < _SLACK_FRAMES:
        return features.values
    last = len(features.values) - 1
    places = (np.arange(max(math.floor(last + late_rows + 0.5), 0) + 1) - late_rows).clip(0, last)
    before = places.astype(np.int64)
    shares = (places - before).astype(np.float32)[:, None]
    values = features.values
    return np.asarray((1 - shares) * values[before] + shares * values[(before + 1).clip(max=last)])


def _centred_on_frames(grid: Grid) -> Grid:
    """Double the rate if a window's middle, where both tools place its row, is no whole frame."""
    scale = 1 + grid.window_frames % 2
    return Grid(
        fps=grid.fps * scale,
        stride_frames=grid.stride_frames * scale,
        window_frames=grid.window_frames * scale,
    )
