"""The data module that trains the network of the built-in ``multimodal`` method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveInt

from ssmlab.data.loading import Item
from ssmlab.data.registration.layered.scenes import draw_scene
from ssmlab.data.registration.layered.sensors import draw_sensors
from ssmlab.data.restoration.base import Pair
from ssmlab.data.restoration.degradations.settings import Random
from ssmlab.data.restoration.photos import Photos
from ssmlab.data.sampling import seeded
from ssmlab.io.images import to_pixels, to_tensor

_REDUCTIONS = (1.4, 2, 2.8, 4)
_MARGIN = 32  # of the background, beyond the view
_TEXTURE = 128


@dataclass(kw_only=True, eq=False)
class LayeredPhotos(Photos):
    """Scenes whose layers are cut from clean photos. An item is a drawing of one, for ``render``.

    Args:
        crop: The side of a pair. Shapes and motions have the same size in pixels whatever it is.
        scenes_each: How many scenes each validation or test photo gives.
    """

    crop: Annotated[int, Field(ge=32, multiple_of=8)] = 160
    scenes_each: PositiveInt = 16
    degradation: str | None = "none"

    tasks = ("layered_motion",)

    def find_splits(self, training: bool) -> dict[str, list[Pair]]:
        splits = super().find_splits(training)
        self.notes.append("synthetic motion and synthetic modalities")
        return splits

    def scoring(self) -> dict[str, Any]:
        return {"crop": self.crop, "scenes_each": self.scenes_each}

    def scored(self, split: str) -> list[Pair]:
        return [replace(x, name=f"{x.name}/{n}") for x in super().scored(split) for n in range(self.scenes_each)]

    def training_item(self, entry: Pair, random: Random) -> Item:
        return self._drawn(entry, "train", random)

    def evaluation_item(self, entry: Pair, split: str) -> Item:
        return self._drawn(entry, split, seeded("fixed", entry.name))

    def _drawn(self, entry: Pair, split: str, random: Random) -> Item:
        scene, other = draw_scene(self.crop, random), self.splits[split][random.integers(len(self.splits[split]))]
        item = draw_sensors(scene, self.crop, random) | {"layers": scene.layers, "motion": scene.motion.matrices()}
        for name, size, spacing in zip(("long_waves", "short_waves"), scene.bends, (50, 18)):
            item[name] = random.normal(0, size, (2, *[2 + self.crop // spacing] * 2))
        item["backdrop"] = self._part(entry, split, self.crop + _MARGIN, random)
        item["texture"] = self._part(other, split, _TEXTURE, random)
        return {key: torch.from_numpy(x.astype(np.float32) if x.dtype == float else x) for key, x in item.items()}

    @cached_property
    def _reduced(self) -> dict[object, list[np.ndarray]]:
        return {}

    def _part(self, entry: Pair, split: str, side: int, random: Random) -> np.ndarray:
        """``(3, side, side)`` bytes of a reduced copy of the photo, mirrored at random. Of two, it is the busier."""
        if (source := entry.sources[0]) not in self._reduced:
            if len(self._reduced) >= 256:
                self._reduced.popitem()
            self._reduced[source] = self._copies(entry, split)
        photo = self._reduced[source][random.integers(len(_REDUCTIONS))]
        corners = random.integers(np.array(photo.shape[1:]) - side + 1, size=(2, 2)).tolist()
        top, left = max(corners, key=lambda at: np.diff(photo[1, at[0] :, at[1] :][:side:8, :side:8] / 1).std())
        return photo[:, top : top + side, left : left + side][:, :: random.choice([-1, 1])].copy()

    def _copies(self, entry: Pair, split: str) -> list[np.ndarray]:
        stored = self.cache.read(entry.sources[0])
        photo = to_pixels(to_tensor(self._cut(entry, [stored], split, 0, 0, max(stored.shape))[0]).expand(3, -1, -1))
        least = max(self.crop + _MARGIN, _TEXTURE) / min(photo.shape[:2])
        zooms = (max(least, min(1, 1024 / max(photo.shape)) / reduction) for reduction in _REDUCTIONS)
        return [cv2.resize(photo, None, None, x, x, cv2.INTER_AREA).transpose(2, 0, 1).copy() for x in zooms]
