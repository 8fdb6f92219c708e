import pytest
import torch
from torch import nn

from ssmlab.metrics.receptive_field import centre_crops, effective_receptive_field
from ssmlab.viz.comparison import encode_figure
from ssmlab.viz.receptive_field import reach, receptive_fields


@pytest.mark.parametrize("scale", [1, 3])
def test_a_convolutions_field_is_its_kernel(scale):
    convolution = nn.Conv2d(2, 1, 3, padding=1)
    network = nn.Sequential(convolution, nn.Upsample(scale_factor=scale))
    with torch.inference_mode():
        field = effective_receptive_field(network, torch.rand(2, 2, 9, 12))
    expected = torch.zeros(9, 12)
    expected[3:6, 5:8] = convolution.weight.detach()[0].abs().sum(0)
    assert torch.allclose(field, expected) and convolution.weight.grad is None


def test_reach_is_the_radius_that_holds_the_share():
    field = torch.zeros(11, 21)
    field[5, 10], field[8, 14] = 9, 1
    assert (reach(field, 0.8), reach(field, 0.95), reach(0 * field)) == (0, 5, 0)


def test_the_picture_has_a_panel_for_each_field_and_labels_stay_text():
    figure = receptive_fields({f"$\\bad{{{number}$": torch.eye(8) for number in range(5)})
    assert len(figure.axes) == 5 + 1 and encode_figure(figure, "png", 30).startswith(b"\x89PNG")


def test_centre_crops_fit_the_smallest_image():
    wide, small = torch.rand(3, 8, 12), torch.rand(3, 4, 4)
    assert torch.equal(centre_crops([wide, small]), torch.stack([wide[:, 2:6, 4:8], small]))
