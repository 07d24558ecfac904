"""Weights that anyone can make again, for tests and for timing."""

import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models import resnet50

from extractors.backbones import i3d_r50
from extractors.backbones.bninception import BNInception
from extractors.backbones.i3d import InceptionI3D
from extractors.backbones.streams import STREAMS

BUILT_IN = [stream for stream in STREAMS if stream != "i3d-r50"]  # they need no extra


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


def bare_network(stream: str) -> nn.Module:
    """With the tensors of the stream's public file."""
    flow = STREAMS[stream].modality == "flow"
    networks = {
        "i3d": lambda: InceptionI3D(2 if flow else 3),
        "i3d_r50": i3d_r50.build,
        "resnet": resnet50,
        "bninception": lambda: BNInception(10 if flow else 3),
    }
    network: nn.Module = networks[STREAMS[stream].module.rpartition(".")[2]]()
    return network


def save_seeded_weights(folder: Path) -> dict[str, Path]:
    """A file for each stream, in its publisher's layout."""
    files = {stream: folder / f"{stream}.pt" for stream in BUILT_IN}
    for stream, path in files.items():
        torch.save(seeded_tensors(bare_network(stream)), path)
    return files
