"""Linearises the second image around the present flow, a row at a time.

Neighbours move alike, so one small window of offsets holds the bicubic taps of 16 pixels. Each
offset is then a plain vector load, weighted lane by lane, and nothing is gathered.
"""

from extractors.flow.cpu.pyramid import GX, GY, OFFSET, PLANES, TEXTURE_PLANES, Image, U, V
from extractors.flow.cpu.simd import (
    LANES,
    Floats,
    Vector,
    absolute,
    before,
    floor,
    greatest,
    inline,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    splat,
    store,
)
from extractors.flow.settings import KEYS_A

_USUAL_TAPS = 5  # serve 16 displacements that lie within two whole pixels
_FAR_PX = 2.0**20

# The scratch of a vector has a part for each axis: these, and a vector of weights for each tap.
_FIRST_TAP, _TAP_COUNT, _FROM_FIRST_TAP, _WEIGHTS = 0, 1, LANES, 2 * LANES
_AXIS = _WEIGHTS + _USUAL_TAPS * LANES
SCRATCH_PER_PIXEL = 2 * _AXIS // LANES


@inline
def _cubic(distance: Vector) -> Vector:
    """A tap's weight. The kernel's two cubics cross at 1, and on either side the lesser holds."""
    d = minimum(absolute(distance), 2)
    near = ((KEYS_A + 2) * d - (KEYS_A + 3)) * d * d + 1
    return minimum(near, KEYS_A * (d - 1) * (d - 2) * (d - 2))


@inline
def _find_taps(axis: Floats, place: Vector, flow: Vector, size: int, counted: Vector) -> None:
    """Note the offsets that the counted lanes have taps at, along one axis."""
    displacement = minimum(maximum(place + flow, -2), size + 1) - place
    whole, away = floor(displacement), (1 - counted) * _FAR_PX
    first = least(whole + away) - 1
    axis[_FIRST_TAP], axis[_TAP_COUNT] = first, greatest(whole - away) + 3 - first
    store(axis, _FROM_FIRST_TAP, displacement - first)


@inline
def _weigh_usual_taps(axis: Floats) -> None:
    """A lane has the first four taps or the last four, and t lies between its middle two."""
    distance = load(axis, _FROM_FIRST_TAP)
    late = floor(distance) - 1
    early, t = 1 - late, distance - floor(distance)
    s = 1 - t
    w0, w3 = KEYS_A * t * s * s, KEYS_A * s * t * t
    w1 = ((KEYS_A + 2) * t - (KEYS_A + 3)) * t * t + 1
    w2 = ((KEYS_A + 2) * s - (KEYS_A + 3)) * s * s + 1
    store(axis, _WEIGHTS, early * w0)
    store(axis, _WEIGHTS + LANES, early * w1 + late * w0)
    store(axis, _WEIGHTS + 2 * LANES, early * w2 + late * w1)
    store(axis, _WEIGHTS + 3 * LANES, early * w3 + late * w2)
    store(axis, _WEIGHTS + 4 * LANES, late * w3)


@inline
def _convolve(
    texture: Image, corner: int, across: Floats, columns: int, down: Floats, rows: int
) -> tuple[Vector, Vector, Vector]:
    """The image and its gradient. `across` and `down` hold a vector of weights for each tap."""
    plane = texture.row // TEXTURE_PLANES
    value = gx = gy = splat(0)
    for j in range(rows):
        line = line_gx = line_gy = splat(0)
        for i in range(columns):
            weight, at = load(across, i * LANES), corner + j * texture.row + i
            line = line + weight * load(texture.pixels, at)
            line_gx = line_gx + weight * load(texture.pixels, at + plane)
            line_gy = line_gy + weight * load(texture.pixels, at + 2 * plane)
        weight = load(down, j * LANES)
        value, gx, gy = value + weight * line, gx + weight * line_gx, gy + weight * line_gy
    return value, gx, gy


@inline
def _sample(
    texture: Image, x: int, y: int, across: Floats, down: Floats, spare: Floats
) -> tuple[Vector, Vector, Vector]:
    corner = (y + int(down[_FIRST_TAP])) * texture.row + x + int(across[_FIRST_TAP])
    columns, rows = int(across[_TAP_COUNT]), int(down[_TAP_COUNT])
    if max(columns, rows) <= _USUAL_TAPS:  # constant counts unroll the loops
        return _convolve(
            texture, corner, across[_WEIGHTS:], _USUAL_TAPS, down[_WEIGHTS:], _USUAL_TAPS
        )
    for i in range(columns):  # the edge of a moving thing
        store(spare, i * LANES, _cubic(load(across, _FROM_FIRST_TAP) - i))
    for j in range(rows):
        store(spare, (columns + j) * LANES, _cubic(load(down, _FROM_FIRST_TAP) - j))
    return _convolve(texture, corner, spare, columns, spare[columns * LANES :], rows)


@inline
def warp_row(state: Image, first: Image, second: Image, y: int, scratch: Floats) -> None:
    """Each pass is a short loop, so the processor overlaps many of its turns. As one loop, it
    would wait on a long chain from a displacement to its sample.
    """
    row, width = state.pixels[y * state.row :], state.width
    for x in range(0, width, LANES):
        own, inside = scratch[x * SCRATCH_PER_PIXEL :], before(width, x)
        _find_taps(own, x + lane_numbers(), load(row, x * PLANES + U), width, inside)
        _find_taps(own[_AXIS:], splat(y), load(row, x * PLANES + V), state.height, inside)
    for at in range(0, first.row * SCRATCH_PER_PIXEL, _AXIS):
        _weigh_usual_taps(scratch[at:])
    spare = scratch[first.row * SCRATCH_PER_PIXEL :]
    for x in range(0, width, LANES):
        own, at = scratch[x * SCRATCH_PER_PIXEL :], x * PLANES
        value, gx, gy = _sample(second, x, y, own, own[_AXIS:], spare)
        inside = before(width, x)  # no gradient, so no flow, in the padding
        value, gx, gy = value * inside, gx * inside, gy * inside
        moved = gx * load(row, at + U) + gy * load(row, at + V)
        store(row, at + GX, gx)
        store(row, at + GY, gy)
        store(row, at + OFFSET, value - moved - load(first.pixels, y * first.row + x))
