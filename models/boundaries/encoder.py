"""From a window's features to its TSMs, and the boundary contrastive loss that sharpens those."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.boundaries.settings import BoundarySettings

NUM_STREAMS = 4


def _conv_block(width: int, kernel_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv1d(width, width, kernel_size, padding="same"),
        nn.PReLU(),
        nn.Conv1d(width, width, kernel_size, padding="same"),
    )


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


class _MixerBlock(nn.Module):
    """A block of MLP-Mixer: a residual MLP across the steps, then one across the channels."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.step_norm = nn.LayerNorm(width)
        self.across_steps = _mlp(steps)
        self.channel_norm = nn.LayerNorm(width)
        self.across_channels = _mlp(width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, C) to the same. The mask is (B, 1, T)."""
        hidden = hidden + self.across_steps(self.step_norm(hidden).mT * mask).mT
        mixed: Tensor = hidden + self.across_channels(self.channel_norm(hidden))
        return mixed


class Encoder(nn.Module):
    """Encodes a window as four streams, which see 1, 5 and 9 steps, and the whole window."""

    def __init__(self, feature_width: int, settings: BoundarySettings) -> None:
        super().__init__()
        width = settings.width
        projection, activation = nn.Conv1d(feature_width, width, 1), nn.PReLU()
        self.project = nn.Sequential(projection, activation)
        self.short = _conv_block(width, 1)
        self.middle = _conv_block(width, 3)
        wide_block = _conv_block(width, 3)
        self.wide = nn.Sequential(nn.PReLU(), wide_block)
        mixers = [_MixerBlock(width, settings.window_steps) for _ in range(2)]
        self.mixers = nn.ModuleList(mixers)
        if settings.identity_start:
            # The projection starts as a rotation, and the residual branches add nothing to it.
            nn.init.orthogonal_(projection.weight)
            assert projection.bias is not None
            nn.init.zeros_(projection.bias)
            nn.init.ones_(activation.weight)
            branches = [self.short, self.middle, wide_block]
            for mixer in mixers:
                branches += [mixer.across_steps, mixer.across_channels]
            for branch in branches:
                for parameter in branch[-1].parameters():
                    nn.init.zeros_(parameter)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, D) features, with their (B, T) mask, to (B, S, T, C) streams."""
        mask = mask[:, None]  # (B, 1, T)
        base = self.project(features.mT) * mask  # (B, C, T)
        short = (base + self.short(base)) / 2
        middle = (base + self.middle(base)) / 2 * mask
        wide = (middle + self.wide(middle)) / 2
        mixed = base.mT
        for mixer in self.mixers:
            mixed = mixer(mixed, mask)
        return torch.stack([short.mT, middle.mT, wide.mT, mixed], dim=1)


def self_similarity(
    streams: Tensor, mask: Tensor, similarity: Literal["cosine", "distance"]
) -> Tensor:
    """Compute each stream's TSM.

    Args:
        streams: (B, S, T, C).
        mask: (B, T).
        similarity: The cosine, or the negated Euclidean distance, standardised within each TSM.

    Returns:
        (B, S, T, T), zero wherever either step is padding.
    """
    pair_mask = (mask[:, :, None] & mask[:, None])[:, None]  # (B, 1, T, T)
    if similarity == "cosine":
        directions = functional.normalize(streams, dim=3)
        return directions @ directions.mT * pair_mask

    def masked_mean(matrices: Tensor) -> Tensor:
        total = (matrices * pair_mask).sum(dim=(2, 3), keepdim=True)
        return total / pair_mask.sum(dim=(2, 3), keepdim=True)

    distances = torch.cdist(streams, streams)
    centred = masked_mean(distances) - distances
    return centred / (masked_mean(centred.square()) + 1e-8).sqrt() * pair_mask


def boundary_contrastive_loss(
    tsms: Tensor, boundaries: Tensor, mask: Tensor, settings: BoundarySettings
) -> Tensor:
    """Compute the BoCo loss (Kang et al., 2022, who released no code).

    Of the pairs of steps at most `gap_steps` apart, the positive ones lie in the same event, and
    the negative ones have a boundary between them. A boundary's own step is in no pair.

        loss = mean of the TSM over negative pairs - mean of the TSM over positive pairs

    Args:
        tsms: (B, S, T, T). The streams are averaged.
        boundaries: (B, T), true at the boundaries.
        mask: (B, T).
        settings: The gap, and `least_similarity`, below which no pair is pushed.

    Returns:
        The loss over all the batch's pairs, or a constant 0 unless there are some of both kinds.
    """
    near = _near_pairs(mask & ~boundaries, settings.gap_steps)
    events = boundaries.cumsum(dim=1)  # (B, T): the number of each step's event
    same_event = events[:, :, None] == events[:, None]
    positive, negative = near & same_event, near & ~same_event  # each (B, T, T)
    if not (positive.any() and negative.any()):
        return tsms.new_zeros(())
    tsm = tsms.mean(dim=1)
    if settings.least_similarity != "none":
        tsm = tsm.clamp(min=settings.least_similarity)
    return tsm[negative].mean() - tsm[positive].mean()


def anchor_loss(tsms: Tensor, feature_tsms: Tensor, mask: Tensor, gap_steps: int) -> Tensor:
    """Compute the mean squared difference between the encoder's TSMs and the input features'.

    Args:
        tsms: (B, S, T, T), the encoder's. The streams are averaged.
        feature_tsms: (B, T, T).
        mask: (B, T).
        gap_steps: Only pairs of steps at most so far apart count.
    """
    near = _near_pairs(mask, gap_steps)
    return (tsms.mean(dim=1) - feature_tsms)[near].square().sum() / near.sum().clamp(min=1)


def _near_pairs(mask: Tensor, gap_steps: int) -> Tensor:
    """Mark the (B, T, T) pairs of different steps of a (B, T) mask, at most `gap_steps` apart."""
    steps = torch.arange(mask.shape[1], device=mask.device)
    gaps = (steps[:, None] - steps).abs()
    return mask[:, :, None] & mask[:, None] & (gaps > 0) & (gaps <= gap_steps)
