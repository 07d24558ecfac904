"""Reads a weights file without running any code from it."""

import argparse
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from extractors.backbones.weights import WeightsError


def read_tensors(path: Path, preferred_entry: str = "state_dict") -> Mapping[str, Tensor]:
    """Read a state dict from a `.safetensors` file or a PyTorch checkpoint.

    Of a checkpoint that holds several, the one under `preferred_entry` is taken.

    Raises:
        WeightsError: If the file is neither, or holds anything but tensors and plain values.
    """
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with (
            warnings.catch_warnings(action="ignore"),  # remarks on old pickle protocols
            torch.serialization.safe_globals([argparse.Namespace]),  # a training's options
        ):
            content = dict(torch.load(path, map_location="cpu", weights_only=True))
        entries = map(content.get, (preferred_entry, "state_dict", "model_state"))
        return dict(next(filter(None, entries), content))
    except Exception as error:  # The formats' readers share no narrower class of error.
        raise WeightsError(
            f"{path} is not a file of plain tensors; give a PyTorch state dict or .safetensors"
        ) from error


def built_from(tensors: Mapping[str, Tensor], build: Callable[[], nn.Module]) -> nn.Module:
    """Build a network that holds these tensors in float32, and spend no time on random ones.

    They are not copied, so they may share memory with each other, or with their file.

    Raises:
        RuntimeError: If the tensors' names or shapes are not the network's.
    """
    with torch.device("meta"):
        network = build()
    network.load_state_dict(tensors, assign=True)
    return network.float()
