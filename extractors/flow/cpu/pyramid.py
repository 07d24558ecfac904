"""Where a pair's pyramid lies in one flat buffer, and the resizing that fills it.

Each level has three parts, whose rows are whole vectors:

- the first image;
- the second image's texture, as (row, plane, column) in a border of zeros: the planes are the
  image and its two derivatives;
- the state, as (row, vector, plane, lane) between two rows of zeros: all that an iteration needs
  of 16 pixels lies together, so a sweep is one stream through memory.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extractors.flow.cpu.simd import LANES, Floats, before, gather, inline, load, store

# Planes of the state, in floats. (GX, GY) is the warped gradient of the second image, and OFFSET
# the constant of the linearised residual, which is OFFSET + GX u + GY v.
PLANES = 9
U, V, PX, PY, QX, QY, GX, GY, OFFSET = range(0, PLANES * LANES, LANES)

TEXTURE_PLANES = 3
# Room for every tap of a vector whose samples lie up to two pixels outside the image.
_BORDER_X, _BORDER_Y = 2 * LANES, 5

Table = NDArray[np.int64]  # (levels, 6), finest first
_HEIGHT, _WIDTH, _PITCH, _FIRST, _TEXTURE, _STATE = range(6)


class Image(NamedTuple):
    """The vector at (x, y), for x a multiple of 16, starts at pixels[y * row + x * spread]."""

    pixels: Floats
    height: int
    width: int
    row: int
    spread: int


def lay_out(shapes: Sequence[tuple[int, int]]) -> tuple[Table, int]:
    """The table of these levels, and the floats that they take."""
    table, end = [], 0
    for height, width in shapes:
        pitch, first = math.ceil(width / LANES) * LANES, end
        texture = first + (height + 1) * pitch
        texture_row = TEXTURE_PLANES * (pitch + 2 * _BORDER_X)
        state = texture + (height + 2 * _BORDER_Y) * texture_row
        end = state + (height + 2) * PLANES * pitch
        corners = texture + _BORDER_Y * texture_row + _BORDER_X, state + PLANES * pitch
        table.append((height, width, pitch, first, *corners))
    return np.array(table, np.int64), end


def finest_flow(memory: Floats, table: Table) -> Floats:
    """A copy: (2, H, W)."""
    height, width, pitch, _, _, start = table[0]
    state = memory[start : start + height * PLANES * pitch].reshape(height, -1, PLANES, LANES)
    return state[:, :, :2].transpose(2, 0, 1, 3).reshape(2, height, pitch)[..., :width]


@inline
def first_image(memory: Floats, level: Table) -> Image:
    return Image(memory[level[_FIRST] :], level[_HEIGHT], level[_WIDTH], level[_PITCH], 1)


@inline
def second_image(memory: Floats, level: Table) -> Image:
    row = TEXTURE_PLANES * (level[_PITCH] + 2 * _BORDER_X)
    return Image(memory[level[_TEXTURE] :], level[_HEIGHT], level[_WIDTH], row, 1)


@inline
def state_image(memory: Floats, level: Table, plane: int) -> Image:
    pixels = memory[level[_STATE] + plane :]
    return Image(pixels, level[_HEIGHT], level[_WIDTH], PLANES * level[_PITCH], PLANES)


@inline
def fill(image: Image, frame: NDArray[np.uint8]) -> None:
    for y in range(image.height):
        row, source = image.pixels[y * image.row :], frame[y]
        for x in range(image.width):
            row[x] = source[x]


@inline
def _source(place: int, ratio: float, size: int) -> tuple[int, np.float32]:
    """The row or column at or before a resized one's centre, and the next one's share."""
    centre = min(max(np.float32((place + 0.5) * ratio - 0.5), np.float32(0)), np.float32(size - 1))
    return int(centre), centre - np.float32(int(centre))


@inline
def resize(
    source: Image, target: Image, ratio_y: float, ratio_x: float, gain: float, scratch: Floats
) -> None:
    """Bilinear, as in OpenCV. The ratios are source pixels for a target pixel."""
    span = target.width + LANES
    lefts, shares, blend = scratch[:span], scratch[span : 2 * span], scratch[2 * span :]
    for x in range(span):
        lefts[x], shares[x] = _source(x, ratio_x, source.width)
    for y in range(target.height):
        top, share = _source(y, ratio_y, source.height)
        for x in range(0, source.width, LANES):
            at = top * source.row + x * source.spread
            above, below = load(source.pixels, at), load(source.pixels, at + source.row)
            store(blend, x, above + (below - above) * share)
        for x in range(0, target.width, LANES):
            left, right = gather(blend, load(lefts, x)), gather(blend[1:], load(lefts, x))
            value = gain * (left + load(shares, x) * (right - left))
            store(
                target.pixels, y * target.row + x * target.spread, value * before(target.width, x)
            )


@inline
def add_gradients(texture: Image) -> None:
    """Fill in the central differences, replicating edges."""
    pixels, height, width, row, _ = texture
    plane, last = row // TEXTURE_PLANES, width - 1
    for y in range(height):
        at, above, below = y * row, max(y - 1, 0) * row, min(y + 1, height - 1) * row
        for x in range(0, width, LANES):
            across = load(pixels, at + x + 1) - load(pixels, at + x - 1)
            down = load(pixels, below + x) - load(pixels, above + x)
            store(pixels, at + plane + x, 0.5 * across * before(width, x))
            store(pixels, at + 2 * plane + x, 0.5 * down)
        for x in (0, last):
            left, right = pixels[at + max(x - 1, 0)], pixels[at + min(x + 1, last)]
            pixels[at + plane + x] = (right - left) / 2
