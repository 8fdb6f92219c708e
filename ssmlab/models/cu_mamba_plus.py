"""CU-Mamba+: our restoration U-Net for short training runs. It is not in the paper."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.layers.gated_blocks import AxialScanBlock, GatedConvBlock
from ssmlab.layers.padding import pad_to
from ssmlab.layers.time_scan import TimeScan
from ssmlab.models.unet import Level, UNet, start_as_edge_filters
from ssmlab.ops.resize import pixel_shuffle, upscale

TAIL_GAIN = 0.25  # the features are near 1 and a residual is far smaller, so the tail's steps must be too
_SMOOTH_TAIL_GAIN, _SMOOTH_HEAD_GAIN = 0.075, 6.0  # a blur leaves less to correct, and that lies in broad features


def _blurred(image: Tensor, sigma: float) -> Tensor:
    radius, channels = math.ceil(2.5 * sigma), image.shape[1]
    offsets = torch.arange(-radius, radius + 1).to(image)
    taps = (-0.5 * (offsets / sigma) ** 2).softmax(0).expand(channels, 1, 1, -1)
    with torch.autocast(image.device.type, enabled=False):  # bfloat16 would round the image itself
        rows = F.conv2d(F.pad(image, [radius] * 4, "replicate"), taps, groups=channels)
        return F.conv2d(rows, taps.mT, groups=channels)


class CUMambaPlus(UNet):
    """Restores ``(B, channels, H, W)`` of any size as input + residual. It starts as the identity.

    It keeps the parts of CU-Mamba that paid for their time: the norm and the gate in every block. Scans can join them
    at the coarsest level, where they are cheap and reach far.

    Args:
        channels: 3 for colour, 1 for grey.
        widths: Features at each level. Each level halves the size. Multiples of 16 are the fastest on a CPU.
        depths: Gated convolutions at each level. The last is the bottleneck; the decoder mirrors the others.
        scans: Two-way scans in the middle of the bottleneck, along the rows and the columns in turn. They are
            for long damage, such as banding, and want crops of 64 px or more.
        patch: The first level has one position for each ``patch`` x ``patch`` pixels. At 2 a wide network is
            quick to apply, but a narrow one loses fine detail.
        state_size: Size N of the scans' states.
        recurrence: ``False`` takes the state out of the scans, as the control of an ablation.
        scale: Enlarges by this factor: the residual is added to the bicubic enlargement.
        linear_path: Whether the gates pass features that skip the norm. ``GatedConvBlock`` has the two forms.
        smoothing: The residual is added to a Gaussian blur of this many pixels, and not to the input itself. Where the
            noise is far stronger than the detail, the network then need not learn to cancel it pixel by pixel.
        time_scans: How many of the encoder's levels, from the finest, end in a ``TimeScan``. With any, the network
            also takes a series, ``(B, T, channels, H, W)``, of any length. A single image skips them.
        reach: They use only this many frames on each side, and no recurrence, as the control of an ablation.

    >>> import torch
    >>> CUMambaPlus(widths=(8, 8), depths=(1, 1))(torch.rand(1, 3, 5, 7)).shape
    torch.Size([1, 3, 5, 7])
    """

    def __init__(
        self,
        channels: int = 3,
        widths: Sequence[int] = (24, 48, 64),
        depths: Sequence[int] = (1, 1, 2),
        scans: int = 0,
        patch: int = 1,
        state_size: int = 4,
        recurrence: bool = True,
        scale: int = 1,
        linear_path: bool = True,
        smoothing: float = 0.0,
        time_scans: int = 0,
        reach: int | None = None,
    ) -> None:
        super().__init__()
        if not widths or len(widths) != len(depths):
            raise ValueError("widths and depths must each have one number for every level")
        if min(channels, patch, state_size, scale, *widths) < 1 or min(scans, smoothing, *depths) < 0:
            raise ValueError("depths, scans and smoothing must be at least 0, and the other sizes at least 1")
        if not 0 <= time_scans < len(widths) or (reach is not None and (reach < 1 or not time_scans)):
            raise ValueError("time_scans must be fewer than the levels, and a reach needs some and must be at least 1")

        def convolutions(level: int) -> list[nn.Module]:
            return [GatedConvBlock(widths[level], linear_path) for _ in range(depths[level])]

        upper, steps = range(len(widths) - 1), list(pairwise(widths))
        self.channels, self.patch, self.scale, self.stride = channels, patch, scale, patch << len(upper)
        self.head = nn.Conv2d(channels, widths[0], patch + 2, stride=patch, padding=1)
        self.encoders = nn.ModuleList(Level(*convolutions(i)) for i in upper)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        blocks, middle = convolutions(-1), depths[-1] // 2
        blocks[middle:middle] = (AxialScanBlock(widths[-1], i % 2 == 1, state_size, recurrence) for i in range(scans))
        self.bottleneck = Level(*blocks)
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in steps[::-1])
        self.decoders = nn.ModuleList(Level(*convolutions(i)) for i in upper[::-1])
        self.tail = nn.Conv2d(widths[0], channels * (patch * scale) ** 2, 3, padding=1)
        for parameter in self.tail.parameters():
            nn.init.zeros_(parameter)
        self.smoothing = smoothing
        if smoothing:
            self.head.weight.detach().mul_(_SMOOTH_HEAD_GAIN)
        else:
            start_as_edge_filters(self.head)
        self.time_scans = nn.ModuleList(TimeScan(width, reach) for width in widths[:time_scans])
        self.takes_series = time_scans > 0

    def forward(self, image: Tensor) -> Tensor:
        if image.ndim == 5:
            return self._restored(image.flatten(0, 1), image.shape[1]).unflatten(0, image.shape[:2])
        return self._restored(image, 1)

    def _restored(self, image: Tensor, frames: int) -> Tensor:
        """The batch holds series of this many frames each."""
        height, width = image.shape[-2:]
        x = self.head(pad_to(image - 0.5, self.stride))
        skips = []
        for level, (encoder, down) in enumerate(zip(self.encoders, self.downs)):
            x = encoder(x)
            if frames > 1 and level < len(self.time_scans):
                x = self.time_scans[level](x.unflatten(0, (-1, frames))).flatten(0, 1)
            skips.append(x)
            x = down(x)
        x = self.bottleneck(x)
        for up, decoder in zip(self.ups, self.decoders):
            x = decoder(pixel_shuffle(up(x), 2) + skips.pop())
        residual = pixel_shuffle(self.tail(x), self.patch)[..., :height, :width]
        if self.smoothing:
            return upscale(_blurred(image, self.smoothing), self.scale, _SMOOTH_TAIL_GAIN * residual)
        return upscale(image, self.scale, TAIL_GAIN * residual)
