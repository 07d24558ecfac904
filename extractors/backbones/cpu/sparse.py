"""Convolves what a ReLU gave, passing over its zeros.

In a trained ResNet's last two stages, about two values in three are zero. Each pixel's other
values are listed once, and only their rows of the kernel are added up. The result is the dense one.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from extractors.backbones.cpu.shapes import Convolution, output_shape, padding_of
from extractors.compiling import compiled
from extractors.simd import (
    INSTRUCTIONS,
    LANES,
    Floats,
    Vector,
    advance,
    inline,
    load,
    prefetch,
    store,
    subroutine,
)

# A piece of the kernel leads from a block of input channels to a panel of output channels. It stays
# in the nearest cache while all pixels use it, and a pixel's panel is summed in eight registers.
_BLOCK_CHANNELS = 128
_PANEL_CHANNELS = 8 * LANES
_PIECE_FLOATS = _BLOCK_CHANNELS * _PANEL_CHANNELS
_CACHE_LINE_FLOATS = 16
_WIDEST_PX = 14  # Earlier stages have too few zeros.
_LEAST_OUTPUT_CHANNELS = 256  # that repay the listing

# The values that are not zero; where each one's row lies in its piece of the kernel; and for each
# block and pixel, (blocks, pixels + 1), where its values start.
Listed = tuple[Floats, NDArray[np.uint16], NDArray[np.uint32]]
Four = tuple[Vector, Vector, Vector, Vector]


def pays(convolution: Convolution, shape: Sequence[int]) -> bool:
    """Tell whether this is the faster way for a convolution, on inputs whose axes have `shape`."""
    return (
        INSTRUCTIONS == "AVX2"  # Only there has it been timed against oneDNN.
        and output_shape(convolution, shape)[-1] <= _WIDEST_PX
        and convolution.in_channels % _BLOCK_CHANNELS == 0
        and convolution.out_channels % _PANEL_CHANNELS == 0
        and convolution.out_channels >= _LEAST_OUTPUT_CHANNELS
    )


class Sparse:
    """This applies a convolution on one thread, to float32 inputs whose axes have `shape`."""

    def __init__(self, convolution: Convolution, shape: Sequence[int]) -> None:
        assert convolution.bias is not None, "its batch norm is folded into it"
        self._bias = convolution.bias.detach()
        self._output_shape = output_shape(convolution, shape)
        panels = convolution.weight.detach().flatten(2).unflatten(0, (-1, _PANEL_CHANNELS))
        self._kernel = panels.permute(0, 3, 2, 1).contiguous()  # (panels, taps, C, panel)

        pixels = torch.arange(math.prod(shape)).view(*shape)
        pads = np.repeat(padding_of(convolution)[::-1], 2).tolist()
        pixels = functional.pad(pixels, pads, value=-1)
        for axis, size in enumerate(convolution.kernel_size):
            pixels = pixels.unfold(axis, size, convolution.stride[axis])
        # For each tap and output pixel, the input pixel that it takes, or -1 in the padding.
        self._sources = pixels.reshape(math.prod(self._output_shape), -1).T.contiguous()

    def __call__(self, x: Tensor, shortcut: Tensor | None, rectify: bool) -> Tensor:
        """Take (B, C, ...) to (B, K, ...), with any shortcut added, and perhaps with ReLU."""
        if shortcut is None:
            result = self._bias.repeat(len(x), *self._output_shape, 1)
        else:
            result = shortcut.movedim(1, -1).contiguous().add_(self._bias)
        pixels = x.movedim(1, -1).flatten(1, -2).contiguous()
        arrays = (pixels, self._sources, self._kernel, result.flatten(1, -2))
        _add_convolution(*(tensor.numpy() for tensor in arrays))
        return (result.relu_() if rectify else result).movedim(-1, 1)


@compiled(error_model="numpy")
def _add_convolution(x: Floats, sources: NDArray[np.int64], kernel: Floats, result: Floats) -> None:
    """Add the convolution of `x` (B, pixels, C) to `result` (B, output pixels, K)."""
    items, pixels, channels = x.shape
    outputs = result.shape[1]
    listed = _list_values(x.reshape(-1, channels))
    sums = np.empty((items, outputs, _PANEL_CHANNELS), np.float32)
    for panel in range(len(kernel)):
        sums[:] = 0
        for tap in range(len(sources)):
            for block in range(channels // _BLOCK_CHANNELS):
                piece = kernel[panel, tap, block * _BLOCK_CHANNELS]
                _add_piece(listed, block, pixels, sources[tap], piece, sums)
        for item in range(items):
            for output in range(outputs):
                total = advance(result[item, output], panel * _PANEL_CHANNELS)
                for at in range(0, _PANEL_CHANNELS, LANES):
                    store(total, at, load(total, at) + load(sums[item, output], at))


@njit(error_model="numpy")
def _list_values(pixels: Floats) -> Listed:
    """List the values of (pixels, C) that are not zero, block by block."""
    values, rows = np.empty(pixels.size + 1, np.float32), np.empty(pixels.size + 1, np.uint16)
    starts = np.empty((pixels.shape[1] // _BLOCK_CHANNELS, len(pixels) + 1), np.uint32)
    count = np.uint64(0)
    for block in range(len(starts)):
        for pixel in range(len(pixels)):
            starts[block, pixel] = count
            source = advance(pixels[pixel], block * _BLOCK_CHANNELS)
            for channel in range(_BLOCK_CHANNELS):
                value = source[channel]
                values[count], rows[count] = value, channel * _PANEL_CHANNELS
                count += np.uint64(value != 0)  # A zero is overwritten, which needs no branch.
        starts[block, -1] = count
    return values, rows, starts


@subroutine
def _add_piece(
    listed: Listed, block: int, pixels: int, sources: NDArray[np.int64], piece: Floats, sums: Floats
) -> None:
    """Add to the sums (B, output pixels, panel) what one tap takes from one block of channels."""
    values, rows, starts = listed
    items, outputs, _ = sums.shape
    # Meanwhile, each output fetches its share of the next piece.
    lines_each = math.ceil(_PIECE_FLOATS / _CACHE_LINE_FLOATS / (items * outputs))
    ahead = _PIECE_FLOATS
    for item in range(items):
        for output in range(outputs):
            for _ in range(lines_each):
                prefetch(piece, ahead)
                ahead += _CACHE_LINE_FLOATS
            if sources[output] < 0:
                continue
            pixel, total = item * pixels + sources[output], sums[item, output]
            left, right = _load_four(total, 0), _load_four(total, 4 * LANES)
            for entry in range(starts[block, pixel], starts[block, pixel + 1]):
                row = advance(piece, rows[entry])
                left = _add_scaled(left, values[entry], _load_four(row, 0))
                right = _add_scaled(right, values[entry], _load_four(row, 4 * LANES))
            _store_four(total, 0, left)
            _store_four(total, 4 * LANES, right)


@inline
def _load_four(base: Floats, at: int) -> Four:
    row = advance(base, at)
    return load(row, 0), load(row, LANES), load(row, 2 * LANES), load(row, 3 * LANES)


@inline
def _add_scaled(total: Four, factor: float, row: Four) -> Four:
    a, b, c, d = total
    return a + factor * row[0], b + factor * row[1], c + factor * row[2], d + factor * row[3]


@inline
def _store_four(base: Floats, at: int, four: Four) -> None:
    for index in range(4):
        store(base, at + index * LANES, four[index])
