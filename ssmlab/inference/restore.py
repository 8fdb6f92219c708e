"""Restore images of any size, colour or grey, with any restoration network."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ssmlab.inference.tiling import Tiling
from ssmlab.io.images import Photo, to_pixels, to_tensor

WHOLE_PIXELS = 2**20  # every benchmark's test images are smaller, and so go through whole, as in the papers


@dataclass(frozen=True)
class Restorer:
    """A network and how to apply it.

    Args:
        network: Maps ``(B, channels, H, W)`` to the same shape.
        channels: What it was trained on. Grey goes through a colour network as three equal channels,
            and colour goes through a grey one channel by channel.
        self_ensemble: Average over the eight flips and turns.
        tiling: By default, images over ``WHOLE_PIXELS`` are tiled and others are not.
    """

    network: Callable[[Tensor], Tensor]
    channels: int = 3
    self_ensemble: bool = False
    tiling: Tiling | None = None

    def tiling_for(self, height: int, width: int) -> Tiling:
        return self.tiling or (Tiling() if height * width > WHOLE_PIXELS else Tiling(0))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """``(B, C, H, W)``, restored and clamped to 0..1."""
        size = images.shape[2:]
        bands = self.tiling_for(*size).bands(lambda rows, columns: self._tile(images[..., rows, columns]), *size)
        return torch.cat([band for _, band in bands], 2).clamp(0, 1)

    @torch.no_grad()
    def photo(
        self, photo: Photo, device: torch.device | str = "cpu", advance: Callable[[float], None] = lambda share: None
    ) -> Photo:
        """Restore a photo in its own type, with its alpha and profile. Only a band of it is ever held as floats."""
        pixels, size = np.empty_like(photo.pixels), photo.pixels.shape[:2]
        tiling = self.tiling_for(*size)

        def tile(rows: slice, columns: slice) -> Tensor:
            restored = self._tile(to_tensor(photo.pixels[rows, columns])[None].to(device))[0]
            if not restored.isfinite().all():
                raise FloatingPointError("the model's result is not finite")
            advance(1 / tiling.count(*size))
            return restored

        for rows, band in tiling.bands(tile, *size):
            pixels[rows] = to_pixels(band, pixels.dtype)
        return replace(photo, pixels=pixels)

    def _tile(self, images: Tensor) -> Tensor:
        if images.shape[1] < self.channels:
            return self._tile(images.expand(-1, self.channels, -1, -1)).mean(1, keepdim=True)
        if images.shape[1] > self.channels:
            return torch.cat([self._tile(channel) for channel in images.split(1, 1)], 1)
        if not self.self_ensemble:
            return self.network(images).float()
        total = torch.zeros_like(images)
        for turns in range(4):
            turned = images.rot90(turns, (2, 3))
            total += (self.network(turned).float() + self.network(turned.flip(3)).flip(3)).rot90(-turns, (2, 3))
        return total / 8
