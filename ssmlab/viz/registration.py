"""Pictures of a registration. Images and fields come as batches of one."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ssmlab.io.images import to_pixels, with_channels
from ssmlab.io.pair_inputs import resize, stretch, working_size
from ssmlab.layers.sparse_coding import Parts
from ssmlab.metrics.registration import outlines
from ssmlab.ops.warp import pixel_grid, resize_field, warp
from ssmlab.viz.fields import FIELD, FULL_COLOUR, field_colours
from ssmlab.viz.overlay import overlay_panels

_LARGEST_SIDE = 512
_OUTLINE = (255, 40, 40)


def pair_panels(
    moving: Tensor,
    fixed: Tensor,
    result: Tensor,
    labels: Tensor | None = None,
    parts: Parts | None = None,
    names: Sequence[str] = ("moving", "fixed"),
) -> dict[str, np.ndarray]:
    """Draw the two images and the warped one, their overlays before and after, the field, and any parts.

    Args:
        result: The field, or else the warped image.
        labels: The fixed image's, which are outlined on the first three panels.
        names: The captions of the first two.
    """
    size = working_size(fixed.shape[2:], min(max(fixed.shape[2:]), _LARGEST_SIDE))
    x, y, result = stretch(resize(moving.float(), size)), stretch(resize(fixed.float(), size)), result.float()
    has_field = result.shape[1] == 2
    field = resize_field(result, size) if has_field else x.new_zeros(1, 2, *size)
    warped = warp(x, field) if has_field else stretch(resize(result, size))
    panels = {title: to_pixels(image[0]) for title, image in zip((*names, "warped"), (x, y, warped))}
    if labels is not None:
        edge = outlines(F.interpolate(labels.float(), size, mode="nearest-exact")[0, 0].cpu().numpy())[..., None] != 0
        panels = {title: np.where(edge, _OUTLINE, with_channels(p, 3)).astype(np.uint8) for title, p in panels.items()}
    positions = (field[0] + pixel_grid(*size, field)).permute(1, 2, 0)
    tensors = x[0, 0], y[0, 0], (warp(x, field, padding="zeros") if has_field else warped)[0, 0], positions
    overlays = overlay_panels(*(tensor.detach().cpu().numpy() for tensor in tensors))
    if not has_field:
        return panels | dict(list(overlays.items())[:2])
    shifts = field[0].detach().permute(1, 2, 0).cpu().numpy() / (FULL_COLOUR * max(size))
    panels |= overlays | {FIELD: field_colours(shifts)}
    return panels | ({} if parts is None else split_panels(Parts(*(resize(part.float(), size) for part in parts))))


def split_panels(parts: Parts) -> dict[str, np.ndarray]:
    """Draw each part about its own mean, on the images' scale."""
    titles = ("MD, moving", "MI, moving", "MD, fixed", "MI, fixed")
    return {title: to_pixels(part[0] - part.mean() + 0.4) for title, part in zip(titles, parts)}
