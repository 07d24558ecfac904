"""Gives Numba a vector of floats as wide as the processor's registers, and pointers to floats.

The auto-vectoriser gives up on a stencil that reads and writes one buffer, and cannot see that a
bicubic sample is a small convolution. With these types the kernel states its vectors outright, and
one source serves AVX-512, AVX2 and NEON. A vector's floats are called its lanes.

Memory is addressed by a base, which is a contiguous float32 array or a pointer, and an offset in
floats. No bounds are checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

# Numba compiles for this target, and keeps the cached code of each target apart.
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()


def _has(feature: str) -> bool:
    return f"+{feature}" in _FEATURES.split(",")


_IS_X86 = _TRIPLE.startswith("x86_64")
_X86_NAMES = [
    name
    for feature, name in [("avx512f", "AVX-512"), ("avx2", "AVX2"), ("avx", "AVX")]
    if _has(feature)
]
# This names the widest vector instructions that compiled code uses, for benchmarks to report.
INSTRUCTIONS = (*_X86_NAMES, "SSE")[0] if _IS_X86 else "NEON"
# Wider vectors would not fit in AVX2's 16 registers. With NEON, a vector takes two of 32.
LANES = 16 if _has("avx512f") else 8
HAS_ESTIMATES = _has("avx")  # NEON's are too rough to be worth refining

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
# Multiply-adds may fuse. Nothing is reordered, so equal input gives equal output, bit for bit.
_FLAGS = ("contract",)
_MXCSR_FLUSHING = 0x9FC0  # the usual mode, with flush-to-zero and denormals-are-zero

Floats = NDArray[np.float32]
# These two exist only in compiled code.
Vector = Any
Pointer = Any

# Helpers take no reference counts (_nrt), which would cost an atomic operation for each call.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
inline = njit(forceinline=True, **_OPTIONS)
# A long loop is better off in a function of its own, where it has all the registers.
subroutine = njit(**_OPTIONS)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_VECTOR = _VectorType()
_POINTER = types.CPointer(types.float32)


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
    """Emit the address of the float at an offset (argument 1) from a base (argument 0)."""
    base, offset = arguments[:2]
    if signature.args[0] != _POINTER:
        base = context.make_array(signature.args[0])(context, builder, base).data
    return builder.gep(base, [offset])


def _vector_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(_address(context, builder, signature, arguments), _FLOATS.as_pointer())


def _call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's intrinsic functions."""
    shape = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return the code generator of an operation on vectors, or on numbers that it broadcasts."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *operand) for operand in operands))

    return generate


def _unary(emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, a: (_VECTOR(a), _lanewise(emit)))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, a, b: (_VECTOR(a, b), _lanewise(emit)))


def _llvm_function(name: str) -> Any:
    return _unary(lambda builder, a: _call(builder, f"llvm.{name}.v{LANES}f32", _FLOATS, a))


def _estimate_reciprocal_root(builder: Any, a: Any) -> Any:
    """Emit AVX's estimate of 1 / sqrt(a), which has 11 good bits, or AVX-512's, which has 14."""
    if _has("avx512f"):
        every_lane = ir.IntType(LANES)(-1)
        return _call(builder, "llvm.x86.avx512.rsqrt14.ps.512", _FLOATS, a, a, every_lane)
    return _call(builder, "llvm.x86.avx.rsqrt.ps.256", _FLOATS, a)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _across_lanes(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Return a function that reduces a vector's lanes to one number, by halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        folded = arguments[0]
        for bit in range(LANES.bit_length() - 1):
            partners = [lane ^ (1 << bit) for lane in range(LANES)]
            folded = emit(builder, folded, _shuffle(builder, folded, folded, partners))
        return builder.extract_element(folded, ir.IntType(32)(0))

    return intrinsic(lambda typing, vector: (types.float32(vector), generate))


def _define_operator(python_operator: Any, instruction: str) -> None:
    operation = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))

    def apply(a: Any, b: Any) -> Any:
        return operation(a, b)

    @overload(python_operator)
    def select(a: Any, b: Any) -> Any:
        return apply if _VECTOR in (a, b) else None


splat = _unary(lambda builder, a: a)  # a vector with the same number in every lane
sqrt = _llvm_function("sqrt")
estimate_reciprocal_root = _unary(_estimate_reciprocal_root)  # only if HAS_ESTIMATES
floor = _llvm_function("floor")
absolute = _llvm_function("fabs")
minimum = _binary(_lesser)
maximum = _binary(_greater)
lane_min = _across_lanes(_lesser)
lane_max = _across_lanes(_greater)
lane_sum = _across_lanes(lambda builder, a, b: builder.fadd(a, b))

_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def advance(typing: Any, base: Any, offset: Any) -> Any:
    """Return a pointer to `base[offset]`. It is cheaper to make than a slice of an array."""
    return _POINTER(base, types.intp), _address


@intrinsic
def load(typing: Any, base: Any, offset: Any) -> Any:
    """Return the vector that starts at `base[offset]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, arguments), align=4)

    return _VECTOR(base, types.intp), generate


@intrinsic
def store(typing: Any, base: Any, offset: Any, vector: Any) -> Any:
    """Write a vector to memory, starting at `base[offset]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _vector_address(context, builder, signature, arguments)
        builder.store(arguments[2], address, align=4)

    return types.void(base, types.intp, _VECTOR), generate


@intrinsic
def prefetch(typing: Any, base: Any, offset: Any) -> Any:
    """Start to bring `base[offset]` into the cache. It may lie outside the base's memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        to_read, into_second_level, as_data = map(ir.IntType(32), (0, 2, 1))
        hints = to_read, into_second_level, as_data
        _call(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            builder.bitcast(address, cgutils.voidptr_t),
            *hints,
        )

    return types.void(base, types.intp), generate


@intrinsic
def all_below(typing: Any, vector: Any, limit: Any) -> Any:
    """Return whether every lane of a vector is less than a limit."""

    def emit(builder: Any, vector: Any, limit: Any) -> Any:
        lane_bits = builder.bitcast(builder.fcmp_ordered("<", vector, limit), ir.IntType(LANES))
        return builder.icmp_signed("==", lane_bits, lane_bits.type(-1))

    return types.boolean(vector, limit), _lanewise(emit)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """Return the vector 0, 1, ..., LANES - 1."""
    return _VECTOR(), lambda *_: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)])


@intrinsic
def flush_subnormals(typing: Any) -> Any:
    """Make this thread treat subnormal numbers as zero, for good.

    Flow fades through them in the still parts of a picture, and many x86 processors take a hundred
    cycles over each.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if _IS_X86:
            mode = cgutils.alloca_once_value(builder, ir.IntType(32)(_MXCSR_FLUSHING))
            address = builder.bitcast(mode, cgutils.voidptr_t)
            _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)

    return types.void(), generate


@inline
def inside_mask(width: int, x: int) -> Vector:
    """Return 1 in the lanes of the vector at column `x` that lie within `width`, and else 0."""
    return minimum(maximum((width - x) - lane_numbers(), 0), 1)
