"""What the image networks share: their input, and the way from colours to stacked flow."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

FLOW_CHANNELS = 10  # five fields, as x1, y1, ..., x5, y5


class Normalise(nn.Module):
    """(B, T, C, H, W) -> (B, T * C, H, W). The mean and deviation are on the scale of 0 to 255."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], bgr: bool = False) -> None:
        super().__init__()
        self._bgr = bgr
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    @classmethod
    def from_unit_scale(cls, mean: Sequence[float], std: Sequence[float]) -> "Normalise":
        return cls([255 * value for value in mean], [255 * value for value in std])

    def forward(self, clips: Tensor) -> Tensor:
        images = (clips.flip(2) if self._bgr else clips).flatten(1, 2)
        return (images.contiguous(memory_format=torch.channels_last) - self.mean) / self.std


def with_flow_stem(tensors: Mapping[str, Tensor], stem: str) -> dict[str, Tensor]:
    """As TSN starts a flow stream from RGB: each input channel gets the colour-averaged kernel."""
    kernel = tensors[stem]
    if kernel.shape[1] == 3:
        kernel = kernel.mean(dim=1, keepdim=True).repeat(1, FLOW_CHANNELS, 1, 1)
    return {**tensors, stem: kernel}
