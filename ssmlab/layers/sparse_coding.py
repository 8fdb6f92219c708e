"""Learned convolutional sparse coding with Mamba (MLCSC), and the extractors that MambaReg builds from it."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssmlab.layers.mamba import BiMamba, Mamba, stock_mamba_weights
from ssmlab.ops.fused import fuse, is_stock, may_fuse
from ssmlab.ops.matching import box_mean

MambaKind = Literal["bi", "uni", "none"]
Codes = Literal["signed", "edges"]

_EDGE_GAIN = 2.0
_QUIET = 0.1  # scales the layers that would drown the edge filters at the start
_CONTRAST_RADIUS = 2
_CONTRAST = 0.3  # about that of an image in 0..1, which the thresholds and filters are sized for
_CONTRAST_FLOOR = 0.03  # keeps the noise of flat regions from looking like structure


class PixelMamba(nn.Module):
    """A pre-norm, residual Mamba layer over the pixels of ``(B, C, H, W)``, in raster order."""

    def __init__(self, channels: int, kind: MambaKind, state_size: int, recurrence: bool = True) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.mamba = {"bi": BiMamba, "uni": Mamba}[kind](channels, state_size, recurrence=recurrence)

    def forward(self, x: Tensor) -> Tensor:
        pixels, norm = x.permute(0, 2, 3, 1), self.norm
        weights = may_fuse(x) and is_stock(norm, nn.LayerNorm) and stock_mamba_weights(self.mamba)
        if weights and (y := fuse("residual_mamba", pixels, [norm.weight, norm.bias, *weights], norm.eps)) is not None:
            return y.permute(0, 3, 1, 2)
        return x + self.mamba(self.norm(pixels).flatten(1, 2)).view(pixels.shape).permute(0, 3, 1, 2)


def pixel_mamba(channels: int, kind: MambaKind, state_size: int, recurrence: bool = True) -> nn.Module:
    return nn.Identity() if kind == "none" else PixelMamba(channels, kind, state_size, recurrence)


def dictionary(inputs: int, outputs: int) -> nn.Conv2d:
    """Make a dictionary for sparse coding: a 3x3 convolution with no bias."""
    filters = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.xavier_uniform_(filters.weight)
    return filters


class SoftThreshold(nn.Module):
    """sign(v) max(|v| - t, 0), with a learned t for each channel. One-sided, it is max(v - t, 0)."""

    one_sided = False

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.threshold = nn.Parameter(torch.full((channels, 1, 1), 0.01))

    def forward(self, v: Tensor) -> Tensor:
        if self.one_sided:
            return (v - self.threshold).relu()
        return v.sign() * (v.abs() - self.threshold).relu()


class MLCSCBlock(nn.Module):
    """One unrolled step, z <- S(Mamba(z - U*(D*z) + p)). The threshold comes last, so the code stays sparse."""

    def __init__(
        self, channels: int, code_channels: int, mamba: MambaKind, state_size: int, recurrence: bool = True
    ) -> None:
        super().__init__()
        self.decode, self.encode = dictionary(code_channels, channels), dictionary(channels, code_channels)
        self.context = pixel_mamba(code_channels, mamba, state_size, recurrence)
        self.shrink = SoftThreshold(code_channels)

    def forward(self, code: Tensor, projection: Tensor) -> Tensor:
        return self.shrink(self.context(code + projection - self.encode(self.decode(code))))


class Extractor(nn.Module):
    """Codes its input sparsely, and decodes the code with one dictionary for each output channel."""

    recompute = False

    def __init__(
        self,
        inputs: int,
        outputs: int,
        code_channels: int,
        blocks: int,
        mamba: MambaKind,
        state_size: int,
        recurrence: bool = True,
    ) -> None:
        super().__init__()
        self.project, self.shrink = dictionary(inputs, code_channels), SoftThreshold(code_channels)
        self.blocks = nn.ModuleList(
            MLCSCBlock(inputs, code_channels, mamba, state_size, recurrence) for _ in range(blocks)
        )
        self.filters = dictionary(code_channels, outputs)

    @torch.no_grad()
    def code_edges(self) -> None:
        """Make the codes non-negative, and start them as the slopes of a grey image in evenly spread directions.

        With signed codes and no bias, the sparse coding is an odd function: an edge that runs from dark to bright in
        one modality and from bright to dark in the other can never come out the same. Borders are repeated, because
        zero padding would be an edge that every image shares.
        """
        for module in self.modules():
            if isinstance(module, SoftThreshold):
                module.one_sided = True
            elif isinstance(module, nn.Conv2d):
                module.padding_mode = "replicate"
            elif isinstance(module, Mamba):
                module.out_proj.weight.mul_(_QUIET)
            elif isinstance(module, MLCSCBlock):
                module.encode.weight.mul_(_QUIET)
        count = self.project.out_channels
        angles = torch.arange(count).view(-1, 1, 1, 1) * 2 * math.pi / count
        sobel = torch.outer(torch.tensor([0.25, 0.5, 0.25]), torch.tensor([-1.0, 0.0, 1.0]))
        self.project.weight.copy_(_EDGE_GAIN * (angles.cos() * sobel + angles.sin() * sobel.T))
        self.filters.weight.zero_()[..., 1, 1] = -8 / count  # MI = I - MD then shows the edges bright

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


def _variance(x: Tensor) -> Tensor:
    return x.var((2, 3), correction=0, keepdim=True) + 1e-8


def normalise_contrast(image: Tensor) -> Tensor:
    """The image less its local mean, over its local deviation: the usual input of convolutional sparse coding."""
    detail = image - box_mean(image, _CONTRAST_RADIUS)
    return _CONTRAST * detail * (box_mean(detail.square(), _CONTRAST_RADIUS) + _CONTRAST_FLOOR**2).rsqrt()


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
        codes: Codes = "signed",
        mi_share: float | None = None,
        recurrence: bool = True,
    ) -> None:
        super().__init__()
        if min(code_channels, blocks, state_size) < 1:
            raise ValueError("code_channels, blocks and state_size must all be at least 1")
        if mi_share is not None and not 0 < mi_share < 1:
            raise ValueError("mi_share must lie between 0 and 1, or be null")
        self.mi_share = mi_share
        self.mdfe_x = Extractor(1, 1, code_channels, blocks, mdfe_mamba, state_size, recurrence)
        self.mdfe_y = Extractor(1, 1, code_channels, blocks, mdfe_mamba, state_size, recurrence)
        self.mife = Extractor(mife_inputs, 2, code_channels, blocks, mife_mamba, state_size, recurrence)
        if codes == "edges":
            self.mdfe_x.code_edges()
            self.mdfe_y.code_edges()

    def set_activation_checkpointing(self, enabled: bool) -> None:
        """Keep only each block's input, and recompute the rest in the backward pass."""
        self.recomputes = self.mdfe_x.recompute = self.mdfe_y.recompute = self.mife.recompute = enabled

    def split(self, x: Tensor, y: Tensor) -> Parts:
        """Split both grey images into their MD and MI parts (Eq. 3)."""
        return Parts(*self._split_one(self.mdfe_x, x), *self._split_one(self.mdfe_y, y))

    def _split_one(self, mdfe: Extractor, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return one image's MD and MI. With ``mi_share``, MD also takes up whatever the two normalisations remove."""
        if self.mi_share is None:
            md = mdfe(image)
            return md, image - md
        detail = normalise_contrast(image)
        mi = detail - mdfe(detail)
        mi = (mi - mi.mean((2, 3), keepdim=True)) * (self.mi_share * _variance(image) / _variance(mi)).sqrt()
        return image - mi, mi
