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
(u1, u2) for our (u, v), and (p1, p2) for our (p, q). We store p and q divided by tau / theta, which
saves step 4 its multiplications by that, and makes the factor of step 3 tau.

An iteration here is step 4 of the previous one, and then steps 2 and 3. That is the usual
sequence, cut at another point. Cut here, a row needs old flow only from below, and new dual values
only from above, so one sweep updates everything in place. A row's steps follow each other while
it is in cache.

Numba's cache watches only this file. After changing a module that is inlined here, touch this one.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extractors.flow.cpu import pyramid
from extractors.flow.cpu.pyramid import Layout, Level
from extractors.flow.cpu.warp import warp_row
from extractors.simd import (
    LANES,
    Floats,
    Pointer,
    Vector,
    advance,
    flush_subnormals,
    inline,
    inside_mask,
    lane_sum,
    load,
    maximum,
    minimum,
    splat,
    store,
    subroutine,
    twice_length,
)


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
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
    _build_pyramids(first_frame, second_frame, memory, layout, upscale, spare)

    for index in range(len(layout) - 1, -1, -1):
        level = _start_level(memory, layout, index, upscale, spare)
        settled = epsilon * epsilon * level.height * level.width
        for warp in range(warps):
            for iteration in range(max_iterations):
                squared_change = splat(0)
                for y in range(level.height):
                    if iteration == 0:
                        warp_row(level, y, tau, spare)
                    if warp > 0 or iteration > 0:  # a level's first iteration follows no other
                        _dual_row(level, y, theta / tau)
                    row_change = _primal_row(level, y, lambda_ * theta / tau, tau)
                    squared_change = squared_change + row_change
                if tau * tau * lane_sum(squared_change) <= settled:
                    break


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
    """Return a level with I1's gradient, zero dual fields, and the flow of the coarser level."""
    level = pyramid.level_at(memory, layout, index)
    pyramid.add_gradients(level)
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
    """Apply thresholding and the primal update to a row, and return the sum of squared changes.

    Steps and changes count in units of tau, so `step_limit` is lambda theta / tau.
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
def _dual_row(level: Level, y: int, theta_per_tau: float) -> None:
    """Apply the dual update to p and q in a row."""
    # The last row and the last column have no forward difference.
    down = level.stride if y < level.height - 1 else 0
    last_x = (level.width - 1) // LANES * LANES
    start = y * level.stride
    for at in range(start, start + last_x, LANES):
        _dual_update(level, at, splat(1), down, theta_per_tau)
    _dual_update(level, start + last_x, inside_mask(level.width - 1, last_x), down, theta_per_tau)


@inline
def _dual_update(level: Level, at: int, has_right: Vector, down: int, theta_per_tau: float) -> None:
    """Move a vector of each dual field along its flow component's gradient, and shrink it.

    `has_right` is 1 or 0 in each lane, and `down` is the offset of the row below.
    """
    for flow, dual_x, dual_y in ((level.u, level.px, level.py), (level.v, level.qx, level.qy)):
        dx = has_right * (load(flow, at + 1) - load(flow, at))
        dy = load(flow, at + down) - load(flow, at)
        # This is 1 / (1 + (tau / theta) |grad|).
        shrink = 2 * theta_per_tau / (2 * theta_per_tau + twice_length(dx, dy))
        moved_x, moved_y = load(dual_x, at) + dx, load(dual_y, at) + dy
        store(dual_x, at, moved_x * shrink)
        store(dual_y, at, moved_y * shrink)
