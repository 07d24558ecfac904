"""Lays a frame pair's pyramid out in one flat buffer, and resizes images from level to level.

A level is a stack of planes of one shape. Their rows start on whole vectors, and zeros lie between
the rows and between the planes. Those zeros are the boundary condition of the divergence, and the
border of the bicubic warp. Offsets and strides count floats.

Levels are solved one after another. So all of them use the finest level's memory for the dual
fields and the linearised residual, and the buffer takes a third less of the cache.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extractors.simd import (
    LANES,
    Floats,
    Pointer,
    absolute,
    advance,
    inline,
    inside_mask,
    lane_numbers,
    load,
    maximum,
    splat,
    store,
    subroutine,
)

_GAP_COLUMNS = 3  # a bicubic sample gives no weight to a pixel further outside the image
_GAP_ROWS = 7  # these hold every load of a vector whose samples lie outside the image
# Planes start at different places within a page, as they would otherwise compete for the same few
# lines of the first-level cache.
_PAGE_FLOATS, _STAGGER_FLOATS = 1024, 96

# A layout is (levels, 5), finest first. A row has a level's height, width, row stride and plane
# stride, and the offset of its first plane's top left pixel.
Layout = NDArray[np.int64]


class Level(NamedTuple):
    """A level holds all that the solver knows at one scale, as pointers to planes.

    In every plane, the pixel (x, y) is at the offset `y * stride + x`.
    """

    height: int
    width: int
    stride: int
    # The flow, in the units that `kernel` explains.
    u: Pointer
    v: Pointer
    # The images I0 and I1, and the derivatives of I1 across and down.
    first: Pointer
    second: Pointer
    second_dx: Pointer
    second_dy: Pointer
    # The dual fields p of u and q of v.
    px: Pointer
    py: Pointer
    qx: Pointer
    qy: Pointer
    # The residual as linearised at the last warp is rho_0 + gx u + gy v.
    rho_0: Pointer
    gx: Pointer
    gy: Pointer
    step_per_rho: Pointer  # 1 / (tau |g|^2)


_LEVEL_PLANES = 6  # that each level has to itself
_SHARED_PLANES = 8  # that follow the finest level's, and serve every level


def lay_out(shapes: Sequence[tuple[int, int]]) -> tuple[Layout, int]:
    """Return the layout of levels with these heights and widths, and how many floats it takes."""
    levels: list[tuple[int, ...]] = []
    end = 0
    for height, width in shapes:
        stride = _round_up(width + _GAP_COLUMNS, LANES)
        plane_stride = _round_up((height + _GAP_ROWS) * stride, _PAGE_FLOATS) + _STAGGER_FLOATS
        start = end + _round_up(_GAP_ROWS * stride, _PAGE_FLOATS)
        planes = _LEVEL_PLANES if levels else _LEVEL_PLANES + _SHARED_PLANES
        levels.append((height, width, stride, plane_stride, start))
        end = start + planes * plane_stride
    return np.array(levels, np.int64), end


def _round_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit


def finest_flow(memory: Floats, layout: Layout) -> Floats:
    """Return a view of the finest level's flow in pixels, as (2, H, W)."""
    height, width, stride, plane_stride, start = layout[0]
    planes = memory[start : start + 2 * plane_stride].reshape(2, plane_stride)
    return planes[:, : height * stride].reshape(2, height, stride)[..., :width]


@inline
def level_at(memory: Floats, layout: Layout, index: int) -> Level:
    """Return a level of the pyramid. The finest has the index 0."""

    def plane(number: int) -> Pointer:
        owner = index if number < _LEVEL_PLANES else 0
        return advance(memory, layout[owner, 4] + number * layout[owner, 3])

    return Level(
        height=layout[index, 0],
        width=layout[index, 1],
        stride=layout[index, 2],
        u=plane(0),
        v=plane(1),
        first=plane(2),
        second=plane(3),
        second_dx=plane(4),
        second_dy=plane(5),
        px=plane(6),
        py=plane(7),
        qx=plane(8),
        qy=plane(9),
        rho_0=plane(10),
        gx=plane(11),
        gy=plane(12),
        step_per_rho=plane(13),
    )


@inline
def fill(level: Level, plane: Pointer, frame: NDArray[np.uint8]) -> None:
    """Copy a grey frame (H, W) into a plane of a level of that size."""
    for y in range(level.height):
        for x in range(level.width):
            plane[y * level.stride + x] = frame[y, np.uintp(x)]


@inline
def clear(level: Level, plane: Pointer) -> None:
    """Set a plane of a level to zero."""
    for at in range(0, level.height * level.stride, LANES):
        store(plane, at, splat(0))


def resize_scratch_floats(width: int) -> int:
    """Return how much scratch `resize` needs, at most, for frames of this width."""
    return 3 * LANES * (width + LANES)


@subroutine
def resize(
    source: Level,
    source_planes: tuple[Pointer, Pointer],
    target: Level,
    target_planes: tuple[Pointer, Pointer],
    ratio_y: float,
    ratio_x: float,
    gain: float,
    scratch: Pointer,
) -> None:
    """Resize two planes of one level into another, bilinearly as in OpenCV, and multiply by `gain`.

    The ratios say how many pixels of the source make one of the target. As in the warp, nothing is
    gathered: a vector is a sum of a few plain loads, its taps, which are weighted lane by lane.
    """
    taps = int(abs(ratio_x - 1) * (LANES - 1)) + 3
    # For each vector of a row, the scratch holds its first tap's column and every tap's weights.
    for x in range(0, target.width, LANES):
        window = advance(scratch, x * (1 + taps))
        for lane in range(LANES):
            window[lane] = _source_position(x + lane, ratio_x, source.width)
        positions = load(window, 0)
        first_tap = math.floor((x + 0.5) * ratio_x - 0.5 + min(ratio_x - 1, 0) * (LANES - 1))
        window[0] = first_tap
        for tap in range(taps):
            weight = maximum(1 - absolute(positions - (first_tap + tap + lane_numbers())), 0)
            store(window, (1 + tap) * LANES, weight * inside_mask(target.width, x))

    for y in range(target.height):
        position = _source_position(y, ratio_y, source.height)
        top_row = int(position)
        bottom_weight = position - np.float32(top_row)
        for index in range(2):
            row = advance(source_planes[index], top_row * source.stride)
            for x in range(0, target.width, LANES):
                window = advance(scratch, x * (1 + taps))
                top = bottom = splat(0)
                for tap in range(taps):
                    weight, column = load(window, (1 + tap) * LANES), int(window[0]) + tap
                    top = top + weight * load(row, column)
                    bottom = bottom + weight * load(row, column + source.stride)
                value = gain * (top + bottom_weight * (bottom - top))
                store(target_planes[index], y * target.stride + x, value)


@inline
def _source_position(index: int, ratio: float, size: int) -> np.float32:
    """Return where the centre of a resized row or column lies in a source of this size."""
    centre = np.float32((index + 0.5) * ratio - 0.5)
    return min(max(centre, np.float32(0)), np.float32(size - 1))


@subroutine
def add_gradients(level: Level, unit_px: float) -> None:
    """Fill the planes of I1's derivatives with central differences, replicating the edges.

    They are in grey levels for each unit of flow, which is `unit_px` pixels.
    """
    half = np.float32(unit_px / 2)
    image, stride, last_x = level.second, level.stride, level.width - 1
    for y in range(level.height):
        at = y * stride
        above, below = max(y - 1, 0) * stride, min(y + 1, level.height - 1) * stride
        for x in range(0, level.width, LANES):
            across = load(image, at + x + 1) - load(image, at + x - 1)
            down = load(image, below + x) - load(image, above + x)
            store(level.second_dx, at + x, half * across * inside_mask(level.width, x))
            store(level.second_dy, at + x, half * down)
        for x in (0, last_x):
            left, right = image[at + max(x - 1, 0)], image[at + min(x + 1, last_x)]
            level.second_dx[at + x] = half * (right - left)
