"""A vector of 16 floats for Numba, with arithmetic operators.

The auto-vectoriser gives up on a stencil that reads and writes one buffer, and cannot see that a
bicubic sample is four vector loads. With this type the kernel states its vectors outright. LLVM
maps one to an AVX-512 register, two AVX2 registers or four NEON ones, so one source serves all.

Loads and stores take a flat float32 array and an element offset, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
# Multiply-adds may fuse. Nothing is reordered, so equal input gives equal output, bit for bit.
_FLAGS = ("contract",)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INDICES, lanes))


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first_lane = builder.insert_element(ir.Constant(_FLOATS, None), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first_lane, first_lane, [0] * LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The vector at arguments[0][arguments[1]]."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generator for an operation whose operands are vectors, or numbers to broadcast."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *operand) for operand in operands))

    return generate


def _unary(emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, a: (_VECTOR(a), _lanewise(emit)))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, a, b: (_VECTOR(a, b), _lanewise(emit)))


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        shape = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, [a])

    return _unary(emit)


def _choose(comparison: str) -> Any:
    return _binary(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )


def _define_operator(python_operator: Any, instruction: str) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))

    def apply(a: Any, b: Any) -> Any:
        return operation(a, b)

    @overload(python_operator)
    def select(a: Any, b: Any) -> Any:
        return apply if _VECTOR in (a, b) else None


splat = _unary(lambda builder, a: a)
sqrt = _llvm_function("sqrt")
floor = _llvm_function("floor")
minimum = _choose("<")
maximum = _choose(">")

_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """array[offset : offset + 16]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + 16] = vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for distance in (8, 4, 2, 1):
            partners = [lane ^ distance for lane in range(LANES)]
            sums = builder.fadd(sums, _shuffle(builder, sums, sums, partners))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(vector), generate


@intrinsic
def transpose(typing: Any, array: Any, offset: Any) -> Any:
    """Transpose, in place, the 16 x 16 tile that starts at array[offset]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile = _address(context, builder, signature, arguments)
        places = [builder.gep(tile, [ir.IntType(32)(row)]) for row in range(LANES)]
        rows = [builder.load(place, align=4) for place in places]
        # Swap the off-diagonal halves of the tile, then of its quarters, and so on down.
        for size in (8, 4, 2, 1):
            firsts = [lane - size + LANES if lane & size else lane for lane in range(LANES)]
            for upper in (row for row in range(LANES) if not row & size):
                pair = rows[upper], rows[upper + size]
                rows[upper] = _shuffle(builder, *pair, firsts)
                rows[upper + size] = _shuffle(builder, *pair, [lane + size for lane in firsts])
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=4)

    return types.void(array, types.intp), generate
