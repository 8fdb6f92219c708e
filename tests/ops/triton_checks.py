"""Run as a module, since Triton chooses between its interpreter and its compiler when it is imported."""

import re
import subprocess
import sys
import tempfile
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ssmlab.layers import BiMamba
from ssmlab.ops import scan_backend, use_backend
from ssmlab.ops.conv import depthwise_conv2d, reference_depthwise
from ssmlab.ops.conv import triton_launch as conv
from ssmlab.ops.scan import triton_launch as scan
from tests.scans import (
    WINDOWS,
    assert_depthwise_matches_reference,
    assert_matches_reference,
    assert_near,
    assert_second_derivatives_match,
    random_inputs,
)

CASES = [
    ({"batch": 1, "length": 19, "width": 34, "size": 2, "rank": 3}, {"keep_last": False}),
    ({"batch": 2, "length": 3, "width": 3, "size": 2, "rank": 9}, {}),
    ({"batch": 1, "length": 1, "width": 1, "size": 1}, {}),
    ({"batch": 5, "length": 3, "width": 5, "size": 3}, {"keep_last": False}),
    ({"batch": 2, "length": 4, "width": 35, "size": 2, "extras": False}, {"softplus": False, "reverse": True}),
    ({"batch": 2, "length": 5, "width": 6, "size": 3, "groups": 2, "rank": 2}, {"reverse": True}),
    ({"batch": 1, "length": 41, "width": 3, "size": 4}, {}),
    ({"batch": 2, "length": 24, "width": 2, "size": 2, "extras": False}, {"softplus": False, "keep_last": False}),
]


def interpret():
    with use_backend("triton"):
        assert scan_backend(torch.device("cpu")) == "triton"  # the first-use check, at the real segment length
    scan.SEGMENT, scan._CARRY_SEGMENTS, scan._BACKWARD_PROGRAMS = 12, 2, 2  # tiny inputs then reach every loop
    scan._CARRY_TILE, conv._PROGRAMS = 16, 4
    for shape, settings in CASES:
        assert_matches_reference("triton", random_inputs(**shape), **settings)
    inputs = random_inputs(1, 26, 2, 2)
    for rates, bias in ((100, 0), (1e-3, 0), (1, 25), (1, -12)):  # the backward pass subtracts sums
        assert_matches_reference("triton", inputs._replace(A=rates * inputs.A, delta_bias=bias + inputs.delta_bias))
    for dtype, rank in ((torch.float16, 0), (torch.bfloat16, 2)):
        inputs = random_inputs(1, 14, 4, 2, rank=rank)
        halves = {name: getattr(inputs, name).to(dtype) for name in ("u", "delta", "B", "C", "z")}
        assert_matches_reference("triton", inputs._replace(**halves), 3e-2)
    for window in WINDOWS:
        assert_depthwise_matches_reference(*window, "cpu")
    with use_backend("triton"):
        check_a_layer()
        check_a_wrong_convolution_is_passed_over()


def check_a_layer():
    """It hands the scan columns of one matrix, and its convolutions must pass their trials."""
    torch.manual_seed(0)
    layer, x = BiMamba(2, 2, dt_rank=2), torch.randn(2, 3, 2)
    weights = dict(layer.named_parameters())
    with patch.object(conv, "forward", wraps=conv.forward) as forward:
        assert_second_derivatives_match(
            lambda x, *values: torch.func.functional_call(layer, dict(zip(weights, values)), x), x, *weights.values()
        )
    assert forward.call_count == 4  # a trial and a use, each way


def check_a_wrong_convolution_is_passed_over():
    x, weight = torch.randn(1, 3, 4, 2), torch.randn(2, 3, 3)
    with patch.object(conv, "forward", lambda x, *_: 2 * x):
        assert_near(depthwise_conv2d(x, weight, None), reference_depthwise(x, weight, None, 1, 1, "none"))


def record_launches(launcher, launches):
    class Recorder:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *arguments, **constants: launches.append((self.kernel, arguments, constants))

    names = [name for name, x in vars(launcher.kernels).items() if isinstance(x, triton.JITFunction) and name[0] != "_"]
    launcher.kernels = type("Kernels", (), {name: Recorder(getattr(launcher.kernels, name)) for name in names})
    return names


def spilled_bytes(kernel, arguments, constants, capability):
    """Compile one launch, specialised as Triton does it."""
    pointers = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.float16: "*fp16"}
    options = {name: constants.pop(name) for name in ("num_warps", "enable_fp_fusion") if name in constants}
    named, constants = dict(zip(kernel.arg_names, arguments)) | constants, {}
    constants |= {p.name: named.pop(p.name) for p in kernel.params if p.is_constexpr and p.name in named}
    special = {
        name: 0 if torch.is_tensor(x) else x for name, x in named.items() if name not in kernel.do_not_specialize
    }
    constants |= {name: 1 for name, x in special.items() if x == 1}
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name, x in special.items() if x % 16 == 0}
    types = {name: pointers[x.dtype] if torch.is_tensor(x) else "i32" for name, x in named.items()}
    source = ASTSource(
        kernel,
        {name: types.get(name) if name not in constants else "constexpr" for name in kernel.arg_names},
        constants,
        aligned,
    )
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options).asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


def build():
    """Compile just what the launchers launch, with the types that they pass."""
    launches = []
    names = {*record_launches(scan, launches), *record_launches(conv, launches)}
    for capability, dtype, plain in ((90, torch.bfloat16, False), (80, torch.float32, False), (80, torch.half, True)):
        inputs = random_inputs(2, 1, 64, 1, extras=False) if plain else random_inputs(2, 200, 64, 16, rank=8)
        inputs = inputs.map(lambda x, dtype=dtype: x.to(dtype) if x.ndim > 2 else x)
        states = torch.empty(scan.states_shape(*inputs.u.shape, inputs.A.shape[1]))
        scan.forward(inputs, not plain, plain, torch.empty(1 if plain else 0), states)
        scan.backward(inputs, not plain, plain, states, inputs.u, None)
        if not plain:
            rows, columns, *window = (1, 4, 0, 3, "silu") if capability == 90 else (3, 3, 1, 1, "leaky_relu")
            arguments = inputs.u[None], torch.empty(64, rows, columns), inputs.D, *window
            conv.backward(*arguments, conv.forward(*arguments))
            assert {kernel.__name__ for kernel, _, _ in launches} == names
        while launches:
            launch = launches.pop()
            assert spilled_bytes(*launch, capability) == 0, (launch[0].__name__, capability, dtype)


if __name__ == "__main__":
    {"interpret": interpret, "build": build}[sys.argv[1]]()
