"""Fine-tunes an image network as TSN (Wang et al., 2016) does: its crops and partial norm."""

import itertools
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from extractors.backbones.network import read_network
from extractors.backbones.streams import find_stream
from extractors.video.pixels import centre

_SCALES = {"flow": (1, 0.875, 0.75), "rgb": (1, 0.875, 0.75, 0.66)}
# In quarters of the room around a crop: corners, the centre, the sides' and the quadrants' middles.
_CROP_POSITIONS = [(y, x) for y, x in itertools.product(range(5), repeat=2) if (y + x) % 2 == 0]


class Tsn(nn.Module):
    """Holds a stream's network for training. Every batch norm but the first is frozen.

    Args:
        stream: The name of a tunable stream.
        weights: The file of the weights to start from.
        frames_per_row: The stride of the rows that it stands in for.

    Raises:
        WeightsError: If the file does not hold usable weights for this stream.
    """

    def __init__(self, stream: str, weights: Path, frames_per_row: int) -> None:
        super().__init__()
        self.frames_per_row, self._spec = frames_per_row, find_stream(stream)
        self.prepare, self.trunk = read_network(stream, weights)
        # As they are read, tensors may share memory, and would then be trained as one.
        copies = {name: tensor.clone() for name, tensor in self.trunk.state_dict().items()}
        self.trunk.load_state_dict(copies, assign=True)
        norms = [module for module in self.trunk.modules() if isinstance(module, nn.BatchNorm2d)]
        self._frozen = norms[1:]
        for norm in self._frozen:
            norm.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Switch to training or evaluation, but leave the frozen batch norms in evaluation."""
        super().train(mode)
        for norm in self._frozen:
            norm.eval()
        return self

    def view(self, stacks: Tensor, rng: np.random.Generator | None) -> Tensor:
        """Crop uint8 stacks (N, T, C, H, W) to the network's size.

        With no `rng` the centre is taken. With one, all get the same random crop and mirroring.

        Pictures that already have the network's size are meant to be seen whole. They are only
        mirrored, since a crop could cut off an action at their edge.
        """
        crop_px, (height, width) = self._spec.crop_px, stacks.shape[3:]
        if rng is None:
            return stacks[..., centre(height, crop_px), centre(width, crop_px)]
        crops = stacks if height == width == crop_px else self._random_crop(stacks, rng)
        if rng.random() < 0.5:
            crops = crops.flip(4)
            if self._spec.modality == "flow":  # mirrored, a motion to the right goes left
                crops[:, :, 0] = 255 - crops[:, :, 0]
        return crops

    def _random_crop(self, stacks: Tensor, rng: np.random.Generator) -> Tensor:
        crop_px, (height, width) = self._spec.crop_px, stacks.shape[3:]
        sides = [int(min(height, width) * scale) for scale in _SCALES[self._spec.modality]]
        sides = [crop_px if abs(side - crop_px) < 3 else side for side in sides]
        shapes = []  # A crop's height and width are at most one scale apart.
        for index, crop_height in enumerate(sides):
            shapes += [(crop_height, side) for side in sides[max(index - 1, 0) : index + 2]]
        rows, columns = shapes[rng.integers(len(shapes))]
        down, right = _CROP_POSITIONS[rng.integers(len(_CROP_POSITIONS))]
        top, left = down * ((height - rows) // 4), right * ((width - columns) // 4)
        crops: Tensor = stacks[..., top : top + rows, left : left + columns].flatten(0, 1)
        crops = functional.interpolate(crops, (crop_px, crop_px), mode="bilinear", antialias=True)
        return crops.reshape(*stacks.shape[:3], crop_px, crop_px)

    def forward(self, views: Tensor) -> Tensor:
        """Take uint8 crops (N, T, C, H, W) to features (N, width)."""
        features: Tensor = self.trunk(self.prepare(views.float()))
        return features
