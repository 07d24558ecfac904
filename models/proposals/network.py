"""BSN++'s parts, put together."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.proposals.boundaries import Boundaries, NestedUNet, PlainBoundaries
from models.proposals.matching import BoundaryMatching, valid_cells
from models.proposals.relation import PlainConfidence, Relation, unit
from models.proposals.settings import BsnSettings


@dataclass(frozen=True)
class Output:
    directions: list[Boundaries]  # forwards, and perhaps backwards; both in the video's order
    maps: Tensor  # (heads, B, 2, D, T): regression, then classification
    valid: Tensor  # (B, D, T)
    lengths: Tensor  # (B,)

    def scores(self, root: bool) -> Tensor:
        """(B, D, T): each proposal's start, end and confidence, fused. Invalid ones get -1."""
        edges = torch.stack([own.probabilities[0] for own in self.directions])
        starts, ends = (edges.prod(dim=0) ** (1 / len(edges))).unbind(dim=1)  # (B, T)
        durations, steps = self.valid.shape[1:]
        every = torch.arange(steps, device=ends.device)
        end_steps = (every[:durations, None] + 1 + every).flatten()
        end_steps = end_steps.minimum(self.lengths[:, None] - 1)  # the last stands for the end
        confidence = self.maps.mean(dim=0).prod(dim=1)
        fused = starts[:, None] * ends.gather(1, end_steps).view_as(confidence)
        return (fused * (confidence.sqrt() if root else confidence)).masked_fill(~self.valid, -1)


class BsnNetwork(nn.Module):
    def __init__(self, settings: BsnSettings, feature_width: int) -> None:
        super().__init__()
        base, cells, related = settings.base_width, settings.map_width, _has_relation(settings)
        self._reversed_pass = settings.reversed_pass
        self._durations, steps = int(settings.duration_steps), int(settings.window_steps)
        self.base = nn.Sequential(
            *(nn.Conv1d(feature_width, base, 3, padding=1), nn.ReLU()),
            *(nn.Conv1d(base, base, 3, padding=1), nn.ReLU()),
        )
        self.boundaries = (
            NestedUNet(base, settings.boundary_width, settings.deep_supervision)
            if settings.nested_unet
            else PlainBoundaries(base)
        )
        self.cells = nn.Sequential(
            nn.Conv1d(base, base, 3, padding=1),
            nn.BatchNorm1d(base) if related else nn.Identity(),
            nn.ReLU(),
            BoundaryMatching(base, settings.matching_width, steps, self._durations, settings.bins),
            nn.BatchNorm2d(settings.matching_width) if related else nn.Identity(),
            nn.ReLU(),
            unit(settings.matching_width, cells, 1, related),
        )
        self.confidence = (
            Relation(
                cells,
                settings.position_attention,
                settings.channel_attention,
                settings.key_pool,
                settings.soft_attention,
            )
            if related
            else PlainConfidence(cells)
        )

    def forward(self, features: Tensor, lengths: Tensor) -> Output:
        """(B, T, D), zero past each of the (B,) lengths."""
        base = self.base(features.mT)
        directions = [self.boundaries(base)]
        if self._reversed_pass:
            directions.append(self.boundaries(self.base(features.mT.flip(2))).unreversed())
        valid = valid_cells(lengths, self._durations, features.shape[1])
        return Output(directions, self.confidence(self.cells(base), valid[:, None]), valid, lengths)


def _has_relation(settings: BsnSettings) -> bool:
    return settings.position_attention or settings.channel_attention
