"""Frames at every level of the pyramid, with their gradients, made on the device."""

import torch
from torch import Tensor
from torch.nn import functional

from extractors.flow.settings import TVL1Settings


def resize(images: Tensor, shape: tuple[int, int], factor: float | None = None) -> Tensor:
    """Bilinear, (N, C, H, W) -> (N, C, *shape), as OpenCV does it.

    Going down, OpenCV samples by the nominal factor but rounds the size to nearest. `interpolate`
    takes only one of the two; the operator below it takes both.
    """
    resized: Tensor = torch.ops.aten.upsample_bilinear2d(images, shape, False, factor, factor)
    return resized


def textures(frames: Tensor, settings: TVL1Settings) -> list[Tensor]:
    """uint8 (N, H, W) -> for each level, finest first, (N, 3, h, w): image, d/dx and d/dy."""
    images, levels = frames[:, None].float(), list[Tensor]()
    for shape in settings.level_shapes(*frames.shape[1:]):
        if levels:
            images = resize(images, shape, settings.scale_step)
        framed = functional.pad(images, (1, 1, 1, 1), mode="replicate")
        dx = 0.5 * (framed[..., 1:-1, 2:] - framed[..., 1:-1, :-2])
        dy = 0.5 * (framed[..., 2:, 1:-1] - framed[..., :-2, 1:-1])
        levels.append(torch.cat([images, dx, dy], dim=1))
    return levels
