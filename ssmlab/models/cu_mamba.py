"""CU-Mamba (Deng and Gu, 2024): a U-Net of spatial and channel state-space blocks for image restoration."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssmlab.layers.padding import pad_to
from ssmlab.layers.ssm_blocks import ChannelSSM, ResidualBlock, SpatialSSM, Start

Block = Literal["both", "spatial", "channel", "residual"]


class _Level(nn.Sequential):
    """The blocks of one resolution. They work channel-last, which is also how the convolutions lay maps out."""

    recompute = False

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        for block in self:
            x = checkpoint(block, x, use_reentrant=False) if self.recompute and x.requires_grad else block(x)
        return x.permute(0, 3, 1, 2)


class CUMamba(nn.Module):
    """Restores ``(B, channels, H, W)`` of any size as input + residual. It starts as the identity.

    The paper gives neither the depths nor the resampling layers; docs/papers.md has our reading.

    Args:
        channels: 3 for colour, 1 for grey.
        width: Features at full resolution. Each level halves the size and doubles them.
        depths: Blocks at each level. The last is the bottleneck; the decoder mirrors the others.
        block: The row of Table IV: both SSMs, one of them, or residual convolutions.
        window: Side of the Channel SSM's windows.
        state_size: Size N of the scans' states.
        expand: The Mamba layers' expansion E.
        channel_start: How the Channel SSM's last two convolutions are initialised.
        head_start: How the first convolution is. With ``edges`` it begins as strong high-pass filters, so that faint
            noise is not lost beside the image's own brightness.

    >>> CUMamba(width=8, depths=(1, 1))(torch.rand(1, 3, 5, 7)).shape
    torch.Size([1, 3, 5, 7])
    """

    def __init__(
        self,
        channels: int = 3,
        width: int = 32,
        depths: Sequence[int] = (2, 4, 6, 28),
        block: Block = "both",
        window: int = 4,
        state_size: int = 16,
        expand: int = 2,
        channel_start: Start = "random",
        head_start: Literal["random", "edges"] = "random",
    ) -> None:
        super().__init__()
        if not depths or min(channels, width, window, state_size, expand, *depths) < 1:
            raise ValueError("channels, width, depths, window, state_size and expand must all be at least 1")
        halves = {
            "both": ("spatial", "channel"),
            "spatial": ("spatial",),
            "channel": ("channel",),
            "residual": ("residual",),
        }[block]

        def half(kind: str, features: int) -> nn.Module:
            if kind == "spatial":
                return SpatialSSM(features, state_size, expand)
            if kind == "channel":
                return ChannelSSM(features, window, state_size, expand, channel_start)
            return ResidualBlock(features)

        def level(index: int) -> _Level:
            return _Level(*(half(kind, width << index) for _ in range(depths[index]) for kind in halves))

        upper = range(len(depths) - 1)
        self.channels, self.stride = channels, 1 << len(upper)
        self.head = nn.Conv2d(channels, width, 3, padding=1)
        self.encoders = nn.ModuleList(level(i) for i in upper)
        self.downs = nn.ModuleList(nn.Conv2d(width << i, 2 * width << i, 4, stride=2, padding=1) for i in upper)
        self.bottleneck = level(len(upper))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width << i, width << i, 2, stride=2) for i in upper[::-1])
        self.merges = nn.ModuleList(nn.Conv2d(2 * width << i, width << i, 1) for i in upper[::-1])
        self.decoders = nn.ModuleList(level(i) for i in upper[::-1])
        self.tail = nn.Conv2d(width, channels, 3, padding=1)
        for parameter in self.tail.parameters():
            nn.init.zeros_(parameter)
        if head_start == "edges":
            with torch.no_grad():
                self.head.weight.sub_(0.9 * self.head.weight.mean((2, 3), keepdim=True)).mul_(8)

    def set_activation_checkpointing(self, enabled: bool) -> None:
        """Keep only each half-block's input, and recompute the rest in the backward pass."""
        self.recomputes = enabled
        for module in self.modules():
            if isinstance(module, _Level):
                module.recompute = enabled

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        x = self.head(pad_to(image - 0.5, self.stride))
        skips = []
        for encoder, down in zip(self.encoders, self.downs):
            skips.append(encoder(x))
            x = down(skips[-1])
        x = self.bottleneck(x)
        for up, merge, decoder in zip(self.ups, self.merges, self.decoders):
            x = decoder(merge(torch.cat([up(x), skips.pop()], 1)))
        return image + self.tail(x)[..., :height, :width]
