"""Turns `--device` into a PyTorch device."""

from typing import Literal, get_args

from pipeline.errors import InputError, look_up

Device = Literal["auto", "cpu", "cuda"]


def resolve_device(device: Device) -> str:
    look_up(device, dict.fromkeys(get_args(Device)), "device")
    if device == "cpu":
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise InputError("PyTorch sees no CUDA device here; use --device cpu")
    return "cpu"
