"""Training curves: on the terminal, as CSV, and for TensorBoard if that is installed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from pipeline.annotations.table import as_csv

Curves = Mapping[str, Sequence[float]]  # by name, a value for each iteration

_BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"


def sparkline(values: Sequence[float], width: int) -> str:
    """The means of equal stretches, from the lowest to the highest."""
    means = np.array([part.mean() for part in np.array_split(values, min(width, len(values)))])
    heights = (means - means.min()) / (np.ptp(means) or 1)
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)


def summary(curves: Curves) -> list[str]:
    """A line for each, with its mean over the first and the last twentieth."""
    lines = []
    for name, values in curves.items():
        count = max(len(values) // 20, 1)
        first, last = np.mean(values[:count]), np.mean(values[-count:])
        lines.append(f"  {name:<15}{first:8.3f} {sparkline(values, 40)} {last:.3f}")
    return lines


def curves_csv(curves: Curves) -> str:
    rows = enumerate(zip(*curves.values(), strict=True), start=1)
    return as_csv([("iteration", *curves), *((n, *np.round(row, 5).tolist()) for n, row in rows)])


@contextmanager
def tensorboard_log(folder: Path, resumed_at: int) -> Iterator[Callable[[str, float, int], None]]:
    """Gives a function that takes a name, a value and its iteration."""
    if find_spec("tensorboard") is None:
        yield lambda name, value, iteration: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=resumed_at + 1) as writer:
        yield writer.add_scalar
