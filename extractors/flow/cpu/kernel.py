"""Solves TV-L1 optical flow between two frames I0 and I1, a vector of pixels at a time.

It minimises  sum |grad u| + |grad v| + lambda |I1(x + (u, v)) - I0(x)|  over the flow (u, v), by
the scheme of Zach, Pock and Bischof ("A Duality Based Approach for Realtime TV-L1 Optical Flow",
2007), in the form of Sanchez, Meinhardt-Llopis and Facciolo ("TV-L1 Optical Flow Estimation",
2013), which OpenCV follows. At each level of a pyramid, from coarse to fine:

1. Warping (`warp.warp_row`) samples I1 and its gradient g at x + (u, v), and so linearises the
   residual around the present flow:  rho = rho_0 + g . (u, v).
2. Thresholding (`_primal_row`) minimises the data term at each pixel. It moves the flow by
   -g clamp(rho / |g|^2, -lambda theta, lambda theta),  which gives the papers' auxiliary field.
3. The primal update (also `_primal_row`) adds  theta div p  to u, and  theta div q  to v.
4. The dual update (`_dual_row`) is one step of Chambolle's fixed-point iteration for total
   variation:  p = (p + (tau / theta) grad u) / (1 + (tau / theta) |grad u|),  and so q with v.

Steps 2 to 4 repeat until the flow settles, and then the next warp begins. The papers write
(u1, u2) for our (u, v), and (p1, p2) for our (p, q).

While it is being solved, flow counts in units of 2 theta / tau pixels, and p and q are stored
halved. That takes every multiplication by a parameter out of the costliest step, the fourth:

    u = u + tau (div p - g clamp(rho / (tau |g|^2), -limit, limit))
    p = (p + grad u) / (1 + 2 |grad u|)

Here g is in grey levels a unit, and the limit is lambda tau / (4 theta).

An iteration here is step 4 of the previous one, and then steps 2 and 3. That is the usual
sequence, cut at another point. Cut here, a row needs old flow only from below, and new dual values
only from above, so one sweep updates everything in place. A row's steps follow each other while
it is in cache.

Numba's cache watches only this file. After changing a module used here, delete `__pycache__`.
"""

import numpy as np
from numpy.typing import NDArray

from extractors.compiling import compiled
from extractors.flow.cpu import pyramid
from extractors.flow.cpu.pyramid import Layout, Level
from extractors.flow.cpu.warp import warp_row
from extractors.simd import (
    HAS_ESTIMATES,
    LANES,
    Floats,
    Pointer,
    Vector,
    advance,
    estimate_reciprocal_root,
    flush_subnormals,
    inline,
    inside_mask,
    lane_sum,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    subroutine,
)

_LEAST_SQUARE = 1e-30  # keeps the reciprocal of a square root finite


@compiled(error_model="numpy", _nrt=False)
def solve(
    first_frame: NDArray[np.uint8],
    second_frame: NDArray[np.uint8],
    memory: Floats,
    layout: Layout,
    scratch: Floats,
    lambda_: float,
    theta: float,
    tau: float,
    epsilon: float,
    scale_step: float,
    warps: int,
    max_iterations: int,
) -> None:
    """Compute the flow between two grey frames (H, W), without allocating any memory.

    The result is left in `memory`, where `pyramid.finest_flow` finds it. `layout` is from
    `pyramid.lay_out`, and the numbers are those of `TVL1Settings`. Call it only in threads that
    do nothing else, since it changes the thread's floating-point mode for good.
    """
    flush_subnormals()
    spare, upscale = advance(scratch, 0), 1 / scale_step
    unit_px, step_limit = 2 * theta / tau, lambda_ * tau / (4 * theta)
    _build_pyramids(first_frame, second_frame, memory, layout, upscale, spare)

    for index in range(len(layout) - 1, -1, -1):
        level = _start_level(memory, layout, index, upscale, spare)
        pyramid.add_gradients(level, unit_px)
        settled = (epsilon / (tau * unit_px)) ** 2 * level.height * level.width
        for warp in range(warps):
            for y in range(level.height):
                warp_row(level, y, unit_px, tau, spare)
            for iteration in range(max_iterations):
                squared_change = splat(0)
                for y in range(level.height):
                    if warp > 0 or iteration > 0:  # a level's first iteration follows no other
                        _dual_row(level, y)
                    squared_change = squared_change + _primal_row(level, y, step_limit, tau)
                if lane_sum(squared_change) <= settled:
                    break

    finest = pyramid.level_at(memory, layout, 0)
    for plane in (finest.u, finest.v):
        for at in range(0, finest.height * finest.stride, LANES):
            store(plane, at, unit_px * load(plane, at))


@inline
def _build_pyramids(
    first_frame: NDArray[np.uint8],
    second_frame: NDArray[np.uint8],
    memory: Floats,
    layout: Layout,
    upscale: float,
    scratch: Pointer,
) -> None:
    """Copy both frames into the finest level, and shrink each level into the next."""
    fine = pyramid.level_at(memory, layout, 0)
    pyramid.fill(fine, fine.first, first_frame)
    pyramid.fill(fine, fine.second, second_frame)
    for index in range(1, len(layout)):
        coarse = pyramid.level_at(memory, layout, index)
        images, shrunk = (fine.first, fine.second), (coarse.first, coarse.second)
        pyramid.resize(fine, images, coarse, shrunk, upscale, upscale, 1.0, scratch)
        fine = coarse


@inline
def _start_level(
    memory: Floats, layout: Layout, index: int, upscale: float, scratch: Pointer
) -> Level:
    """Return a level with the coarser level's flow, and zeros in place of its dual fields."""
    level = pyramid.level_at(memory, layout, index)
    for plane in (level.px, level.py, level.qx, level.qy):
        pyramid.clear(level, plane)
    if index == len(layout) - 1:
        pyramid.clear(level, level.u)
        pyramid.clear(level, level.v)
    else:
        coarse = pyramid.level_at(memory, layout, index + 1)
        ratio_y, ratio_x = coarse.height / level.height, coarse.width / level.width
        flow, enlarged = (coarse.u, coarse.v), (level.u, level.v)
        pyramid.resize(coarse, flow, level, enlarged, ratio_y, ratio_x, upscale, scratch)
    return level


@subroutine
def _primal_row(level: Level, y: int, step_limit: float, tau: float) -> Vector:
    """Apply thresholding and the primal update to a row.

    Returns:
        The sums of the squared change of the flow, divided by tau^2, lane by lane.
    """
    squared_du = squared_dv = splat(0)
    for at in range(y * level.stride, y * level.stride + level.width, LANES):
        u, v = load(level.u, at), load(level.v, at)
        gx, gy = load(level.gx, at), load(level.gy, at)

        # The three cases of the papers' thresholding operator are one clamp.
        rho = load(level.rho_0, at) + gx * u + gy * v
        step = minimum(maximum(rho * load(level.step_per_rho, at), -step_limit), step_limit)

        du = _divergence(level.px, level.py, at, level.stride) - step * gx
        dv = _divergence(level.qx, level.qy, at, level.stride) - step * gy
        store(level.u, at, u + tau * du)
        store(level.v, at, v + tau * dv)
        squared_du, squared_dv = squared_du + du * du, squared_dv + dv * dv
    return squared_du + squared_dv


@inline
def _divergence(field_x: Pointer, field_y: Pointer, at: int, stride: int) -> Vector:
    """Return a field's divergence by backward differences, the adjoint of the forward gradient."""
    across = load(field_x, at) - load(field_x, at - 1)
    return across + (load(field_y, at) - load(field_y, at - stride))


@subroutine
def _dual_row(level: Level, y: int) -> None:
    """Apply the dual update to p and q in a row."""
    # The last row and the last column have no forward difference.
    down = level.stride if y < level.height - 1 else 0
    last_x = (level.width - 1) // LANES * LANES
    start = y * level.stride
    for at in range(start, start + last_x, LANES):
        _dual_update(level, at, splat(1), down)
    _dual_update(level, start + last_x, inside_mask(level.width - 1, last_x), down)


@inline
def _dual_update(level: Level, at: int, has_right: Vector, down: int) -> None:
    """Update a vector of p and q. `has_right` is 1 or 0, and `down` is the next row's offset.

    Nothing is stored until both are computed, which lets the compiler interleave the two.
    """
    px, py = _dual_step(level.u, level.px, level.py, at, has_right, down)
    qx, qy = _dual_step(level.v, level.qx, level.qy, at, has_right, down)
    store(level.px, at, px)
    store(level.py, at, py)
    store(level.qx, at, qx)
    store(level.qy, at, qy)


@inline
def _dual_step(
    flow: Pointer, dual_x: Pointer, dual_y: Pointer, at: int, has_right: Vector, down: int
) -> tuple[Vector, Vector]:
    """Return a vector of a dual field, moved along its flow component's gradient and shrunk."""
    dx = has_right * (load(flow, at + 1) - load(flow, at))
    dy = load(flow, at + down) - load(flow, at)
    shrink = _shrinkage(dx * dx + (dy * dy + _LEAST_SQUARE))
    return (load(dual_x, at) + dx) * shrink, (load(dual_y, at) + dy) * shrink


@inline
def _shrinkage(square: Vector) -> Vector:
    """Return 1 / (1 + 2 s), for s the square root of `square`, to float32's precision.

    From an estimate r of 1 / s, one step of Newton's method gives  2 s = s^2 r + 1 / r.  Expanding
    the fraction by r then leaves one division, and no square root.
    """
    if not HAS_ESTIMATES:
        return 1 / (1 + 2 * sqrt(square))
    r = estimate_reciprocal_root(square)
    return r / (r * (1 + square * r) + 1)
