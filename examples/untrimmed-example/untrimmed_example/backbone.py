"""A backbone without weights: how bright each part of the picture is, and how much it changes."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pipeline.plugins.backbones import Backbone

CELLS = 4  # along each side of the grid


class MotionGrid(nn.Module):
    """Averages the brightness and its change from frame to frame, in each cell of a grid."""

    def forward(self, clips: Tensor) -> Tensor:
        """Take clips (B, inputs, 3, H, W), from 0 to 255, to rows (B, 2 * CELLS * CELLS)."""
        grey = clips.mean(dim=2) / 255  # (B, inputs, H, W)
        brightness = grey.mean(dim=1)
        change = grey.diff(dim=1).abs().mean(dim=1)
        maps = torch.stack([brightness, change], dim=1)  # (B, 2, H, W)
        return nn.functional.adaptive_avg_pool2d(maps, CELLS).flatten(1)


def build(tensors: Mapping[str, Tensor]) -> nn.Module:
    """Make the network. One that has weights would call `load_state_dict(tensors)` here."""
    return MotionGrid()


MOTION_GRID = Backbone(build=build, width=2 * CELLS**2, inputs=4, spacing_frames=4, crop_px=64)
