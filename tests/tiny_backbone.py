"""Defines a backbone whose features can be read: they are the means of its inputs."""

import torch
from torch import nn


class ChannelMeans(nn.Module):
    """This averages three channels of the first and the last input: (B, T, C, H, W) -> (B, 6)."""

    def __init__(self, gain):
        super().__init__()
        self.register_buffer("gain", gain)

    def forward(self, clips):
        return self.gain * torch.cat([_means(clips[:, 0]), _means(clips[:, -1])], dim=1)


def _means(pictures):
    """A line's sum is exact in float32, which saves a copy of the pictures in float64."""
    line_sums = pictures.sum(dim=3, dtype=torch.float32).double()
    return (line_sums.mean(dim=2) / pictures.shape[3]).to(pictures.dtype)[:, [0, 1, -1]]


def load(tensors, modality):
    return ChannelMeans(tensors["gain"])
