"""Register a pair of any size and depth: bring it to the model's working size, predict, refine, and scale back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from ssmlab.inference.refine import refine
from ssmlab.ops.warp import pixel_grid, resize_field

LEAST_SIDE = 16
_CLIPPED_SHARE = 0.005


class PairInputs(BaseModel):
    """What a registration model expects, and how its fields are best refined. It is stored with the weights."""

    moving: str
    fixed: str
    size: int = Field(ge=LEAST_SIDE, le=4096)  # of the longer side
    refine_spacing: PositiveInt
    refine_smoothness: NonNegativeFloat


def stretch(image: Tensor) -> Tensor:
    """Spread each image over 0..1, clipping 0.5% at each end, so that neither bit depth nor exposure matters."""
    values = image.detach().flatten(1)
    rank = 1 + int(_CLIPPED_SHARE * values.shape[1])
    low, high = (values.kthvalue(k).values for k in (rank, values.shape[1] + 1 - rank))
    speck = high <= low  # all that there is to see lies in the clipped share
    low, high = (
        torch.where(speck, end, kept).view(-1, 1, 1, 1) for end, kept in zip(values.aminmax(dim=1), (low, high))
    )
    flat = high - low <= 1e-6 * high.abs()  # resizing leaves rounding errors in a flat image
    return ((image - low) / torch.where(flat, torch.inf, high - low)).clamp(0, 1)


def working_size(size: Sequence[int], longer_side: int) -> tuple[int, int]:
    height, width = (max(LEAST_SIDE, round(length * longer_side / max(size))) for length in size)
    return height, width


def resize(image: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(image, tuple(size), mode="bilinear", antialias=True)


@dataclass(frozen=True)
class Registrar:
    """A network and what it expects. The two images are taken to show about the same view, whatever their sizes."""

    network: Callable[[Tensor, Tensor], Tensor]
    inputs: PairInputs

    def prepare(self, moving: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor]:
        """Grey images as the network takes them."""
        size = working_size(fixed.shape[2:], self.inputs.size)
        return stretch(resize(moving, size)), stretch(resize(fixed, size))

    def refined(self, moving: Tensor, fixed: Tensor, field: Tensor) -> Tensor:
        """For prepared images."""
        return refine(moving, fixed, field, self.inputs.refine_spacing, self.inputs.refine_smoothness)

    @torch.no_grad()
    def working_field(self, moving: Tensor, fixed: Tensor, refine: bool = True) -> Tensor:
        pair = self.prepare(moving, fixed)
        field = self.network(*pair)
        return self.refined(*pair, field) if refine else field

    def __call__(self, moving: Tensor, fixed: Tensor, refine: bool = True) -> Tensor:
        """The field on the fixed image's grid. It points into the moving image's own pixels."""
        return into_pixels_of(
            resize_field(self.working_field(moving, fixed, refine), fixed.shape[2:]), moving.shape[2:]
        )


def into_pixels_of(field: Tensor, size: Sequence[int]) -> Tensor:
    """Make a field that points into an image of its own size point into that image at another size."""
    if tuple(size) == field.shape[2:]:
        return field
    grid = pixel_grid(field.shape[2], field.shape[3], field)
    scale = field.new_tensor([size[1] / field.shape[3], size[0] / field.shape[2]]).view(2, 1, 1)
    return (grid + field + 0.5) * scale - 0.5 - grid
