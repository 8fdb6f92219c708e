"""Foretell, place by place, whether a deconvolution brings a photo nearer to the sharp scene."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.fourier import Array
from ssmlab.deconvolution.solver import Blur, Problem, deconvolved

CELL = 8  # the side of the squares that are judged
LONGEST_JUDGED = 17  # pixels; a photo with a longer kernel is reduced first, to the middle of the trained range
WEIGHTS = Path(__file__).parent.parent / "weights" / "deblur_judge.safetensors"


class Judgement(NamedTuple):
    """Two maps, with a value for each square of ``CELL`` pixels."""

    change: Array  # the mean square of what the deconvolution changes
    benefit: Array  # the fall in the squared error, over ``change``: 1 for a perfect result, below 0 for harm

    @property
    def fall(self) -> float:
        """Of the whole image's mean squared error."""
        return float((self.benefit * self.change).mean())

    @property
    def mean_benefit(self) -> float:
        return self.fall / (float(self.change.mean()) + 1e-12)


def evidence(plane: Array, blur: Blur) -> tuple[Tensor, Tensor]:
    """What the judge sees: the photo, its deconvolution and a Wiener filter's, and three facts of the blur."""
    views = [plane, deconvolved(plane[..., None], blur)[..., 0].clip(0, 1), Problem(plane, blur).wiener(0.02)]
    facts = [np.log(0.5 + kernels.spreads(blur.kernel)[1]), np.log((blur.kernel**2).sum()) / 2, blur.tone.gamma - 1.6]
    return torch.from_numpy(np.stack(views)), torch.tensor(facts, dtype=torch.float32)


def cell_errors(differences: Tensor) -> Tensor:
    """The mean square in each cell of ``(B, 1, H, W)``. The finest noise, which the network removes, counts little."""
    padded = F.pad(differences, [1] * 4, "replicate")
    return F.avg_pool2d(F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1).square(), CELL)


class Judge(nn.Module):
    """Maps a batch of ``evidence`` to the ``change`` and the ``benefit`` of a ``Judgement``.

    Args:
        width: Features at a quarter and an eighth of the resolution. At half of it there are half as many.
    """

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        half = width // 2
        layers = [nn.Conv2d(4 * 8, half, 3, padding=1), nn.Conv2d(half, width, 2, 2)]
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 2, 2)]
        layers += [nn.Conv2d(width, width, 3, padding=1)]
        self.features = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))
        self.verdict = nn.Sequential(nn.Conv2d(3 * width + 3, width, 1), nn.ReLU(), nn.Conv2d(width, 1, 1))
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, views: Tensor, facts: Tensor) -> tuple[Tensor, Tensor]:
        views = views[..., : views.shape[2] // CELL * CELL, : views.shape[3] // CELL * CELL]
        slopes = torch.cat([F.pad(views.diff(dim=2), (0, 0, 0, 1)), F.pad(views.diff(dim=3), (0, 1))], 1)
        difference = views[:, 1:2] - views[:, :1]
        contrast = _nearby(F.avg_pool2d(slopes[:, 2::3].square().sum(1, keepdim=True), CELL), 7).sqrt() + 2e-3
        scaled = torch.cat([slopes, difference / 2], 1) / F.interpolate(contrast, scale_factor=CELL, mode="bilinear")
        inputs = F.pixel_unshuffle(torch.cat([scaled, 2 * views[:, :1] - 1], 1), 2)
        local = self.features(inputs.contiguous(memory_format=torch.channels_last))
        change = cell_errors(difference)
        weights = change + 1e-10
        around = [_nearby(local * weights, radius) / _nearby(weights, radius) for radius in (2, 7)]
        known = facts[..., None, None].expand(-1, -1, *local.shape[2:])
        return change[:, 0], self.verdict(torch.cat([local, *around, known], 1))[:, 0].float()


def _nearby(maps: Tensor, radius: int) -> Tensor:
    """The mean of the cells within ``radius``."""
    side = 2 * radius + 1
    padded = F.pad(maps, [radius] * 4, "replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, (side, 1), 1), (1, side), 1)


@cache
def _shipped() -> Judge:
    with torch.random.fork_rng(devices=[]):
        network = Judge()
    network.load_state_dict(safetensors.torch.load_file(WEIGHTS))
    return network.eval()


@torch.no_grad()
def judge(plane: Array, blur: Blur) -> Judgement:
    """Judge the deconvolution of a plane of at least ``CELL`` pixels a side."""
    views, facts = evidence(plane, blur)
    change, benefit = _shipped()(views[None], facts[None])
    return Judgement(change[0].numpy(), benefit[0].numpy())
