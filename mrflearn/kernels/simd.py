"""Vectors for kernels, of eight float32 or sixteen int16 values, and operations on whole rows of them.

numba's own vectoriser turns `min` into masked stores and leaves a scalar tail on every short loop. Label
axes are therefore padded to whole vectors, and kernels spell their vector operations out. Only portable LLVM
operations are used, so every processor gets the same answers from its own instructions.

Vectors take `+`, `-` and `*`. Those of floats must hold no NaN or infinity. Those of integers wrap around,
and also take `&`, and `>>`, which reads the bits as unsigned. The two kinds do not mix.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mrflearn.kernels.jit import inline

# The float32 and the int16 values that fill an AVX2 register.
LANES, LANES16 = 8, 16
# The cost of a forbidden label, and of the padding. It is finite, so that differences are never NaN.
FORBIDDEN = np.float32(1e18)

_I32 = ir.IntType(32)
_FAST = ("nnan", "ninf", "nsz", "contract")


def padded(labels: int, lanes: int = LANES) -> int:
    """The width of an array that holds this many labels."""
    return -(-labels // lanes) * lanes


def aligned(rows: int, width: int, dtype: type = np.float32) -> np.ndarray:
    """A matrix of zeros that starts on a cache line, so that no vector straddles two."""
    raw: np.ndarray = np.zeros(rows * width + 32, dtype)
    start = -raw.ctypes.data % 64 // raw.itemsize
    return raw[start : start + rows * width].reshape(rows, width)


class _Vector(types.Type):
    def __init__(self, element: Any, llvm: Any, suffix: str, flags: tuple[str, ...]) -> None:
        super().__init__(name=f"{element}x{llvm.count}")
        self.element, self.llvm, self.suffix, self.fastmath = element, llvm, suffix, flags

    def call(self, builder: Any, name: str, *args: Any, result: Any = None) -> Any:
        """One of LLVM's intrinsic functions, for this kind of vector."""
        signature = ir.FunctionType(result or self.llvm, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{self.suffix}")
        return builder.call(function, args, fastmath=self.fastmath)


_FLOATS = _Vector(types.float32, ir.VectorType(ir.FloatType(), LANES), "v8f32", _FAST)
_INTEGERS = _Vector(types.int16, ir.VectorType(ir.IntType(16), LANES16), "v16i16", ())


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _vector_of(array: Any) -> _Vector | None:
    """What the rows of a contiguous matrix are made of."""
    vectors = {types.float32: _FLOATS, types.int16: _INTEGERS}
    return vectors.get(array.dtype) if (array.ndim, array.layout) == (2, "C") else None


def _address(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    offset = builder.add(builder.mul(args[1], builder.extract_value(array.shape, 1)), args[2])
    return builder.bitcast(builder.gep(array.data, [offset]), target.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, a.type.count), list(lanes)))


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """The vector that starts at `array[row, column]` of a contiguous float32 or int16 matrix, unchecked."""
    if (vector := _vector_of(array)) is None:
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector.llvm)
        return builder.load(address, align=array.dtype.bitwidth // 8)

    return vector(array, types.intp, types.intp), build


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Write a vector from `array[row, column]` on, unchecked."""
    if (vector := _vector_of(array)) is None:
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, vector.llvm)
        builder.store(args[3], address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, types.intp, vector), build


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Start to bring `array[row, column]` into the cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        given = _address(context, builder, signature, args, ir.IntType(8)), _I32(0), _I32(3), _I32(1)
        function = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(cgutils.get_or_insert_function(builder.module, function, "llvm.prefetch.p0"), given)

    return types.void(array, types.intp, types.intp), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A number in every lane: as int16 if it is an integer, and else as float32."""
    vector = _INTEGERS if isinstance(value, types.Integer) else _FLOATS

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(vector.llvm, ir.Undefined), args[0], _I32(0))
        return _shuffle(builder, first, first, [0] * vector.llvm.count)

    return vector(vector.element), build


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """The integers 0, 1, ..., LANES16 − 1."""
    return _INTEGERS(), lambda *_: ir.Constant(_INTEGERS.llvm, list(range(LANES16)))


@intrinsic
def lowest(typing: Any, a: Any) -> Any:
    """The smallest lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "vector.reduce.fmin" if a == _FLOATS else "vector.reduce.smin"
        return a.call(builder, name, args[0], result=a.llvm.element)

    return a.element(a), build


@intrinsic
def at_most(typing: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether `a[i] <= b[i]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if a == _FLOATS else builder.icmp_signed
        return builder.zext(builder.bitcast(compare("<=", *args), ir.IntType(a.llvm.count)), cgutils.intp_t)

    return types.intp(a, a), build


@intrinsic
def first_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.intp(types.intp), build


_Build = Callable[[Any, Any, Any], Any]


def _binary(floats: _Build | None, integers: _Build | None) -> Any:
    """An operation on two vectors of one kind, from what builds it for each kind that has it."""

    def define(typing: Any, a: Any, b: Any) -> Any:
        if (build := {_FLOATS: floats, _INTEGERS: integers}.get(a)) is None:
            return None
        return a(a, a), lambda context, builder, signature, args: build(builder, *args)

    return intrinsic(define)


def _function(floats: str, integers: str) -> Any:
    return _binary(
        lambda builder, a, b: _FLOATS.call(builder, floats, a, b),
        lambda builder, a, b: _INTEGERS.call(builder, integers, a, b),
    )


def _slide(by: int) -> Any:
    def build(builder: Any, a: Any, b: Any) -> Any:
        first = by % a.type.count
        return _shuffle(builder, a, b, range(first, first + a.type.count))

    return _binary(build, build)


minimum, maximum = _function("minnum", "smin"), _function("maxnum", "smax")
# Of two consecutive vectors: what lies one or two lanes before the second, and one or two after the first.
preceding, preceding2, following, following2 = map(_slide, (-1, -2, 1, 2))

# For integers: |a − b|; the number of bits in which they differ; and −1, all bits, where a > b, or else 0.
distance = _binary(
    None, lambda builder, a, b: _INTEGERS.call(builder, "abs", builder.sub(a, b), cgutils.false_bit)
)
hamming = _binary(None, lambda builder, a, b: _INTEGERS.call(builder, "ctpop", builder.xor(a, b)))
exceeds = _binary(None, lambda builder, a, b: builder.sext(builder.icmp_signed(">", a, b), a.type))


def _define_operator(python_operator: Any, floats: str | None, integers: str) -> None:
    operation = _binary(
        (lambda builder, a, b: getattr(builder, floats)(a, b, flags=_FAST)) if floats else None,
        lambda builder, a, b: getattr(builder, integers)(a, b),
    )

    @overload(python_operator, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # numba wants the same signature as the lambda's.
        return (lambda a, b: operation(a, b)) if isinstance(a, _Vector) and a == b else None


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.and_, None, "and_")
_define_operator(operator.rshift, None, "lshr")


# The rest takes row i of a padded float32 matrix [anything, padded labels].


@inline
def row_min(a: np.ndarray, i: int) -> np.float32:
    low = load(a, i, 0)
    for j in range(LANES, a.shape[1], LANES):
        low = minimum(low, load(a, i, j))
    return lowest(low)


@inline
def row_find(a: np.ndarray, i: int, low: np.float32) -> int:
    """The first column of row i whose value is at most `low`."""
    for j in range(0, a.shape[1], LANES):
        bits = at_most(load(a, i, j), splat(low))
        if bits:
            return j + first_bit(bits)
    return 0


@inline
def row_argmin(a: np.ndarray, i: int) -> int:
    return row_find(a, i, row_min(a, i))


@inline
def row_copy(out: np.ndarray, o: int, a: np.ndarray, i: int) -> None:
    for j in range(0, out.shape[1], LANES):
        store(out, o, j, load(a, i, j))


@inline
def row_add(out: np.ndarray, o: int, a: np.ndarray, i: int) -> None:
    for j in range(0, out.shape[1], LANES):
        store(out, o, j, load(out, o, j) + load(a, i, j))


@inline
def row_subtract(out: np.ndarray, o: int, a: np.ndarray, i: int) -> None:
    for j in range(0, out.shape[1], LANES):
        store(out, o, j, load(out, o, j) - load(a, i, j))
