"""ResNet50 (He et al., 2016), up to its pooled 2048-wide feature."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torchvision.models import resnet50

from extractors.backbones.folding import fold_batch_norms

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_FLOW_CHANNELS = 10  # five fields, as x1, y1, ..., x5, y5


class _Prepare(nn.Module):
    """(B, T, C, H, W), 0 to 255 -> normalised (B, T * C, H, W)."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, clips: Tensor) -> Tensor:
        images = clips.flatten(1, 2).contiguous(memory_format=torch.channels_last)
        return (images / 255 - self.mean) / self.std


def load(tensors: Mapping[str, Tensor], modality: str) -> nn.Module:
    trunk = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
    network = resnet50()
    network.fc = nn.Identity()
    prepare = _Prepare(_IMAGENET_MEAN, _IMAGENET_STD)
    if modality == "flow":
        # As TSN starts a flow stream: every input channel gets the colour-averaged kernel.
        network.conv1 = nn.Conv2d(_FLOW_CHANNELS, 64, 7, stride=2, padding=3, bias=False)
        prepare = _Prepare((0.5,), (sum(_IMAGENET_STD) / 3,))
        stem = trunk["conv1.weight"]
        if stem.shape[1] == 3:
            trunk["conv1.weight"] = stem.mean(dim=1, keepdim=True).repeat(1, _FLOW_CHANNELS, 1, 1)
    network.load_state_dict(trunk)
    network = fold_batch_norms(network).to(memory_format=torch.channels_last)
    return nn.Sequential(prepare, network)
