"""Turns `--device` into a PyTorch device."""

from typing import Literal, get_args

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
    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise InputError("PyTorch sees no CUDA device here; use --device cpu")
    return "cpu"
