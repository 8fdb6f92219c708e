"""Score another method's results as if a network had made them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.io.images import read_planes, to_tensor, with_channels
from ssmlab.io.ranges import ValueRange
from ssmlab.scoring.protocols import ProtocolName
from ssmlab.tasks.base import TaskSettings
from ssmlab.tasks.restoration import Restoration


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
