"""The exponential and the activations on a vector or a bundle. numba's own would go lane by lane."""

from typing import Any

from llvmlite import ir

from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import (
    AVX512,
    IR_FLOATS,
    IR_INT,
    IR_INTS,
    LANES,
    VECTOR,
    Vector,
    call_llvm,
    instruction,
)
from ssmlab.ops.cpu.simd import if_less

LOG2_E = 1.4426950408889634
LN_2 = 0.6931471805599453
MODERATE = 125.0
AT_ONCE = 4 if AVX512 else 2  # vectors in a bundle that goes through these functions, as many as the registers hold


@instruction(VECTOR, VECTOR)
def sqrt(builder: Any, value: Any) -> Any:
    return call_llvm(builder, f"llvm.sqrt.v{LANES}f32", IR_FLOATS, value)


@instruction(VECTOR, VECTOR)
def _low_bits_as_exponent(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(value, IR_INTS), IR_INTS([23] * LANES)), IR_FLOATS)


@instruction(VECTOR, VECTOR)
def _root_of_two(builder: Any, index: Any) -> Any:
    """2^(i / 16), where i is the low four bits of ``index``."""
    roots = IR_FLOATS([2 ** (i / LANES) for i in range(LANES)])
    return call_llvm(builder, "llvm.x86.avx512.permvar.sf.512", IR_FLOATS, roots, builder.bitcast(index, IR_INTS))


@instruction(VECTOR, VECTOR, VECTOR)
def _exact_difference(builder: Any, left: Any, right: Any) -> Any:
    """Subtract with no fused multiply-add, as the units that do those are the busiest."""
    return builder.fsub(left, right)


@instruction(VECTOR, VECTOR, VECTOR)
def _times_power_of_two(builder: Any, value: Any, exponent: Any) -> Any:
    """value * 2^floor(exponent)."""
    every_lane, usual_rounding = ir.IntType(LANES)(-1), IR_INT(4)
    name = "llvm.x86.avx512.mask.scalef.ps.512"
    return call_llvm(builder, name, IR_FLOATS, value, exponent, value, every_lane, usual_rounding)


@inlined
def _exp2_near_zero(f: Vector) -> Vector:
    """2^f for f up to 1/2 in size."""
    return ((((0.0013264729 * f + 0.00967151264) * f + 0.0555073374) * f + 0.240222421) * f + 0.693146978) * f + 1.0


@inlined
def _exp2_portable(x: Vector) -> Vector:
    x = if_less(x, -127.0, -127.0, x)
    x = if_less(128.0, x, 128.0, x)
    rounder = 1.5 * 2**23 + 127  # leaves round(x) + the exponent's bias in the low bits
    shifted = x + rounder
    return _exp2_near_zero(x - (shifted - rounder)) * _low_bits_as_exponent(shifted)


@inlined
def _exp2_avx512(x: Vector) -> Vector:
    """Look up the nearest 16th, so that a short series does for the rest.

    With one term fewer, slow decays would be biased, and the step sizes' gradients ten times less exact.
    """
    rounder = 1.5 * 2**19  # leaves round(16 x) in the low bits
    shifted = _exact_difference(x, -rounder)
    rounded, root = shifted - rounder, _root_of_two(shifted)
    f = _exact_difference(x, rounded)
    return _times_power_of_two(((0.0555041087 * f + 0.240234) * f + LN_2) * (f * root) + root, rounded)


# 2^x to 2e-7 relative: exactly 1 at 0, 0 and infinity beyond float32's range, NaN for NaN.
exp2 = _exp2_avx512 if AVX512 else _exp2_portable


@instruction(VECTOR, VECTOR, VECTOR)
def _add_to_exponent(builder: Any, value: Any, low_bits: Any) -> Any:
    exponent = builder.shl(builder.bitcast(low_bits, IR_INTS), IR_INTS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(value, IR_INTS), exponent), IR_FLOATS)


@inlined
def exp2_moderate(x: Vector) -> Vector:
    """2^x for values under ``MODERATE`` in size. Without AVX-512 it is quicker than ``exp2``."""
    rounder = 1.5 * 2**23
    shifted = x + rounder
    return _add_to_exponent(_exp2_near_zero(x - (shifted - rounder)), shifted)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp2(x * -LOG2_E))


@inlined
def silu_slope(x: Vector, sigmoid_x: Vector) -> Vector:
    return sigmoid_x * (1.0 + x * (1.0 - sigmoid_x))


@inlined
def softplus(x: Vector) -> tuple[Vector, Vector]:
    """Return softplus(x) and its derivative.

    It is max(x, 0) + log(1 + e), with e = exp(-|x|) and the logarithm taken as 2 atanh(e / (2 + e)).
    """
    e = exp2(if_less(x, 0.0, x, x * -1.0) * LOG2_E)
    s = e / (e + 2.0)
    q = s * s
    series = (((0.140122261 * q + 0.139995712) * q + 0.200108495) * q + 0.333332066) * q + 1.0
    return if_less(x, 0.0, 0.0, x) + (s + s) * series, if_less(x, 0.0, e, 1.0) / (e + 1.0)
