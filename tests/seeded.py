"""Weights and features that anyone can make again from a name or a seed."""

import zlib

import numpy as np
import torch


def seeded_tensors(module):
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


def seeded_video(seed, rows, width=2048):
    """Smooth features: straight lines between knots five rows apart."""
    knots = np.random.RandomState(seed).standard_normal((rows // 5 + 2, width))
    knot, rest = np.divmod(np.arange(rows), 5)
    share = rest[:, None] / 5
    values = 4 * ((1 - share) * knots[knot] + share * knots[knot + 1])
    return torch.from_numpy(values.astype(np.float32))
