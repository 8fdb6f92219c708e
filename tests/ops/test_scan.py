import math
import random

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from ssmlab.ops import ScanInputs, selective_scan, selective_scan_fn, selective_scan_with_state, use_backend
from ssmlab.ops.scan import cpu
from ssmlab.ops.scan import reference as scan_reference
from ssmlab.ops.scan.cpu_common import CHUNK
from tests.scans import (
    assert_matches_reference,
    assert_near,
    assert_second_derivatives_match,
    random_inputs,
    results,
    threads,
)

LENGTHS = [1, 2, 15, 17, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 2 * CHUNK + 1, 150]


def test_reference_matches_a_worked_example():
    def row(*values):
        return torch.tensor(values).view(1, -1, 1)

    inputs = ScanInputs(
        row(1.0, 2.0), row(1.0, 2.0), torch.tensor([[-math.log(2)]]), row(3.0, 1.0)[..., None], row(1.0, 2.0)[..., None]
    )
    y, last = scan_reference.reference_scan(inputs._replace(D=torch.tensor([10.0])))
    assert y.flatten().tolist() == pytest.approx([3 + 10, 2 * (3 / 4 + 4) + 20])
    assert last.item() == pytest.approx(4.75)


@pytest.mark.parametrize("backend", ["cpu", "chunked"])
@pytest.mark.parametrize("seed", range(40))
def test_outputs_and_gradients_match_float64(backend, seed, monkeypatch):
    monkeypatch.setattr(scan_reference, "_CHUNK_ELEMENTS", 1)
    draw = random.Random(seed)
    groups, extras = draw.choice([1, 1, 4]), seed % 3 > 0
    inputs = random_inputs(
        batch=draw.choice([1, 2, 3, 37]),
        length=LENGTHS[seed % len(LENGTHS)],
        width=groups * draw.choice([1, 5, 16, 17, 40]),
        size=draw.choice([1, 2, 3, 6, 16, 19]),
        groups=groups,
        rank=draw.choice([0, 1, 3, 4, 6]),
        extras=extras,
        seed=seed,
    )
    assert_matches_reference(backend, inputs, softplus=extras, reverse=draw.random() < 0.5)


@pytest.mark.parametrize("backend", ["cpu", "chunked"])
def test_second_derivatives_where_inputs_depend_on_each_other(backend):
    def scan(u, A, C):
        y, last = selective_scan_with_state(ScanInputs(u, u, A, u[:, :, None, :2].sin(), C, z=u))
        return torch.cat([y.flatten(), last.flatten()])

    inputs = random_inputs(2, 11, 3, 2)
    with use_backend(backend):
        assert_second_derivatives_match(scan, inputs.u, inputs.A, inputs.C)


def test_slow_decay_stays_exact_over_a_long_sequence():
    inputs = random_inputs(1, 3000, 3, 2)
    assert_matches_reference("cpu", inputs._replace(delta=inputs.delta - 5))


def test_extreme_step_sizes_and_gates():
    inputs = random_inputs(2, 40, 16, 4)
    assert_matches_reference("cpu", inputs._replace(delta=inputs.delta * 60, z=inputs.z * 80))


@pytest.mark.parametrize("rank", [0, 2])
def test_any_strides_give_the_same_bits(rank):
    inputs = random_inputs(3, 70, 40, 5, groups=2, rank=rank)
    want = results("cpu", inputs)
    transposed = inputs.map(lambda x: x.transpose(0, -1).contiguous().transpose(0, -1))
    spaced = inputs.map(lambda x: torch.stack([x, x * 7], -1)[..., 0])
    sliced = inputs.map(lambda x: torch.cat([x * 7, x], -1)[..., x.shape[-1] :])
    time_last = inputs.map(lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1) if x.ndim > 2 else x)
    for layout in (transposed, spaced, sliced, time_last):
        assert all(torch.equal(got, want[name]) for name, got in results("cpu", layout).items())


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(3, 100, 50, 16), (1, 40, 90, 5), (1, 9 * CHUNK + 5, 20, 3), (1, 8 * CHUNK, 7, 2)])
def test_the_same_bits_on_any_number_of_threads(shape, reverse, monkeypatch):
    monkeypatch.setattr(cpu, "SEGMENT", 2 * CHUNK)  # a lone sequence is then shared among the threads
    inputs = random_inputs(*shape, rank=2)
    assert_matches_reference("cpu", inputs, reverse=reverse)
    want = results("cpu", inputs, reverse=reverse)
    for count in (2, 3, 5):
        with threads(count):
            assert all(torch.equal(got, want[name]) for name, got in results("cpu", inputs, reverse=reverse).items())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_inputs_keep_a_float32_state(dtype):
    ones = torch.ones(1, 1, 5000, dtype=dtype)
    y, last = selective_scan_fn(ones, ones, torch.zeros(1, 1), ones, ones, return_last_state=True)
    assert y.dtype == dtype
    assert last.item() == 5000  # a half-precision sum of ones stalls at 256 or 2048
    inputs = random_inputs(2, 50, 20, 4)
    halves = {name: getattr(inputs, name).to(dtype) for name in ("u", "delta", "B", "C", "z")}
    assert_matches_reference("cpu", inputs._replace(**halves), tolerance=2e-2)


@pytest.mark.parametrize("name", ["u", "delta", "z"])
def test_nan_reaches_only_what_depends_on_it(name):
    inputs = random_inputs(2, 40, 20, 4)
    getattr(inputs, name)[1, 10, 3] = math.nan
    assert torch.equal(selective_scan(inputs).isnan(), scan_reference.reference_scan(inputs, True)[0].isnan())


def test_the_decay_is_exact_to_float32_over_its_whole_range():
    exponents = torch.cat([-torch.logspace(-8, 3, 4000), torch.tensor([0, -1e7, -1e30, -math.inf])])
    u, ones = torch.tensor([1.0, 0]).view(1, 2, 1).repeat(1, 1, len(exponents)), torch.ones(1, 2, 1, 1)
    got = selective_scan(ScanInputs(u, torch.ones_like(u), exponents[:, None], ones, ones), softplus=False)[0, 1]
    want, rounding = exponents.double().exp(), 1e-7 * exponents.abs().clamp(max=200)  # of the exponent itself
    assert ((got - want).abs() <= (2e-7 + rounding) * want + torch.finfo().tiny).all()


def test_the_kernel_leaves_denormals_to_the_caller():
    selective_scan(random_inputs(1, 4, 4, 4))
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.mark.parametrize("form_B", ["plain", "grouped", "constant"])
@pytest.mark.parametrize("form_C", ["plain", "grouped", "constant"])
def test_mamba_ssm_signature(form_B, form_C):
    torch.manual_seed(0)
    b, d, n, length = 2, 8, 3, 9
    shapes = {"plain": (b, n, length), "grouped": (b, 4, n, length), "constant": (d, n)}
    u, delta, z = torch.randn(3, b, d, length)
    A, B, C, (D, bias) = -torch.rand(d, n), torch.randn(shapes[form_B]), torch.randn(shapes[form_C]), torch.randn(2, d)

    def entry(matrix, i, c, t):
        return matrix[c] if matrix.ndim == 2 else matrix[i, :, t] if matrix.ndim == 3 else matrix[i, c // 2, :, t]

    want, states = torch.zeros(b, d, length), torch.zeros(b, d, n)
    for i in range(b):
        for c in range(d):
            for t in range(length):
                dt = math.log1p(math.exp(delta[i, c, t] + bias[c]))
                states[i, c] = (dt * A[c]).exp() * states[i, c] + dt * entry(B, i, c, t) * u[i, c, t]
                want[i, c, t] = entry(C, i, c, t) @ states[i, c] + D[c] * u[i, c, t]
    y, last = selective_scan_fn(u, delta, A, B, C, D, z, bias, delta_softplus=True, return_last_state=True)
    assert y.is_contiguous()
    assert_near(y, want * z * z.sigmoid())
    assert_near(last, states)


@pytest.mark.parametrize("name", ScanInputs._fields[1:])
def test_a_wrong_shape_is_named(name):
    inputs = random_inputs(2, 6, 8, 4, rank=2)
    tensor = getattr(inputs, name)
    with pytest.raises(ValueError, match=f"{name} must"):
        selective_scan(inputs._replace(**{name: torch.cat([tensor, tensor])}))


@pytest.mark.parametrize("rank", [0, 2])
def test_operator_registration(rank):
    inputs = random_inputs(2, 40, 8, 4, rank=rank).map(torch.Tensor.requires_grad_)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    report = torch.library.opcheck(torch.ops.ssmlab.scan, (*inputs, True, False, "cpu", True, True), test_utils=checks)
    assert set(report.values()) == {"SUCCESS"}


def test_flop_counter():
    with FlopCounterMode(display=False) as counter:
        selective_scan(random_inputs(2, 10, 8, 4))
    assert counter.get_total_flops() == 9 * 2 * 10 * 8 * 4


def test_compiles_as_one_graph():
    def loss(u, delta, A, B, C):
        return selective_scan_fn(u, delta, A, B, C, delta_softplus=True).square().sum()

    torch.manual_seed(0)
    values = [*torch.randn(2, 2, 8, 40), -torch.rand(8, 4), *torch.randn(2, 2, 4, 40)]
    values = [x.requires_grad_() for x in values]
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for got, want in zip(torch.autograd.grad(compiled(*values), values), torch.autograd.grad(loss(*values), values)):
        assert_near(got, want, 1e-6)
