"""The TV-L1 solver, 16 pixels at a time.

It minimises  sum |grad u| + |grad v| + lambda |I1(x + (u, v)) - I0(x)|  by the dual scheme of
Zach, Pock and Bischof. Each warp linearises I1 around the present flow; primal steps on the flow
(u, v) then alternate with dual steps on the fields p (for u) and q (for v).

An iteration here is the dual step that the previous one owes, then the primal step. That is the
usual sequence, cut at another point. Cut here, a row needs old flow only from below, and new
dual values only from above, so one sweep updates everything in place. A row's warp, dual step and
primal step follow each other while it is in cache.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from extractors.flow.cpu import pyramid
from extractors.flow.cpu.pyramid import GX, GY, OFFSET, PLANES, PX, PY, QX, QY, Image, Table, U, V
from extractors.flow.cpu.simd import (
    LANES,
    Floats,
    Vector,
    before,
    flush_subnormals,
    inline,
    load,
    maximum,
    minimum,
    one_left,
    one_right,
    splat,
    sqrt,
    store,
    total,
)
from extractors.flow.cpu.warp import warp_row
from extractors.flow.settings import GRADIENT_FLOOR

_NEXT = PLANES * LANES  # floats from a vector to the one on its right


@inline
def _dual_step(
    row: Floats, flow_at: int, dual_at: int, down: int, rate_x: Vector, rate_y: float
) -> None:
    """Move one dual field along its flow component's forward differences, within the unit disc."""
    here = load(row, flow_at)
    dx = rate_x * (one_right(here, load(row, flow_at + _NEXT)) - here)
    dy = rate_y * (load(row, flow_at + down) - here)
    shrink = 1 / (1 + sqrt(dx * dx + dy * dy))
    store(row, dual_at, (load(row, dual_at) + dx) * shrink)
    store(row, dual_at + LANES, (load(row, dual_at + LANES) + dy) * shrink)


@inline
def _dual_row(state: Image, y: int, rate: float) -> None:
    row, last = state.pixels[y * state.row :], state.row - _NEXT
    # The last row and column have no forward difference.
    rate_y = rate if y < state.height - 1 else np.float32(0)
    last_rate_x = rate * before(state.width - 1, last // PLANES)
    for at in range(0, state.row, _NEXT):
        rate_x = last_rate_x if at == last else splat(rate)
        _dual_step(row, at + U, at + PX, state.row, rate_x, rate_y)
        _dual_step(row, at + V, at + QX, state.row, rate_x, rate_y)


@inline
def _primal_row(state: Image, y: int, reach: float, theta: float) -> Vector:
    """Move the flow towards matching brightness, then smooth it. Returns the squared change."""
    row, down = state.pixels[y * state.row :], state.row
    change = left_px = left_qx = splat(0)
    for at in range(0, down, _NEXT):
        u, v, gx, gy = load(row, at + U), load(row, at + V), load(row, at + GX), load(row, at + GY)
        rho = load(row, at + OFFSET) + gx * u + gy * v
        # The three cases of the thresholding step are one clamp.
        step = minimum(maximum(rho / maximum(gx * gx + gy * gy, GRADIENT_FLOOR), -reach), reach)
        px, qx = load(row, at + PX), load(row, at + QX)
        div_p = px - one_left(left_px, px) + (load(row, at + PY) - load(row, at + PY - down))
        div_q = qx - one_left(left_qx, qx) + (load(row, at + QY) - load(row, at + QY - down))
        du, dv = theta * div_p - step * gx, theta * div_q - step * gy
        store(row, at + U, u + du)
        store(row, at + V, v + dv)
        change, left_px, left_qx = change + (du * du + dv * dv), px, qx
    return change


@inline
def _start_level(memory: Floats, table: Table, index: int, growth: float, scratch: Floats) -> None:
    """Zero the dual fields, and take the flow from the coarser level, if there is one."""
    state = pyramid.state_image(memory, table[index], U)
    for at in range(0, state.height * state.row, _NEXT):
        for plane in range(U, QY + 1, LANES):
            store(state.pixels, at + plane, splat(0))
    if index + 1 < len(table):
        for plane in (U, V):
            coarse = pyramid.state_image(memory, table[index + 1], plane)
            fine = pyramid.state_image(memory, table[index], plane)
            ratio_y, ratio_x = coarse.height / fine.height, coarse.width / fine.width
            pyramid.resize(coarse, fine, ratio_y, ratio_x, growth, scratch)


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def solve(
    first_frame: NDArray[np.uint8],
    second_frame: NDArray[np.uint8],
    memory: Floats,
    table: Table,
    scratch: Floats,
    lambda_: float,
    theta: float,
    tau: float,
    epsilon: float,
    scale_step: float,
    warps: int,
    max_iterations: int,
) -> None:
    """Leave the flow between two (H, W) frames in the finest level's state, allocating nothing."""
    flush_subnormals()  # so it is for threads of our own to call
    reach, growth = np.float32(lambda_ * theta), 1 / scale_step
    first, second = pyramid.first_image(memory, table[0]), pyramid.second_image(memory, table[0])
    pyramid.fill(first, first_frame)
    pyramid.fill(second, second_frame)
    for level in table[1:]:
        finer = first, second
        first, second = pyramid.first_image(memory, level), pyramid.second_image(memory, level)
        pyramid.resize(finer[0], first, growth, growth, 1.0, scratch)
        pyramid.resize(finer[1], second, growth, growth, 1.0, scratch)

    for index in range(len(table) - 1, -1, -1):
        level = table[index]
        first, second = pyramid.first_image(memory, level), pyramid.second_image(memory, level)
        state = pyramid.state_image(memory, level, U)
        pyramid.add_gradients(second)
        _start_level(memory, table, index, growth, scratch)
        rate = np.float32(0)  # a level's first iteration owes no dual step
        for _ in range(warps):
            for iteration in range(max_iterations):
                change = splat(0)
                for y in range(state.height):
                    if iteration == 0:
                        warp_row(state, first, second, y, scratch)
                    _dual_row(state, y, rate)
                    change = change + _primal_row(state, y, reach, np.float32(theta))
                rate = np.float32(tau / theta)
                if total(change) <= epsilon * epsilon * state.height * state.width:
                    break
