"""Synthetic growing rosettes in two modalities, written in MSU-PID's layout and read by the same code."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from filelock import FileLock
from PIL import Image
from pydantic import Field, PositiveInt
from rich.progress import track

from ssmlab.data.registration.msu_pid import MSUPID
from ssmlab.data.registration.plant_pairs import PlantPair
from ssmlab.data.sampling import seeded
from ssmlab.io.files import cache_root, write_error

_DRAWING = 1  # raise it when the pictures change, so that cached ones are not reused
_HOURS, _LABELLED_HOURS = (9, 10, 11, 12, 14, 16, 18, 20), (9, 12, 16, 20)
_CANVAS, _SIDES = 288, {"ir": 144, "rgb": 96}
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_DAYS_BETWEEN_LEAVES = 2
_LEAF_COLOUR, _SOIL_COLOUR = np.array([[0.45, 0.85, 0.3], [1.2, 0.9, 0.7]], np.float32)


@dataclass(kw_only=True, eq=False)
class SyntheticPlants(MSUPID):
    """Leaves emerge, lengthen and sway. Colour shows the soil and each leaf's own shade; infrared, an uneven lamp.

    The files are made once, under ``root`` or else in the cache folder.
    """

    plants: Annotated[int, Field(ge=3)] = 16
    days: PositiveInt = 4
    test_pairs: PositiveInt = 100
    val_images: PositiveInt = 32
    augment: bool = True

    title = "The synthetic plant set"

    @property
    def folder(self) -> Path:
        parent = cache_root(self.cache_dir) if self.root is None else Path(self.root).expanduser()
        return parent / f"synthetic_plants-{self.plants}x{self.days}-v{_DRAWING}"

    @property
    def paper_pools(self) -> str:
        return " of synthetic plants"

    def find_splits(self, training: bool) -> dict[str, list[PlantPair]]:
        partial = self.folder.with_name(f".{self.folder.name}")
        try:
            if not self.folder.exists():
                with FileLock(f"{partial}.lock"):
                    if not self.folder.exists():
                        shutil.rmtree(partial, ignore_errors=True)
                        write_plants(partial, self.plants, self.days)
                        partial.rename(self.folder)
        except OSError as error:
            raise write_error(self.folder, error) from error
        self.unofficial = True
        return super().find_splits(training)


def write_plants(root: Path, plants: int, days: int) -> None:
    images, labels = (root / "Release" / "Dataset" / kind / "Arabidopsis" for kind in ("Images", "Labels"))
    images.mkdir(parents=True)
    labels.mkdir(parents=True)
    for number in track(range(1, plants + 1), "Growing synthetic plants, once"):
        plant = _Plant(number, days)
        for day in range(1, days + 1):
            for hour in _HOURS:
                stem = f"plant_{number}_day_{day}_hour_{hour}"
                leaves, pictures = plant.photograph(day - 1 + hour / 24)
                for modality, pixels in pictures.items():
                    _save(images / f"{stem}_{modality}.png", pixels)
                    if hour in _LABELLED_HOURS:
                        small = cv2.resize(leaves, pixels.shape[:2], interpolation=cv2.INTER_NEAREST_EXACT)[..., None]
                        name = f"{stem}_label_{'fmp' if modality == 'ir' else modality}.png"
                        _save(labels / name, small)


def _save(path: Path, pixels: np.ndarray) -> None:
    """Stored runs know these files by their bytes, so the encoder and its level must stay."""
    Image.fromarray(pixels.squeeze()).save(path, compress_level=3)


class _Plant:
    """Lengths are shares of the canvas, and times are in days."""

    def __init__(self, number: int, days: int) -> None:
        self.random = random = seeded("plant", number)
        grown = int(random.integers(5, 8))
        count = grown + days // _DAYS_BETWEEN_LEAVES
        self.emerged = _DAYS_BETWEEN_LEAVES * (np.arange(count) - grown + 1.0)
        self.angle = random.uniform(0, 2 * math.pi) + _GOLDEN_ANGLE * np.arange(count) + random.normal(0, 0.1, count)
        self.drift, self.phase = random.normal(0, 0.09, count), random.uniform(0, 2 * math.pi, count)
        self.length, self.breadth = random.uniform(0.32, 0.44, count), random.uniform(0.17, 0.23, count)
        self.green, self.glow = random.uniform(0.6, 1.0, count), random.uniform(0.8, 1.0, count)
        self.soil = np.clip(0.2 + 0.035 * self._blobs(40) + 0.035 * self._blobs(9), 0, 1)
        self.lamp = 1 + 0.22 * self._blobs(4).clip(-1.5, 1.5)

    def _blobs(self, count: int) -> np.ndarray:
        return cv2.resize(
            self.random.standard_normal((count, count), np.float32), (_CANVAS,) * 2, interpolation=cv2.INTER_CUBIC
        )

    def _draw(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The label of the uppermost leaf at each pixel, and the shading of its rim and midrib."""
        leaves, relief = np.zeros((2, _CANVAS, _CANVAS), np.uint8)
        for leaf in np.flatnonzero(self.emerged <= time):
            cycle, age = 2 * math.pi * time + self.phase[leaf], time - self.emerged[leaf]
            length = (
                self.length[leaf]
                * (1 - 0.7 * math.exp(-age / 5))
                * (1 + 0.09 * math.cos(cycle))
                * (0.8 + 0.2 * time / (time + 2))
            )
            angle = self.angle[leaf] + self.drift[leaf] * time + 0.13 * math.sin(cycle)
            around = np.linspace(0, 2 * math.pi, 40)
            blade = (
                0.67 + 0.33 * np.cos(around) + 1j * self.breadth[leaf] * np.sin(around) * (1 + 0.15 * np.cos(around))
            )

            def on_canvas(shape: np.ndarray, turn: complex = length * np.exp(1j * angle)) -> np.ndarray:
                points = (shape * turn + (0.5 + 0.5j)) * _CANVAS
                return np.stack([points.real, points.imag], -1).round().astype(np.int32)

            for canvas, value in ((leaves, int(leaf) + 1), (relief, 255)):
                cv2.polylines(canvas, [on_canvas(np.array([0, 0.4]))], False, value, 4)
                cv2.fillPoly(canvas, [on_canvas(blade)], value)
            cv2.polylines(relief, [on_canvas(blade)], True, 170, 2)
            cv2.polylines(relief, [on_canvas(np.array([0.35, 0.9]))], False, 205, 1)
        return leaves, relief / np.float32(255)

    def photograph(self, time: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        leaves, relief = self._draw(time)
        green, glow = (np.append(0, shades).astype(np.float32)[leaves] * relief for shades in (self.green, self.glow))
        ground = leaves == 0
        scenes = {
            "rgb": green[..., None] * _LEAF_COLOUR + (ground * self.soil)[..., None] * _SOIL_COLOUR,
            "ir": (0.55 * glow + 0.16) * self.lamp,
        }
        pictures = {}
        for modality, scene in scenes.items():
            small = np.atleast_3d(cv2.resize(scene, (_SIDES[modality],) * 2, interpolation=cv2.INTER_AREA))
            pictures[modality] = (
                (255 * (small + self.random.normal(0, 0.012, small.shape)).clip(0, 1)).round().astype(np.uint8)
            )
        return leaves, pictures
