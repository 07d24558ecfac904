"""Defines BN-Inception (Ioffe and Szegedy, 2015) as TSN uses it, with Caffe's layer names."""

import re
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from extractors.backbones.folding import rectified
from extractors.backbones.images import FLOW_CHANNELS, Normalise, with_flow_stem
from extractors.backbones.tensors import built_from

_BGR_MEAN = (104.0, 117.0, 128.0)  # the PyTorch ports'; Caffe's last is 123
_HEADS = ("fc", "new_fc", "last_linear", "cls_head")

# Channels of: the 1x1 branch; the 3x3's reduction and output; the double 3x3's; the pool's
# projection. A block with neither the first nor the last halves the picture.
_BLOCKS = {
    "3a": (64, 64, 64, 64, 96, 32),
    "3b": (64, 64, 96, 64, 96, 64),
    "3c": (0, 128, 160, 64, 96, 0),
    "4a": (224, 64, 96, 96, 128, 128),
    "4b": (192, 96, 128, 96, 128, 128),
    "4c": (160, 128, 160, 128, 160, 128),
    "4d": (96, 128, 192, 160, 192, 128),
    "4e": (0, 128, 192, 192, 256, 0),
    "5a": (352, 192, 320, 160, 224, 128),
    "5b": (352, 192, 320, 192, 224, 128),
}


def _halved(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 3, stride=2, ceil_mode=True)


class BNInception(nn.Module):
    """Takes normalised images (B, C, H, W) to features (B, 1024)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self._declare("conv1_7x7_s2", channels, 64, 7, stride=2)
        self._declare("conv2_3x3_reduce", 64, 64, 1)
        self._declare("conv2_3x3", 64, 192, 3)
        width = 192
        for block, (plain, narrow, single, narrow_twice, double, pooled) in _BLOCKS.items():
            name, stride = f"inception_{block}_", 1 if plain else 2
            if plain:
                self._declare(name + "1x1", width, plain, 1)
                self._declare(name + "pool_proj", width, pooled, 1)
            self._declare(name + "3x3_reduce", width, narrow, 1)
            self._declare(name + "3x3", narrow, single, 3, stride)
            self._declare(name + "double_3x3_reduce", width, narrow_twice, 1)
            self._declare(name + "double_3x3_1", narrow_twice, double, 3)
            self._declare(name + "double_3x3_2", double, double, 3, stride)
            width = plain + single + double + (pooled or width)

    def _declare(self, name: str, channels: int, width: int, kernel: int, stride: int = 1) -> None:
        self.add_module(name, nn.Conv2d(channels, width, kernel, stride, padding=kernel // 2))
        self.add_module(f"{name}_bn", nn.BatchNorm2d(width))

    def _apply_units(self, x: Tensor, prefix: str, *units: str) -> Tensor:
        """Apply the convolution, batch norm and ReLU of each named unit in turn."""
        for unit in units:
            convolution = self.get_submodule(prefix + unit)
            batch_norm = self.get_submodule(f"{prefix}{unit}_bn")
            x = rectified(convolution, batch_norm, x)
        return x

    def forward(self, x: Tensor) -> Tensor:
        """Run the stem and the ten Inception blocks, and average over the picture."""
        x = _halved(self._apply_units(x, "conv1_", "7x7_s2"))
        x = _halved(self._apply_units(x, "conv2_", "3x3_reduce", "3x3"))
        for block, (plain, *_) in _BLOCKS.items():
            name = f"inception_{block}_"
            branches = [
                self._apply_units(x, name, "3x3_reduce", "3x3"),
                self._apply_units(x, name + "double_3x3_", "reduce", "1", "2"),
            ]
            if plain:
                pool = functional.max_pool2d if block == "5b" else functional.avg_pool2d
                pooled = self._apply_units(pool(x, 3, stride=1, padding=1), name, "pool_proj")
                x = torch.cat([self._apply_units(x, name, "1x1"), *branches, pooled], dim=1)
            else:
                x = torch.cat([*branches, _halved(x)], dim=1)
        return x.mean(dim=(2, 3))


def load(tensors: Mapping[str, Tensor], modality: str) -> nn.Sequential:
    """Build the preprocessing and the trunk, from the tensors of any public port."""
    named = {re.sub(r"^(module\.|base_model\.|backbone\.)+", "", k): v for k, v in tensors.items()}
    trunk = {  # TSN's conversion from Caffe left the batch norms' tensors 1 x C
        name: tensor.flatten() if tensor.ndim == 2 else tensor
        for name, tensor in named.items()
        if not name.startswith(_HEADS)
    }
    channels, prepare = 3, Normalise(_BGR_MEAN, (1.0,), bgr=True)
    if modality == "flow":
        channels, prepare = FLOW_CHANNELS, Normalise((128.0,), (1.0,))
        trunk = with_flow_stem(trunk, "conv1_7x7_s2.weight")
    network = built_from(trunk, partial(BNInception, channels))
    return nn.Sequential(prepare, network.to(memory_format=torch.channels_last))
