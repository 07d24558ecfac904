"""Several workers on this machine: one for each GPU, or for each few cores."""

import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, wait

from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from pipeline.console import say
from pipeline.errors import InputError
from pipeline.scheduling import entry
from pipeline.scheduling.worker import Job, Seat

CORES_PER_WORKER = 8  # a network's small batches gain little from more threads
POLL_SECONDS = 1.0


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def worker_count(device: str) -> int:
    if device == "cuda":
        return len(visible_gpus())
    return max(int(cpu_count()) // CORES_PER_WORKER, 1) if device == "cpu" else 1


def environments(seat: Seat, count: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """Each worker sees one GPU, and its libraries start no more threads than it has cores."""
    threads = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(seat.cores)
    )
    return [
        threads | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(count)
    ]


def on_processes(job: Job, seat: Seat, count: int, look: Callable[[], None]) -> list[str]:
    """The first worker to return has seen every video settled. `look` is called meanwhile."""
    executors = [
        ProcessPoolExecutor(1, env=own, initializer=entry.follow, initargs=(os.getpid(),))
        for own in environments(seat, count, visible_gpus() if seat.device == "cuda" else [])
    ]
    try:
        running = {own.submit(entry.work, pickle.dumps((job, seat))) for own in executors}
        while running:
            done, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
            look()
            for future in done:
                if isinstance(future.exception(), BrokenProcessPool):
                    say("A worker died; the others take over its videos")
                elif isinstance(outcome := future.result(), Exception):
                    raise outcome
                else:
                    return list(outcome)
        raise InputError("every worker died, perhaps short of memory; run again with --workers 1")
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)
