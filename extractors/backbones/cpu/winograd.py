"""Convolves by Winograd's minimal filtering, as Lavin and Gray (2016) apply it to networks.

Along one axis, a tile of n = m + r - 1 inputs d gives the m outputs of a kernel g of r taps as

    A^T [(G g) * (B^T d)]

with n multiplications in place of m r. The axes nest, so tiles of 4 x 4 x 4 outputs take an eighth
of the multiplications of a 3 x 3 x 3 kernel. The transforms cost little beside that, since all
output channels share B^T d, and all input channels are summed before A^T.

A kernel at stride s is first rewritten at stride 1: each block of s pixels along every axis moves
into the channels, of the input and of the kernel alike. A 7 x 7 x 7 stem becomes 4 x 4 x 4.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from extractors.backbones.cpu.shapes import Convolution, output_shape, padding_of
from extractors.backbones.cpu.tiles import (
    LEAST_CHANNELS,
    PANEL_CHANNELS,
    POINTS,
    TILE_OUTPUTS,
    convolve_tiles,
)

_LEAST_TILES = 16  # With fewer, reading the transformed kernel takes longer than is saved.


def _kernel_matrix(taps: int) -> NDArray[np.float32]:
    """Return G (n, r): the powers of each point, over the product of its distances to the rest."""
    if taps == 1:
        return np.ones((1, 1), np.float32)
    points = POINTS[: TILE_OUTPUTS + taps - 1]
    rows = []
    for point in points:
        if point == np.inf:  # where only the leading coefficient counts
            rows.append(np.eye(taps)[-1])
        else:
            distances = [point - other for other in points if other not in (point, np.inf)]
            rows.append(point ** np.arange(taps) / math.prod(distances))
    return np.array(rows, np.float32)


def _zero_taps(convolution: Convolution) -> list[int]:
    """Return how many zero taps in front of the kernel make its padding whole blocks, by axis."""
    axes = zip(padding_of(convolution), convolution.stride, strict=True)
    return [-padding % step for padding, step in axes]


def pays(convolution: Convolution, shape: Sequence[int]) -> bool:
    """Tell whether this is the faster way for a convolution, on inputs whose axes have `shape`."""
    reach = np.add(convolution.kernel_size, _zero_taps(convolution))
    taps = np.ceil(reach / convolution.stride)
    channels = convolution.in_channels * math.prod(convolution.stride)
    tiles = np.ceil(np.divide(output_shape(convolution, shape), TILE_OUTPUTS)).prod()
    return bool(
        set(taps) in ({3}, {4})
        and min(channels, convolution.out_channels) >= LEAST_CHANNELS
        and tiles >= _LEAST_TILES
    )


def _blocks_into_channels(video: Tensor, stride: Sequence[int]) -> Tensor:
    """Move blocks of the stride's size into the channels of (B, T, H, W, C), padding behind."""
    pads = [-length % step for length, step in zip(video.shape[1:4], stride, strict=True)]
    if any(pads):
        video = functional.pad(video, (0, 0, 0, pads[2], 0, pads[1], 0, pads[0]))
    for axis, step in enumerate(stride, start=1):
        video = video.unfold(axis, step, step)
    return video.movedim(4, -1).flatten(4).contiguous()


def _as_video(x: Tensor) -> Tensor:
    """View images (B, C, H, W) or videos (B, C, T, H, W) as videos (B, T, H, W, C)."""
    return (x.unsqueeze(2) if x.ndim == 4 else x).movedim(1, -1)


class Winograd:
    """This applies a convolution and ReLU on one thread, to inputs whose axes have `shape`."""

    def __init__(self, convolution: Convolution, shape: Sequence[int]) -> None:
        self._output_shape = output_shape(convolution, shape)
        missing_axes = 3 - len(convolution.stride)  # an image has no time
        self._stride = (1,) * missing_axes + convolution.stride
        padding = np.array((0,) * missing_axes + padding_of(convolution))
        zero_taps = [0] * missing_axes + _zero_taps(convolution)
        self._padding = tuple(((padding + zero_taps) // self._stride).tolist())
        kernel = _as_video(convolution.weight.detach())
        kernel = functional.pad(kernel, (0, 0, zero_taps[2], 0, zero_taps[1], 0, zero_taps[0], 0))
        kernel = _blocks_into_channels(kernel, self._stride)

        matrices = [_kernel_matrix(taps) for taps in kernel.shape[1:4]]
        frames, height, width = (len(matrix) for matrix in matrices)
        self._tile_shape = (frames, height, width)
        self._kernel = _transformed(kernel, matrices)
        self._bias = np.zeros(convolution.out_channels, np.float32)
        if convolution.bias is not None:
            self._bias[:] = convolution.bias.detach().numpy()

    def __call__(self, x: Tensor, shortcut: Tensor | None, rectify: bool) -> Tensor:
        """Take (B, C, ...) to float32 (B, K, ...). It always rectifies, and takes no shortcut."""
        assert rectify
        assert shortcut is None
        x = x.float()
        result = x.new_empty(len(x), *self._output_shape, len(self._bias)).movedim(-1, 1)
        convolve_tiles(
            _blocks_into_channels(_as_video(x), self._stride).numpy(),
            self._padding,
            self._tile_shape,
            self._kernel,
            self._bias,
            _as_video(result).numpy(),
        )
        return result


def _transformed(kernel: Tensor, matrices: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Apply G along each axis of a kernel (K, T, H, W, C), for (points, panels, C, panel)."""
    kernel = functional.pad(kernel, (0,) * 9 + (-len(kernel) % PANEL_CHANNELS,))
    panels = kernel.unflatten(0, (-1, PANEL_CHANNELS)).permute(2, 3, 4, 0, 5, 1)
    values, points = panels, 1
    for matrix in matrices:
        values = torch.from_numpy(matrix) @ values.reshape(points, matrix.shape[1], -1)
        points *= len(matrix)
    return values.view(points, *panels.shape[3:]).numpy()
