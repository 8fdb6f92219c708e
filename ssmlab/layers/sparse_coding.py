"""Learned convolutional sparse coding with Mamba (MLCSC), and the extractors that MambaReg builds from it."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssmlab.layers.mamba import BiMamba, Mamba

MambaKind = Literal["bi", "uni", "none"]


class PixelMamba(nn.Module):
    """A pre-norm, residual Mamba layer over the pixels of ``(B, C, H, W)``, in raster order."""

    def __init__(self, channels: int, kind: MambaKind, state_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.mamba = {"bi": BiMamba, "uni": Mamba}[kind](channels, state_size)

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        return x + self.mamba(self.norm(pixels).flatten(1, 2)).view(pixels.shape).permute(0, 3, 1, 2)


def pixel_mamba(channels: int, kind: MambaKind, state_size: int) -> nn.Module:
    return nn.Identity() if kind == "none" else PixelMamba(channels, kind, state_size)


def dictionary(inputs: int, outputs: int) -> nn.Conv2d:
    """3x3 filters with no bias."""
    filters = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.xavier_uniform_(filters.weight)
    return filters


class SoftThreshold(nn.Module):
    """sign(v) max(|v| - t, 0), with a learned t for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.threshold = nn.Parameter(torch.full((channels, 1, 1), 0.01))

    def forward(self, v: Tensor) -> Tensor:
        return v.sign() * (v.abs() - self.threshold).relu()


class MLCSCBlock(nn.Module):
    """One unrolled step, z <- S(Mamba(z - U*(D*z) + p)). The threshold comes last, so the code stays sparse."""

    def __init__(self, channels: int, code_channels: int, mamba: MambaKind, state_size: int) -> None:
        super().__init__()
        self.decode, self.encode = dictionary(code_channels, channels), dictionary(channels, code_channels)
        self.context = pixel_mamba(code_channels, mamba, state_size)
        self.shrink = SoftThreshold(code_channels)

    def forward(self, code: Tensor, projection: Tensor) -> Tensor:
        return self.shrink(self.context(code + projection - self.encode(self.decode(code))))


class Extractor(nn.Module):
    """Codes its input sparsely, and decodes the code with one dictionary for each output channel."""

    recompute = False

    def __init__(
        self, inputs: int, outputs: int, code_channels: int, blocks: int, mamba: MambaKind, state_size: int
    ) -> None:
        super().__init__()
        self.project, self.shrink = dictionary(inputs, code_channels), SoftThreshold(code_channels)
        self.blocks = nn.ModuleList(MLCSCBlock(inputs, code_channels, mamba, state_size) for _ in range(blocks))
        self.filters = dictionary(code_channels, outputs)

    def forward(self, image: Tensor) -> Tensor:
        projection = self.project(image).contiguous(memory_format=torch.channels_last)
        code = self.shrink(projection)
        for block in self.blocks:
            recompute = self.recompute and code.requires_grad
            code = checkpoint(block, code, projection, use_reentrant=False) if recompute else block(code, projection)
        return self.filters(code)


class Parts(NamedTuple):
    """Each image as the sum of a modality-dependent part (MD) and a modality-invariant one (MI)."""

    md_x: Tensor
    mi_x: Tensor
    md_y: Tensor
    mi_y: Tensor


class Disentangler(nn.Module):
    """An MDFE for each modality, and the MIFE that codes ``mife_inputs`` MI images into R_x and R_y."""

    def __init__(
        self,
        mife_inputs: int,
        code_channels: int,
        blocks: int,
        mdfe_mamba: MambaKind,
        mife_mamba: MambaKind,
        state_size: int,
    ) -> None:
        super().__init__()
        if min(code_channels, blocks, state_size) < 1:
            raise ValueError("code_channels, blocks and state_size must all be at least 1")
        self.mdfe_x = Extractor(1, 1, code_channels, blocks, mdfe_mamba, state_size)
        self.mdfe_y = Extractor(1, 1, code_channels, blocks, mdfe_mamba, state_size)
        self.mife = Extractor(mife_inputs, 2, code_channels, blocks, mife_mamba, state_size)

    def set_activation_checkpointing(self, enabled: bool) -> None:
        """Keep only each block's input, and recompute the rest in the backward pass."""
        self.recomputes = self.mdfe_x.recompute = self.mdfe_y.recompute = self.mife.recompute = enabled

    def split(self, x: Tensor, y: Tensor) -> Parts:
        """Eq. 3."""
        md_x, md_y = self.mdfe_x(x), self.mdfe_y(y)
        return Parts(md_x, x - md_x, md_y, y - md_y)
