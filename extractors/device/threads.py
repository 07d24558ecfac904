"""Spreads batches over a CPU's cores, a whole batch to each."""

import ctypes
import platform
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # as glibc's malloc.h numbers these settings


def _reuse_freed_memory() -> None:
    """Have glibc keep up to 64 MiB that a thread has freed, for that thread's next tensors.

    It would hand each large tensor's pages back at once, and a fifth of I3D's time went to the
    system's mapping them again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TOP_PAD, 2**26)


class BatchThreads:
    """Works on as many batches at once as PyTorch has threads, each batch on a single thread.

    PyTorch's own threads share each operation, and all wait whenever one has lost its core to a
    decoder or to another program. These never wait for each other, and their number does not
    change a result.

    Args:
        batch_items: The size of a batch.
    """

    def __init__(self, batch_items: int) -> None:
        _reuse_freed_memory()
        self._batch_items = batch_items
        threads = torch.get_num_threads()
        all_started = threading.Barrier(threads)

        def keep_to_one_thread() -> None:
            torch.get_num_threads()  # A thread's first such call resets its count.
            torch.set_num_threads(1)

        self._pool = ThreadPoolExecutor(threads, "network", keep_to_one_thread)
        try:
            list(self._pool.map(lambda _: all_started.wait(), range(threads)))
        finally:
            all_started.abort()  # so that Ctrl-C leaves no thread waiting
            torch.set_num_threads(threads)  # Later threads start with the count that was last set.

    def map(self, work: Callable[[slice], Tensor], count: int) -> Tensor:
        """Do some work on slices of `count` items, and join the results along their first axis."""
        size = self._batch_items
        batches = [slice(start, start + size) for start in range(0, count, size)]
        return torch.cat(list(self._pool.map(torch.inference_mode()(work), batches)))

    def call(self, work: Callable[[], T]) -> T:
        """Do one piece of work on one of the threads."""
        return self._pool.submit(torch.inference_mode()(work)).result()
