"""Defines ResNet50 (He et al., 2016), up to its pooled 2048-wide feature.

Modules carry torchvision's names, and as there a block's stride is in its 3x3 convolution.
Importing torchvision for it would take two seconds.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from extractors.backbones.folding import rectified
from extractors.backbones.images import FLOW_CHANNELS, Normalise, with_flow_stem
from extractors.backbones.tensors import built_from

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class _Bottleneck(nn.Module):
    """Adds to its input a 3x3 convolution of `width` channels, between two 1x1 convolutions."""

    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution_and_norm(channels, width, 1)
        self.conv2, self.bn2 = _convolution_and_norm(width, width, 3, stride)
        self.conv3, self.bn3 = _convolution_and_norm(width, 4 * width, 1)
        self.downsample: nn.Module = nn.Identity()
        if channels != 4 * width:
            self.downsample = nn.Sequential(*_convolution_and_norm(channels, 4 * width, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        narrow = rectified(self.conv2, self.bn2, rectified(self.conv1, self.bn1, x))
        return rectified(self.conv3, self.bn3, narrow, shortcut=self.downsample(x))


def _convolution_and_norm(
    channels_in: int, channels_out: int, size: int, stride: int = 1
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    convolution = nn.Conv2d(channels_in, channels_out, size, stride, size // 2, bias=False)
    return convolution, nn.BatchNorm2d(channels_out)


def _stage(channels: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    later_blocks = (_Bottleneck(4 * width, width, stride=1) for _ in range(blocks - 1))
    return nn.Sequential(_Bottleneck(channels, width, stride), *later_blocks)


class ResNet50(nn.Module):
    """Takes normalised images (B, C, H, W) to features (B, 2048)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution_and_norm(channels, 64, 7, stride=2)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = _stage(64, 64, blocks=3, stride=1)
        self.layer2 = _stage(256, 128, blocks=4, stride=2)
        self.layer3 = _stage(512, 256, blocks=6, stride=2)
        self.layer4 = _stage(1024, 512, blocks=3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        """Run the stem and the four stages, and average over the picture."""
        x = rectified(self.conv1, self.bn1, x)
        for stage in (self.maxpool, self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
        return x.mean(dim=(2, 3))


def load(tensors: Mapping[str, Tensor], modality: str) -> nn.Sequential:
    """Build the preprocessing and the trunk, from tensors in torchvision's layout."""
    trunk = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
    channels, prepare = 3, Normalise.from_unit_scale(_IMAGENET_MEAN, _IMAGENET_STD)
    if modality == "flow":
        channels = FLOW_CHANNELS
        prepare = Normalise.from_unit_scale((0.5,), (sum(_IMAGENET_STD) / 3,))
        trunk = with_flow_stem(trunk, "conv1.weight")
    network = built_from(trunk, partial(ResNet50, channels))
    return nn.Sequential(prepare, network.to(memory_format=torch.channels_last))
