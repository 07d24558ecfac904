"""The complementary boundary generator: how likely each step is to start or end an action."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Boundaries:
    """One direction's view."""

    probabilities: Tensor  # (heads, B, 2, T): starts, then ends. A second head only trains.
    features: Tensor  # (B, C, T), for the consistency loss

    def unreversed(self) -> "Boundaries":
        """A reversed start is an end."""
        return Boundaries(self.probabilities.flip(2, 3), self.features.flip(2))


def _unit(channels_in: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(channels_in, width, 3, padding=1), nn.BatchNorm1d(width), nn.ReLU()
    )


def _down(x: Tensor) -> Tensor:
    return functional.max_pool1d(x, 2)


def _up(x: Tensor) -> Tensor:
    return x.repeat_interleave(2, dim=2)


class NestedUNet(nn.Module):
    """Unit `xLN` is the Nth on level L; each level halves the length."""

    def __init__(self, channels: int, width: int, deep_supervision: bool) -> None:
        super().__init__()
        self.x00 = _unit(channels, width)
        self.x10, self.x20 = _unit(width, width), _unit(width, width)
        self.x01, self.x11 = _unit(2 * width, width), _unit(2 * width, width)
        self.x02 = _unit(3 * width, width)
        self.head = nn.Conv1d(3 * width, 2, 1)
        self.deep_head = nn.Conv1d(width, 2, 1) if deep_supervision else None

    def forward(self, base: Tensor) -> Boundaries:
        x00 = self.x00(base)
        x10 = self.x10(_down(x00))
        x20 = self.x20(_down(x10))
        x01 = self.x01(torch.cat([x00, _up(x10)], dim=1))
        x11 = self.x11(torch.cat([x10, _up(x20)], dim=1))
        x02 = self.x02(torch.cat([x00, x01, _up(x11)], dim=1))
        features = torch.cat([x00, x01, x02], dim=1)
        heads = [self.head(features), *([self.deep_head(x01)] if self.deep_head else [])]
        return Boundaries(torch.stack(heads).sigmoid(), features)


class PlainBoundaries(nn.Module):
    """BMN's: a branch of two convolutions for starts, and one for ends."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden = nn.Conv1d(channels, 2 * channels, 3, padding=1)
        self.head = nn.Conv1d(2 * channels, 2, 1, groups=2)

    def forward(self, base: Tensor) -> Boundaries:
        features = self.hidden(base).relu()
        return Boundaries(self.head(features).sigmoid()[None], features)
