"""A network over a video of any length, with a few thousand rows in memory at a time."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from models.contract import Rows

WINDOW_ROWS = 4096


def windows(video: Rows) -> Iterator[Tensor]:
    for start in range(0, len(video), WINDOW_ROWS):
        yield video[start : start + WINDOW_ROWS]


def by_windows(work: Callable[[Tensor], Tensor], video: Rows, reach_rows: int) -> Tensor:
    """work(whole video), on the CPU, where a row's result depends on `reach_rows` either side."""
    results = []
    for start in range(0, len(video), WINDOW_ROWS):
        before = min(reach_rows, start)
        result = work(video[start - before : start + WINDOW_ROWS + reach_rows])
        results.append(result[before : before + WINDOW_ROWS].cpu())
    return torch.cat(results)
