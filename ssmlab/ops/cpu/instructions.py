"""The vector types of the kernels, and the decorator that turns LLVM instructions into functions on them.

A vector is 16 floats. LLVM lowers it to one AVX-512 register, two of AVX2 or four of NEON. Writing the vectors out
keeps the speed from hanging on the auto-vectoriser, and fixes the order of every sum.

A bundle is a few vectors that go through each instruction together. Arithmetic takes either. A long chain, such as an
exponential, keeps the processor busy only when several are interleaved so.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_, _PROCESSOR, _FEATURES = cpu_target.target_context.codegen().magic_tuple()  # what numba compiles for
AVX512 = "+avx512dq" in _FEATURES
FAST_BFLOAT16 = "+avx512bf16" in _FEATURES and _PROCESSOR.startswith("znver")  # on Intel's it only equals float32

Vector: TypeAlias = Any
Bundle: TypeAlias = Any
Vectors: TypeAlias = Any  # pointer to aligned vectors
Floats: TypeAlias = Any  # pointer to floats

IR_INT = ir.IntType(32)
IR_FLOATS = ir.VectorType(ir.FloatType(), LANES)
IR_INTS = ir.VectorType(IR_INT, LANES)


class VectorType(types.Type):
    """A vector, or with a ``size`` a bundle of that many."""

    def __init__(self, size: int = 0) -> None:
        super().__init__(f"ssmlab_vector{size or ''}")
        self.size = size


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.ArrayType(IR_FLOATS, kind.size) if kind.size else IR_FLOATS)


VECTOR = VectorType()
BUNDLE = object()  # as an instruction's parameter or result: all of a bundle's vectors at once, in a list
FLOATS = types.CPointer(types.float32)
VECTORS = types.CPointer(VECTOR)


def fill(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, IR_INT(0)), empty, IR_INTS([0] * LANES))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _widest(given: Sequence[Any]) -> VectorType:
    return VectorType(max((kind.size for kind in given if isinstance(kind, VectorType)), default=0))


def _lower(
    emit: Callable[..., Any], result: Any, parameters: Sequence[Any], context: Any, builder: Any, arguments: Any
) -> Any:
    """Call ``emit`` on the ``(value, type)`` pairs: once, or for each vector of bundles that stand for vectors."""
    values, repeats = [], 0
    for (value, given), wanted in zip(arguments, parameters):
        if isinstance(given, VectorType) and given.size:
            values.append([builder.extract_value(value, i) for i in range(given.size)])
            repeats = repeats if wanted is BUNDLE else given.size
        elif wanted == VECTOR and given != VECTOR:
            values.append(fill(builder, context.cast(builder, value, given, types.float32)))
        else:
            values.append(context.cast(builder, value, given, wanted))
    if repeats:
        made = [emit(builder, *(x[i] if isinstance(x, list) else x for x in values)) for i in range(repeats)]
    else:
        made = emit(builder, *values)
    if result == types.void:
        return context.get_dummy_value()
    return cgutils.pack_array(builder, made) if isinstance(made, list) else made


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn ``emit(builder, *values)`` into a function for kernels.

    A number given for a vector fills its lanes, and a bundle given for one makes the result a bundle.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            arguments = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0])
            return _lower(emit, result, parameters, context, builder, arguments)

        def declare(_context: Any, *given: Any) -> Any:
            follows = result is BUNDLE or (result == VECTOR and BUNDLE not in parameters)
            return (_widest(given) if follows else result)(types.StarArgTuple.from_types(given)), generate

        declare.__name__, declare.__module__ = emit.__name__, emit.__module__
        return intrinsic(declare)

    return decorate


def _define_operator(name: str, *operators: Any) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, name)(left, right, flags=("contract",))  # lets a * b + c fuse

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lower(emit, VECTOR, (VECTOR, VECTOR), context, builder, zip(values, signature.args))

    def declare(left: Any, right: Any) -> Any:
        return _widest((left, right)) if VectorType in (type(left), type(right)) else None

    for python_operator in operators:
        type_callable(python_operator)(lambda _context: declare)
        for kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(python_operator, *kinds)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
