"""Ways to run a network over a video of any length, with few rows in memory at a time.

A *chunk* is a stretch of rows for a network that takes any length. A *window* has a fixed number
of steps, each pooled from rows, for a network that takes only that many.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.data import Rows

CHUNK_ROWS = 4096
WINDOWS_AT_ONCE = 8


def row_chunks(video: Rows) -> Iterator[Tensor]:
    """Yield a video's rows in order, at most `CHUNK_ROWS` at a time."""
    for start in range(0, len(video), CHUNK_ROWS):
        yield video[start : start + CHUNK_ROWS]


def mean_row(video: Rows) -> Tensor:
    """Give the (D,) mean of a video's rows."""
    return torch.stack([chunk.sum(dim=0) for chunk in row_chunks(video)]).sum(dim=0) / len(video)


def moving_means(video: Rows, rows: NDArray[np.int64], reach_rows: int) -> Tensor:
    """Give the (n, D) means of a video's rows within `reach_rows` of each of (n,) rows.

    It reads the video once, a chunk at a time, however far the means reach.
    """
    bounds = np.concatenate([rows - reach_rows, rows + reach_rows + 1]).clip(0, len(video))
    order = bounds.argsort()
    ascending = bounds[order]
    totals = []  # for each bound in ascending order, the sum of the rows before it
    first_row, bounds_done, carried = 0, 0, np.zeros(1)
    for chunk in row_chunks(video):
        running = carried + np.pad(chunk.numpy(), ((1, 0), (0, 0))).cumsum(0, dtype=np.float64)
        bounds_reached = int(ascending.searchsorted(first_row + len(chunk), "right"))
        totals.append(running[ascending[bounds_done:bounds_reached] - first_row])
        first_row, bounds_done, carried = first_row + len(chunk), bounds_reached, running[-1]
    before, through = np.split(np.concatenate(totals)[order.argsort()], 2)
    starts, ends = np.split(bounds, 2)
    return torch.from_numpy((through - before) / (ends - starts)[:, None]).to(chunk.dtype)


def apply_in_chunks(
    network: Callable[[Tensor], Tensor], video: Rows, device: torch.device, context_rows: int = 0
) -> Tensor:
    """Compute what a network would give for a whole video, a chunk at a time.

    Args:
        network: Maps (T, D) features on the device to (T, ...) outputs.
        video: The video's rows.
        device: The network's device.
        context_rows: How many rows on either side a row's output depends on.

    Returns:
        The (T, ...) outputs for all rows, on the CPU.
    """
    outputs = []
    for start in range(0, len(video), CHUNK_ROWS):
        before = min(context_rows, start)
        chunk = video[start - before : start + CHUNK_ROWS + context_rows]
        outputs.append(network(chunk.to(device))[before : before + CHUNK_ROWS].cpu())
    return torch.cat(outputs)


def length_mask(lengths: Tensor, steps: int) -> Tensor:
    """Turn (B,) lengths into a (B, T) mask of T = `steps`."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


@dataclass(frozen=True)
class Window:
    """A fixed number of equal steps, somewhere in a video. It may reach past the video's end."""

    start_row: float
    step_rows: float  # the length of one step
    steps: int

    def real_steps(self, video_rows: int) -> int:
        """Count the steps that lie in a video of this length, if only in part."""
        return min(math.ceil((video_rows - self.start_row) / self.step_rows - 1e-9), self.steps)

    def read(self, video: Rows) -> Tensor:
        """Give (steps, D) features: the mean of what each step covers, or zeros past the end."""
        first_row = int(self.start_row)
        rows = video[first_row : math.ceil(self.start_row + self.steps * self.step_rows)]
        step_edges = torch.arange(self.steps + 1, device=rows.device)[:, None] * self.step_rows
        step_edges = step_edges + (self.start_row - first_row)
        share_before_edge = (step_edges - torch.arange(len(rows), device=rows.device)).clamp(0, 1)
        coverage = share_before_edge.diff(dim=0).to(rows.dtype)  # (steps, rows)
        coverage[self.real_steps(len(video)) :] = 0
        return coverage / coverage.sum(dim=1, keepdim=True).clamp(min=1e-12) @ rows


VideoWindow = tuple[int, Window]  # the index of a training video, and a window in it


def sliding_windows(video_rows: int, step_rows: int, steps: int, hop_steps: int) -> list[Window]:
    """Place windows `hop_steps` apart from a video's start, until one reaches its end."""
    steps_after_first = max(math.ceil(video_rows / step_rows) - steps, 0)
    start_steps = range(0, steps_after_first + hop_steps, hop_steps)
    return [Window(start * step_rows, step_rows, steps) for start in start_steps]


def apply_to_windows(
    network: Callable[[Tensor, Tensor], Tensor],
    video: Rows,
    windows: Sequence[Window],
    device: torch.device,
) -> Iterator[Tensor]:
    """Run a network over a video's windows, `WINDOWS_AT_ONCE` at a time.

    Args:
        network: Maps (B, T, D) features and (B,) lengths on the device to (B, ...) outputs.
        video: The video's rows.
        windows: Where to look.
        device: The network's device.

    Yields:
        Each window's output, on the CPU.
    """
    for first in range(0, len(windows), WINDOWS_AT_ONCE):
        group = windows[first : first + WINDOWS_AT_ONCE]
        features = torch.stack([window.read(video) for window in group]).to(device)
        lengths = torch.tensor([window.real_steps(len(video)) for window in group], device=device)
        yield from network(features, lengths).cpu()


def central_steps(window: Window, windows: Sequence[Window], hop_steps: int) -> tuple[float, float]:
    """Give the start and end, in its steps, of the part in which a window has the most context.

    These parts of all the sliding `windows` tile the video. The first and the last are unbounded.
    """
    margin = (window.steps - hop_steps) / 2
    start = -math.inf if window == windows[0] else margin
    end = math.inf if window == windows[-1] else margin + hop_steps
    return start, end
