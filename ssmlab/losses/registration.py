"""The terms of MambaReg's loss, and similarities for pairs that have no aligned copy."""

import math

import torch
import torch.nn.functional as F
from kornia.losses import mutual_information_loss_2d
from torch import Tensor

from ssmlab.ops.matching import Match, mind
from ssmlab.ops.warp import pixel_grid

_BINS = 16


def roi_weighted_mse(warped: Tensor, aligned: Tensor, mask: Tensor | None = None) -> Tensor:
    """Compute MambaReg's Eq. 5: the mean of the plain MSE and the MSE under ``mask``, if there is one."""
    error = (warped - aligned).square()
    return error.mean() if mask is None else (error.mean() + (mask * error).mean()) / 2


def smoothness(field: Tensor) -> Tensor:
    """Compute MambaReg's Eq. 6 as a mean: half the sum of the mean squared row and column differences."""
    return (field.diff(dim=2).square().mean() + field.diff(dim=3).square().mean()) / 2


def bending_energy(field: Tensor) -> Tensor:
    """Compute the mean of u_xx^2 + 2 u_xy^2 + u_yy^2 (Rueckert et al., 1999). Any affine field costs nothing.

    The differences are between neighbours, so a field that alternates from pixel to pixel is not free.
    """
    down, across = field.float().diff(dim=2), field.float().diff(dim=3)
    return down.diff(dim=2).square().mean() + 2 * down.diff(dim=3).square().mean() + across.diff(dim=3).square().mean()


def field_error(field: Tensor, true: Tensor) -> Tensor:
    """Compute the mean end-point error in pixels, rounded off at zero so that it has a gradient there."""
    return ((field - true).square().sum(1) + 1e-2).sqrt().mean()


def roi_mean(error: Tensor, mask: Tensor) -> Tensor:
    """Average ``(B, 1, H, W)`` over each pair's mask, so that a small object counts as much as a large one.

    A pixel outside the mask counts a hundredth.
    """
    weights = mask + 0.01
    return (error * weights / weights.mean((2, 3), keepdim=True)).mean()


def tracking_error(field: Tensor, tracked: Tensor, mask: Tensor) -> Tensor:
    """Compare a field with one that is itself estimated. The logarithm forgives the places where that one is lost."""
    return roi_mean((2 * ((field - tracked).square().sum(1, keepdim=True) + 1e-2).sqrt()).log1p(), mask)


def matching_error(match: Match, true: Tensor) -> Tensor:
    """Compute the cross-entropy of a matching head's logits against the true field.

    The target shares each true shift bilinearly among the four whole shifts around it.
    """
    side = math.isqrt(match.logits.shape[1])
    true = F.avg_pool2d(true, match.stride, ceil_mode=True) / match.stride
    cells = (..., slice(true.shape[2]), slice(true.shape[3]))  # the network may have padded the image
    shifts = (pixel_grid(side, side, true) - side // 2).view(2, -1, 1, 1)
    shares = (1 - ((true - match.base_field[cells])[:, :, None] - shifts).abs()).clamp(min=0).prod(1)
    return -(shares * match.logits[cells].log_softmax(1)).sum(1).mean()


def mind_distance(warped: Tensor, fixed: Tensor) -> Tensor:
    """Compute the mean squared difference of two images' MIND descriptors (Heinrich et al., 2012)."""
    return (mind(warped) - mind(fixed)).square().mean()


def negative_mutual_information(warped: Tensor, fixed: Tensor) -> Tensor:
    """Compute minus the mutual information of two grey images in nats, from Parzen-window histograms."""
    with torch.autocast(warped.device.type, enabled=False):
        return mutual_information_loss_2d(warped[:, 0].float(), fixed[:, 0].float(), num_bins=_BINS).mean()
