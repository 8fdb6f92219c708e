"""The effective receptive field (Luo et al., 2016): which input pixels a trained network really uses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def centre_crops(images: Sequence[Tensor], side: int = 128) -> Tensor:
    """Stack the central squares of ``(C, H, W)`` images, of ``side`` pixels or what the smallest image allows."""
    side = min(side, *(length for image in images for length in image.shape[1:]))
    corners = ([(length - side) // 2 for length in image.shape[1:]] for image in images)
    return torch.stack([x[:, top : top + side, left : left + side] for x, (top, left) in zip(images, corners)])


def effective_receptive_field(network: nn.Module, images: Tensor) -> Tensor:
    """Return the ``(H, W)`` absolute gradient of the output's centre, summed over colours and averaged over images.

    Gates make the gradient depend on the image, so ``images`` should be like those that the network restores.

    >>> blur = nn.Conv2d(1, 1, 3, padding=1)
    >>> int(effective_receptive_field(blur, torch.rand(2, 1, 9, 9)).count_nonzero())
    9
    """
    sizes = []
    with torch.inference_mode(False), torch.enable_grad():
        for image in images.clone().split(1):
            output = network(image.requires_grad_())
            rows, columns = (length // side * (side // 2) for length, side in zip(output.shape[2:], image.shape[2:]))
            (gradient,) = torch.autograd.grad(output[..., rows, columns].sum(), image)
            sizes.append(gradient[0].float().abs().sum(0))
    return torch.stack(sizes).mean(0)
