"""PSNR and the two things that papers call SSIM. Images are ``(B, C, H, W)``; results are ``(B,)`` on the CPU."""

import cv2
import numpy as np
import torch
from scipy.ndimage import correlate1d
from torch import Tensor
from torchmetrics.functional.image import peak_signal_noise_ratio

WINDOW = 11
MAX_PSNR = 100.0  # identical images would otherwise make every mean infinite
_GAUSSIAN = cv2.getGaussianKernel(WINDOW, 1.5, cv2.CV_64F)
_BAND = 256  # rows at a time, so that a large photo needs little memory


def psnr(result: Tensor, target: Tensor) -> Tensor:
    """-10 log10 of each image's mean squared error.

    >>> psnr(torch.full((1, 3, 4, 4), 0.1), torch.zeros(1, 3, 4, 4)).round().tolist()
    [20.0]
    """
    values = peak_signal_noise_ratio(result.cpu().double(), target.cpu().double(), 1.0, reduction="none", dim=(1, 2, 3))
    return values.reshape(-1).clamp(max=MAX_PSNR)


def gaussian_ssim(result: Tensor, target: Tensor) -> Tensor:
    """Wang et al.'s SSIM of each channel, over the windows that lie inside the image."""
    if min(result.shape[2:]) < WINDOW:
        raise ValueError(f"SSIM needs at least {WINDOW}x{WINDOW} pixels")
    edge = WINDOW // 2
    return torch.tensor([ssim_map(*pair)[edge:-edge, edge:-edge].mean() for pair in as_arrays(result, target)])


def volume_ssim(result: Tensor, target: Tensor) -> Tensor:
    """What MATLAB's ``ssim`` gives for an RGB array: the window also runs across colour, and edges are replicated."""
    return torch.tensor(
        [ssim_map(*pair, cv2.BORDER_REPLICATE, volume=True).mean() for pair in as_arrays(result, target)]
    )


def as_arrays(result: Tensor, target: Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each pair as ``(H, W, C)`` arrays."""
    return list(zip(*(images.detach().cpu().permute(0, 2, 3, 1).contiguous().numpy() for images in (result, target))))


def ssim_map(a: np.ndarray, b: np.ndarray, border: int = cv2.BORDER_REFLECT, volume: bool = False) -> np.ndarray:
    """Local SSIM in float64: Gaussian window of sigma 1.5, population variance, K = 0.01 and 0.03."""
    across_colour = correlate1d(np.eye(a.shape[2]), _GAUSSIAN[:, 0], axis=0, mode="nearest")

    def local_mean(x: np.ndarray) -> np.ndarray:
        x = cv2.sepFilter2D(x, cv2.CV_64F, _GAUSSIAN, _GAUSSIAN, borderType=border)
        return np.atleast_3d(cv2.transform(x, across_colour) if volume else x)

    local = np.empty(a.shape)
    for top in range(0, len(a), _BAND):
        start = max(0, top - WINDOW)
        x, y = (image[start : top + _BAND + WINDOW].astype(np.float64) for image in (a, b))
        mean_x, mean_y = local_mean(x), local_mean(y)
        product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance, variances = local_mean(x * y) - product, local_mean(x * x + y * y) - squares
        band = (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
        local[top : top + _BAND] = band[top - start :][:_BAND]
    return local
