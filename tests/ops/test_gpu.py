"""``make test-gpu``.

These need only torch, einops, triton and pytest: run them with ``--noconftest`` on a bare machine.
"""

import copy

import pytest
import torch

from ssmlab.layers import BiMamba
from ssmlab.layers.ssm_blocks import ChannelSSM, SpatialSSM
from ssmlab.ops import selective_scan, selective_scan_fn, use_backend
from ssmlab.ops.conv import depthwise_conv2d
from ssmlab.ops.scan.backends import unavailable_reason
from ssmlab.ops.warp import warp
from tests.scans import (
    WINDOWS,
    assert_depthwise_matches_reference,
    assert_matches_reference,
    assert_near,
    assert_second_derivatives_match,
    random_inputs,
    results,
)

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
LARGE_WINDOWS = [
    ((70000, 1, 32, 32), torch.float32, (1, 4, 0, 3, "silu"), True),
    ((64, 37, 53, 24), torch.float32, (3, 3, 1, 1, "silu"), True),
    ((9000, 3, 2, 64), torch.bfloat16, (3, 3, 1, 1, "none"), True),
]


@pytest.fixture(params=["triton", "mamba_ssm"])
def backend(request):
    if request.param == "mamba_ssm":
        pytest.importorskip("selective_scan_cuda")
    assert unavailable_reason(request.param, torch.device("cuda", 0)) is None
    return request.param


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1),
        (3, 63, 35, 16),
        (2, 65, 64, 3, 4),
        (1, 9000, 16, 16, 1, 2),
        (70000, 4, 4, 2),
        (2, 70, 8, 256),
        (2, 130, 70, 16, 1, 8),
        (2, 67, 64, 16, 1, 16),
    ],
)
def test_matches_float64(backend, shape, reverse):
    assert_matches_reference(
        backend, random_inputs(*shape).map(torch.Tensor.cuda), 3e-4, reverse=reverse, keep_last=backend == "triton"
    )


@pytest.mark.parametrize(("rates", "bias"), [(100, 0), (1e-3, 0), (1, 25), (1, -12)])
def test_states_that_last_no_time_or_for_ever(rates, bias):
    inputs = random_inputs(2, 130, 64, 16, 1, 2).map(torch.Tensor.cuda)
    assert_matches_reference("triton", inputs._replace(A=rates * inputs.A, delta_bias=bias + inputs.delta_bias), 3e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_inputs(backend, dtype):
    inputs = random_inputs(2, 300, 32, 16).map(torch.Tensor.cuda)
    halves = {name: getattr(inputs, name).to(dtype) for name in ("u", "delta", "B", "C", "z")}
    assert_matches_reference(backend, inputs._replace(**halves), 3e-2, keep_last=False)


def test_triton_gives_the_same_bits():
    inputs = random_inputs(4, 5000, 96, 16).map(torch.Tensor.cuda)
    first, second = results("triton", inputs), results("triton", inputs)
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB")
    one = random_inputs(1, 128, 128, 2, extras=False).map(lambda x: x.cuda().bfloat16() if x.ndim > 2 else x.cuda())
    many = one.map(lambda x: x.expand(2**17 + 1, *x.shape[1:]) if x.ndim > 2 else x)
    with use_backend("triton"):
        assert torch.equal(selective_scan(many)[-1], selective_scan(one)[0])


@pytest.mark.parametrize("window", [*WINDOWS, *LARGE_WINDOWS])
def test_the_convolution_matches_float64(window):
    assert_depthwise_matches_reference(*window, "cuda")


def test_convolution_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB")
    one, weight = torch.randn(1, 32, 32, 32, device="cuda").bfloat16(), torch.randn(32, 3, 3, device="cuda")

    def last(x):
        y = depthwise_conv2d(x.requires_grad_(), weight, None)
        return torch.stack([y[-1], torch.autograd.grad(y, x, x.detach())[0][-1]])

    with use_backend("triton"):
        assert torch.equal(last(one.repeat(2**16 + 1, 1, 1, 1)), last(one))


def test_a_gradient_penalty(backend):
    torch.manual_seed(0)
    layer = BiMamba(8)
    weights = {name: weight.cuda() for name, weight in layer.named_parameters()}
    with use_backend(backend), torch.backends.cudnn.flags(allow_tf32=False):
        assert_second_derivatives_match(
            lambda x, *values: torch.func.functional_call(layer, dict(zip(weights, values)), x),
            torch.randn(2, 70, 8, device="cuda"),
            *weights.values(),
        )


def test_the_warp_can_be_deterministic(request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    values = [torch.randn(4, 2, 64, 64, device="cuda", requires_grad=True) for _ in range(2)]
    first, second = (torch.autograd.grad(warp(*values).square().sum(), values) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize(
    ("kind", "shape"), [(BiMamba, (2, 500, 32)), (SpatialSSM, (2, 19, 21, 32)), (ChannelSSM, (2, 9, 10, 72))]
)
def test_the_layer_matches_the_cpu(backend, kind, shape):
    torch.manual_seed(0)
    on_cpu, x = kind(shape[-1]), torch.randn(shape)
    on_gpu = copy.deepcopy(on_cpu).cuda()
    on_cpu(x).square().sum().backward()
    with use_backend(backend), torch.backends.cudnn.flags(allow_tf32=False):
        on_gpu(x.cuda()).square().sum().backward()
    for name, parameter in on_gpu.named_parameters():
        assert_near(parameter.grad, on_cpu.get_parameter(name).grad, 1e-3, name)


def test_compiles_under_autocast(backend):
    u, delta, B, C = (torch.randn(2, size, 200, device="cuda") for size in (8, 8, 4, 4))
    arguments = u, delta.sigmoid(), -torch.rand(8, 4, device="cuda"), B, C
    with use_backend(backend), torch.autocast("cuda"):
        assert_near(
            torch.compile(selective_scan_fn, fullgraph=backend == "triton")(*arguments), selective_scan_fn(*arguments)
        )
