"""From a window's features to its self-similarity matrices, and the loss that sharpens those."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.boundaries.settings import BoundarySettings

STREAMS = 4


def _block(width: int, kernel_steps: int) -> nn.Sequential:
    first, second = (nn.Conv1d(width, width, kernel_steps, padding="same") for _ in range(2))
    return nn.Sequential(first, nn.PReLU(), second)


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


class _Mixer(nn.Module):
    """(B, T, C) to the same: an MLP across the steps, then one across the channels."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.step_norm, self.across_steps = nn.LayerNorm(width), _mlp(steps)
        self.channel_norm, self.across_channels = nn.LayerNorm(width), _mlp(width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = x + self.across_steps(self.step_norm(x).mT * real).mT
        mixed: Tensor = x + self.across_channels(self.channel_norm(x))
        return mixed


class Encoder(nn.Module):
    """(B, T, D) -> (B, 4, T, C): streams that see 1, 5 and 9 steps, and the whole window."""

    def __init__(self, feature_width: int, settings: BoundarySettings) -> None:
        super().__init__()
        width, steps = settings.width, settings.window_steps
        first, slope = nn.Conv1d(feature_width, width, 1), nn.PReLU()
        self.project = nn.Sequential(first, slope)
        self.short, self.middle = _block(width, 1), _block(width, 3)
        self.wide = nn.Sequential(nn.PReLU(), _block(width, 3))
        self.mixers = nn.ModuleList(_Mixer(width, steps) for _ in range(2))
        if settings.identity_start:  # a rotation, and then residual branches that add nothing
            lasts = [m[-1] for m in self.modules() if isinstance(m, nn.Sequential) and len(m) == 3]
            for tensor in (first.bias, *(own for last in lasts for own in last.parameters())):
                assert tensor is not None
                nn.init.zeros_(tensor)
            nn.init.orthogonal_(first.weight)
            nn.init.ones_(slope.weight)

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        real = real[:, None]  # (B, 1, T)
        base = self.project(features.mT) * real
        short = (base + self.short(base)) / 2
        middle = (base + self.middle(base)) / 2 * real
        wide = (middle + self.wide(middle)) / 2
        long = base.mT
        for mixer in self.mixers:
            long = mixer(long, real)
        return torch.stack([short.mT, middle.mT, wide.mT, long], dim=1)


def self_similarity(streams: Tensor, real: Tensor, kind: str) -> Tensor:
    """(B, S, T, C) -> (B, S, T, T), zero for padding. Distances are standardised and negated."""
    pairs = (real[:, :, None] & real[:, None])[:, None]
    if kind == "cosine":
        directions = functional.normalize(streams, dim=3)
        return directions @ directions.mT * pairs
    distances = torch.cdist(streams, streams)

    def mean(x: Tensor) -> Tensor:
        return (x * pairs).sum(dim=(2, 3), keepdim=True) / pairs.sum(dim=(2, 3), keepdim=True)

    centred = mean(distances) - distances
    return centred / (mean(centred.square()) + 1e-8).sqrt() * pairs


def contrastive_loss(
    matrices: Tensor, boundaries: Tensor, real: Tensor, settings: BoundarySettings
) -> Tensor:
    """BoCo: of near steps, the mean similarity across (B, T) boundaries less that within events.

    Boundary steps belong to neither side. Without pairs of both kinds it is a constant 0.
    """
    events, inner = boundaries.cumsum(dim=1), real & ~boundaries
    steps = torch.arange(real.shape[1], device=real.device)
    apart = (steps[:, None] - steps).abs()
    near = inner[:, :, None] & inner[:, None] & (apart > 0) & (apart <= settings.gap_steps)
    same = events[:, :, None] == events[:, None]
    within, across = near & same, near & ~same
    if not (within.any() and across.any()):
        return matrices.new_zeros(())
    similarity = matrices.mean(dim=1)
    if settings.least_similarity != "none":
        similarity = similarity.clamp(min=settings.least_similarity)
    return similarity[across].mean() - similarity[within].mean()
