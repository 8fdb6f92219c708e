"""The fused CPU functions beside the same layers in float64, which go operator by operator in plain PyTorch."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from ssmlab.layers import BiMamba, Mamba
from ssmlab.layers.sparse_coding import PixelMamba
from ssmlab.layers.ssm_blocks import ChannelSSM, SpatialSSM
from ssmlab.ops.cpu import product
from ssmlab.ops.fused import chain, function
from ssmlab.ops.matching import local_correlation
from ssmlab.ops.scan import cpu as scan
from ssmlab.training.muon import orthogonalise
from tests.scans import assert_near, assert_second_derivatives_match, threads

CASES = {
    "one token": (lambda: Mamba(16), (9, 1, 16)),
    "one feature": (lambda: Mamba(1, expand=1), (40, 6, 1)),
    "odd sizes": (lambda: Mamba(9, d_state=3, d_conv=2, dt_rank=3), (11, 33, 9)),
    "wide": (lambda: Mamba(136, d_state=2), (1, 140, 136)),
    "in bands": (lambda: SpatialSSM(6, 3), (1, 19, 21, 6)),
    "both ways": (lambda: BiMamba(10), (3, 50, 10)),
    "both ways, many": (lambda: BiMamba(10, d_state=4), (37, 7, 10)),
    "no recurrence": (lambda: BiMamba(10, recurrence=False), (23, 35, 10)),
    "pre-norm": (lambda: PixelMamba(7, "bi", 6), (2, 7, 5, 9)),
    "pre-norm, in bands": (lambda: PixelMamba(18, "uni", 4), (1, 18, 13, 11)),
    "spatial": (lambda: SpatialSSM(24, 4), (7, 9, 10, 24)),
    "channel": (lambda: ChannelSSM(24, 8, 4), (2, 16, 24, 24)),
    "channel, ragged": (lambda: ChannelSSM(19, 3, 4, last_activation=False), (2, 7, 11, 19)),
    "channel, one pixel": (lambda: ChannelSSM(5, 5, recurrence=False), (1, 1, 1, 5)),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(chain, "TILE_FLOATS", 2**11)
    monkeypatch.setattr(scan, "SEGMENT", 32)
    function._programs.cache_clear()
    yield
    function._programs.cache_clear()


def build(case):
    torch.manual_seed(0)
    make, shape = CASES[case]
    layer = make()
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer, torch.randn(*shape[:-1], 2 * shape[-1])[..., ::2]


def results(layer, x):
    x = x.detach().requires_grad_()
    y, leaves = layer(x), {"x": x, **dict(layer.named_parameters())}
    seed = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    with torch.inference_mode():
        inferred = layer(x)
    return {"y": y, "inferred": inferred} | dict(zip(leaves, torch.autograd.grad(y, list(leaves.values()), seed)))


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_match_float64(case):
    layer, x = build(case)
    want = results(copy.deepcopy(layer).double(), x.double())
    for name, got in results(layer, x).items():
        assert_near(got, want[name], name=name)


@pytest.mark.parametrize("case", CASES)
def test_the_same_bits_on_any_number_of_threads_and_in_inference(case):
    layer, x = build(case)
    want = results(layer, x)
    assert torch.equal(want["y"], want["inferred"])
    with threads(3):
        assert [name for name, got in results(layer, x).items() if not torch.equal(got, want[name])] == []


@pytest.mark.parametrize(
    "case", ["odd sizes", "both ways, many", "no recurrence", "in bands", "pre-norm", "channel, ragged"]
)
def test_a_gradient_penalty_reaches_every_weight(case):
    layer, x = build(case)
    weights = dict(layer.named_parameters())
    assert_second_derivatives_match(
        lambda x, *values: torch.func.functional_call(layer, dict(zip(weights, values)), x),
        x[:2, :7],
        *weights.values(),
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func_and_forward_mode_see_through_the_layer():
    layer, x = build("channel, ragged")
    x = x.contiguous()
    want = torch.autograd.grad(layer(x.requires_grad_()).sum(), x)[0]
    assert_near(torch.func.grad(lambda x: layer(x).sum())(x), want)
    with torch.no_grad(), forward_ad.dual_level():
        assert_near(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, want)).sum()).tangent, want.square().sum())


@pytest.mark.parametrize("seed", range(30))
def test_products_match_torch(seed):
    torch.manual_seed(seed)
    rows, depth, columns = random.Random(seed).choices([1, 5, 16, 33, 70, 96, 110, 129, 600], k=3)
    left, right, start = torch.randn(rows, depth), torch.randn(depth, columns), torch.randn(columns)
    want = left.double() @ right.double()
    assert_near(product.multiply(left, right.T.contiguous().T, start), want + start)
    assert_near(product.weight_gradient(left.T.contiguous(), right), want)


@pytest.mark.parametrize("length", [1, 70, 96])
def test_bfloat16_autocast_stays_near_float32(length):
    torch.manual_seed(0)
    layer, x = SpatialSSM(96, 4), torch.randn(2, 1, length, 96)
    want = results(layer, x)
    with torch.autocast("cpu", torch.bfloat16):
        got = results(layer, x)
    assert_near(got["y"] - x, want["y"] - x, 2e-2)
    for name in want:
        assert_near(got[name], want[name], 5e-2, name)


@pytest.fixture
def chains(monkeypatch):
    """The names of the chains that run. One that refuses its tensors would leave every comparison true."""
    names, run = [], function.run

    def noted(name, *rest):
        if (result := run(name, *rest)) is not None:
            names.append(name)
        return result

    monkeypatch.setattr(function, "run", noted)
    return names


@pytest.mark.parametrize("case", CASES)
def test_every_case_runs_as_one_chain(case, chains):
    layer, x = build(case)
    results(layer, x)
    name = {PixelMamba: "residual_mamba", SpatialSSM: "spatial_ssm", ChannelSSM: "channel_ssm"}.get(
        type(layer), "mamba"
    )
    assert chains == [name, name]


def test_muon_and_a_trained_cost_volume_run_as_chains(chains):
    maps = torch.randn(1, 3, 4, 5)
    orthogonalise(maps)
    local_correlation(maps, maps, 1)
    assert chains == ["newton_schulz"]
    local_correlation(maps, maps.requires_grad_(), 1)
    assert chains == ["newton_schulz", "correlation"]


@pytest.mark.parametrize("part", ["norm", "mamba"])
def test_a_hook_acts_inside_a_pre_norm_layer(part):
    layer, x = build("pre-norm")
    getattr(layer, part).register_forward_hook(lambda _layer, _inputs, y: 2 * y)
    assert_near(layer(x), copy.deepcopy(layer).double()(x.double()))


def test_the_layer_is_one_node_unless_a_part_is_hooked_or_replaced():
    layer, x = build("odd sizes")
    want = layer(x)
    assert "Fused" in want.grad_fn.name()
    hook = layer.out_proj.register_forward_hook(lambda _layer, _inputs, y: 2 * y)
    assert_near(layer(x), 2 * want)
    hook.remove()
    layer.out_proj = nn.Sequential(layer.out_proj, nn.Tanh())
    assert_near(layer(x), want.tanh())


@pytest.mark.parametrize("case", ["odd sizes", "spatial"])
def test_a_wrong_width_is_refused(case):
    layer, x = build(case)
    with pytest.raises(RuntimeError, match="shape"):
        layer(x[..., 1:])
