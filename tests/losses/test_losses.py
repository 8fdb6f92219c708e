import numpy as np
import pytest
import torch

from ssmlab.losses.registration import mind_distance, negative_mutual_information, roi_weighted_mse, smoothness
from ssmlab.losses.restoration import charbonnier, fourier_l1, log_error
from ssmlab.metrics.similarity import psnr
from ssmlab.ops.warp import pixel_grid
from tests.layouts import picture


def test_restoration_terms_match_numpy():
    result, target = torch.rand(2, 2, 3, 6, 10)
    difference = (result - target).numpy()
    spectrum = np.fft.fft2(difference)
    assert charbonnier(result, target).item() == pytest.approx(np.sqrt(difference**2 + 1e-6).mean())
    assert fourier_l1(result, target).item() == pytest.approx(np.abs([spectrum.real, spectrum.imag]).mean(), rel=1e-5)
    assert fourier_l1(result.bfloat16(), target).dtype == torch.float32


def test_the_log_error_follows_the_mean_psnr_and_is_flat_at_a_perfect_result():
    target, noise = torch.rand(2, 3, 6, 10) / 2, torch.rand(2, 3, 6, 10) * torch.tensor([0.02, 0.4]).view(2, 1, 1, 1)
    results = target + noise, target + noise * torch.tensor([0.5, 1]).view(2, 1, 1, 1)
    gain = psnr(results[1], target).mean() - psnr(results[0], target).mean()
    fall = log_error(results[0], target, 1e-5) - log_error(results[1], target, 1e-5)
    assert 8.686 * fall.item() == pytest.approx(gain.item(), rel=1e-3)
    perfect = target.clone().requires_grad_()
    loss = log_error(perfect, target)
    assert loss == 0 and not torch.autograd.grad(loss, perfect)[0].any()


def test_equations_5_and_6():
    warped, mask = torch.tensor([2.0, 4.0]), torch.tensor([0.0, 1.0])
    assert [roi_weighted_mse(warped, 0 * warped, m).item() for m in (None, mask, 0 * mask)] == [10, 9, 5]
    assert smoothness(2 * pixel_grid(4, 5, warped)[None]).item() == 2


@pytest.mark.parametrize("loss", [mind_distance, negative_mutual_information])
def test_multi_modal_losses_prefer_alignment_and_survive_flat_images(loss):
    image = torch.from_numpy(picture(0, 48, 48)[..., 0] / 255).float()[None, None]
    other = (1 - image) ** 2
    assert loss(image, other) < loss(image.roll(1, 3), other) < loss(image.roll(3, 3), other)
    flat = torch.zeros_like(image, requires_grad=True)
    assert torch.autograd.grad(loss(flat, other), flat)[0].isfinite().all()
