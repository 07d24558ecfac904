"""Weights that anyone can make again, for tests and for timing."""

import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models import resnet50

from extractors.backbones.i3d import InceptionI3D
from extractors.backbones.streams import STREAMS


def seeded_tensors(module: nn.Module) -> dict[str, Tensor]:
    """A state dict in which each tensor is drawn from the CRC-32 of its name."""
    tensors = {}
    for name, old in module.state_dict().items():
        if name.endswith("num_batches_tracked"):
            continue
        z = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(old.shape)
        if z.ndim > 1:
            values = z * np.sqrt(2 / z[0].size)
        else:
            values = 1 + 0.1 * abs(z) if name.endswith(("weight", "running_var")) else 0.1 * z
        tensors[name] = torch.from_numpy(values.astype(np.float32))
    return tensors


def save_seeded_weights(folder: Path) -> dict[str, Path]:
    """A file for each stream, in its publisher's layout."""
    modules = {"i3d-rgb": InceptionI3D(3), "i3d-flow": InceptionI3D(2)}
    files = {}
    for stream in STREAMS:
        files[stream] = folder / f"{stream}.pt"
        torch.save(seeded_tensors(modules.get(stream) or resnet50()), files[stream])
    return files
