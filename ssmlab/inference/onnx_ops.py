"""Our two fused operators in standard ONNX. The scan becomes one ``Scan`` loop, whatever the length."""

from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir
from onnxscript import opset20 as op

import ssmlab.ops.conv  # noqa: F401 (it registers the operators)

OPSET = 20

# The state is (b, d, N). A step's dt and x are (b, d, 1), and its B and C are (b, 1, N).
# A passes through as a second state, so that the body needs nothing from outside.
_STEP = """
step (float[] h, float[] A, float[] dt, float[] x, float[] B, float[] C) => (float[] next, float[] same, float[] y) {
    same = Identity (A)
    last = Constant <value_ints = [2]> ()
    exponent = Mul (dt, A)
    decay = Exp (exponent)
    kept = Mul (decay, h)
    added = Mul (x, B)
    next = Add (kept, added)
    read = Mul (next, C)
    y = ReduceSum <keepdims = 0> (read, last)
}
"""


def _scan(
    u: Any,
    delta: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any,
    z: Any,
    weight: Any,
    bias: Any,
    softplus: bool,
    reverse: bool,
    *_: Any,
) -> tuple[Any, Any, Any]:
    """For one group of B and C, as the Mamba layer has."""
    dt = delta if weight is None else op.MatMul(delta, op.Transpose(weight))
    dt = dt if bias is None else op.Add(dt, bias)
    dt = op.Softplus(dt) if softplus else dt
    steps = [
        op.Transpose(x, perm=[1, 0, 2, 3]) for x in (op.Unsqueeze(dt, [3]), op.Unsqueeze(op.Mul(dt, u), [3]), B, C)
    ]
    start = op.ConstantOfShape(op.Concat(op.Shape(u, end=1), op.Shape(A), axis=0))
    loop = op.Scan(
        start,
        A,
        *steps,
        body=ir.serde.deserialize_graph(onnx.parser.parse_graph(_STEP)),
        num_scan_inputs=len(steps),
        scan_input_directions=[int(reverse)] * len(steps),
        scan_output_directions=[int(reverse)],
    ).producer()
    loop.resize_outputs(3)  # the exporter gives a variadic operator only one
    y = op.Transpose(loop.outputs[2], perm=[1, 0, 2])
    y = y if D is None else op.Add(y, op.Mul(D, u))
    nothing = op.Constant(value=ir.tensor(np.zeros(0, np.float32)))
    return y if z is None else op.Mul(y, _silu(z)), nothing, op.Identity(nothing)


def _silu(x: Any) -> Any:
    return op.Mul(x, op.Sigmoid(x))


def _depthwise(x: Any, weight: Any, bias: Any, top: int, left: int, activation: str) -> Any:
    channels, rows, columns = weight.shape
    pads = [top, left, rows - 1 - top, columns - 1 - left]
    y = op.Conv(op.Transpose(x, perm=[0, 3, 1, 2]), op.Unsqueeze(weight, [1]), bias, group=channels, pads=pads)
    y = op.Transpose(y, perm=[0, 2, 3, 1])
    return y if activation == "none" else _silu(y) if activation == "silu" else op.LeakyRelu(y)


TRANSLATIONS: dict[Any, Any] = {torch.ops.ssmlab.scan.default: _scan, torch.ops.ssmlab.depthwise.default: _depthwise}
