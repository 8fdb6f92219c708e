"""Turn a batch of drawn scenes into pairs of images with their true fields, on whatever device the batch is."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmlab.data.loading import Item
from ssmlab.data.registration.layered.scenes import FINE
from ssmlab.data.registration.layered.sensors import FAULTS
from ssmlab.ops.warp import pixel_grid, sample

_BLUR_RADIUS = 6
_BLOCK = 8  # JPEG's


class Rendered(NamedTuple):
    """Images and layers are ``(B, 1, H, W)``. NaN marks the pixels that a sensor does not reach."""

    moving: Tensor
    fixed: Tensor
    field: Tensor  # where each point of the fixed image went, even if it is hidden there
    moving_layers: Tensor
    fixed_layers: Tensor


@torch.no_grad()
def render(batch: Item) -> Rendered:
    """Render a batch of ``LayeredPhotos``. Inside, the two views of each pair are neighbours along the first axis."""
    with torch.autocast(batch["layers"].device.type, enabled=False):
        views = {key: x.flatten(0, 1) for key, x in batch.items() if key in _OF_EACH_VIEW}
        faults = dict(zip(FAULTS, views["faults"][..., None, None, None].unbind(1)))
        side = views["noise"].shape[-1]
        grid = pixel_grid(side, side, batch["motion"])[None] - (side - 1) / 2
        bend = _enlarged(batch["long_waves"], side) + _enlarged(batch["short_waves"], side)
        bends = torch.stack([torch.zeros_like(bend), bend], 1).flatten(0, 1)
        fine = (pixel_grid(FINE * side, FINE * side, grid) + 0.5) / FINE - side / 2
        fine = fine + F.interpolate(bends, scale_factor=FINE, mode="bilinear")
        fine_layers, layers = (
            sample(views["layers"][:, None], (at + side / 2) * FINE - 0.5, "nearest").long()
            for at in (fine, grid + bends + 0.01)
        )
        greys = [_greys(batch[key], views["mixes"], views["tones"]) for key in ("backdrop", "texture")]
        light = _enlarged(views["light"], side)
        detail, base = _painted(greys, _looked_up(views["surfaces"], fine_layers), fine, fine_layers).split(1, 1)
        stray = F.interpolate(greys[1].mT, side, mode="bilinear")  # what only one of the sensors shows
        stray = torch.stack([stray[::2], stray[1::2].flip(2)], 1).flatten(0, 1)
        image = base + detail * (faults["fading"] * light[:, :1]).clamp(max=0.5).exp() + faults["stray"] * stray
        cover = (layers > 0).float()
        shadow = sample(F.avg_pool2d(cover, 8), (grid + views["sun"][..., None, None] + side / 2) / 8 - 0.5)
        image = image + faults["shading"] * light[:, 1:] - faults["shadow"] * shadow * (1 - cover)
        image = _recorded(image, faults, views["noise"][:, None].float())
        inside = _mapped(views["edges"].flatten(1)[..., None, None], grid).amin(1, keepdim=True) > 0
        image = torch.where(inside, image, torch.nan)
        field = _mapped(_looked_up(batch["motion"], layers[1::2]), grid + bend) - grid
        return Rendered(image[::2], image[1::2], field, layers[::2], layers[1::2])


_OF_EACH_VIEW = {"layers", "mixes", "tones", "surfaces", "faults", "light", "sun", "edges", "noise"}


def _enlarged(knots: Tensor, side: int) -> Tensor:
    return F.interpolate(F.interpolate(knots, 32, mode="bicubic", align_corners=True), side, mode="bilinear")


def _looked_up(table: Tensor, layers: Tensor) -> Tensor:
    """Give each pixel its layer's row of a ``(B, LAYERS, C)`` table, as ``(B, C, H, W)``."""
    return table.mT.gather(2, layers.flatten(2).expand(-1, table.shape[2], -1)).unflatten(2, layers.shape[2:])


def _mapped(matrices: Tensor, points: Tensor) -> Tensor:
    """Apply each pixel's own 2x3 matrix, given as six channels."""
    across, down, shift = matrices.unflatten(1, (2, 3)).unbind(2)
    return shift.addcmul(across, points[:, :1]).addcmul(down, points[:, 1:])


def _greys(photos: Tensor, mixes: Tensor, tones: Tensor) -> Tensor:
    """Show each of ``(B, 3, H, W)`` photos as its two sensors do, with a mean of 0."""
    colours = photos.repeat_interleave(2, 0) / 255
    colours = colours - colours.mean((2, 3), keepdim=True)
    mixed = (mixes[..., None, None] * colours[:, None]).sum(2)
    mixed = torch.tanh(mixed / (2 * mixed.std((2, 3), keepdim=True) + 0.1))
    greys = sample(tones[:, None], (mixed + 1) * (tones.shape[-1] - 1) / 2)
    return greys - greys.mean((2, 3), keepdim=True)


def _painted(greys: list[Tensor], surfaces: Tensor, points: Tensor, layers: Tensor) -> Tensor:
    """Return two channels at the images' own size: the layers' textures, and their plain brightness."""
    places, contrast, brightness, slopes = surfaces.split([6, 1, 1, 2], 1)
    at = _mapped(places, points)
    behind, before = (sample(grey, at + grey.shape[-1] / 2, padding="reflection") for grey in greys)
    plain = brightness + (slopes * at).sum(1, keepdim=True)
    return F.avg_pool2d(torch.cat([contrast * torch.where(layers > 0, before, behind), plain], 1), FINE)


def _recorded(image: Tensor, faults: dict[str, Tensor], noise: Tensor) -> Tensor:
    """Expose, blur, add noise and compress. The result is in 0..1."""
    low, high = image.amin((2, 3), keepdim=True), image.amax((2, 3), keepdim=True)
    image = ((image - low) / ((high - low) * (1 - faults["clip"]) + 1e-6)).clamp(0, 1) ** faults["gamma"]
    image = image + faults["grain"] * noise.mT * (image + 0.1)
    steps = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=image.device)
    kernels = (-0.5 * (steps / faults["blur"]) ** 2).softmax(-1)
    image = F.pad(image, (_BLUR_RADIUS,) * 4, mode="replicate").transpose(0, 1)
    image = F.conv2d(F.conv2d(image, kernels, groups=len(kernels)), kernels.mT, groups=len(kernels)).transpose(0, 1)
    return _compressed(image + faults["noise"] * noise, faults["jpeg"] + 1e-5).clamp(0, 1)


def _compressed(image: Tensor, step: Tensor) -> Tensor:
    """Round the cosine transform of each block, as JPEG does, and more coarsely at higher frequencies."""
    order = torch.arange(_BLOCK, device=image.device)
    waves = torch.cos(math.pi / _BLOCK * order[:, None] * (order + 0.5))
    waves = F.normalize((waves[:, None, :, None] * waves[None, :, None, :]).reshape(_BLOCK**2, 1, -1), dim=2)
    waves, step = waves.view(-1, 1, _BLOCK, _BLOCK), step * (1 + order[:, None] + order).view(-1, 1, 1)
    return F.conv_transpose2d((F.conv2d(image, waves, stride=_BLOCK) / step).round() * step, waves, stride=_BLOCK)
