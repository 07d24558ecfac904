"""Keeps PyTorch's threads from slowing each other down on a busy machine."""

import functools
import os
import sys
import threading

import torch
from joblib import cpu_count

_PARALLEL_ELEMENTS = 2**17  # enough for PyTorch to share an operation among its threads


def share_cores(cores: int | None = None) -> None:
    """Keep PyTorch to some cores, by default all that are allowed, and its idle threads asleep."""
    threads = min(cores or int(cpu_count()), torch.get_num_threads())
    if threads > 1 and sys.platform == "linux":
        _stop_spinning()
    torch.set_num_threads(threads)


@functools.cache
def _stop_spinning() -> None:
    """Make OpenMP's threads sleep while they wait, which costs a tenth on an idle machine.

    They would spin for milliseconds, holding a core that the thread that they wait for needs. With
    one of two cores taken, training was then four times as slow. OMP_WAIT_POLICY is read only as
    PyTorch loads, which a user's program may have done already. But GNU's OpenMP also stops
    spinning once it has more threads than cores, so that many are started and left asleep.
    """
    started = threading.Event()

    def hold_idle_threads() -> None:
        try:
            torch.get_num_threads()  # A thread's first such call resets its count.
            torch.set_num_threads(len(os.sched_getaffinity(0)) + 1)
            torch.ones(_PARALLEL_ELEMENTS)
        finally:
            started.set()
        threading.Event().wait()

    threading.Thread(target=hold_idle_threads, name="idle-openmp", daemon=True).start()
    started.wait()
