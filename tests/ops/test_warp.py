import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ssmlab.data.registration.deform import random_field
from ssmlab.metrics.registration import folded_share
from ssmlab.ops import use_backend
from ssmlab.ops.matching import box_mean, local_correlation, mind
from ssmlab.ops.warp import compose, integrate, invert, resize_field, sample, sample_by_gathering, warp
from tests.scans import assert_near, assert_second_derivatives_match


def shift(dx, dy, height, width):
    return torch.tensor([dx, dy], dtype=torch.float32).view(1, 2, 1, 1).expand(1, 2, height, width)


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (64, 33)])
def test_a_zero_field_is_the_identity(size):
    image = torch.rand(2, 3, *size)
    assert_near(warp(image, torch.zeros(2, 2, *size)), image, 1e-5)


def test_a_shift_has_the_stated_sign_and_axis():
    image = torch.rand(1, 1, 10, 17)
    assert_near(warp(image, shift(3, -2, 10, 17))[..., 2:, :-3], image[..., :-2, 3:], 1e-5)


def test_resizing_scales_each_axis():
    assert_near(resize_field(shift(3, -2, 10, 20), (30, 10)), shift(1.5, -6, 30, 10))


@pytest.mark.parametrize("seed", range(4))
def test_integration_does_not_fold_and_can_be_undone(seed):
    gentle = random_field((60, 80), 3, np.random.default_rng(seed))
    inner = (..., slice(15, -15), slice(15, -15))
    assert compose(integrate(gentle), integrate(-gentle))[inner].abs().max() < 0.05
    assert compose(invert(gentle), gentle)[inner].abs().max() < 0.05
    torch.manual_seed(seed)
    wild = F.interpolate(5 * torch.randn(1, 2, 6, 8), (60, 80), mode="bicubic")
    assert folded_share(integrate(wild)[inner]) == 0 < folded_share(wild)


@pytest.mark.parametrize("backend", ["cpu", "chunked"])
@pytest.mark.parametrize(("shape", "radius"), [((2, 5, 6, 9), 2), ((1, 35, 2, 11), 3), ((3, 16, 4, 1), 0)])
def test_local_correlation_matches_the_unfolded_neighbours(backend, shape, radius):
    torch.manual_seed(0)
    fixed, moving = (torch.randn(shape, requires_grad=True) for _ in range(2))
    neighbours = F.unfold(moving, 2 * radius + 1, padding=radius).view(*shape[:2], -1, *shape[2:])
    want = (fixed[:, :, None] * neighbours).sum(1)
    with use_backend(backend):
        got, seed = local_correlation(fixed, moving, radius), torch.randn(want.shape)
    assert_near(got, want)
    for a, b in zip(*(torch.autograd.grad(y, (fixed, moving), seed) for y in (got, want))):
        assert_near(a, b)


@pytest.mark.parametrize("radius", [0, 1, 3])
def test_matching_has_first_and_second_derivatives(radius):
    torch.manual_seed(0)
    values = torch.randn(2, 2, 3, 5, 8)
    assert_second_derivatives_match(lambda *maps: box_mean(local_correlation(*maps, radius), radius), *values)


def test_box_mean_and_mind():
    image = torch.rand(1, 1, 12, 15)
    assert_near(box_mean(image, 2), F.avg_pool2d(F.pad(image, (2,) * 4, mode="replicate"), 5, 1))
    assert_near(mind(1 - image), mind(image))
    assert mind(torch.zeros(1, 1, 4, 4)).eq(1).all()


@pytest.mark.parametrize("padding", ["border", "zeros"])
@pytest.mark.parametrize("size", [(1, 1), (5, 9)])
def test_gathering_matches_grid_sample(padding, size):
    torch.manual_seed(0)
    values = torch.rand(2, 3, *size, requires_grad=True), (3 * torch.randn(2, 2, 12, 7)).requires_grad_()
    got, want = sample_by_gathering(*values, padding), sample(*values, padding=padding)
    assert_near(got, want)
    for a, b in zip(*(torch.autograd.grad(y.square().sum(), values) for y in (got, want))):
        torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-4)


def test_a_deterministic_warp_off_the_cpu_avoids_grid_sample(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.delattr(F, "grid_sample")
    assert warp(torch.empty(2, 3, 4, 5, device="meta"), torch.empty(2, 2, 6, 7, device="meta")).shape == (2, 3, 6, 7)
