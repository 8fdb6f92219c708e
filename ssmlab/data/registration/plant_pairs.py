"""Time-lapse images of plants, paired, cropped and scored as in section 4.1 of MambaReg."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from ssmlab.data.loading import Item
from ssmlab.data.registration.base import RegistrationData, Side
from ssmlab.data.registration.roi import roi_mask
from ssmlab.data.registration.tracking import optical_flow
from ssmlab.data.sampling import seeded
from ssmlab.data.sources import ImageFile
from ssmlab.errors import UserError
from ssmlab.io.images import to_tensor, with_channels
from ssmlab.io.labels import LabelMap, read_labels
from ssmlab.io.pair_inputs import resize
from ssmlab.ops.warp import compose, pixel_grid, sample

Time = tuple[int, int]  # day and hour
_BOX_MARGIN = 0.05
_LOG_ZOOM, _SHIFT, _LOG_GAMMA = 0.2, 0.05, 0.15  # how much training crops vary


class LeafLabels(NamedTuple):
    """A file of labels. A palette image's leaves are its indices, unless they are known ``by_colour``."""

    path: Path
    by_colour: bool = False

    def read(self) -> np.ndarray:
        """``(H, W)`` integers, with the background as 0."""
        if self.path.suffix.lower() in (".jpg", ".jpeg"):
            raise UserError(f"{self.path} is a JPEG, which blurs labels into each other. Use the original PNG.")
        labels = read_labels(self.path)
        if self.by_colour and labels.palette:
            labels = LabelMap(np.array(labels.palette, np.uint8).reshape(-1, 3)[labels.values])
        numbers = labels.numbers()
        if not numbers.any():
            raise UserError(f"{self.path} labels no leaf. Replace the file, or remove its frame.")
        return numbers


class Frame(NamedTuple):
    """One modality of one plant at one time."""

    image: ImageFile
    labels: LeafLabels | None
    box: tuple[int, int, int, int]  # top, bottom, left, right


@dataclass(frozen=True)
class PlantPair:
    name: str
    scene: str
    moving: Frame
    fixed: Frame
    aligned: Frame
    hours_apart: int
    course: tuple[Frame, ...]  # the moving modality at each time from the moving frame's to the fixed one's

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.moving, self.fixed, self.aligned, *self.course

    @property
    def sources(self) -> list[ImageFile]:
        return [frame.image for frame in self.frames]

    @property
    def hashes(self) -> list[str]:
        return [frame.image.hash for frame in (self.moving, self.fixed, self.aligned)]


def pair_frames(
    name: str, scene: str, images: Mapping[Time, tuple[ImageFile, ...]], labels: Mapping[Time, tuple[LeafLabels, ...]]
) -> list[PlantPair]:
    """Pair every two times of one plant that show as many leaves, and that are both labelled or both unlabelled.

    Args:
        name: Begins the name of each pair.
        scene: The scene of each pair.
        images: The moving and the fixed modality at each time.
        labels: Their labels, at one or more of those times. The last ones give the boxes to crop.
    """
    counts = {time: len(np.unique(labels[time][1].read())) - 1 for time in sorted(labels)}
    for before, after in itertools.pairwise(sorted(labels)):
        if counts[before] == counts[after]:  # the unlabelled frames between them take that count
            counts |= {time: counts[before] for time in images if before < time < after}
    boxes = [_box(file.read()) for file in labels[max(labels)]]
    frames = {time: list(map(Frame, images[time], labels.get(time, (None, None)), boxes)) for time in counts}

    def course(start: Time, end: Time) -> tuple[Frame, ...]:
        """An unlabelled pair's course leaves out the labelled frames, which may be kept for the test."""
        times = [t for t in frames if min(start, end) <= t <= max(start, end) and (t in labels) == (end in labels)]
        return tuple(frames[time][0] for time in sorted(times, reverse=start > end))

    return [
        PlantPair(
            f"{name}_d{a[0]}h{a[1]}_to_d{b[0]}h{b[1]}",
            scene,
            moving=frames[a][0],
            fixed=frames[b][1],
            aligned=frames[b][0],
            hours_apart=abs(24 * (b[0] - a[0]) + b[1] - a[1]),
            course=course(a, b),
        )
        for a, b in itertools.permutations(sorted(counts), 2)
        if counts[a] == counts[b] and (a in labels) == (b in labels)
    ]


@dataclass(kw_only=True, eq=False)
class PlantPairs(RegistrationData[PlantPair]):
    """Pairs of one plant at two times with the same number of leaves. Labels only build the pairs and score them.

    Args:
        crop_size: Each plant's box is resized to this square, at which the scores are taken.
        train_pairs, test_pairs: How many pairs to draw.
        augment: Flip and turn the training pairs, which the paper does not.
        crop: Train on squares of this side, each turned by any angle, zoomed and given other tones.
        track: Give each training pair a ``tracked_field``: the optical flow of the moving modality, followed through
            the frames between its two times. Unlike the two images alone, that tells overlapping leaves apart.
    """

    crop_size: Side = 128
    train_pairs: PositiveInt = 300
    test_pairs: PositiveInt = 900
    augment: bool = False
    crop: Side | None = None
    track: bool = False
    refine_smoothness: NonNegativeFloat = 10.0

    def scoring(self) -> dict[str, Any]:
        return {"aligned": True, "crop_size": self.crop_size}

    def set_crop(self, side: int) -> None:
        self.crop = side

    def _find(self, training: bool) -> dict[str, list[PlantPair]]:
        """Only pairs that are tracked keep their course, whose frames are then checked and count as trained on."""
        return {
            split: pairs if self.track and split == "train" else [replace(pair, course=()) for pair in pairs]
            for split, pairs in super()._find(training).items()
        }

    def draw(self, pool: list[PlantPair], count: int) -> list[PlantPair]:
        """Choose at most ``count`` of the pairs, by ``split_seed``."""
        return [pool[i] for i in sorted(seeded("pairs", self.split_seed).permutation(len(pool))[:count])]

    def masked_frame(self, entry: PlantPair) -> Frame:
        """The frame that gives the ROI mask. It has the fixed geometry, and shows a bright plant on a dark ground."""
        return entry.aligned

    def check(self, entry: PlantPair) -> None:
        for frame in entry.frames:
            _check_frame(frame, frame.image.hash)

    def tables(self) -> dict[str, list[dict[str, str]]]:
        pairs = [
            {"split": split, "name": pair.name}
            | {
                role: getattr(pair, role).image.path.relative_to(self.folder).as_posix()
                for role in ("moving", "fixed", "aligned")
            }
            for split, entries in self.splits.items()
            for pair in entries
        ]
        return {**super().tables(), "pairs.csv": pairs}

    def _images(self, entry: PlantPair, side: int) -> Item:
        return {
            role: _cropped(getattr(entry, role), side, content)
            for role, content in zip(("moving", "fixed", "aligned"), entry.hashes)
        }

    def training_item(self, entry: PlantPair, random: np.random.Generator) -> Item:
        masked = self.masked_frame(entry)
        item = {**self._images(entry, self.size), "mask": _mask(masked, self.size, masked.image.hash)}
        if self.track:
            steps = [
                _flow(*step, self.size, step[0].image.hash, step[1].image.hash)
                for step in itertools.pairwise(entry.course)
            ]
            item["tracked_field"] = reduce(compose, (step.float() for step in steps))[0]
        if self.crop:
            return _random_crop(item, self.crop, random)
        turns, flip = (int(random.integers(4)), random.random() < 0.5) if self.augment else (0, False)
        item = {key: (image.flip(2) if flip else image).rot90(turns, (1, 2)) for key, image in item.items()}
        if self.track:
            item["tracked_field"] = _turned(item["tracked_field"], _rotation(-turns * math.pi / 2, flip))
        return item

    def evaluation_item(self, entry: PlantPair, split: str) -> Item:
        item = self._images(entry, self.crop_size)
        for role, frame in (("moving", entry.moving), ("fixed", entry.fixed)):
            if split == "test" and frame.labels:
                top, bottom, left, right = frame.box
                labels = frame.labels.read()[top:bottom, left:right].astype(np.float32)
                labels = cv2.resize(labels, (self.crop_size,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
                item[f"{role}_labels"] = torch.from_numpy(labels)[None]
        return item


def _rotation(angle: float, mirror: bool) -> Tensor:
    """The matrix that mirrors x if asked to, and then turns x towards y."""
    cos, sin, sign = math.cos(angle), math.sin(angle), -1 if mirror else 1
    return torch.tensor([[sign * cos, -sin], [sign * sin, cos]])


def _turned(vectors: Tensor, matrix: Tensor) -> Tensor:
    return torch.einsum("ij,jhw->ihw", matrix, vectors)


def _random_crop(item: Item, side: int, random: np.random.Generator) -> Item:
    """A view of the middle, where the plant is."""
    whole, size = torch.cat(list(item.values())), item["fixed"].shape[2]
    matrix = _rotation(random.uniform(0, 2 * math.pi), random.random() < 0.5)
    matrix *= math.exp(random.uniform(-_LOG_ZOOM, _LOG_ZOOM))
    centre = whole.new_tensor(random.normal((size - 1) / 2, _SHIFT * size, (2, 1, 1)))
    positions = _turned(pixel_grid(side, side, whole) - (side - 1) / 2, matrix) + centre
    view = dict(zip(item, sample(whole[None], positions[None])[0].split([len(x) for x in item.values()])))
    gamma_x, gamma_y = np.exp(random.normal(0, _LOG_GAMMA, 2))
    for role, gamma in (("moving", gamma_x), ("aligned", gamma_x), ("fixed", gamma_y)):
        view[role] = view[role].clamp(min=0) ** gamma
    if "tracked_field" in view:
        view["tracked_field"] = _turned(view["tracked_field"], matrix.inverse())
    return view


def _box(labels: np.ndarray) -> tuple[int, int, int, int]:
    left, top, width, height = cv2.boundingRect((labels != 0).astype(np.uint8))
    # The margin shrinks where the plant touches the image's edge, so that it stays centred in both modalities.
    down = min(round(_BOX_MARGIN * height), top, labels.shape[0] - top - height)
    across = min(round(_BOX_MARGIN * width), left, labels.shape[1] - left - width)
    return top - down, top + height + down, left - across, left + width + across


@lru_cache(maxsize=8192)
def _check_frame(frame: Frame, _hash: str) -> None:
    height, width = frame.image.size()
    if frame.box[1] > height or frame.box[3] > width or (frame.labels and frame.labels.read().shape != (height, width)):
        raise UserError(
            f"{frame.image} is {width}x{height}, which its plant's labels are not. Replace one or the other."
        )


def _boxed(frame: Frame) -> Tensor:
    top, bottom, left, right = frame.box
    return to_tensor(with_channels(frame.image.read()[top:bottom, left:right], 1))


@lru_cache(maxsize=4096)
def _cropped(frame: Frame, side: int, _hash: str) -> Tensor:
    return resize(_boxed(frame)[None], (side, side))[0]


@lru_cache(maxsize=4096)
def _flow(moving: Frame, fixed: Frame, side: int, *_hashes: str) -> Tensor:
    return optical_flow(_boxed(moving), _boxed(fixed), side).half()


@lru_cache(maxsize=4096)
def _mask(frame: Frame, side: int, content: str) -> Tensor:
    return roi_mask(_cropped(frame, side, content))
