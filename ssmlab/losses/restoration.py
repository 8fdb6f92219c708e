"""The two terms of CU-Mamba's loss (Eq. 1), as the works that it cites compute them."""

import torch
from torch import Tensor


def charbonnier(result: Tensor, target: Tensor, epsilon: float = 1e-3) -> Tensor:
    """The mean of sqrt(d^2 + epsilon^2).

    >>> round(charbonnier(torch.full((1, 1, 2, 2), 0.3), torch.zeros(1, 1, 2, 2), epsilon=0.4).item(), 4)
    0.5
    """
    return ((result.float() - target).square() + epsilon**2).sqrt().mean()


def fourier_l1(result: Tensor, target: Tensor) -> Tensor:
    """The mean absolute difference of the unnormalised 2-D FFTs' real and imaginary parts, in float32.

    On white noise it grows in step with the side of the crop, so its weight belongs to the recipe.
    """
    return torch.view_as_real(torch.fft.fft2(result.float() - target)).abs().mean()
