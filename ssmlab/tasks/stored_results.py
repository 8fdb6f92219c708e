"""Score another method's results as if a network had made them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.inference.registration.images import ImageSource
from ssmlab.inference.registration.inputs import PairSource
from ssmlab.inference.registration.method import Method
from ssmlab.io.fields import READ_SUFFIXES, read_field
from ssmlab.io.images import read_photo, read_planes, to_tensor, with_channels
from ssmlab.io.ranges import ValueRange
from ssmlab.scoring.protocols import ProtocolName
from ssmlab.tasks.base import TaskSettings
from ssmlab.tasks.evaluation import Evaluation, as_floats
from ssmlab.tasks.registration import Registration, score_warped
from ssmlab.tasks.restoration import Restoration

_OVERSHOOT = 0.5  # more than any interpolation leaves


class StoredResults(Restoration):
    """A restoration that can only be tested, and whose results are read from files.

    Args:
        files: By each test image's name, its result's file and the values of black and white in it.
        protocol: As for ``Restoration``.
    """

    def __init__(
        self,
        files: Mapping[str, tuple[Path, ValueRange]],
        protocol: ProtocolName | None = None,
        **settings: Unpack[TaskSettings],
    ) -> None:
        super().__init__(nn.Identity(), protocol=protocol, **settings)
        self.files = files

    def _restore_item(self, item: Item, testing: bool) -> Any:
        self._result = self._read(item["name"][0], item["clean"])
        return super()._restore_item(item, testing)

    def restore(self, images: Tensor, testing: bool = True, scale: int | None = None) -> Tensor:
        return self._result

    def _read(self, name: str, target: Tensor) -> Tensor:
        """Return a result in the shape of its target, which for super-resolution is cut to a multiple of the scale."""
        (path, value_range), (channels, height, width) = self.files[name], target.shape[-3:]
        planes, count = [photo.pixels for photo in read_planes(path)], target.shape[:-3].numel()
        spare = np.subtract([plane.shape[:2] for plane in planes], (height, width))
        if len(planes) != count or spare.min() < 0 or spare.max() >= self.scoring.get("scale", 1):
            raise UserError(
                f"{path} has {len(planes)} of {planes[0].shape[1]}x{planes[0].shape[0]} pixels, where the test image "
                f"{name} has {count} of {width}x{height}. Give whole results, of their targets' size."
            )
        images = torch.stack([to_tensor(with_channels(x[:height, :width], channels), value_range) for x in planes])
        if not images.isfinite().all():
            raise UserError(f"{path} has values that are not finite. Save that result again.")
        return images.clamp(0, 1).view(target.shape).to(target.device)

    def example_inputs(self) -> tuple[Tensor, ...]:
        return ()

    def notes(self) -> list[str]:
        return [*super().notes(), "scored from its result images"]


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


def _as_batch(field: np.ndarray) -> Tensor:
    return torch.from_numpy(field).float().permute(2, 0, 1)[None]
