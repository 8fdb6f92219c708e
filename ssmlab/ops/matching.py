"""Compare images from different modalities: a descriptor that they share, and a local cost volume."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmlab.ops.fused import fuse, may_fuse

_NEIGHBOURS = [(dy, dx) for dy in (0, 1, 2) for dx in (0, 1, 2) if (dy, dx) != (1, 1)]
MIND_CHANNELS = len(_NEIGHBOURS)


class Match(NamedTuple):
    """The logits of the shifts of ``local_correlation``, on a grid of cells ``stride`` pixels wide."""

    logits: Tensor
    base_field: Tensor  # the field, in cells, from which the shifts count
    stride: int


def _box_sums(x: Tensor, side: int) -> Tensor:
    """The sum over each whole window."""
    height, width = x.shape[2] - side + 1, x.shape[3] - side + 1
    x = sum((x[:, :, i : i + height] for i in range(1, side)), x[:, :, :height])
    return sum((x[..., i : i + width] for i in range(1, side)), x[..., :width])


class _BoxSums(torch.autograd.Function):
    """The gradient is a box sum too. Autograd alone would fill a map with zeros for every slice."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, side: int) -> Tensor:
        ctx.side = side
        return _box_sums(x, side)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return _box_sums(F.pad(dy, (ctx.side - 1,) * 4), ctx.side), None


def box_mean(x: Tensor, radius: int) -> Tensor:
    """The mean over a square window, with replicated edges."""
    x, side = F.pad(x, (radius,) * 4, mode="replicate"), 2 * radius + 1
    return (_BoxSums.apply if x.requires_grad and may_fuse(x) else _box_sums)(x, side) / side**2


def mind(image: Tensor, radius: int = 1, floor: float = 1e-4) -> Tensor:
    """MIND (Heinrich et al., 2012) of a grey image: how like each of its eight neighbours a patch is, in 0..1.

    It is unchanged by inverting the image. ``floor`` keeps the noise of flat regions from looking like structure.
    """
    height, width = image.shape[2:]
    padded = F.pad(image.float(), (1,) * 4, mode="replicate")
    shifted = torch.cat([padded[:, :, dy : dy + height, dx : dx + width] for dy, dx in _NEIGHBOURS], 1)
    distances = box_mean((shifted - image).square(), radius)
    distances = distances - distances.amin(1, keepdim=True)
    return torch.exp(-distances / (distances.mean(1, keepdim=True) + floor))


def local_correlation(fixed: Tensor, moving: Tensor, radius: int) -> Tensor:
    """``(B, (2r + 1)^2, H, W)``: each fixed feature's dot product with the moving one at each (dy, dx), dx fastest."""
    fixed, moving, scores = fixed.permute(0, 2, 3, 1), moving.permute(0, 2, 3, 1), None
    if moving.requires_grad and may_fuse(fixed):  # to apply a model, loading the kernels takes longer than they save
        scores = fuse("correlation", fixed, [moving], radius)
    return (correlate_rows(radius, fixed, moving) if scores is None else scores).permute(0, 3, 1, 2)


def correlate_rows(radius: int, fixed: Tensor, moving: Tensor) -> Tensor:
    """``local_correlation`` in plain PyTorch, with the channels last.

    Whole rows are multiplied and the band is picked out, which is far quicker than a product for each shift.
    """
    (height, width), side = fixed.shape[1:3], 2 * radius + 1
    padded = F.pad(moving, (0, 0, radius, radius, radius, radius))
    rows = torch.cat([padded[:, dy : dy + height] for dy in range(side)], 2)
    products = fixed @ rows.mT
    shifts = torch.arange(side, device=fixed.device)
    band = (
        torch.arange(width, device=fixed.device)[:, None] + (shifts[:, None] * (width + 2 * radius) + shifts).flatten()
    )
    return products.gather(3, band.expand(*products.shape[:2], -1, -1))
