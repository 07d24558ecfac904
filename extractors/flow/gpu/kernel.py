"""All of TV-L1 in one Triton kernel. A launch takes every pair of a batch one iteration further.

Each pair keeps its own place in the schedule (level, warp, iteration) on the device. So every
launch is the same launch, which a CUDA graph can repeat, and no pair waits for another.

An iteration here is the dual step that the previous one owes, then the primal step. That is the
usual sequence, cut at another point. Cut here, a pixel needs only *old* values of its neighbours,
and only its own linearisation, so changing level, warping and both steps fuse into one pass.

A pair's pixels are shared among programs, in strips. A launch reads one copy of all that changes
and writes the other, so programs never wait for each other. Each leaves its strip's change, and
in the next launch all of them add those up in the same order and reach the same decision.

Planes are flat, row after row, and `plane` floats apart.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from extractors.flow import settings

Block: TypeAlias = tl.tensor  # a number, a pointer, or one of either for each pixel of a tile

# Planes of the state: the flow, and the dual fields of its two components.
STATE_PLANES = tl.constexpr(6)  # u, v, px, py, qx, qy
# The residual, linearised at the last warp, is offset + gx u + gy v.
LINEAR_PLANES = tl.constexpr(3)  # gx, gy, offset
TEXTURE_PLANES = tl.constexpr(3)  # image, d/dx, d/dy
MAX_STRIPS = tl.constexpr(256)

_KEYS_A = tl.constexpr(settings.KEYS_A)
_GRADIENT_FLOOR = tl.constexpr(settings.GRADIENT_FLOOR)


@triton.jit
def _taps(place: Block, size: Block, coarse_size: Block) -> tuple[Block, Block, Block]:
    """The two coarse rows or columns around a fine one, and the second's share."""
    source = (place.to(tl.float32) + 0.5) * (coarse_size.to(tl.float32) / size) - 0.5
    source = tl.maximum(source, 0.0)
    low = source.to(tl.int32)
    return low, tl.minimum(low + 1, coarse_size - 1), source - low.to(tl.float32)


@triton.jit
def _bilinear(
    above: Block, below: Block, left: Block, right: Block, across: Block, down: Block, mask: Block
) -> Block:
    upper = tl.load(above + left, mask, 0.0) * (1 - across)
    upper += tl.load(above + right, mask, 0.0) * across
    lower = tl.load(below + left, mask, 0.0) * (1 - across)
    lower += tl.load(below + right, mask, 0.0) * across
    return upper * (1 - down) + lower * down


@triton.jit
def _upsample(
    state: Block, plane: tl.constexpr, level: Block, x: Block, y: Block, mask: Block
) -> tuple[Block, Block]:
    """The flow that the coarser level left in `state`. `level` points into the level table."""
    coarse_width = tl.load(level + 4)
    top, bottom, down = _taps(y, tl.load(level), tl.load(level + 3))
    left, right, across = _taps(x, tl.load(level + 1), coarse_width)
    above, below = state + top * coarse_width, state + bottom * coarse_width
    u = _bilinear(above, below, left, right, across, down, mask)
    v = _bilinear(above + plane, below + plane, left, right, across, down, mask)
    return u, v


@triton.jit
def _cubic(distance: Block) -> Block:
    """The weight of a tap at most two pixels away."""
    d = tl.abs(distance)
    near = ((_KEYS_A + 2) * d - (_KEYS_A + 3)) * d * d + 1
    return tl.where(d <= 1, near, _KEYS_A * (d - 1) * (2 - d) * (2 - d))


@triton.jit
def _sample(
    texture: Block, plane: Block, height: Block, width: Block, x: Block, y: Block, mask: Block
) -> tuple[Block, Block, Block]:
    """The image and its gradient at (x, y), bicubically. Taps outside the image are zero."""
    x = tl.minimum(tl.maximum(x, -3.0), width + 1.0)
    y = tl.minimum(tl.maximum(y, -3.0), height + 1.0)
    left, top = tl.floor(x).to(tl.int32) - 1, tl.floor(y).to(tl.int32) - 1
    value, gx, gy = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
    # A real loop: unrolled, this rare branch would set the register count of the whole kernel.
    for down in tl.range(4, loop_unroll_factor=1):
        row = top + down
        row_weight = _cubic(y - row.to(tl.float32))
        for across in tl.static_range(4):
            column = left + across
            weight = row_weight * _cubic(x - column.to(tl.float32))
            inside = mask & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            texel = texture + (row * width + column)
            value += weight * tl.load(texel, inside, 0.0)
            gx += weight * tl.load(texel + plane, inside, 0.0)
            gy += weight * tl.load(texel + 2 * plane, inside, 0.0)
    return value, gx, gy


@triton.jit
def _project(px: Block, py: Block, dx: Block, dy: Block) -> tuple[Block, Block]:
    """Move a dual field by (dx, dy), within the unit disc."""
    shrink = 1 / (1 + tl.sqrt(dx * dx + dy * dy))
    return (px + dx) * shrink, (py + dy) * shrink


@triton.jit
def _dual_step(
    flow: Block,
    dual: Block,
    plane: tl.constexpr,
    width: Block,
    rate: Block,
    mask: Block,
    has_left: Block,
    has_right: Block,
    has_above: Block,
    has_below: Block,
) -> tuple[Block, Block, Block, Block]:
    """One flow component, its new dual field, and that field's divergence.

    The divergence needs the new field to the left and above too. Computing those again is cheaper
    than a second pass through memory, since the extra loads come from cache.
    """
    here = tl.load(flow, mask, 0.0)
    left, above = tl.load(flow - 1, has_left, 0.0), tl.load(flow - width, has_above, 0.0)
    # The last column and row have no forward difference.
    rate_x, rate_y = tl.where(has_right, rate, 0.0), tl.where(has_below, rate, 0.0)
    px, py = _project(
        tl.load(dual, mask, 0.0),
        tl.load(dual + plane, mask, 0.0),
        rate_x * (tl.load(flow + 1, has_right, 0.0) - here),
        rate_y * (tl.load(flow + width, has_below, 0.0) - here),
    )
    px_left, _ = _project(
        tl.load(dual - 1, has_left, 0.0),
        0.0,
        rate * (here - left),
        rate_y * (tl.load(flow + width - 1, has_left & has_below, 0.0) - left),
    )
    _, py_above = _project(
        0.0,
        tl.load(dual - width + plane, has_above, 0.0),
        rate_x * (tl.load(flow - width + 1, has_above & has_right, 0.0) - above),
        rate * (here - above),
    )
    divergence = (px - tl.where(has_left, px_left, 0.0)) + (py - tl.where(has_above, py_above, 0.0))
    return here, px, py, divergence


@triton.jit
def _decide(
    place: Block,
    changes: Block,
    levels: Block,
    epsilon_squared: Block,
    warps: Block,
    max_iterations: Block,
) -> tuple[Block, Block, Block]:
    """The stopping rule: this launch's level, warp and iteration. Level -1 means finished."""
    level, warp, iteration = tl.load(place), tl.load(place + 1), tl.load(place + 2)
    if (level >= 0) & (iteration > 0):
        strips = tl.arange(0, MAX_STRIPS)
        change = tl.sum(tl.load(changes + strips, strips < tl.num_programs(0), 0.0))
        pixels = tl.load(levels + 3 * level) * tl.load(levels + 3 * level + 1)
        if (change <= epsilon_squared * pixels.to(tl.float32)) | (iteration == max_iterations):
            iteration = 0
            warp += 1
            if warp == warps:
                warp = 0
                level -= 1
    return level, warp, iteration


# One build serves every setting, and every size with the same `plane`.
@triton.jit(do_not_specialize=["texture_plane", "level_count", "warps", "max_iterations"])
def advance(
    old_state: Block,  # (pairs, STATE_PLANES, plane)
    new_state: Block,
    old_place: Block,  # (pairs, 3): level, warp, and iterations done in that warp
    new_place: Block,
    old_changes: Block,  # (pairs, MAX_STRIPS): each strip's squared change of the flow
    new_changes: Block,
    linear: Block,  # (pairs, LINEAR_PLANES, plane)
    iterations: Block,  # (pairs, level_count): counts
    textures: Block,  # (frames, TEXTURE_PLANES, texture_plane), a plane holding every level
    firsts: Block,  # (pairs,): each one's first frame; its second is the next
    levels: Block,  # (level_count, 3): height, width and start in a texture plane; finest first
    texture_plane: Block,
    level_count: Block,
    warps: Block,
    max_iterations: Block,
    epsilon_squared: Block,
    reach: Block,  # lambda * theta
    theta: Block,
    rate: Block,  # tau / theta
    growth: Block,  # 1 / scale_step
    plane: tl.constexpr,  # a constant, so that one address serves all of a pixel's planes
    tile_px: tl.constexpr,
) -> None:
    """The grid is (strips, pairs)."""
    strip, pair = tl.program_id(0), tl.program_id(1).to(tl.int64)
    level, warp, iteration = _decide(
        old_place + 3 * pair,
        old_changes + MAX_STRIPS * pair,
        levels,
        epsilon_squared,
        warps,
        max_iterations,
    )
    if strip == 0:
        tl.store(new_place + 3 * pair, level)
        tl.store(new_place + 3 * pair + 1, warp)
        tl.store(new_place + 3 * pair + 2, iteration + 1)
        if level >= 0:
            tl.atomic_add(iterations + pair * level_count + level, 1, sem="relaxed")
    if level < 0:
        return

    entry = levels + 3 * level
    height, width = tl.load(entry), tl.load(entry + 1)
    pixels = height * width
    old_state += pair * STATE_PLANES * plane
    new_state += pair * STATE_PLANES * plane
    linear += pair * LINEAR_PLANES * plane
    first = textures + tl.load(firsts + pair) * TEXTURE_PLANES * texture_plane + tl.load(entry + 2)
    second = first + TEXTURE_PLANES * texture_plane

    strip_px = tl.cdiv(pixels, tl.num_programs(0) * tile_px) * tile_px
    change = tl.zeros((tile_px,), tl.float32)
    for start in range(strip * strip_px, tl.minimum((strip + 1) * strip_px, pixels), tile_px):
        at = start + tl.arange(0, tile_px)
        mask = at < pixels
        x, y = at % width, at // width
        # Asked for before the branches, so that all of a pixel's loads are in flight together.
        gx = tl.load(linear + at, mask & (iteration > 0), 0.0)
        gy = tl.load(linear + at + plane, mask & (iteration > 0), 0.0)
        offset = tl.load(linear + at + 2 * plane, mask & (iteration > 0), 0.0)

        if (warp == 0) & (iteration == 0):  # a level starts from the coarser flow, and no dual
            zero = tl.zeros((tile_px,), tl.float32)
            u, v, px, py, qx, qy, div_p, div_q = zero, zero, zero, zero, zero, zero, zero, zero
            if level < level_count - 1:
                u, v = _upsample(old_state, plane, entry, x, y, mask)
                u, v = u * growth, v * growth
        else:
            old = old_state + at
            left, right = mask & (x > 0), mask & (x < width - 1)
            above, below = mask & (y > 0), y < height - 1
            u, px, py, div_p = _dual_step(
                old, old + 2 * plane, plane, width, rate, mask, left, right, above, below
            )
            v, qx, qy, div_q = _dual_step(
                old + plane, old + 4 * plane, plane, width, rate, mask, left, right, above, below
            )

        if iteration == 0:  # a warp starts by linearising the second image around the flow
            value, gx, gy = _sample(second, texture_plane, height, width, x + u, y + v, mask)
            offset = value - gx * u - gy * v - tl.load(first + at, mask, 0.0)
            tl.store(linear + at, gx, mask)
            tl.store(linear + at + plane, gy, mask)
            tl.store(linear + at + 2 * plane, offset, mask)

        # The three cases of the thresholding step are one clamp.
        step = (offset + gx * u + gy * v) / tl.maximum(gx * gx + gy * gy, _GRADIENT_FLOOR)
        step = tl.minimum(tl.maximum(step, -reach), reach)
        du, dv = theta * div_p - step * gx, theta * div_q - step * gy
        change += tl.where(mask, du * du + dv * dv, 0.0)

        new = new_state + at
        tl.store(new, u + du, mask)
        tl.store(new + plane, v + dv, mask)
        tl.store(new + 2 * plane, px, mask)
        tl.store(new + 3 * plane, py, mask)
        tl.store(new + 4 * plane, qx, mask)
        tl.store(new + 5 * plane, qy, mask)
    tl.store(new_changes + MAX_STRIPS * pair + strip, tl.sum(change))
