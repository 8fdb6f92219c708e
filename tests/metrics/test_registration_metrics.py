import numpy as np
import pytest
import torch
from scipy import ndimage

from ssmlab.losses.registration import bending_energy
from ssmlab.metrics.registration import end_point_error, folded_share, hd95, ncc, sd_log_jacobian, weighted_dice
from ssmlab.ops.warp import pixel_grid
from ssmlab.tasks.registration import score_field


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


@pytest.mark.parametrize("seed", range(3))
def test_hd95_agrees_with_distance_transforms(seed):
    noise = np.random.default_rng(seed).normal(size=(2, 4, 30, 40))
    images, each = ndimage.gaussian_filter(noise, (0, 0, 3, 3)).argmax(1), []
    for label in (1, 2, 3):
        a, b = ((image == label) & ~ndimage.binary_erosion(image == label) for image in images)
        each.append(max(np.percentile(ndimage.distance_transform_edt(~x)[y], 95) for x, y in ((a, b), (b, a))))
    assert hd95(*torch.tensor(images)[:, None, None]).item() == pytest.approx(np.mean(each))


def test_hd95_punishes_a_lost_leaf_and_passes_over_a_new_one():
    moving, field = torch.zeros(1, 1, 6, 8), torch.zeros(1, 2, 6, 8)
    moving[..., 1, 1] = 1
    fixed = moving.roll(2, 3) + 2 * moving.roll(4, 2)
    item = {"moving_labels": moving, "fixed_labels": fixed}
    assert [score_field(item, x)["hd95"].item() for x in (field, field + 3)] == [2, 10]
    for a, b, distance in ((0, 1, 10), (3, 1, 10), (1, 0, 10), (0, 0, 0)):  # with no leaf in common, Dice is 0
        assert score_field({"moving_labels": a * moving, "fixed_labels": b * fixed}, field)["hd95"].item() == distance


def test_sdlogj_and_bending_energy_ignore_affine_fields():
    x, y = pixel_grid(9, 12, torch.zeros(()))
    affine = torch.stack([0.2 * x - 0.1 * y + 3, 0.3 * x])[None]
    assert sd_log_jacobian(affine) < 1e-5 and bending_energy(affine) < 1e-10
    assert bending_energy(affine + x**2 + 3 * x * y + 2 * y**2).item() == pytest.approx(2**2 + 2 * 3**2 + 4**2)
    assert bending_energy((-1) ** (x + y).expand(1, 2, -1, -1)) > 0
    growing = torch.stack([(0.1 * x).exp() - x, 0 * y])[None]  # log J rises by 0.1 from each column to the next
    assert sd_log_jacobian(growing).item() == pytest.approx(0.1 * np.arange(11).std(), rel=1e-4)
    assert sd_log_jacobian(10 * torch.randn(2, 2, 5, 5)).isfinite().all()
