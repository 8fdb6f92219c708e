"""The loads, stores and other instructions that the kernels need, on the vectors of ``instructions``."""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import (
    AVX512,
    FLOATS,
    IR_FLOATS,
    IR_INT,
    IR_INTS,
    LANES,
    VECTOR,
    VECTORS,
    Floats,
    Vector,
    call_llvm,
    fill,
    instruction,
)

_X86 = platform.machine().lower() in ("x86_64", "amd64")


@instruction(VECTOR, VECTOR)
def splat(_builder: Any, value: Any) -> Any:
    return value


@instruction(VECTOR, VECTOR, VECTOR, VECTOR)
def fma(builder: Any, left: Any, right: Any, added: Any) -> Any:
    """left * right + added, where it matters which of two products is fused with the sum."""
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", IR_FLOATS, left, right, added)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@instruction(types.boolean, VECTOR, VECTOR)
def all_less(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(LANES))
    return builder.icmp_signed("==", bits, bits.type(-1))


@instruction(FLOATS, types.int64, types.int64)
def floats_at(builder: Any, address: Any, offset: Any) -> Any:
    return builder.gep(builder.inttoptr(address, ir.FloatType().as_pointer()), [offset])


@instruction(FLOATS, FLOATS, types.int64)
def offset(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@instruction(VECTOR, types.int64)
def from_word(builder: Any, word: Any) -> Any:
    return fill(builder, builder.bitcast(builder.trunc(word, IR_INT), ir.FloatType()))


@instruction(types.CPointer(types.int64), types.int64)
def integers_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, address.type.as_pointer())


@instruction(types.void, types.int64, types.int64, types.int64, types.int64)
def call_kernel(builder: Any, address: Any, begin: Any, end: Any, job: Any) -> None:
    """Run tasks of another compiled kernel, given its address and its job's."""
    kernel = ir.FunctionType(ir.VoidType(), [address.type] * 3)
    builder.call(builder.inttoptr(address, kernel.as_pointer()), [begin, end, job])


@instruction(types.int32, *[types.int64] * 4)
def call_parallel_for(builder: Any, address: Any, tasks: Any, kernel: Any, job: Any) -> Any:
    """Run all of a kernel's tasks through the function at ``address``, and return its status."""
    function = builder.inttoptr(address, ir.FunctionType(IR_INT, [address.type] * 5).as_pointer())
    return builder.call(function, [tasks.type(0), tasks, tasks.type(1), kernel, job])


@instruction(VECTORS, FLOATS)
def as_vectors(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, IR_FLOATS.as_pointer())


@instruction(FLOATS, VECTORS)
def as_floats(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.FloatType().as_pointer())


@instruction(types.CPointer(types.int64), VECTORS)
def as_integers(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.IntType(64).as_pointer())


@instruction(VECTORS, VECTORS, types.int64)
def from_row(builder: Any, vectors: Any, start: Any) -> Any:
    return builder.gep(vectors, [start])


@intrinsic(prefer_literal=True)
def stack_vectors(_context: Any, count: Any) -> Any:
    """Uninitialised stack space for a constant number of vectors, until the calling function returns."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        with builder.goto_entry_block():  # numba's alloca_once would fill it with zeros at every call
            scratch = builder.alloca(ir.ArrayType(IR_FLOATS, count.literal_value))
        return builder.bitcast(scratch, IR_FLOATS.as_pointer())

    return VECTORS(count), generate


def _mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", IR_INTS(list(range(LANES))), fill(builder, builder.trunc(count, IR_INT)))


@instruction(VECTOR, VECTOR, types.int64)
def first_lanes(builder: Any, value: Any, count: Any) -> Any:
    """The vector with zeros past its first ``count`` lanes."""
    return builder.select(_mask(builder, count), value, IR_FLOATS([0.0] * LANES))


def _by_count(builder: Any, count: Any, whole: Callable[[Any], Any], masked: Callable[[], Any]) -> None:
    """Only with AVX-512 is a mask cheaper than a branch. AMD's masked stores of AVX2 take some twenty cycles."""
    if AVX512:
        masked()
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (full, partial):
        with full:
            whole(IR_FLOATS)
        with partial, builder.if_else(builder.icmp_signed("==", count, count.type(LANES // 2))) as (half, ragged):
            with half:
                whole(ir.VectorType(ir.FloatType(), LANES // 2))
            with ragged:
                masked()


def _resized(builder: Any, value: Any, lanes: int) -> Any:
    """Cut short, or filled up with zeros."""
    order = [min(lane, value.type.count) for lane in range(lanes)]
    return builder.shuffle_vector(value, value.type(None), ir.VectorType(IR_INT, lanes)(order))


def emit_load(builder: Any, pointer: Any, count: Any) -> Any:
    """Up to ``count`` floats. The other lanes are zero, and their memory is not touched."""
    result = cgutils.alloca_once(builder, IR_FLOATS)

    def whole(kind: Any) -> None:
        value = builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)
        builder.store(_resized(builder, value, LANES), result)

    def masked() -> None:
        arguments = builder.bitcast(pointer, IR_FLOATS.as_pointer()), IR_INT(4), _mask(builder, count), IR_FLOATS(None)
        builder.store(call_llvm(builder, f"llvm.masked.load.v{LANES}f32.p0", IR_FLOATS, *arguments), result)

    _by_count(builder, count, whole, masked)
    return builder.load(result)


load = instruction(VECTOR, FLOATS, types.int64)(emit_load)


@instruction(types.void, FLOATS, VECTOR, types.int64)
def store(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    def whole(kind: Any) -> None:
        builder.store(_resized(builder, value, kind.count), builder.bitcast(pointer, kind.as_pointer()), align=4)

    def masked() -> None:
        arguments = value, builder.bitcast(pointer, IR_FLOATS.as_pointer()), IR_INT(4), _mask(builder, count)
        call_llvm(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)

    _by_count(builder, count, whole, masked)


@instruction(types.void, FLOATS, FLOATS)
def copy_four(builder: Any, target: Any, source: Any) -> None:
    four = ir.VectorType(ir.FloatType(), 4).as_pointer()
    builder.store(builder.load(builder.bitcast(source, four), align=4), builder.bitcast(target, four), align=4)


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_HALVES = ir.VectorType(_Bfloat16(), 2 * LANES)


@instruction(VECTOR, VECTOR, VECTOR)
def pair(builder: Any, first: Any, second: Any) -> Any:
    """Each lane holds that lane of both vectors, rounded to bfloat16."""
    halves = call_llvm(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALVES, second, first)
    order = ir.VectorType(IR_INT, 2 * LANES)([i // 2 + i % 2 * LANES for i in range(2 * LANES)])
    return builder.bitcast(builder.shuffle_vector(halves, halves, order), IR_FLOATS)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR)
def fma_pairs(builder: Any, left: Any, right: Any, added: Any) -> Any:
    """Add both products of each lane's pairs, in float32."""
    pairs = builder.bitcast(left, _HALVES), builder.bitcast(right, _HALVES)
    return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", IR_FLOATS, added, *pairs)


@inlined
def gather(source: Floats, stride: int, count: int) -> Vector:
    """``load``, with any stride."""
    if stride == 1:
        return load(source, count)
    gathered = stack_vectors(1)
    gathered[0] = splat(0.0)
    for lane in range(min(LANES, count)):
        as_floats(gathered)[lane] = source[lane * stride]
    return gathered[0]


@inlined
def scatter(target: Floats, stride: int, value: Vector, count: int) -> None:
    """``store``, with any stride."""
    if stride == 1:
        store(target, value, count)
        return
    lanes = stack_vectors(1)
    lanes[0] = value
    for lane in range(min(LANES, count)):
        target[lane * stride] = as_floats(lanes)[lane]


@instruction(types.void, FLOATS)
def prefetch(builder: Any, pointer: Any) -> None:
    """Start bringing a line into the second-level cache. Any address is safe."""
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, IR_INT(0), IR_INT(2), IR_INT(1))


def _sixteen(builder: Any, pointer: Any) -> list[Any]:
    return [builder.gep(pointer, [IR_INT(i)]) for i in range(LANES)]


def _exchange(builder: Any, first: Any, second: Any, span: int) -> tuple[Any, Any]:
    """Swap the odd runs of ``span`` lanes in the first vector with the even runs in the second."""
    low = IR_INTS([i - span + LANES if i & span else i for i in range(LANES)])
    high = IR_INTS([i + LANES if i & span else i + span for i in range(LANES)])
    return builder.shuffle_vector(first, second, low), builder.shuffle_vector(first, second, high)


@instruction(VECTOR, VECTORS)
def lane_sums(builder: Any, pointer: Any) -> Any:
    """Lane i of the result is the sum over the lanes of ``pointer[i]``."""
    rows = [builder.load(place) for place in _sixteen(builder, pointer)]
    while half := len(rows) // 2:
        rows = [builder.fadd(*_exchange(builder, a, b, half)) for a, b in zip(rows[:half], rows[half:])]
    return rows[0]


@instruction(types.void, VECTORS)
def transpose(builder: Any, pointer: Any) -> None:
    """Transpose a square of ``LANES`` vectors in place."""
    places = _sixteen(builder, pointer)
    rows = [builder.load(place) for place in places]
    for span in (8, 4, 2, 1):
        for i in (i for i in range(LANES) if not i & span):
            rows[i], rows[i + span] = _exchange(builder, rows[i], rows[i + span], span)
    for row, place in zip(rows, places):
        builder.store(row, place)


@instruction(types.int32)
def flush_denormals(builder: Any) -> Any:
    """Treat denormals as zero on this thread, as many x86 processors are slow on them. Returns the former mode."""
    if not _X86:
        return IR_INT(0)
    slot = cgutils.alloca_once(builder, IR_INT)
    call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    former = builder.load(slot)
    builder.store(builder.or_(former, IR_INT(0x8040)), slot)
    call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    return former


@instruction(types.void, types.int32)
def restore_float_mode(builder: Any, mode: Any) -> None:
    if _X86:
        call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cgutils.alloca_once_value(builder, mode))
