"""What lets ``mambareg_plus`` learn from a time-lapse."""

import math

import pytest
import torch

from ssmlab.losses.registration import roi_mean, tracking_error
from ssmlab.models import MambaRegPlus
from ssmlab.tasks import Registration
from ssmlab.training import Muon


def test_a_small_object_counts_as_much_as_a_large_one():
    mask = torch.zeros(2, 1, 20, 20)
    mask[0, :, :10, :10], mask[1] = 1, 1
    small, large = (roi_mean(mask * torch.tensor(own).view(2, 1, 1, 1), mask) for own in ([1, 0], [0, 1]))
    assert large == pytest.approx(0.5) and small == pytest.approx(0.5 * 101 / 104)
    assert roi_mean(torch.ones_like(mask), 0 * mask) == pytest.approx(1)


def test_the_tracking_error_grows_as_the_logarithm_of_the_distance():
    field, mask = torch.zeros(1, 2, 4, 4), torch.ones(1, 1, 4, 4)
    tracked = field + torch.tensor([30.0, 40]).view(2, 1, 1)
    assert tracking_error(field, tracked, mask) == pytest.approx(math.log(101), abs=1e-4)


def test_direct_stages_learn_a_tracked_field_that_blank_images_cannot_show():
    torch.manual_seed(0)
    network = MambaRegPlus(correction="direct", strides=(8, 4, 2), width=8, integration_steps=0, head_mamba="bi")
    task, optimizer = Registration(network, tracking_weight=1, roi_only=True), Muon(network.parameters(), 1e-2)
    blank, tracked = torch.zeros(1, 1, 17, 20), torch.tensor([3.0, -2]).view(1, 2, 1, 1).expand(1, 2, 17, 20)
    batch = {"moving": blank, "fixed": blank, "aligned": blank, "mask": blank + 1, "tracked_field": tracked}
    assert not network(blank, blank).any()
    for step in range(30):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 30)
        optimizer.zero_grad()
        task.loss_terms(batch)["loss"].backward()
        optimizer.step()
    assert (network(blank, blank) - tracked).abs().mean() < 0.5
    assert all(weight.grad is not None for weight in network.parameters())
