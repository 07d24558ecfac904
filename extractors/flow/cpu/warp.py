"""Warps the second image by the present flow and linearises the residual there, a row at a time.

A bicubic sample is a weighted sum of 4 x 4 pixels, its taps. Neighbouring pixels move alike, so
one small window of offsets holds the taps of all the pixels of a vector. Each offset is then a
plain vector load, weighted lane by lane, and nothing is gathered. A vector is one of three kinds:

- Still: no lane moves noticeably, and the interpolant's tangent plane gives the samples.
- Usual: the lanes' displacements lie within two whole pixels, and the window is 5 x 5.
- Torn: the lanes move apart, as at the edge of a moving thing, and the window is as wide as needed.
"""

from typing import NamedTuple

from extractors.flow.cpu.pyramid import Level
from extractors.flow.settings import GRADIENT_FLOOR, KEYS_A
from extractors.simd import (
    LANES,
    Pointer,
    Vector,
    absolute,
    advance,
    all_below,
    floor,
    inline,
    inside_mask,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    maximum,
    minimum,
    splat,
    store,
    subroutine,
)

# The tangent's error grows with the square of the displacement. At most it is like that of moving
# the sample by 2^-14 pixels, which is the spacing of float32 numbers at column 512.
_STILL_PX = 2.0**-7
_USUAL_TAPS = 5
_FAR_PX = 2.0**20  # takes a lane of the padding out of a minimum or a maximum

Samples = tuple[Vector, Vector, Vector]  # I1, and its derivatives across and down


class _Window(NamedTuple):
    """A window says, along one axis, which offsets hold the taps of a vector's samples."""

    displacement: Vector  # of each lane's sample, in pixels
    first_tap: int  # in pixels from each lane
    taps: int


def scratch_floats(height: int, width: int) -> int:
    """Return how much scratch `warp_row` needs: the weights of a window over the whole image."""
    return (height + width + 3 * LANES) * LANES


@subroutine
def warp_row(level: Level, y: int, unit_px: float, tau: float, scratch: Pointer) -> None:
    """Linearise the residual in row `y` around the present flow, which counts in `unit_px`.

    As one loop, the processor would wait on a long chain from a displacement to a division.
    """
    start = y * level.stride
    for x in range(0, level.width, LANES):
        u_px, v_px = unit_px * load(level.u, start + x), unit_px * load(level.v, start + x)
        warped, gx, gy = _sample(level, x, y, u_px, v_px, scratch)
        store(level.rho_0, start + x, warped)
        store(level.gx, start + x, gx)
        store(level.gy, start + x, gy)

    for at in range(start, start + level.width, LANES):
        gx, gy = load(level.gx, at), load(level.gy, at)
        rho = load(level.rho_0, at) - load(level.first, at)
        store(level.rho_0, at, rho - gx * load(level.u, at) - gy * load(level.v, at))
        squared_gradient = maximum(gx * gx + gy * gy, GRADIENT_FLOOR * unit_px * unit_px)
        store(level.step_per_rho, at, 1 / tau / squared_gradient)

    # The padding takes no step, and so gets no flow.
    last_x = (level.width - 1) // LANES * LANES
    steps = advance(level.step_per_rho, start + last_x)
    store(steps, 0, load(steps, 0) * inside_mask(level.width, last_x))


@inline
def _sample(level: Level, x: int, y: int, u_px: Vector, v_px: Vector, weights: Pointer) -> Samples:
    """Sample I1 and its gradient where the flow takes the vector at (x, y).

    `weights` is scratch.
    """
    at, columns = y * level.stride + x, x + lane_numbers()
    dx, dy = (columns + u_px) - columns, (y + v_px) - y  # places are float32, as in OpenCV
    reach_px = maximum(absolute(dx), absolute(dy))
    if all_below(reach_px, _STILL_PX):
        return (
            _on_tangent(advance(level.second, at), level.stride, dx, dy),
            _on_tangent(advance(level.second_dx, at), level.stride, dx, dy),
            _on_tangent(advance(level.second_dy, at), level.stride, dx, dy),
        )

    if all_below(reach_px, 1):  # as nearly everywhere under a fixed camera
        across, down = _Window(dx, -2, _USUAL_TAPS), _Window(dy, -2, _USUAL_TAPS)
    else:
        inside = inside_mask(level.width, x)
        across = _find_window(columns, dx, level.width, inside)
        down = _find_window(splat(y), dy, level.height, inside)
    corner = at + down.first_tap * level.stride + across.first_tap
    if max(across.taps, down.taps) <= _USUAL_TAPS:  # constant counts let LLVM unroll the loops
        _weigh_usual_taps(across, weights)
        _weigh_usual_taps(down, advance(weights, _USUAL_TAPS * LANES))
        return _convolve(level, corner, _USUAL_TAPS, _USUAL_TAPS, weights)
    _weigh_any_taps(across, weights)
    _weigh_any_taps(down, advance(weights, across.taps * LANES))
    return _convolve(level, corner, across.taps, down.taps, weights)


@inline
def _on_tangent(pixels: Pointer, stride: int, dx: Vector, dy: Vector) -> Vector:
    """Follow the interpolant's slope at a pixel, which is -a times its neighbours' difference."""
    across = load(pixels, 1) - load(pixels, -1)
    down = load(pixels, stride) - load(pixels, -stride)
    return load(pixels, 0) - KEYS_A * (dx * across + dy * down)


@inline
def _find_window(position: Vector, displacement: Vector, size: int, inside: Vector) -> _Window:
    """Return the window that holds the taps of all the lanes inside the image, along one axis."""
    # Two pixels outside the image a sample is zero, as it is anywhere further out.
    displacement = minimum(maximum(displacement, -2 - position), size + 1 - position)
    whole_px = floor(displacement)
    ignored = (1 - inside) * _FAR_PX
    first_tap = int(lane_min(whole_px + ignored)) - 1
    return _Window(displacement, first_tap, int(lane_max(whole_px - ignored)) + 3 - first_tap)


@inline
def _weigh_usual_taps(window: _Window, weights: Pointer) -> None:
    """Store the weights of a window of five taps, of which a lane uses the first or last four."""
    whole_px = floor(window.displacement)
    uses_last = whole_px - (window.first_tap + 1)  # 1 or 0
    uses_first = 1 - uses_last
    t = window.displacement - whole_px  # where the sample lies between the lane's middle two taps
    s = 1 - t
    w0, w1, w2, w3 = _outer_weight(t), _inner_weight(t), _inner_weight(s), _outer_weight(s)
    store(weights, 0, uses_first * w0)
    store(weights, LANES, uses_first * w1 + uses_last * w0)
    store(weights, 2 * LANES, uses_first * w2 + uses_last * w1)
    store(weights, 3 * LANES, uses_first * w3 + uses_last * w2)
    store(weights, 4 * LANES, uses_last * w3)


@inline
def _weigh_any_taps(window: _Window, weights: Pointer) -> None:
    """Store the weights of a window's taps. Of the kernel's two cubics, the lesser one holds."""
    for tap in range(window.taps):
        distance = minimum(absolute(window.displacement - (window.first_tap + tap)), 2)
        store(weights, tap * LANES, minimum(_inner_weight(distance), _outer_weight(distance - 1)))


@inline
def _inner_weight(t: Vector) -> Vector:
    """Return Keys's cubic convolution kernel at a distance of t pixels, for t up to 1."""
    return ((KEYS_A + 2) * t - (KEYS_A + 3)) * t * t + 1


@inline
def _outer_weight(t: Vector) -> Vector:
    """Return Keys's cubic convolution kernel at a distance of 1 + t pixels, for t up to 1."""
    return KEYS_A * t * (1 - t) * (1 - t)


@inline
def _convolve(level: Level, corner: int, columns: int, rows: int, weights: Pointer) -> Samples:
    """Return the weighted sums of I1 and its two derivatives over a window at offset `corner`.

    `weights` holds a vector for each of the window's columns, and then one for each of its rows.
    """
    value = gx = gy = splat(0)
    for row in range(rows):
        row_value = row_gx = row_gy = splat(0)
        for column in range(columns):
            weight, at = load(weights, column * LANES), corner + row * level.stride + column
            row_value = row_value + weight * load(level.second, at)
            row_gx = row_gx + weight * load(level.second_dx, at)
            row_gy = row_gy + weight * load(level.second_dy, at)
        weight = load(weights, (columns + row) * LANES)
        value = value + weight * row_value
        gx = gx + weight * row_gx
        gy = gy + weight * row_gy
    return value, gx, gy
