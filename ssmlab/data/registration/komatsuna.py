"""KOMATSUNA (Uchiyama et al., 2017): real time-lapse plants with leaf labels, and a synthetic second modality."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import expit

from ssmlab.data.registration.plant_pairs import Frame, LeafLabels, PlantPair, PlantPairs, Time, pair_frames
from ssmlab.data.sampling import seeded
from ssmlab.data.sources import ImageFile
from ssmlab.data.split_file import as_listed
from ssmlab.data.splits import hold_out
from ssmlab.errors import UserError
from ssmlab.io.files import is_image
from ssmlab.io.images import to_tensor, with_channels

_NAME = re.compile(r"(rgb|label)_(\d+)_(\d+)_(\d+)_(\d+)", re.IGNORECASE)
_HOURS_BETWEEN_SHOTS = 4


@dataclass(frozen=True)
class SyntheticInfrared(ImageFile):
    """A colour file shown as if in near infrared: green is bright, with noise of its own. It keeps the file's hash."""

    def read(self) -> np.ndarray:
        red, green, blue = to_tensor(with_channels(super().read(), 3)).numpy()
        glow = 0.25 + 0.65 * expit(14 * (2 * green - red - blue - 0.12)) - 0.3 * red
        glow += seeded("infrared", self.summary.pixel_hash).normal(0, 0.01, glow.shape)
        return (255 * glow.clip(0, 1)).round().astype(np.uint8)[..., None]


_MODALITIES = {"rgb": ImageFile, "synthetic_ir": SyntheticInfrared}


@dataclass(kw_only=True, eq=False)
class Komatsuna(PlantPairs):
    """The multi-view set. A pair is taken by one camera, and a plant's three cameras are one scene.

    One plant tests, another validates and the rest train; ``split_seed`` chooses them.

    Args:
        moving, fixed: ``rgb`` and ``synthetic_ir``, which is computed from the colours, in either order.
        test_hours_apart: Test only on pairs that are this far apart. Shots are 4 hours apart.
    """

    moving: str = "rgb"
    fixed: str = "synthetic_ir"
    train_pairs: PositiveInt = 2000
    test_pairs: PositiveInt = 300
    test_hours_apart: Annotated[int, Field(gt=0, multiple_of=_HOURS_BETWEEN_SHOTS)] | None = None
    augment: bool = True

    title = "KOMATSUNA"
    folder_name = "komatsuna"
    layout = "multi_plant/rgb_00_00_000_00.png and multi_label/label_00_00_000_00.png, at any depth"
    source = "https://limu.ait.kyushu-u.ac.jp/~agri/komatsuna/"
    steps = "Unpack the plant images and the label images of the multi-view set into one folder."

    def find_splits(self, training: bool) -> dict[str, list[PlantPair]]:
        if {self.moving, self.fixed} != set(_MODALITIES):
            raise UserError(f"`moving` and `fixed` must be {' and '.join(_MODALITIES)}, in either order.")
        if self.scene_pattern is not None:
            raise UserError(f"In {self.title} a scene is a plant. Leave out `scene_pattern`.")
        pairs = [pair for view, shots in sorted(self._shots().items()) for pair in self._pairs(*view, shots)]
        self.mark_unofficial("real plants, with a synthetic infrared that is computed from their colours")
        if self.split_file is not None:
            return as_listed({"train": pairs}, Path(self.split_file).expanduser())
        rest, test = hold_out(pairs, 0, self.split_seed)
        train, val = hold_out(rest, 0, self.split_seed)
        test = [pair for pair in test if self.test_hours_apart in (None, pair.hours_apart)]
        if self.test_hours_apart and not test:
            raise UserError("No two frames with as many leaves are `test_hours_apart` apart. Give fewer hours.")
        return {
            "train": self.draw(train, self.train_pairs),
            "val": self.draw(val, self.val_images),
            "test": self.draw(test, self.test_pairs),
        }

    def masked_frame(self, entry: PlantPair) -> Frame:
        """In colour these plants are dark on a white board."""
        return entry.aligned if self.fixed == "rgb" else entry.fixed

    def _shots(self) -> dict[tuple[int, int], dict[Time, dict[str, Path]]]:
        """The files by (plant, camera), by time and by kind."""
        views: dict[tuple[int, int], dict[Time, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
        for path in self.files():
            if is_image(path) and (match := _NAME.fullmatch(path.stem)):
                kind, (camera, plant, day, number) = match[1].lower(), map(int, match.groups()[1:])
                shot = views[plant, camera][day, _HOURS_BETWEEN_SHOTS * number]
                if shot.setdefault(kind, path) != path:
                    raise UserError(f"{path} and {shot[kind]} are one frame. Give a `root` with one copy.")
        if not views:
            raise self.missing()
        return views

    def _pairs(self, plant: int, camera: int, shots: dict[Time, dict[str, Path]]) -> list[PlantPair]:
        for shot in shots.values():
            if len(shot) == 1:
                ((kind, path),) = shot.items()
                raise self.missing(f"has no {'labels' if kind == 'rgb' else 'image'} for {path.name}")
        images = {
            time: tuple(_MODALITIES[side](shot["rgb"]) for side in (self.moving, self.fixed))
            for time, shot in shots.items()
        }
        labels = {time: (LeafLabels(shot["label"], by_colour=True),) * 2 for time, shot in shots.items()}
        return pair_frames(f"plant_{plant}_camera_{camera}", f"plant {plant}", images, labels)
