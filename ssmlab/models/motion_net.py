"""The network of the built-in ``multimodal`` method, for parts that move on their own. It is in neither paper."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.layers.padding import pad_to
from ssmlab.layers.sparse_coding import MambaKind, normalise_contrast, pixel_mamba
from ssmlab.models.arguments import RemembersArguments
from ssmlab.ops.matching import MIND_CHANNELS, Match, local_correlation, mind
from ssmlab.ops.warp import pixel_grid, warp

_FEATURES = (24, 48, 64)  # at strides of 2, 4 and 8
_INPUTS = 16  # a multiple of 8, which tensor cores need


class Motion(NamedTuple):
    """The result of one pass. ``field`` and ``error`` are in the images' pixels."""

    field: Tensor
    error: Tensor  # (B, 1, H, W): the length by which the network expects its field to be wrong
    earlier: tuple[Tensor, ...]  # the fields on the way, each in its own cells, over the padded image
    matches: tuple[Match, ...]


class _Residual(nn.Module):
    def __init__(self, width: int, dilations: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in dilations)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.silu(self.first(x)))


class _Level(nn.Module):
    """Corrects a field at one stride, from how well the two images' features match under it.

    With a ``radius`` it also sees their correlation at each shift up to that many cells.
    """

    def __init__(self, features: int, width: int, radius: int, dilations: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.radius, shifts = radius, (2 * radius + 1) ** 2 if radius else 0
        self.embed = nn.Conv2d(features, features, 1)
        self.read = nn.Conv2d(3 * features + (shifts + 7 if radius else 8), width, 1)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.Sequential(*(_Residual(width, pair) for pair in dilations))
        self.propose = nn.Conv2d(width, 2, 3, padding=1)
        for parameter in self.propose.parameters():
            nn.init.zeros_(parameter)
        if radius:
            self.log_sharpness = nn.Parameter(torch.tensor(2.5))

    def forward(
        self, moving: Tensor, fixed: Tensor, field: Tensor, state: Tensor | None, context: nn.Module
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the corrected field, the new state, and the logits of the shifts."""
        warped, logits = warp(moving, field, padding="zeros").to(fixed.dtype), None
        seen = [fixed, warped, fixed * warped]
        hints = [field / 4, field - F.avg_pool2d(field, 5, 1, 2, count_include_pad=False)]
        if self.radius:
            match = local_correlation(F.normalize(fixed, dim=1), F.normalize(warped, dim=1), self.radius)
            logits, side = match.to(field.dtype) * self.log_sharpness.exp(), 2 * self.radius + 1
            belief = logits.softmax(1)
            shifts = (pixel_grid(side, side, belief) - self.radius).view(2, -1, 1, 1)
            seen.append(2 * match)
            hints += [F.conv2d(belief, shifts), belief.amax(1, keepdim=True)]
        else:
            hints += [field - F.avg_pool2d(field, 3, 1, 1, count_include_pad=False), field.tanh()]
        x = self.read(torch.cat([*seen, torch.cat(hints, 1).to(fixed.dtype)], 1))
        x = x if state is None else x + state
        x = self.blocks(context(self.norm(x.permute(0, 2, 3, 1)).to(x.dtype).permute(0, 3, 1, 2)))
        return field + self.propose(x), x, logits


def _doubled(field: Tensor, logits: Tensor) -> Tensor:
    """Double a field's size. Each vector is a weighted mean of nine old ones, so a tear stays sharp (as in RAFT)."""
    height, width = field.shape[2:]
    near = F.pad(2 * field, (1,) * 4, mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1).flatten(4)
    weights = logits.to(field.dtype).permute(0, 2, 3, 1).reshape(-1, 1, height, width, 4, 9).softmax(-1)
    return F.pixel_shuffle((weights * near[..., None, :]).sum(-1).permute(0, 1, 4, 2, 3).flatten(1, 2), 2)


class MotionNet(RemembersArguments):
    """Matches two images of any modalities from coarse to fine, and says how sure it is.

    Unlike ``MambaRegPlus``, it has one encoder for both images, and its field is not smoothed and may tear.

    Args:
        widths: Channels of the state at strides of 8, 4 and 2.
        mamba: The Mamba layers at the coarsest stride: one along the rows, and then one along the columns.
        state_size, recurrence: As in ``MambaReg``.

    >>> MotionNet()(torch.rand(1, 1, 9, 20), torch.rand(1, 1, 9, 20)).shape
    torch.Size([1, 2, 9, 20])
    """

    def __init__(
        self,
        widths: Sequence[int] = (80, 64, 32),
        mamba: MambaKind = "none",
        state_size: int = 16,
        recurrence: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 4, 2, 1), nn.SiLU(), _Residual(b))
            for a, b in itertools.pairwise((_INPUTS, *_FEATURES))
        )
        plans = (4, [(1, 2), (4, 1)]), (3, [(1, 2), (4, 1)]), (0, [(1, 2), (1, 1)])
        self.levels = nn.ModuleList(_Level(f, w, *plan) for f, w, plan in zip(_FEATURES[::-1], widths, plans))
        self.rows, self.columns = (pixel_mamba(widths[0], mamba, state_size, recurrence) for _ in range(2))
        self.plain = nn.Identity()
        self.handovers = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in itertools.pairwise(widths))
        self.blends = nn.ModuleList(nn.Conv2d(width, 36, 1) for width in widths)
        self.doubt = nn.Conv2d(widths[-1], 1, 3, padding=1)
        for module in self.encoder.modules():
            if isinstance(module, nn.Conv2d) and module.stride[0] == 2:
                nn.init.kaiming_normal_(module.weight)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        """The field that warps ``moving`` onto ``fixed``. Both are ``(B, 1, H, W)``, and NaN where they are missing."""
        return self.estimate(moving, fixed).field

    def estimate(self, moving: Tensor, fixed: Tensor) -> Motion:
        x, pyramid = pad_to(_described(torch.cat([moving, fixed])), 8), []
        for layer in self.encoder:
            pyramid.append(x := layer(x))
        field, state = torch.zeros_like(x[: len(fixed), :2], dtype=fixed.dtype), None
        earlier, matches = [], []
        contexts = [self.rows, lambda x: self.columns(x.mT).mT], [self.plain] * 2, [self.plain]
        for depth, (level, blend) in enumerate(zip(self.levels, self.blends)):
            assert isinstance(level, _Level)
            features = level.embed(pyramid.pop())
            sides = (features - features.mean((2, 3), keepdim=True)).chunk(2)  # or all shifts would look alike
            if state is not None:
                state = F.interpolate(self.handovers[depth - 1](state), scale_factor=2.0)
            for context in contexts[depth]:
                start = field.detach()
                field, state, logits = level(*sides, start, state, context)
                matches += [] if logits is None else [Match(logits, start, 8 >> depth)]
                earlier.append(field)
            field = earlier[-1] = _doubled(field, blend(state))
        error = F.interpolate(self.doubt(state).to(field.dtype), scale_factor=2.0, mode="bilinear").clamp(-4, 4).exp()
        image = ..., slice(fixed.shape[2]), slice(fixed.shape[3])
        return Motion(field[image], error[image], tuple(earlier[:-1]), tuple(matches))


def _described(image: Tensor) -> Tensor:
    """The image, its local contrast, its gradient and its MIND descriptor, with a mask of where it is known."""
    known = image.isfinite().to(image.dtype)
    image, count = image.nan_to_num(0), known.sum((2, 3), keepdim=True).clamp(min=1)
    image = (image - image.sum((2, 3), keepdim=True) / count) * known
    image = 0.25 * image / (image.square().sum((2, 3), keepdim=True) / count + 1e-8).sqrt()
    padded, contrast = F.pad(image, (1,) * 4, mode="replicate"), normalise_contrast(image)
    x, y = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    energy = x * x + y * y
    edges = torch.cat([x * x - y * y, 2 * x * y, energy], 1) / (energy + 0.004)
    parts = torch.cat([2 * image, contrast, contrast.abs(), 2 * (energy + 1e-6).sqrt(), edges, mind(image) - 0.5], 1)
    assert parts.shape[1] == 7 + MIND_CHANNELS == _INPUTS - 1
    return torch.cat([parts * (1 - F.max_pool2d(1 - known, 5, 1, 2)), 1 - known], 1)
