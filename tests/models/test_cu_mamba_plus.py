import pytest
import torch
from scipy.ndimage import gaussian_filter

from ssmlab.layers.gated_blocks import AxialScanBlock, GatedConvBlock
from ssmlab.models import CUMambaPlus
from ssmlab.ops import use_backend
from tests.scans import assert_near


def small(**arguments):
    torch.manual_seed(0)
    network = CUMambaPlus(widths=(8, 8), depths=(1, 1), **{"scans": 2, "patch": 2} | arguments)
    torch.nn.init.normal_(network.tail.weight, std=0.1)
    return network


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (13, 6)])
def test_starts_as_the_identity_at_any_size(size):
    image = torch.rand(2, 3, *size)
    assert torch.equal(CUMambaPlus(widths=(8, 8), depths=(1, 1))(image), image)


@pytest.mark.parametrize("size", [(1, 1), (13, 6), (20, 20)])
def test_with_smoothing_it_starts_as_a_gaussian_blur(size):
    image = torch.rand(1, 1, *size)
    blurred = gaussian_filter(image[0, 0].numpy(), 1.5, mode="nearest", radius=4)
    assert_near(CUMambaPlus(1, (8, 8), (1, 1), smoothing=1.5)(image)[0, 0], torch.from_numpy(blurred), 1e-5)


def test_only_the_linear_path_grows_with_its_input():
    def growth(linear_path):
        torch.manual_seed(0)
        block, x = GatedConvBlock(8, linear_path), torch.randn(1, 6, 6, 8)
        return (block(100 * x) - 100 * x).norm() / (block(x) - x).norm()

    assert growth(False).item() == pytest.approx(1, abs=0.01) and growth(True) > 30


@pytest.mark.parametrize("arguments", [{}, {"recurrence": False}, {"linear_path": True, "patch": 1, "smoothing": 1}])
def test_matches_the_reference_and_uses_every_parameter(arguments):
    fast, plain, image = small(**arguments), small(**arguments).double(), torch.rand(2, 3, 18, 15)
    fast(image).square().sum().backward()
    with use_backend("reference"):
        plain(image.double()).square().sum().backward()
    for name, parameter in fast.named_parameters():
        assert parameter.grad.any(), name
        assert_near(parameter.grad, plain.get_parameter(name).grad, 1e-3, name)


@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize("recurrence", [True, False])
def test_only_the_state_reaches_both_ends_of_a_line(vertical, recurrence):
    torch.manual_seed(0)
    x = torch.randn(1, 15, 15, 8, requires_grad=True)
    AxialScanBlock(8, vertical, recurrence=recurrence)(x)[0, 7, 7].sum().backward()
    lines = x.grad[0].abs().sum(2).T if vertical else x.grad[0].abs().sum(2)
    assert lines[7, [0, -1]].bool().tolist() == [recurrence] * 2
    assert not lines[:6].any() and not lines[9:].any()


def test_images_in_a_batch_do_not_mix():
    network, images = small(channels=1), torch.rand(3, 1, 12, 9)
    assert_near(network(images)[1:2], network(images[1:2]), 1e-5)
