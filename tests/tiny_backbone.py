"""A backbone whose features can be read: the means of what it is shown."""

import torch
from torch import nn


class Means(nn.Module):
    """(B, T, C, H, W) -> (B, 6): three channels of the first input, and of the last."""

    def __init__(self, gain):
        super().__init__()
        self.register_buffer("gain", gain)

    def forward(self, clips):
        means = clips.double().mean(dim=(3, 4)).to(clips.dtype)[..., [0, 1, -1]]
        return self.gain * torch.cat([means[:, 0], means[:, -1]], dim=1)


def load(tensors, modality):
    return Means(tensors["gain"])
