"""Make bundles of vectors, move them to and from memory, and sum them. ``like`` is any bundle of the wanted size."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ssmlab.ops.cpu.instructions import (
    BUNDLE,
    FLOATS,
    IR_FLOATS,
    IR_INTS,
    LANES,
    VECTOR,
    VECTORS,
    VectorType,
    call_llvm,
    fill,
    instruction,
)
from ssmlab.ops.cpu.simd import emit_load

QUARTER = LANES // 4


@intrinsic(prefer_literal=True)
def bundle(_context: Any, size: Any) -> Any:
    """A bundle of a constant number of vectors, all zero."""
    kind = VectorType(size.literal_value)
    return kind(size), lambda context, *_: context.get_constant_null(kind)


@instruction(types.int64, BUNDLE)
def size_of(_builder: Any, vectors: list[Any]) -> Any:
    return ir.IntType(64)(len(vectors))


def _places(builder: Any, like: list[Any], pointer: Any, stride: Any, count: Any = None) -> list[Any]:
    """A pointer for each vector. Those past the first ``count`` repeat the first."""
    steps = [builder.mul(stride, stride.type(i)) for i in range(len(like))]
    for i in range(1, len(like) if count is not None else 0):
        steps[i] = builder.select(builder.icmp_signed(">", count, count.type(i)), steps[i], steps[0])
    return [builder.gep(pointer, [step]) for step in steps]


@instruction(BUNDLE, BUNDLE, VECTORS, types.int64, types.int64)
def take(builder: Any, like: list[Any], vectors: Any, start: Any, stride: Any) -> list[Any]:
    return [builder.load(place) for place in _places(builder, like, builder.gep(vectors, [start]), stride)]


@instruction(types.void, BUNDLE, VECTORS, types.int64, types.int64)
def put(builder: Any, values: list[Any], vectors: Any, start: Any, stride: Any) -> None:
    for value, place in zip(values, _places(builder, values, builder.gep(vectors, [start]), stride)):
        builder.store(value, place)


@instruction(BUNDLE, BUNDLE, FLOATS, types.int64, types.int64)
def spread(builder: Any, like: list[Any], floats: Any, stride: Any, count: Any) -> list[Any]:
    """Fill each vector with one float. Only ``count`` floats are read."""
    return [fill(builder, builder.load(place)) for place in _places(builder, like, floats, stride, count)]


@instruction(BUNDLE, BUNDLE, FLOATS, types.int64, types.int64, types.int64)
def load_rows(builder: Any, like: list[Any], floats: Any, stride: Any, count: Any, lanes: Any) -> list[Any]:
    """``load`` a row for each vector. Only ``count`` rows are read."""
    return [emit_load(builder, place, lanes) for place in _places(builder, like, floats, stride, count)]


@instruction(VECTOR, VECTOR, BUNDLE, BUNDLE)
def add_products(builder: Any, total: Any, left: list[Any], right: list[Any]) -> Any:
    """Add the product of each pair of vectors to ``total``, in their order."""
    for factors in zip(left, right):
        total = call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", IR_FLOATS, *factors, total)
    return total


def _add_shuffles(builder: Any, first: Any, second: Any, order: list[int], apart: int) -> Any:
    terms = (builder.shuffle_vector(first, second, IR_INTS([i + shift for i in order])) for shift in (0, apart))
    return builder.fadd(*terms)


@instruction(VECTOR, BUNDLE)
def sum_within_quarters(builder: Any, vectors: list[Any]) -> Any:
    """Lane i of each quarter is the sum of that quarter of vector i. It is half of the work of summing the lanes."""
    starts = range(0, LANES, QUARTER)
    woven = [start + i for start in starts for i in (0, LANES, 1, LANES + 1)]
    halves = [start + i for start in starts for i in (0, 1, LANES, LANES + 1)]
    a, b, c, d = vectors * (QUARTER // len(vectors))
    pairs = _add_shuffles(builder, a, b, woven, 2), _add_shuffles(builder, c, d, woven, 2)
    return _add_shuffles(builder, *pairs, halves, 2)


@instruction(VECTOR, BUNDLE)
def sum_of_quarters(builder: Any, vectors: list[Any]) -> Any:
    """Quarter i is the sum of the quarters of vector i, of four. It is the other half of that work."""
    even = [start + i for start in range(0, 2 * LANES, 2 * QUARTER) for i in range(QUARTER)]
    a, b, c, d = vectors
    pairs = _add_shuffles(builder, a, b, even, QUARTER), _add_shuffles(builder, c, d, even, QUARTER)
    return _add_shuffles(builder, *pairs, even, QUARTER)
