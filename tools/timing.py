"""Times work and prints Markdown tables, for all the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def best_seconds(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """Return each function's best time. They take turns, so that a busy spell slows all alike."""

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            started = now()
            work()
            best[index] = min(best[index], now() - started)
    return best


@contextmanager
def busy_core() -> Iterator[None]:
    """Keep one core busy meanwhile, with another process."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def table(*headings: str) -> None:
    """Print the head of a table, whose columns after the first are aligned to the right."""
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells: object) -> None:
    """Print a row of a table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
