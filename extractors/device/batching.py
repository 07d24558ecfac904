"""Batches sized from a device's free memory, and halved whenever it runs out."""

from collections.abc import Callable

import torch
from torch import Tensor

_ASSUMED_FREE_BYTES = 4 * 2**30  # where the device does not tell


def free_bytes(device: str) -> int:
    if torch.device(device).type != "cuda":
        return _ASSUMED_FREE_BYTES
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only PyTorch's CUDA allocator has a class for it; the driver and Apple's GPUs have words."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


class Batcher:
    """A batch may take a third of what was free at first: frames and results wait there too."""

    def __init__(self, device: str, most: int) -> None:
        self._budget_bytes = free_bytes(device) // 3
        self._most = most

    def map(self, work: Callable[[slice], Tensor], count: int, item_bytes: int) -> Tensor:
        """Join what `work` gives for each slice of `count` items. There must be some."""
        results, done = [], 0
        while done < count:
            size = max(min(self._budget_bytes // item_bytes, self._most, count - done), 1)
            try:
                results.append(work(slice(done, done + size)))
                done += size
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                self._budget_bytes = size // 2 * item_bytes
        return torch.cat(results) if len(results) > 1 else results[0]
