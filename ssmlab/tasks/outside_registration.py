"""Score a registration method that is not a network trained here, by its fields or its warped images."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.inference.registration.images import ImageSource
from ssmlab.inference.registration.inputs import PairSource
from ssmlab.inference.registration.method import Method
from ssmlab.io.fields import READ_SUFFIXES, read_field
from ssmlab.io.images import read_photo, to_tensor, with_channels
from ssmlab.io.pair_inputs import stretch
from ssmlab.metrics.registration import mse
from ssmlab.ops.warp import pixel_grid, warp
from ssmlab.tasks.base import TaskSettings
from ssmlab.tasks.evaluation import Evaluation, as_floats
from ssmlab.tasks.registration import Registration, score_warped

_OVERSHOOT = 0.5  # more than any interpolation leaves
_CLEARLY_BETTER = 0.8  # of the error that the fields leave, or of the unregistered one if that is less


class OutsideRegistration(Registration):
    """A registration that can only be tested, by a method that is not one of the networks trained here.

    Args:
        method: Gives a pair's field on the fixed image's pixels, or else its warped image, which has fewer scores.
        note: Stands beside its scores.
    """

    def __init__(self, method: Callable[[Item], Tensor], note: str = "", **settings: Unpack[TaskSettings]) -> None:
        super().__init__(nn.Identity(), **settings)
        self.method, self.note = method, note

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        result = self.method(item).to(item["fixed"].device)
        if result.shape[1] == 2:
            return self.evaluate_fields(item, {"": result}, testing)
        scores: dict[str, float] = {}
        for prefix, warped in {"": result, "input_": item["moving"]}.items():
            scores |= as_floats(score_warped(warped, item["aligned"]), prefix)
            images = {key: item[key] for key in ("moving", "fixed", "aligned")}
            scores |= self.more_scores(warped, item["aligned"], prefix, warped=warped, **images)
        return Evaluation(scores, scores["input_mse"] - scores["mse"], partial(self.draw, item, result))

    def example_inputs(self) -> tuple[Tensor, ...]:
        return ()

    def notes(self) -> list[str]:
        return [*super().notes(), *filter(None, [self.note])]


def registered_by(method: Method, item: Item) -> Tensor:
    """Return the field that ``ssmlab.register`` finds for a pair, whatever its verdict."""
    moving, fixed = (ImageSource(item[role][0, 0].float().cpu().numpy()) for role in ("moving", "fixed"))
    return _as_batch(method.register(PairSource(moving, fixed))[0].transform.field())


def stored_registration(files: Mapping[str, Path], item: Item) -> Tensor:
    """Read a pair's field or warped image. ``files`` has them by the pair's name."""
    path, (height, width) = files[item["name"][0]], item["fixed"].shape[2:]
    if path.suffix.lower() in READ_SUFFIXES:
        result = _as_batch(read_field(path))
    else:
        result = to_tensor(with_channels(read_photo(path).pixels, 1))[None]
        if not (result.min() >= -_OVERSHOOT and result.max() <= 1 + _OVERSHOOT):
            raise UserError(f"{path} has values far outside 0..1. Save it in that range, or with 8 or 16 bits.")
    if result.shape[2:] != (height, width):
        raise UserError(
            f"{path} is {result.shape[3]}x{result.shape[2]}, where its pair is {width}x{height}. "
            "Register the pairs that a run writes with save_results=true."
        )
    return result


def check_convention(method: Callable[[Item], Tensor], items: Iterable[Item], folder: Path) -> None:
    """Refuse fields that fit the aligned images far better in another convention, as their scores would be unfair."""
    errors: dict[str, float] = {}
    for item in items:
        field, moving, aligned = method(item), stretch(item["moving"]), stretch(item["aligned"])
        height, width = field.shape[2:]
        grid, half = pixel_grid(height, width, field), field.new_tensor([width - 1, height - 1]).view(2, 1, 1) / 2
        readings = {
            "given": field,
            "zero": 0 * field,
            "(dy, dx)": field.flip(1),
            "(-dx, -dy)": -field,
            "(-dy, -dx)": -field.flip(1),
            "positions (x + dx, y + dy)": field - grid,
            "shifts in grid_sample's units": field * half,
            "grid_sample's positions in -1..1": (field + 1) * half - grid,
        }
        for name, reading in readings.items():
            errors[name] = errors.get(name, 0) + float(mse(warp(moving, reading), aligned))
    best = min(errors, key=errors.__getitem__)
    if errors[best] < _CLEARLY_BETTER * min(errors["given"], errors["zero"]):
        raise UserError(
            f"The fields in {folder} seem to hold {best}: read so, they fit the pairs far better. "
            "Save (dx, dy) in pixels, such that warped(x, y) = moving(x + dx, y + dy)."
        )


def _as_batch(field: np.ndarray) -> Tensor:
    return torch.from_numpy(field).float().permute(2, 0, 1)[None]
