import numpy as np
import pytest
import torch

from ssmlab.metrics.registration import end_point_error, folded_share, ncc, weighted_dice


def test_weighted_dice_worked_example():
    fixed = torch.tensor([[1, 1, 1, 1, 1, 1, 5, 5, 0, 0]])
    warped = torch.tensor([[1, 1, 1, 1, 0, 5, 5, 0, 9, 0]])
    # Leaf 1: 2 * 4 / (6 + 4), weight 6/8. Leaf 5: 2 * 1 / (2 + 2), weight 2/8. Leaf 9 is not in the fixed image.
    assert weighted_dice(warped, fixed).item() == pytest.approx(0.725)
    assert [weighted_dice(x, 0 * fixed).item() for x in (warped, 0 * warped)] == [0, 1]


def test_ncc_is_pearsons():
    a, b = torch.rand(2, 1, 1, 9, 9)
    assert ncc(a, a + b).item() == pytest.approx(np.corrcoef(a.flatten(), (a + b).flatten())[0, 1], abs=1e-6)
    assert ncc(a, torch.ones_like(a)).item() == 0


def test_fields():
    field = torch.zeros(1, 2, 5, 5)
    assert end_point_error(field + torch.tensor([3.0, 4]).view(2, 1, 1), field).item() == 5
    field[:, 0, :, 2] = 1.5  # column 2 overtakes column 3
    assert folded_share(field).item() == 0.25
