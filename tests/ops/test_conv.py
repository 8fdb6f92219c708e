import random

import pytest
import torch
import torch.nn.functional as F

from ssmlab.ops import use_backend
from ssmlab.ops.conv import causal_conv_silu, depthwise_conv2d, reference_depthwise
from ssmlab.ops.conv.causal import causal_conv1d_fn
from tests.scans import assert_near


def assert_same(tried, exact, values):
    singles = [x.detach().requires_grad_() for x in values]
    doubles = [x.double().requires_grad_() for x in values]
    got, want = tried(*singles), exact(*doubles)
    seed = torch.randn(want.shape)
    for a, b in zip((got, *torch.autograd.grad(got, singles, seed)), (want, *torch.autograd.grad(want, doubles, seed))):
        assert_near(a, b)


@pytest.mark.parametrize("activation", ["none", "silu", "leaky_relu"])
@pytest.mark.parametrize("seed", range(10))
def test_depthwise_matches_its_twin(activation, seed):
    torch.manual_seed(seed)
    draw = random.Random(seed)
    channels, size = draw.choice([1, 7, 16, 24, 35]), draw.choice([3, 3, 5])
    x = torch.randn(draw.choice([1, 3]), draw.choice([1, 2, 30]), draw.choice([1, 5, 41, 70]), 2 * channels)
    assert_same(
        lambda *values: depthwise_conv2d(*values, activation),
        lambda *values: reference_depthwise(*values, size // 2, size // 2, activation),
        [x[..., ::2] if seed % 2 else x[..., channels:], torch.randn(channels, size, size), torch.randn(channels)],
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "width"), [(1, 4), (3, 4), (1500, 4), (9, 2), (9, 1)])
def test_causal_convolution_matches_conv1d(reverse, length, width):
    def exact(x, weight):
        x = x.flip(1) if reverse else x
        y = F.silu(F.conv1d(x.mT, weight[:, None], padding=width - 1, groups=20)[..., :length]).mT
        return y.flip(1) if reverse else y

    torch.manual_seed(0)
    values = [torch.randn(2, length, 20), torch.randn(20, width)]
    assert_same(lambda x, weight: causal_conv_silu(x, weight, None, reverse), exact, values)


@pytest.mark.parametrize("shape", [(1, 2**16 + 5, 2), (2**16 + 5, 3, 2)])
def test_no_convolution_has_an_axis_that_an_older_mac_refuses(shape, monkeypatch):
    def limited(*arguments, convolve=F.conv2d, **named):
        y = convolve(*arguments, **named)
        assert max(y.shape) <= 2**16
        return y

    def both(x, taps, window):
        return causal_conv_silu(x, taps, None) + depthwise_conv2d(x[:, :, None], window, None)[:, :, 0]

    torch.manual_seed(0)
    x, taps, window = torch.randn(shape), torch.randn(2, 4), torch.randn(2, 3, 3)
    want = both(x, taps, window), causal_conv_silu(x, taps, None)
    monkeypatch.setattr(F, "conv2d", limited)
    monkeypatch.delattr(F, "conv1d")
    with use_backend("chunked"):
        assert_near(both(x, taps, window), want[0])
        assert_near(causal_conv1d_fn(x.mT.contiguous(), taps, activation="silu").mT, want[1])
