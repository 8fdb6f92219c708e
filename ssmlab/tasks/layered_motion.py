"""Train the network that lets the built-in ``multimodal`` method follow parts that move on their own."""

import math
from typing import ClassVar, cast

import torch
from torch import Tensor

from ssmlab.data.loading import Item
from ssmlab.data.registration.layered import Rendered, render
from ssmlab.data.registration.layered.scenes import LAYERS
from ssmlab.io.images import to_pixels
from ssmlab.losses.registration import matching_error
from ssmlab.models import MotionNet
from ssmlab.ops.warp import pixel_grid, resize_field, sample, warp
from ssmlab.tasks.base import Task
from ssmlab.tasks.evaluation import Evaluation, Panels, as_floats

_HIDDEN_WEIGHT = 0.15
_FADE = 0.6  # of each earlier field's weight


class LayeredMotion(Task):
    """Fits a ``MotionNet`` to ``LayeredPhotos``.

    The field must be the true one where a point shows in both views. Elsewhere the true field would read whatever
    hides the point, and so show that thing twice. So each pixel must also be read from its own layer.
    """

    kind = "layered_motion"
    monitor = "val/epe"
    higher_is_better = False
    titles: ClassVar[dict[str, str]] = {"wrong_layer": "Pixels read from another layer"}
    input_title = "unregistered"

    def loss_terms(self, batch: Item) -> dict[str, Tensor]:
        pair = render(batch)
        motion = cast(MotionNet, self.network).estimate(pair.moving, pair.fixed)
        fields = torch.stack([motion.field, *(resize_field(x, pair.field.shape[2:]) for x in motion.earlier[::-1])], 1)
        weights = (math.log(_FADE) * torch.arange(fields.shape[1], device=fields.device)).exp()
        visible, errors = _visible(pair), ((fields - pair.field[:, None]).square().sum(2) + 1e-3).sqrt()
        robust = (errors + 0.25) ** 0.7 * (_HIDDEN_WEIGHT + (1 - _HIDDEN_WEIGHT) * visible)
        terms = {
            "field": (1.0, (robust.mean((0, 2, 3)) * weights).sum()),
            "layer": (2.0, ((distance_from_own_layer(pair, fields) + 1).log().mean((0, 2, 3)) * weights).sum()),
            "matching": (0.1, torch.stack([matching_error(match, pair.field) for match in motion.matches]).sum()),
            "doubt": (0.2, (errors[:, :1].detach() / motion.error + motion.error.log()).mean()),
        }
        return self.weighted(terms, motion.field, pair.field)

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        pair = render(item)
        field, visible = self.network(pair.moving, pair.fixed), _visible(pair)

        def scores(field: Tensor) -> dict[str, Tensor]:
            errors = (field - pair.field).norm(dim=1, keepdim=True)
            wrong = warp(pair.moving_layers, field, "nearest") != pair.fixed_layers
            return {"epe": (errors * visible).sum() / visible.sum().clamp(min=1), "wrong_layer": wrong.float().mean()}

        def draw() -> Panels:
            images = {"moving": pair.moving, "fixed": pair.fixed, "warped": warp(pair.moving, field)}
            return {title: to_pixels(image[0].nan_to_num(0)) for title, image in images.items()}

        found = as_floats(scores(field)) | as_floats(scores(torch.zeros_like(field)), "input_")
        return Evaluation(found, found["input_epe"] - found["epe"], draw)


def _visible(pair: Rendered) -> Tensor:
    """1 where a point of the fixed image shows in both views, and else 0."""
    layers = torch.where(pair.moving.isfinite(), pair.moving_layers + 1, 0)
    return ((warp(layers, pair.field, "nearest", "zeros") == pair.fixed_layers + 1) & pair.fixed.isfinite()).float()


def distance_from_own_layer(pair: Rendered, fields: Tensor) -> Tensor:
    """For ``(B, n, 2, H, W)`` fields: the city-block distance from where a pixel is read to where its layer shows.

    It is 0 for a layer that the moving image lacks, and for a pixel whose true match lies outside that image.
    """
    height, width = fields.shape[3:]
    far, grid = float(height + width), pixel_grid(height, width, fields)
    with torch.no_grad():
        distances = far * (pair.moving_layers != torch.arange(LAYERS, device=fields.device).view(-1, 1, 1))
        for axis, places in ((3, grid[0]), (2, grid[1])):
            forward = (distances - places).cummin(axis).values + places
            distances = forward.minimum((distances + places).flip(axis).cummin(axis).values.flip(axis) - places)
        distances = torch.where(distances < far, distances, 0).flatten(1, 2)[:, None]  # the layers one below the other
        counted = warp(pair.moving.isfinite(), pair.field, "nearest", "zeros") * pair.fixed.isfinite()
    x, y = (fields + grid).unbind(2)
    positions = torch.stack([x, y.clamp(0, height - 1) + height * pair.fixed_layers], 1).flatten(2, 3)
    return sample(distances, positions).view(x.shape) * counted
