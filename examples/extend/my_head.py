"""A registration head, and a loss and a score that see the field."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ControlGridHead(nn.Module):
    """A head maps the moving and the fixed MI image, ``(B, 1, H, W)``, to a ``(B, 2, H, W)`` field in pixels."""

    def __init__(self, width: int = 32, levels: int = 3) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for level in range(levels):
            self.layers.extend([nn.Conv2d(width if level else 2, width, 5, stride=2, padding=2), nn.LeakyReLU(0.2)])
        self.to_grid = nn.Conv2d(width, 2, 3, padding=1, bias=False)
        nn.init.normal_(self.to_grid.weight, std=1e-3)  # start near the identity

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        grid = self.to_grid(self.layers(torch.cat([moving, fixed], 1)))
        return F.interpolate(grid, fixed.shape[2:], mode="bilinear")


def total_variation(field: Tensor) -> Tensor:
    return field.diff(dim=2).abs().mean() + field.diff(dim=3).abs().mean()


def largest_shift(field: Tensor) -> Tensor:
    return field.norm(dim=1).amax(dim=(1, 2))
