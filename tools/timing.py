"""What the benchmarks share."""

import time
from collections.abc import Callable

import torch


def best_seconds(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each one's best time. They take turns, so that a busy spell slows all alike."""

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


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
