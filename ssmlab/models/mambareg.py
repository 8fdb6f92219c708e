"""MambaReg (Wen et al., 2024): register two modalities by what they have in common."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.errors import UserError
from ssmlab.layers.padding import pad_to
from ssmlab.layers.sparse_coding import Codes, Disentangler, MambaKind, Parts, pixel_mamba
from ssmlab.models.arguments import RemembersArguments
from ssmlab.models.matching_init import init_matcher
from ssmlab.ops.matching import Match
from ssmlab.ops.warp import warp


class Analysis(NamedTuple):
    """The field from one pass, with the intermediate results that the losses need."""

    field: Tensor
    earlier: tuple[Tensor, ...] = ()  # a coarse-to-fine head's estimates on the way, at full size
    matches: tuple[Match, ...] = ()  # its logits of the shifts at each stage
    parts: Parts | None = None
    rebuilt: tuple[Tensor, Tensor] | None = None


def analyse(network: Any, moving: Tensor, fixed: Tensor, rebuild: bool) -> Analysis:
    """Run a registration network or a head. One of the user's own may have no ``analyse``, and return a field."""
    if hasattr(network, "analyse"):
        return network.analyse(moving, fixed, rebuild)
    field, shape = network(moving, fixed), (len(fixed), 2, *fixed.shape[2:])
    if not isinstance(field, Tensor) or field.shape != shape:
        found = f"the shape {tuple(field.shape)}" if isinstance(field, Tensor) else f"a {type(field).__name__}"
        raise UserError(
            f"{type(network).__name__} returned {found}. Make it return one field of the shape {shape}, "
            "with (dx, dy) in pixels for each pixel of the fixed image."
        )
    return Analysis(field.to(fixed.dtype))


class DisentangledRegistration(RemembersArguments):
    """A head that predicts the field from the MI images. Without extractors it sees the images themselves."""

    def __init__(self, extractors: Disentangler | None) -> None:
        super().__init__()
        self.extractors = extractors

    def head(self, moving: Tensor, fixed: Tensor, mi_x: Tensor, mi_y: Tensor) -> Analysis:
        raise NotImplementedError

    def set_activation_checkpointing(self, enabled: bool) -> None:
        if self.extractors is not None:
            self.recomputes = enabled
            self.extractors.set_activation_checkpointing(enabled)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        """The field that warps ``moving`` onto ``fixed``. Both are ``(B, 1, H, W)``, of any one size."""
        return self.analyse(moving, fixed, rebuild=False).field

    def analyse(self, moving: Tensor, fixed: Tensor, rebuild: bool = True) -> Analysis:
        """Predict the field and split the images. With ``rebuild``, also rebuild both images from their parts.

        The paper's text warps R_x to rebuild the fixed image. We warp R_y, which is in its modality, as InMIR does.
        """
        if self.extractors is None:
            return self.head(moving, fixed, moving, fixed)
        parts = self.extractors.split(moving, fixed)
        analysis = self.head(moving, fixed, parts.mi_x, parts.mi_y)._replace(parts=parts)
        if not rebuild:
            return analysis
        r_x, r_y = self.extractors.mife(parts.mi_x).split(1, 1)
        return analysis._replace(rebuilt=(parts.md_x + r_x, parts.md_y + warp(r_y, analysis.field)))


def leaky_conv(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Make a convolution followed by LeakyReLU. It is 3x3, or 4x4 with a ``stride`` of 2."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 2 + stride, stride, dilation, dilation), nn.LeakyReLU(0.2, inplace=True)
    )


class MambaReg(DisentangledRegistration):
    """The paper's network. Its head, M3RM, is VoxelMorph's U-Net with a Mamba layer on the last encoder level.

    Args:
        code_channels: Channels of the sparse codes.
        blocks: MLCSC blocks in each extractor.
        mdfe_mamba, mife_mamba, head_mamba: The Mamba layers of Table 2: two-way, one-way or none.
        state_size: Size N of the scans' states.
        codes: With ``edges`` the MDFEs' codes are non-negative and start as edge filters, so that MI can ignore which
            side of an edge is the brighter.
        mi_share: The MDFEs work on the image with its local contrast normalised, and MI is scaled to hold this share
            of the image's variance. The losses are also met by MI = 0, which this rules out.
        recurrence: ``False`` takes the state out of every Mamba layer, as the control of an ablation.
        head_start: How the U-Net is initialised. With ``matching`` four of its channels form a motion detector.
        extractors: Without them the head sees the images themselves, and the U-Net alone is VoxelMorph.
        head: A module in the U-Net's place, or a class that makes one. It maps the moving and the fixed MI image,
            each ``(B, 1, H, W)`` of any size, to the field. ``head_mamba`` and ``head_start`` then do nothing.

    >>> MambaReg(code_channels=4, blocks=1)(torch.rand(1, 1, 9, 20), torch.rand(1, 1, 9, 20)).shape
    torch.Size([1, 2, 9, 20])
    """

    def __init__(
        self,
        code_channels: int = 64,
        blocks: int = 4,
        mdfe_mamba: MambaKind = "bi",
        mife_mamba: MambaKind = "bi",
        head_mamba: MambaKind = "bi",
        state_size: int = 16,
        codes: Codes = "signed",
        mi_share: float | None = None,
        recurrence: bool = True,
        head_start: Literal["random", "matching"] = "random",
        extractors: bool = True,
        head: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(
            Disentangler(1, code_channels, blocks, mdfe_mamba, mife_mamba, state_size, codes, mi_share, recurrence)
            if extractors
            else None
        )
        self.own_head = head if head is None or isinstance(head, nn.Module) else head()
        if head is not None:
            if not isinstance(self.own_head, nn.Module):
                raise ValueError("head must be a torch.nn.Module, or a class that makes one")
            return
        self.encoder = nn.ModuleList(leaky_conv(a, b, stride=2) for a, b in ((2, 16), (16, 32), (32, 32), (32, 32)))
        self.context = pixel_mamba(32, head_mamba, state_size, recurrence)
        self.decoder = nn.ModuleList(
            [
                leaky_conv(32, 32),
                leaky_conv(64, 32),
                leaky_conv(64, 32),
                nn.Sequential(leaky_conv(48, 32), leaky_conv(32, 32)),
            ]
        )
        self.finish = nn.Sequential(leaky_conv(34, 16), leaky_conv(16, 16))
        self.to_field = nn.Conv2d(16, 2, 3, padding=1)
        nn.init.normal_(self.to_field.weight, std=1e-5)
        self.to_field.bias = nn.Parameter(torch.zeros(2))
        if head_start == "matching":
            layers = nn.ModuleList([self.encoder, self.decoder, self.finish]).modules()
            init_matcher([layer for layer in layers if isinstance(layer, nn.Conv2d)])

    def head(self, moving: Tensor, fixed: Tensor, mi_x: Tensor, mi_y: Tensor) -> Analysis:
        if self.own_head is not None:
            return analyse(self.own_head, mi_x, mi_y, rebuild=False)
        skips = [pad_to(torch.cat([mi_x, mi_y], 1), 2 ** len(self.encoder))]
        for level in self.encoder:
            skips.append(level(skips[-1]))
        x = self.context(skips.pop())
        for level in self.decoder:
            x = torch.cat([F.interpolate(level(x), scale_factor=2.0), skips.pop()], 1)
        return Analysis(self.to_field(self.finish(x))[..., : fixed.shape[2], : fixed.shape[3]].to(fixed.dtype))
