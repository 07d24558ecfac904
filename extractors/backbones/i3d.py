"""Inception-I3D (Carreira and Zisserman, 2017), up to its pooled 1024-wide feature.

Modules carry the names of the public PyTorch checkpoints, so those load as they are.
"""

import math
import re
from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = tuple[int, int, int]  # time, height, width


def _same_padding(length: int, size: int, step: int) -> tuple[int, int]:
    """TensorFlow's SAME padding, in front and behind. The odd element goes behind.

    Symmetric padding would give the same shapes and load the same weights, but other features.
    """
    needed = max((math.ceil(length / step) - 1) * step + size - length, 0)
    return needed // 2, needed - needed // 2


def _max_along(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """Max pooling along one axis. Padding would never win, so none is made."""

    def every_step(start: int) -> Tensor:
        return x[(*[slice(None)] * axis, slice(start, None, step))]

    front, _ = _same_padding(x.shape[axis], size, step)
    pooled = every_step(0).clone(memory_format=torch.channels_last_3d)
    for shift in filter(None, range(-front, size - front)):
        skipped = max(-(shift // step), 0)  # windows whose tap lies before the start
        taps = every_step(shift + skipped * step)
        count = min(taps.shape[axis], pooled.shape[axis] - skipped)
        pooled.narrow(axis, skipped, count).clamp_(min=taps.narrow(axis, 0, count))
    return pooled


class _Unit(nn.Module):
    """Convolution, batch norm, ReLU."""

    def __init__(self, channels_in: int, channels_out: int, size: int = 1, step: int = 1) -> None:
        super().__init__()
        self.size, self.step = size, step
        padding = size // 2 if step == 1 else 0  # SAME is symmetric at stride 1
        self.conv3d = nn.Conv3d(channels_in, channels_out, size, step, padding, bias=False)
        self.bn = nn.BatchNorm3d(channels_out, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        if self.step != 1:
            sides = [_same_padding(length, self.size, self.step) for length in x.shape[:1:-1]]
            x = functional.pad(x, [pad for side in sides for pad in side])
        return functional.relu(self.bn(self.conv3d(x)), inplace=True)


class _MaxPool(nn.Module):
    """An axis at a time: the same values as max_pool3d, several times as fast on a CPU."""

    def __init__(self, kernel: Triple, stride: Triple) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride

    def forward(self, x: Tensor) -> Tensor:
        for axis, (size, step) in enumerate(zip(self.kernel, self.stride, strict=True), start=2):
            x = _max_along(x, axis, size, step) if size > 1 else x
        return x


class _Mixed(nn.Module):
    """An Inception block: four branches, side by side."""

    def __init__(
        self, channels: int, b0: int, b1a: int, b1b: int, b2a: int, b2b: int, b3b: int
    ) -> None:
        super().__init__()
        self.b0 = _Unit(channels, b0)
        self.b1a, self.b1b = _Unit(channels, b1a), _Unit(b1a, b1b, 3)
        self.b2a, self.b2b = _Unit(channels, b2a), _Unit(b2a, b2b, 3)
        self.b3a, self.b3b = _MaxPool((3, 3, 3), (1, 1, 1)), _Unit(channels, b3b)

    def forward(self, x: Tensor) -> Tensor:
        branches = self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(self.b3a(x))
        return torch.cat(branches, dim=1)


class InceptionI3D(nn.Sequential):
    """(B, C, 16, 224, 224), from -1 to 1 -> (B, 1024)."""

    def __init__(self, channels: int) -> None:
        layers = OrderedDict(
            Conv3d_1a_7x7=_Unit(channels, 64, 7, 2),  # (64, 8, 112, 112)
            MaxPool3d_2a=_MaxPool((1, 3, 3), (1, 2, 2)),
            Conv3d_2b_1x1=_Unit(64, 64),
            Conv3d_2c_3x3=_Unit(64, 192, 3),  # (192, 8, 56, 56)
            MaxPool3d_3a=_MaxPool((1, 3, 3), (1, 2, 2)),
            Mixed_3b=_Mixed(192, 64, 96, 128, 16, 32, 32),
            Mixed_3c=_Mixed(256, 128, 128, 192, 32, 96, 64),  # (480, 8, 28, 28)
            MaxPool3d_4a=_MaxPool((3, 3, 3), (2, 2, 2)),
            Mixed_4b=_Mixed(480, 192, 96, 208, 16, 48, 64),
            Mixed_4c=_Mixed(512, 160, 112, 224, 24, 64, 64),
            Mixed_4d=_Mixed(512, 128, 128, 256, 24, 64, 64),
            Mixed_4e=_Mixed(512, 112, 144, 288, 32, 64, 64),
            Mixed_4f=_Mixed(528, 256, 160, 320, 32, 128, 128),  # (832, 4, 14, 14)
            MaxPool3d_5a=_MaxPool((2, 2, 2), (2, 2, 2)),
            Mixed_5b=_Mixed(832, 256, 160, 320, 32, 128, 128),
            Mixed_5c=_Mixed(832, 384, 192, 384, 48, 128, 128),  # (1024, 2, 7, 7)
            AvgPool=nn.AdaptiveAvgPool3d(1),
            Flatten=nn.Flatten(),
        )
        super().__init__(layers)


class _Prepare(nn.Module):
    """(B, T, C, H, W), 0 to 255 -> (B, C, T, H, W), -1 to 1. Stored flow scales like colour."""

    def forward(self, clips: Tensor) -> Tensor:
        clips = clips.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)
        return (clips - 127.5) / 127.5  # exact near still flow, in half precision too


# From the names of hassony2's port of the same weights to those of piergiaj's.
_RENAMES = {
    r"^conv3d_0c_1x1": "logits",
    r"^conv3d_": "Conv3d_",
    r"^mixed_": "Mixed_",
    r"batch3d": "bn",
    r"branch_0": "b0",
    r"branch_(\d)\.0": r"b\1a",
    r"branch_(\d)\.1": r"b\1b",
}


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def load(tensors: Mapping[str, Tensor], modality: str) -> nn.Sequential:
    named = {_renamed(name): tensor for name, tensor in tensors.items()}
    network = InceptionI3D(channels=3 if modality == "rgb" else 2)
    network.load_state_dict({k: v for k, v in named.items() if not k.startswith("logits.")})
    return nn.Sequential(_Prepare(), network.to(memory_format=torch.channels_last_3d))
