"""Turns `--device` into a PyTorch device."""

import functools
from typing import Literal, get_args

from pipeline.console import say
from pipeline.errors import InputError, look_up

Device = Literal["auto", "cpu", "cuda", "mps"]


def resolve_device(device: Device) -> str:
    look_up(device, dict.fromkeys(get_args(Device)), "device")
    if device == "cpu":
        return "cpu"
    import torch

    if device == "mps":  # only on request: nothing has been run on an Apple GPU
        if not torch.backends.mps.is_available():
            raise InputError("PyTorch sees no Apple GPU here; use --device cpu")
        return "mps"
    fault = _cuda_fault() if torch.cuda.is_available() else "PyTorch sees no CUDA device here"
    if fault and device == "cuda":
        raise InputError(f"{fault}; use --device cpu")
    return "cpu" if fault else "cuda"


@functools.cache
def _cuda_fault() -> str | None:
    """A GPU that PyTorch sees may be full, another's alone, or too old for this build."""
    import torch

    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        say(f"The GPU does not work: {str(error).strip().splitlines()[0]}")
        return "the GPU is unusable"
    return None
