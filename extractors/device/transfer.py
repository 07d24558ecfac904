"""Copies to and from a CUDA device, on streams of their own, from threads other than its own.

Each copy returns once it is complete, and so does `hand_over`, so no tensor is ever in use on two
streams. Other devices take no work from a second thread: theirs copies for itself.
"""

import functools
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


@functools.cache
def _stream(device: torch.device, direction: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def send_ahead(array: NDArray[Any], device: str) -> Tensor:
    """On the device, if it takes it now. The device's thread still calls `.to(device)`."""
    tensor, target = torch.from_numpy(array), torch.device(device)
    if target.type != "cuda":
        return tensor
    try:
        with torch.cuda.stream(_stream(target, "up")):
            return tensor.to(target)
    except torch.OutOfMemoryError:
        return tensor


def hand_over(result: Tensor) -> Tensor:
    """Called by the device's thread, so that another may `fetch` the result."""
    if not result.is_cuda:
        return result.cpu()
    torch.cuda.current_stream(result.device).synchronize()
    return result


def fetch(result: Tensor) -> NDArray[Any]:
    if result.is_cuda:
        with torch.cuda.stream(_stream(result.device, "down")):
            result = result.cpu()
    return result.numpy()
