"""Holds the compiled loops of Winograd's convolution, which `winograd.py` explains.

A video is (B, T, H, W, C), and an image is a video of one frame. The loops run on one thread,
without the interpreter's lock. Numba's cache watches only this file, and not `simd.py`.
"""

import math

import numpy as np

from extractors.compiling import compiled
from extractors.simd import (
    LANES,
    Floats,
    Vector,
    inline,
    load,
    maximum,
    prefetch,
    splat,
    store,
    subroutine,
)

# The transforms below are for these points. Tiles of six inputs do without the last.
POINTS = (0, 1, -1, 2, -2, np.inf, 0.5)
TILE_OUTPUTS = 4  # along each axis. Rounding errors, now 1e-5 of the results, grow fast with it.
LEAST_CHANNELS = 16  # which fill the widest vector
PANEL_CHANNELS = 2 * LANES  # the output channels that are summed at once, in registers
_BLOCK_TILES = 28  # that share one reading of the kernel, and stay in cache meanwhile

Triple = tuple[int, int, int]  # time, height, width
Rows = tuple[Floats, int]  # a matrix within a flat array: its start, and floats from row to row
Pair = tuple[Vector, Vector]


@compiled(error_model="numpy")
def convolve_tiles(
    video: Floats, padding: Triple, tile_shape: Triple, kernel: Floats, bias: Floats, result: Floats
) -> None:
    """Fill `result` with the ReLU of a convolution at stride 1, a block of tiles at a time.

    Args:
        video: (B, T, H, W, C), with zeros all round it.
        padding: How far the first tile starts before the video.
        tile_shape: The inputs of a tile along each axis: 6 or 7, or 1 for an image's time.
        kernel: The transformed kernel, (points, panels, C, `PANEL_CHANNELS`).
        bias: (K,).
        result: (B, T', H', W', K).
    """
    points, panels, channels, _ = kernel.shape
    outputs = panels * PANEL_CHANNELS
    corners = [
        (item, t, y, x)
        for item in range(len(result))
        for t in range(0, result.shape[1], TILE_OUTPUTS)
        for y in range(0, result.shape[2], TILE_OUTPUTS)
        for x in range(0, result.shape[3], TILE_OUTPUTS)
    ]
    # Both are (points, tiles, channels). With an odd count, points share no sets of the cache.
    inputs_stride, sums_stride = (_BLOCK_TILES + 1) * channels, (_BLOCK_TILES + 1) * outputs
    inputs = np.empty(points * inputs_stride, np.float32)
    sums = np.empty(points * sums_stride, np.float32)
    tile = np.empty(points * max(2 * channels, outputs), np.float32)

    for first in range(0, len(corners), _BLOCK_TILES):
        count = min(_BLOCK_TILES, len(corners) - first)
        for index in range(count):
            item, t, y, x = corners[first + index]
            corner = (t - padding[0], y - padding[1], x - padding[2])
            _cut_tile(video[item], corner, tile_shape, tile)
            _transform_inputs(
                tile, tile_shape, channels, (inputs[index * channels :], inputs_stride)
            )
        _multiply((inputs, inputs_stride), count, kernel, (sums, sums_stride))
        for index in range(count):
            item, t, y, x = corners[first + index]
            _transform_sums((sums[index * outputs :], sums_stride), tile_shape, outputs, tile)
            _paste_tile(tile, tile_shape, outputs, bias, result[item], (t, y, x))


@subroutine
def _cut_tile(video: Floats, corner: Triple, shape: Triple, tile: Floats) -> None:
    """Copy the tile that starts at a corner of a video (T, H, W, C), with zeros outside it."""
    frames, height, width, channels = video.shape
    first_t, first_y, first_x = corner
    left, right = max(first_x, 0), min(first_x + shape[2], width)
    line_floats, inside_floats = shape[2] * channels, (right - left) * channels
    for t in range(first_t, first_t + shape[0]):
        for y in range(first_y, first_y + shape[1]):
            line, tile = tile[:line_floats], tile[line_floats:]
            is_inside = 0 <= t < frames and 0 <= y < height
            if not is_inside or inside_floats < line_floats:
                line[:] = 0
            if is_inside:
                for start in range(0, inside_floats, LANES):
                    at = _within(start, inside_floats)
                    store(line, (left - first_x) * channels + at, load(video[t, y, left], at))


@subroutine
def _paste_tile(
    tile: Floats, shape: Triple, pixel_floats: int, bias: Floats, video: Floats, corner: Triple
) -> None:
    """Add the bias to a tile's outputs, apply ReLU, and store those that lie inside the video."""
    frames, height, width, channels = video.shape
    first_t, first_y, first_x = corner
    for t in range(min(TILE_OUTPUTS, frames - first_t)):
        for y in range(min(TILE_OUTPUTS, height - first_y)):
            for x in range(min(TILE_OUTPUTS, width - first_x)):
                sums = tile[((t * shape[1] + y) * shape[2] + x) * pixel_floats :]
                pixel = video[first_t + t, first_y + y, first_x + x]
                for start in range(0, channels, LANES):
                    at = _within(start, channels)
                    store(pixel, at, maximum(0, load(sums, at) + load(bias, at)))


@inline
def _within(start: int, floats: int) -> int:
    """Move a vector back so that it ends within a run of floats, overlapping the one before."""
    return min(start, floats - LANES)


@subroutine
def _transform_inputs(tile: Floats, shape: Triple, channels: int, target: Rows) -> None:
    """Apply B^T along each axis of a tile, whose array has room for a second one behind it."""
    frames, height, width = shape
    line, plane = width * channels, height * width * channels
    planes, lines = tile, tile[frames * plane :]
    if frames > 1:
        _apply_b((planes, plane), frames, plane, (lines, plane))
        planes, lines = lines, planes
    for t in range(frames):
        _apply_b((planes[t * plane :], line), height, line, (lines, line))
        for y in range(height):
            points = target[0][(t * height + y) * width * target[1] :]
            _apply_b((lines[y * line :], channels), width, channels, (points, target[1]))


@subroutine
def _transform_sums(sums: Rows, shape: Triple, channels: int, tile: Floats) -> None:
    """Apply A^T along each axis of a tile's sums, leaving its outputs at the start of each."""
    frames, height, width = shape
    line, plane = width * channels, height * width * channels
    for t in range(frames):
        lines = tile[t * plane :]
        for y in range(height):
            points = sums[0][(t * height + y) * width * sums[1] :]
            _apply_a((points, sums[1]), width, channels, (lines[y * line :], channels))
        _apply_a((lines, line), height, TILE_OUTPUTS * channels, (lines, line))
    if frames > 1:
        for y in range(TILE_OUTPUTS):
            lines = tile[y * line :]
            _apply_a((lines, plane), frames, TILE_OUTPUTS * channels, (lines, plane))


@inline
def _six_rows(rows: Rows, at: int) -> tuple[Vector, ...]:
    values, stride = rows
    return (
        load(values, at),
        load(values, at + stride),
        load(values, at + 2 * stride),
        load(values, at + 3 * stride),
        load(values, at + 4 * stride),
        load(values, at + 5 * stride),
    )


@inline
def _apply_b(source: Rows, size: int, columns: int, target: Rows) -> None:
    """Multiply six or seven rows of inputs by B^T."""
    values, stride = target
    for start in range(0, columns, LANES):
        at = _within(start, columns)
        d0, d1, d2, d3, d4, d5 = _six_rows(source, at)
        if size == 7:  # The point 1/2 gets a row, and gives every other row a factor of x - 1/2.
            store(values, at + 6 * stride, 4 * d1 - 5 * d3 + d5)
            d6 = load(source[0], at + 6 * source[1])
            d0, d1, d2 = d1 - 0.5 * d0, d2 - 0.5 * d1, d3 - 0.5 * d2
            d3, d4, d5 = d4 - 0.5 * d3, d5 - 0.5 * d4, d6 - 0.5 * d5
        store(values, at, 4 * d0 - 5 * d2 + d4)
        store(values, at + stride, (d4 - 4 * d2) + (d3 - 4 * d1))
        store(values, at + 2 * stride, (d4 - 4 * d2) - (d3 - 4 * d1))
        store(values, at + 3 * stride, (d4 - d2) + 2 * (d3 - d1))
        store(values, at + 4 * stride, (d4 - d2) - 2 * (d3 - d1))
        store(values, at + 5 * stride, 4 * d1 - 5 * d3 + d5)


@inline
def _apply_a(source: Rows, size: int, columns: int, target: Rows) -> None:
    """Multiply six or seven rows of sums by A^T, which weighs each by its point's powers."""
    values, stride = target
    for at in range(0, columns, LANES):
        m0, m1, m2, m3, m4, m5 = _six_rows(source, at)
        m6 = load(source[0], at + 6 * source[1]) if size == 7 else splat(0)
        store(values, at, (m1 + m2) + (m3 + m4) + m6 + m0)
        store(values, at + stride, (m1 - m2) + 2 * (m3 - m4) + 0.5 * m6)
        store(values, at + 2 * stride, (m1 + m2) + 4 * (m3 + m4) + 0.25 * m6)
        store(values, at + 3 * stride, (m1 - m2) + 8 * (m3 - m4) + 0.125 * m6 + m5)


@subroutine
def _multiply(inputs: Rows, tiles: int, kernel: Floats, sums: Rows) -> None:
    """At each point, multiply the tiles' inputs (tiles, C) by the kernel (C, K).

    Four tiles by one panel are summed in registers. The buffers have room for a multiple of four.
    `torch.bmm` takes a third to a half longer on matrices this small.
    """
    points, panels, channels, _ = kernel.shape
    outputs = panels * PANEL_CHANNELS
    # The kernel does not fit the cache, so each four tiles fetch their share of the next panel.
    share = math.ceil(PANEL_CHANNELS / math.ceil(tiles / 4))
    for point in range(points):
        for panel in range(panels):
            weights = kernel[point, panel, 0]
            for tile in range(0, tiles, 4):
                left = inputs[0][point * inputs[1] + tile * channels :]
                ahead = channels * (PANEL_CHANNELS + tile // 4 * share)
                a = b = c = d = (splat(0), splat(0))
                for channel in range(channels):
                    at = channel * PANEL_CHANNELS
                    pair = (load(weights, at), load(weights, at + LANES))
                    prefetch(weights, ahead + channel * share)
                    a = _add_scaled(a, left, channel, pair)
                    b = _add_scaled(b, left, channel + channels, pair)
                    c = _add_scaled(c, left, channel + 2 * channels, pair)
                    d = _add_scaled(d, left, channel + 3 * channels, pair)
                at = point * sums[1] + tile * outputs + panel * PANEL_CHANNELS
                _store_pair(sums[0], at, a)
                _store_pair(sums[0], at + outputs, b)
                _store_pair(sums[0], at + 2 * outputs, c)
                _store_pair(sums[0], at + 3 * outputs, d)


@inline
def _add_scaled(total: Pair, factors: Floats, index: int, pair: Pair) -> Pair:
    factor = factors[np.uint64(index)]  # unsigned, so that Numba adds no test for counting back
    return total[0] + factor * pair[0], total[1] + factor * pair[1]


@inline
def _store_pair(values: Floats, at: int, pair: Pair) -> None:
    store(values, at, pair[0])
    store(values, at + LANES, pair[1])
