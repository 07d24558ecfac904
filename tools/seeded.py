"""Makes weights that anyone can make again, for tests and for timing."""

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

CONVOLUTIONAL = [name for name, stream in STREAMS.items() if stream.model is None]
BUILT_IN = [stream for stream in CONVOLUTIONAL if stream != "i3d-r50"]  # they need no extra


def seeded_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Make a state dict in which each tensor is drawn from the CRC-32 of its name."""
    tensors = {}
    for name, old in module.state_dict().items():
        if name.endswith("num_batches_tracked"):
            continue
        normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(old.shape)
        if normal.ndim > 1:  # a kernel, scaled as He et al. do
            values = normal * np.sqrt(2 / normal[0].size)
        elif name.endswith(("weight", "running_var")):
            values = 1 + 0.1 * abs(normal)
        else:
            values = 0.1 * normal
        tensors[name] = torch.from_numpy(values.astype(np.float32))
    return tensors


def bare_network(stream: str) -> nn.Module:
    """Make a stream's network, with random tensors that are named as in its public file."""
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
    """Write seeded weights for each built-in stream into a folder, and return them by stream."""
    files = {stream: folder / f"{stream}.pt" for stream in BUILT_IN}
    for stream, path in files.items():
        torch.save(seeded_tensors(bare_network(stream)), path)
    return files
