"""Dense motion between two frames, by Lucas and Kanade's method (1981) from coarse to fine."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmlab.ops.warp import resize_field, warp

_COARSEST = 12  # no level with a shorter side is halved
_WINDOW, _FINEST_WINDOW = 2.5, 3.5  # the deviations of the windows, in the pixels of each level


@lru_cache(64)
def _gaussian_rows(length: int, sigma: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        positions = torch.arange(length, dtype=dtype, device=device)
        distances = (positions[:, None] - positions).abs() / sigma
        return F.normalize((-(distances.clamp_max(4) ** 2) / 2).exp() * (distances < 3), 1)


def local_mean(maps: Tensor, sigma: float) -> Tensor:
    """Blur ``(..., H, W)`` with a Gaussian. Up to a few hundred pixels, two matrix products are the quickest way."""
    recording = maps.is_cuda and torch.cuda.is_current_stream_capturing()
    rows = _gaussian_rows.__wrapped__ if recording else _gaussian_rows  # a CUDA graph can neither fill nor hold a cache
    down, across = (rows(length, sigma, maps.dtype, maps.device) for length in maps.shape[-2:])
    with torch.autocast(maps.device.type, enabled=False):
        return down @ (maps @ across.T)


@torch.no_grad()
def estimate_motion(moving: Tensor, fixed: Tensor, damping: float) -> Tensor:
    """Return the field that warps ``moving`` onto ``fixed``. It finds motion of up to about a tenth of their side.

    Args:
        moving, fixed: ``(B, 1, H, W)``. Their brightness may differ by a smooth offset.
        damping: A squared gradient, above 0. Where the images' own is weaker, the coarser level's motion is kept.
    """
    levels = [torch.cat([moving, fixed], 1)]
    while min(levels[-1].shape[2:]) >= _COARSEST:
        levels.append(F.interpolate(local_mean(levels[-1], 0.7), scale_factor=0.5, mode="bilinear"))
    field = torch.zeros_like(levels[-1])
    for number, level in reversed(list(enumerate(levels))):
        field = resize_field(field, level.shape[2:])
        for window in [_WINDOW] * 2 if number else [_FINEST_WINDOW]:
            field = _improved(field, level[:, :1], level[:, 1:], damping, window)
    return field


def _improved(field: Tensor, moving: Tensor, fixed: Tensor, damping: float, window: float) -> Tensor:
    """Solve each window for one whole vector, and not for a correction, which keeps the field smooth."""
    warped, inside = warp(moving, field), warp(torch.ones_like(moving), field, padding="zeros").square_()
    both, error = F.pad((warped + fixed) / 4, [1] * 4, "replicate"), fixed - warped
    dx = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2]) * inside
    dy = (both[..., 2:, 1:-1] - both[..., :-2, 1:-1]) * inside
    u, v = field.split(1, 1)
    change = (error - local_mean(error, 2 * window)).mul_(inside).addcmul_(dx, u).addcmul_(dy, v)
    sums = [dx * dx + damping, dy * dy + damping, dx * dy, dx * change + damping * u, dy * change + damping * v]
    xx, yy, xy, x, y = local_mean(torch.cat(sums, 1), window).split(1, 1)
    xy = 0.999 * xy  # so rounding cannot bring the determinant to 0
    solved = torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)
    return field + (solved - field).clamp(-1.5, 1.5)
