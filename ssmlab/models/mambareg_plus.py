"""A coarse-to-fine registration network, with MambaReg's extractors as an option. It is in neither paper."""

import copy
import itertools
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.layers.padding import pad_to
from ssmlab.layers.sparse_coding import Disentangler, MambaKind, pixel_mamba
from ssmlab.models.mambareg import Analysis, DisentangledRegistration, leaky_conv
from ssmlab.ops.matching import MIND_CHANNELS, Match, box_mean, local_correlation, mind
from ssmlab.ops.warp import integrate, pixel_grid, resize_field, warp

_RADIUS = 3
_SHIFTS = 2 * _RADIUS + 1


class _Correction(nn.Module):
    """Reads how well the features match at each small shift, and proposes a change of velocity.

    With smoothing it starts as a classical matcher: the expected shift, averaged by how sure each place is.
    """

    def __init__(
        self, features: int, width: int, mamba: MambaKind, state_size: int, smoothing: int, recurrence: bool
    ) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.log_sharpness = nn.Parameter(torch.tensor(3.0))
        self.read = leaky_conv(_SHIFTS**2 + features + 4, width)
        self.context = pixel_mamba(width, mamba, state_size, recurrence)
        self.spread = nn.ModuleList(leaky_conv(width, width, dilation=dilation) for dilation in (2, 4, 1))
        self.propose = nn.Conv2d(width, 3 if smoothing else 2, 3, padding=1)
        for parameter in self.propose.parameters():
            nn.init.zeros_(parameter)

    def forward(self, warped: Tensor, fixed: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        """Return the change of velocity, and the logits of the shifts."""
        match = local_correlation(F.normalize(fixed, dim=1), F.normalize(warped, dim=1), _RADIUS)
        logits = box_mean(match, max(1, self.smoothing - 1)).to(velocity.dtype) * self.log_sharpness.exp()
        belief = logits.softmax(1)
        expected = F.conv2d(belief, (pixel_grid(_SHIFTS, _SHIFTS, belief) - _RADIUS).view(2, -1, 1, 1))
        x = self.context(self.read(torch.cat([match, fixed, expected, velocity / _RADIUS], 1)))
        for layer in self.spread:
            x = x + layer(x)
        proposal = self.propose(x).to(velocity.dtype)
        if not self.smoothing:
            return proposal, logits
        trust = (4 * torch.tanh(proposal[:, 2:] / 4)).exp() * belief.amax(1, keepdim=True)
        sums = torch.cat([(expected + proposal[:, :2]) * trust, trust], 1)
        sums = box_mean(box_mean(sums, self.smoothing), self.smoothing)  # textured places speak for blank ones
        return sums[:, :2] / sums[:, 2:], logits


class _DirectCorrection(nn.Module):
    """Proposes a change of velocity from both images' features and the state of the stage before.

    It suits parts that grow or turn until they no longer correlate. With a ``radius`` it sees their correlation too.
    """

    def __init__(self, features: int, earlier: int, width: int, radius: int, context: nn.Module) -> None:
        super().__init__()
        self.radius, self.context = radius, context
        self.read = nn.Conv2d(2 * features + 2 + earlier + ((2 * radius + 1) ** 2 if radius else 0), width, 1)
        self.spread = nn.ModuleList(leaky_conv(width, width, dilation=dilation) for dilation in (1, 2, 1))
        self.propose = nn.Conv2d(width, 2, 3, padding=1)
        for parameter in self.propose.parameters():
            nn.init.zeros_(parameter)

    def forward(self, warped: Tensor, fixed: Tensor, velocity: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the change of velocity, and the state for the next stage."""
        seen = [warped, fixed, velocity / _RADIUS]
        if state is not None:
            seen.append(F.interpolate(state, fixed.shape[2:], mode="bilinear"))
        if self.radius:
            seen.append(local_correlation(F.normalize(fixed, dim=1), F.normalize(warped, dim=1), self.radius))
        x = self.context(F.leaky_relu(self.read(torch.cat(seen, 1).contiguous(memory_format=torch.channels_last)), 0.2))
        for layer in self.spread:
            x = x + layer(x)
        return self.propose(x).to(velocity.dtype), x


class MambaRegPlus(DisentangledRegistration):
    """Each stage warps the moving image's features, correlates them with the fixed one's, and corrects a velocity.

    Features come from each image, or with extractors from its MI image, and from its MIND descriptor.

    Args:
        code_channels, blocks, mdfe_mamba, mife_mamba, state_size, recurrence: As in ``MambaReg``. The first four
            need ``extractors``.
        head_mamba: The Mamba layer of the stages at the coarsest stride.
        strides: One stage for each, from coarse to fine; powers of two from 2 up.
        width: Channels inside a stage.
        smoothing: Radius, in a stage's own cells, of the weighted mean that smooths its correction.
        integration_steps: Squarings that turn the velocity into a fold-free field; 0 uses it as the field.
        extractors: Whether to split each image into MD and MI first. Neither this nor a Mamba layer has lowered the
            error in our runs, so both are off.
        correction: ``matching`` stages read the correlation over 7x7 shifts. ``direct`` ones, which the plant recipes
            use, also read the features and the stage before. They have no ``smoothing``, and at a stride of 2 they are
            half as wide and do not correlate.
    """

    def __init__(
        self,
        code_channels: int = 8,
        blocks: int = 1,
        mdfe_mamba: MambaKind = "none",
        mife_mamba: MambaKind = "none",
        head_mamba: MambaKind = "none",
        state_size: int = 16,
        strides: Sequence[int] = (8, 4, 4),
        width: int = 32,
        smoothing: int = 3,
        integration_steps: int = 7,
        extractors: bool = False,
        recurrence: bool = True,
        correction: Literal["matching", "direct"] = "matching",
    ) -> None:
        super().__init__(
            Disentangler(1, code_channels, blocks, mdfe_mamba, mife_mamba, state_size, recurrence=recurrence)
            if extractors
            else None
        )
        if not strides or list(strides) != sorted(strides, reverse=True) or not set(strides) <= {2, 4, 8, 16, 32}:
            raise ValueError("strides must be powers of two from 32 to 2, the coarsest first")
        if width < 1 or min(smoothing, integration_steps) < 0:
            raise ValueError("width must be at least 1, and neither smoothing nor integration_steps negative")
        self.strides, self.integration_steps, self.correction = tuple(strides), integration_steps, correction
        sizes = [1 + MIND_CHANNELS, *range(16, 16 * strides[0].bit_length(), 16)]
        self.encoder_x = nn.ModuleList(
            nn.Sequential(leaky_conv(a, b, stride=2), leaky_conv(b, b)) for a, b in itertools.pairwise(sizes)
        )
        self.embed_x = nn.ModuleDict({str(s): nn.Conv2d(size := sizes[s.bit_length() - 1], size, 1) for s in strides})
        for module in self.encoder_x.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, 0.2)
        # The two modalities start with the same filters, so that their MIND features match from the first step.
        self.encoder_y, self.embed_y = copy.deepcopy(self.encoder_x), copy.deepcopy(self.embed_x)
        self.stages, earlier = nn.ModuleList(), 0
        for stride in strides:
            features, mamba = sizes[stride.bit_length() - 1], head_mamba if stride == strides[0] else "none"
            if correction == "matching":
                self.stages.append(_Correction(features, width, mamba, state_size, smoothing, recurrence))
            else:
                own, radius = (width, 2) if stride > 2 else (max(1, width // 2), 0)
                context = pixel_mamba(own, mamba, state_size, recurrence)
                self.stages.append(_DirectCorrection(features, earlier, own, radius, context))
                earlier = own

    def _pyramid(self, image: Tensor, mi: Tensor, encoder: nn.ModuleList, embed: nn.ModuleDict) -> dict[int, Tensor]:
        x, levels = pad_to(torch.cat([mi - mi.mean((2, 3), keepdim=True), mind(image) - 0.5], 1), self.strides[0]), {}
        if self.correction == "direct":
            x = x.contiguous(memory_format=torch.channels_last)
        for depth, level in enumerate(encoder, 1):
            x = level(x)
            if 2**depth in self.strides:
                features = embed[str(2**depth)](x)
                levels[2**depth] = features - features.mean((2, 3), keepdim=True)  # or all shifts would look alike
        return levels

    def head(self, moving: Tensor, fixed: Tensor, mi_x: Tensor, mi_y: Tensor) -> Analysis:
        movings = self._pyramid(moving, mi_x, self.encoder_x, self.embed_x)
        fixeds = self._pyramid(fixed, mi_y, self.encoder_y, self.embed_y)
        velocity = field = torch.zeros_like(fixeds[self.strides[0]][:, :2], dtype=fixed.dtype)
        estimates, matches, state = [], [], None
        for stride, stage in zip(self.strides, self.stages):
            size = fixeds[stride].shape[2:]
            velocity, field = resize_field(velocity, size), resize_field(field, size)
            warped = warp(movings[stride], field, padding="zeros")
            if self.correction == "direct":
                change, state = stage(warped, fixeds[stride], velocity, state)
            else:
                change, logits = stage(warped, fixeds[stride], velocity)
                matches.append(Match(logits, field.detach(), stride))
            velocity = velocity + change
            field = integrate(velocity, self.integration_steps)
            full = resize_field(field, (size[0] * stride, size[1] * stride))
            estimates.append(full[..., : fixed.shape[2], : fixed.shape[3]])
        return Analysis(estimates[-1], tuple(estimates[:-1]), tuple(matches))
