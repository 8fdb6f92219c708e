"""Improve one pair's field by optimisation: a smooth, fold-free correction that makes the MIND descriptors agree."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmlab.losses.registration import smoothness
from ssmlab.ops.matching import mind
from ssmlab.ops.warp import compose, integrate, resize_field, warp

_STEPS = 40
_RATE = 0.2  # pixels


def refine(moving: Tensor, fixed: Tensor, field: Tensor, spacing: int, stiffness: float) -> Tensor:
    """Return ``field`` with a correction, which is the flow of a velocity on a control grid.

    Args:
        spacing: Pixels between the control points.
        stiffness: The weight of the correction's smoothness.
    """
    size = fixed.shape[2:]
    controls = [math.ceil(length / spacing) + 1 for length in size]
    coarse = [max(2, length // 4) for length in size]
    down, across = (_bicubic_basis(*counts).to(field.device) for counts in zip(controls, coarse))

    def corrected(velocity: Tensor) -> tuple[Tensor, Tensor]:
        correction = resize_field(integrate(down @ velocity @ across.T / 4, 4), size)
        return compose(field, correction), correction

    with torch.enable_grad(), torch.autocast(field.device.type, enabled=False):
        field, source, target = field.detach().float(), mind(moving), mind(fixed)
        inside = warp(torch.ones_like(moving), field, padding="zeros")
        velocity = field.new_zeros(len(field), 2, *controls).requires_grad_()
        optimizer = torch.optim.Adam([velocity], _RATE, eps=1e-6)
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            whole, correction = corrected(velocity)
            loss = (inside * (warp(source, whole) - target).square()).mean() + stiffness * smoothness(correction)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return corrected(velocity.detach())[0]


def _bicubic_basis(controls: int, length: int) -> Tensor:
    """``(length, controls)``: bicubic enlargement as a matrix, whose gradient is deterministic on a GPU too."""
    return F.interpolate(torch.eye(controls)[None, None], (length, controls), mode="bicubic", align_corners=True)[0, 0]
