"""The TV-L1 solver for one pyramid level, 16 pixels at a time.

It minimises  sum |grad u| + |grad v| + lambda |I1(x + (u, v)) - I0(x)|  by the dual scheme of
Zach, Pock and Bischof. Each warp linearises I1 around the present flow; each iteration then takes
a primal step on the flow (u, v) and a dual step on the fields p (for u) and q (for v).

All fields share one flat buffer, laid out as (row, plane, column), so that an iteration is a
single forward sweep through memory. A plane's row is `pitch` floats long, and ends in at least one
vector of zeros. There is a row of zeros above the image and one below. Those zeros are the
boundary conditions: no loop has a case for an edge.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extractors.flow.simd import (
    LANES,
    floor,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    total,
    transpose,
)

Floats = NDArray[np.float32]
Vector = Any  # simd's 16 floats, which exist only in compiled code

# Planes of the state. (GX, GY) is the warped gradient of I1, and OFFSET the constant of the
# linearised residual: rho = OFFSET + GX u + GY v.
GX, GY, OFFSET, U, V, PX, PY, QX, QY = range(9)
PLANES = 9

# The texture holds (I1, dI1/dx, dI1/dy, unused) for each pixel, so the four horizontal taps of a
# bicubic sample are one vector. Its border is zero, and wide enough for a sample wholly outside.
TEXEL = 4
BORDER = 4

# Scratch space for one vector of samples: a 16 x 16 tile, then these. SCRATCH is floats a pixel.
_WEIGHTS_Y, _FRACTION_X, _TAP_X, _TAP_Y = 16 * LANES, 20 * LANES, 21 * LANES, 22 * LANES
SCRATCH = 23

_KEYS_A = -0.75  # OpenCV's bicubic kernel
_GRADIENT_FLOOR = float(np.finfo(np.float32).eps)

# Helpers take no reference counts (_nrt), which would cost an atomic operation for each call.
_inline = njit(forceinline=True, error_model="numpy", _nrt=False)


@_inline
def _fill_texture(image: Floats, texture: Floats) -> None:
    """Interleave the image with its central differences, replicating edges."""
    height, width = image.shape
    half, last = np.float32(0.5), width - 1
    for y in range(height):
        above, here, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
        texels = texture[((y + BORDER) * (width + 2 * BORDER) + BORDER) * TEXEL :]
        for x in range(last - 1):  # the inner columns, in a loop that vectorises
            texels[TEXEL * (x + 1)] = here[x + 1]
            texels[TEXEL * (x + 1) + 1] = half * (here[x + 2] - here[x])
            texels[TEXEL * (x + 1) + 2] = half * (below[x + 1] - above[x + 1])
            texels[TEXEL * (x + 1) + 3] = 0
        for x in (0, last):
            texels[TEXEL * x] = here[x]
            texels[TEXEL * x + 1] = half * (here[min(x + 1, last)] - here[max(x - 1, 0)])
            texels[TEXEL * x + 2] = half * (below[x] - above[x])


@_inline
def _cubic_weights(t: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Weights of the taps at -1, 0, 1 and 2 for a sample at t, between 0 and 1."""
    s = 1 - t
    return (
        _KEYS_A * t * s * s,
        ((_KEYS_A + 2) * t - (_KEYS_A + 3)) * t * t + 1,
        ((_KEYS_A + 2) * s - (_KEYS_A + 3)) * s * s + 1,
        _KEYS_A * s * t * t,
    )


@_inline
def _locate(scratch: Floats, at: int, height: int, width: int, x: Vector, y: Vector) -> None:
    """Note the top-left taps and the weights of bicubic samples at 16 positions."""
    x = minimum(maximum(x, 1 - BORDER), width + BORDER - 3)
    y = minimum(maximum(y, 1 - BORDER), height + BORDER - 3)
    left, top = floor(x), floor(y)
    store(scratch, at + _TAP_X, left + (BORDER - 1))
    store(scratch, at + _TAP_Y, top + (BORDER - 1))
    store(scratch, at + _FRACTION_X, x - left)
    vertical = _cubic_weights(y - top)
    for tap in range(4):
        store(scratch, at + _WEIGHTS_Y + tap * LANES, vertical[tap])


@_inline
def _blend_down(scratch: Floats, at: int, texture: Floats, width: int) -> None:
    """A pixel at a time, with no gather: its vector is (4 horizontal taps) x (4 channels)."""
    row = (width + 2 * BORDER) * TEXEL
    own = scratch[at:]  # indices that are plainly positive spare Numba's test for negative ones
    for lane in range(LANES):
        corner = int(own[_TAP_Y + lane]) * row + int(own[_TAP_X + lane]) * TEXEL
        blend = own[_WEIGHTS_Y + lane] * load(texture, corner)
        for tap in range(1, 4):
            blend = blend + own[_WEIGHTS_Y + tap * LANES + lane] * load(texture, corner + tap * row)
        store(own, lane * LANES, blend)


@_inline
def _blend_across(scratch: Floats, at: int) -> tuple[Vector, Vector, Vector]:
    """All 16 pixels at once: transposed, each vector is one channel of one tap."""
    transpose(scratch, at)
    horizontal = _cubic_weights(load(scratch, at + _FRACTION_X))
    value = gx = gy = splat(0)
    for tap in range(4):
        texel = at + tap * TEXEL * LANES
        value = value + horizontal[tap] * load(scratch, texel)
        gx = gx + horizontal[tap] * load(scratch, texel + LANES)
        gy = gy + horizontal[tap] * load(scratch, texel + 2 * LANES)
    return value, gx, gy


@_inline
def _before(limit: int, column: Vector) -> Vector:
    """1 in the lanes whose column is less than the limit, else 0."""
    return minimum(maximum(limit - column, 0), 1)


@_inline
def _warp(
    state: Floats,
    first: Floats,
    texture: Floats,
    columns: Floats,
    scratch: Floats,
    height: int,
    width: int,
) -> None:
    """Linearise the second image around the present flow.

    Each of a row's three passes is a short loop, so the processor overlaps many of its turns. As
    one loop, it would wait on a long chain from a position to its sample.
    """
    pitch = columns.size
    for y in range(height):
        row = (y + 1) * PLANES * pitch
        for x in range(0, width, LANES):
            u, v = load(state, row + x + U * pitch), load(state, row + x + V * pitch)
            _locate(scratch, x * SCRATCH, height, width, load(columns, x) + u, y + v)
        for x in range(0, width, LANES):
            _blend_down(scratch, x * SCRATCH, texture, width)
        for x in range(0, width, LANES):
            at = row + x
            u, v = load(state, at + U * pitch), load(state, at + V * pitch)
            value, gx, gy = _blend_across(scratch, x * SCRATCH)
            inside = _before(width, load(columns, x))  # no gradient, so no flow, in the padding
            store(state, at + GX * pitch, gx * inside)
            store(state, at + GY * pitch, gy * inside)
            store(state, at + OFFSET * pitch, value - gx * u - gy * v - load(first, y * pitch + x))


@_inline
def _divergence(state: Floats, at: int, pitch: int) -> Vector:
    """Backward differences of the dual field whose x component is at `at`."""
    along = load(state, at) - load(state, at - 1)
    return along + (load(state, at + pitch) - load(state, at + pitch - PLANES * pitch))


@_inline
def _primal_step(state: Floats, at: int, pitch: int, reach: float, theta: float) -> Vector:
    """Move the flow towards matching brightness, then smooth it. Returns the squared change."""
    gx, gy = load(state, at + GX * pitch), load(state, at + GY * pitch)
    u, v = load(state, at + U * pitch), load(state, at + V * pitch)
    rho = load(state, at + OFFSET * pitch) + gx * u + gy * v
    # The three cases of the thresholding step are one clamp.
    step = minimum(maximum(rho / maximum(gx * gx + gy * gy, _GRADIENT_FLOOR), -reach), reach)
    du = theta * _divergence(state, at + PX * pitch, pitch) - step * gx
    dv = theta * _divergence(state, at + QX * pitch, pitch) - step * gy
    store(state, at + U * pitch, u + du)
    store(state, at + V * pitch, v + dv)
    return du * du + dv * dv


@_inline
def _dual_step(
    state: Floats, flow_at: int, dual_at: int, pitch: int, rate_x: Vector, rate_y: float
) -> None:
    """Move one dual field along its flow component's forward differences, within the unit disc."""
    here = load(state, flow_at)
    dx = rate_x * (load(state, flow_at + 1) - here)
    dy = rate_y * (load(state, flow_at + PLANES * pitch) - here)
    shrink = 1 / (1 + sqrt(dx * dx + dy * dy))
    store(state, dual_at, (load(state, dual_at) + dx) * shrink)
    store(state, dual_at + pitch, (load(state, dual_at + pitch) + dy) * shrink)


@_inline
def _dual_steps(state: Floats, at: int, pitch: int, rate_x: Vector, rate_y: float) -> None:
    _dual_step(state, at + U * pitch, at + PX * pitch, pitch, rate_x, rate_y)
    _dual_step(state, at + V * pitch, at + QX * pitch, pitch, rate_x, rate_y)


@_inline
def _iterate(
    state: Floats, rates_x: Floats, height: int, width: int, reach: float, theta: float, rate: float
) -> float:
    """One iteration in one sweep. Returns the squared change of the flow, summed over pixels.

    The dual step of a row needs the new flow of the row below, whose primal step needs the old
    dual field of that row. So the dual step trails the primal one by a row, still in cache.
    """
    pitch = rates_x.size
    row = PLANES * pitch
    change = splat(0)
    for x in range(0, width, LANES):
        change = change + _primal_step(state, row + x, pitch, reach, theta)
    for y in range(1, height):
        for x in range(0, width, LANES):
            change = change + _primal_step(state, (y + 1) * row + x, pitch, reach, theta)
            _dual_steps(state, y * row + x, pitch, load(rates_x, x), rate)
    for x in range(0, width, LANES):
        _dual_steps(state, height * row + x, pitch, load(rates_x, x), np.float32(0))
    return total(change)


@njit(cache=True, nogil=True, error_model="numpy")
def solve_level(
    state: Floats,
    first: Floats,
    second: Floats,
    texture: Floats,
    columns: Floats,
    rates_x: Floats,
    scratch: Floats,
    lambda_: float,
    theta: float,
    tau: float,
    epsilon: float,
    warps: int,
    max_iterations: int,
) -> int:
    """Refine the flow in `state` from image `first` to `second`. Returns the iterations taken.

    `second` is (H, W). The other arrays are flat; `tvl1._Level` gives their sizes.
    """
    height, width = second.shape
    reach, rate = np.float32(lambda_ * theta), np.float32(tau / theta)
    for x in range(0, width, LANES):  # the last column has no forward difference
        store(rates_x, x, rate * _before(width - 1, load(columns, x)))
    _fill_texture(second, texture)
    iterations = 0
    for _ in range(warps):
        _warp(state, first, texture, columns, scratch, height, width)
        for _ in range(max_iterations):
            iterations += 1
            change = _iterate(state, rates_x, height, width, reach, np.float32(theta), rate)
            if change <= epsilon * epsilon * height * width:
                break
    return iterations
