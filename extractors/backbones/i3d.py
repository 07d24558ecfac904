"""Defines Inception-I3D (Carreira and Zisserman, 2017), up to its pooled 1024-wide feature.

Modules carry the names of the public PyTorch checkpoints, so those load as they are.

At stride 2, TensorFlow's SAME padding puts its odd element behind, in the stem and in the pools.
Symmetric padding would give the same shapes and load the same weights, but other features.
"""

import re
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from extractors.backbones.folding import rectified
from extractors.backbones.tensors import built_from

# Two zeros in front of each axis and three behind; a fourth, unused, makes the length even.
_STEM_PADDING = (2, 4) * 3


class _Unit(nn.Module):
    """Applies a convolution that keeps its input's size, then batch norm and ReLU."""

    def __init__(self, channels_in: int, channels_out: int, size: int = 1) -> None:
        super().__init__()
        self.conv3d = nn.Conv3d(channels_in, channels_out, size, padding=size // 2, bias=False)
        self.bn: nn.Module = nn.BatchNorm3d(channels_out, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:
            return self._convolve(x, self.conv3d.weight)
        return rectified(self.conv3d, self.bn, x)

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        """Apply the unit at stride 1, with these weights."""
        bias, ones, padding = self.conv3d.bias, [1] * 3, list(map(int, self.conv3d.padding))
        if x.is_cuda and isinstance(self.bn, nn.Identity):  # With the norm folded, one kernel does.
            return torch.cudnn_convolution_relu(x, weight, bias, ones, padding, ones, 1)
        x = functional.conv3d(x, weight, bias, ones, padding)
        return functional.relu(self.bn(x), inplace=True)


def _fold_into_channels(x: Tensor) -> Tensor:
    """Move each block of 2 frames, 2 rows and 8 columns into the channels. Blocks start 2 apart.

    (B, C, T, H, W) becomes (B, 32 C, T / 2, H / 2, W / 2 - 3), channels-last.
    """
    blocks = x.unfold(2, 2, 2).unfold(3, 2, 2).unfold(4, 8, 2)  # (B, C, T', H', W', 2, 2, 8)
    return blocks.movedim(1, -1).flatten(4).movedim(-1, 1)


class _Stem(_Unit):
    """Applies the first convolution, which is 7x7x7 at stride 2.

    cuDNN is slow on two or three channels. So on CUDA the same sums are computed at stride 1, with
    neighbouring pixels moved into the channels, which is several times as fast.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 64)
        self.conv3d = nn.Conv3d(channels, 64, 7, stride=2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:
            return self.forward_folded(x)
        return rectified(self.conv3d, self.bn, functional.pad(x, _STEM_PADDING))

    def forward_folded(self, x: Tensor) -> Tensor:
        """Compute the same result as on a CPU, in the way that is fast on CUDA."""
        # An eighth tap of zero along each axis makes the kernel a whole number of blocks.
        weight = _fold_into_channels(functional.pad(self.conv3d.weight, (0, 1) * 3))
        return self._convolve(_fold_into_channels(functional.pad(x, _STEM_PADDING)), weight)


def _halving_pool(kernel: tuple[int, int, int]) -> nn.MaxPool3d:
    """Make a pool that halves each axis along which its kernel is longer than 1."""
    time, height, width = (min(size, 2) for size in kernel)
    return nn.MaxPool3d(kernel, (time, height, width), ceil_mode=True)


class _Mixed(nn.Module):
    """Runs the four branches of an Inception block, and joins their channels."""

    def __init__(
        self, channels: int, b0: int, b1a: int, b1b: int, b2a: int, b2b: int, b3b: int
    ) -> None:
        super().__init__()
        self.b0 = _Unit(channels, b0)
        self.b1a, self.b1b = _Unit(channels, b1a), _Unit(b1a, b1b, 3)
        self.b2a, self.b2b = _Unit(channels, b2a), _Unit(b2a, b2b, 3)
        self.b3a, self.b3b = nn.MaxPool3d(3, stride=1, padding=1), _Unit(channels, b3b)

    def forward(self, x: Tensor) -> Tensor:
        branches = self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(self.b3a(x))
        return torch.cat(branches, dim=1)


class InceptionI3D(nn.Sequential):
    """Takes clips (B, C, 16, 224, 224), from -1 to 1, to features (B, 1024)."""

    def __init__(self, channels: int) -> None:
        layers = OrderedDict(
            Conv3d_1a_7x7=_Stem(channels),  # (64, 8, 112, 112)
            MaxPool3d_2a=_halving_pool((1, 3, 3)),
            Conv3d_2b_1x1=_Unit(64, 64),
            Conv3d_2c_3x3=_Unit(64, 192, 3),  # (192, 8, 56, 56)
            MaxPool3d_3a=_halving_pool((1, 3, 3)),
            Mixed_3b=_Mixed(192, 64, 96, 128, 16, 32, 32),
            Mixed_3c=_Mixed(256, 128, 128, 192, 32, 96, 64),  # (480, 8, 28, 28)
            MaxPool3d_4a=_halving_pool((3, 3, 3)),
            Mixed_4b=_Mixed(480, 192, 96, 208, 16, 48, 64),
            Mixed_4c=_Mixed(512, 160, 112, 224, 24, 64, 64),
            Mixed_4d=_Mixed(512, 128, 128, 256, 24, 64, 64),
            Mixed_4e=_Mixed(512, 112, 144, 288, 32, 64, 64),
            Mixed_4f=_Mixed(528, 256, 160, 320, 32, 128, 128),  # (832, 4, 14, 14)
            MaxPool3d_5a=_halving_pool((2, 2, 2)),
            Mixed_5b=_Mixed(832, 256, 160, 320, 32, 128, 128),
            Mixed_5c=_Mixed(832, 384, 192, 384, 48, 128, 128),  # (1024, 2, 7, 7)
            AvgPool=nn.AdaptiveAvgPool3d(1),
            Flatten=nn.Flatten(),
        )
        super().__init__(layers)


class _Prepare(nn.Module):
    """Takes frames or stored flow (B, T, C, H, W), from 0 to 255, to (B, C, T, H, W), -1 to 1."""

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
    """Build the preprocessing and the trunk, from the tensors of either public PyTorch port."""
    named = {_renamed(name): tensor for name, tensor in tensors.items()}
    trunk = {name: tensor for name, tensor in named.items() if not name.startswith("logits.")}
    network = built_from(trunk, partial(InceptionI3D, channels=3 if modality == "rgb" else 2))
    return nn.Sequential(_Prepare(), network.to(memory_format=torch.channels_last_3d))
