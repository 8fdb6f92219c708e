"""The base of the restoration data sets: random crops to train on, fixed crops to validate on, whole test images."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.utils.data import default_collate

from ssmlab.data.base import DataModule
from ssmlab.data.cache import LIMIT_GB, ImageCache
from ssmlab.data.loading import Item
from ssmlab.data.restoration.augmentation import PairAugmentation
from ssmlab.data.restoration.clips import Clips
from ssmlab.data.restoration.crops import cut, padded, trimmed
from ssmlab.data.restoration.deconvolved import Deconvolved
from ssmlab.data.restoration.value_ranges import DataRanges, RangeSetting
from ssmlab.data.sampling import seeded
from ssmlab.data.sources import Source, layers_of
from ssmlab.data.splits import Share
from ssmlab.errors import UserError
from ssmlab.io.files import cache_root, digest
from ssmlab.io.images import to_tensor
from ssmlab.scoring.protocols import ProtocolName
from ssmlab.scoring.similarity import WINDOW


@dataclass(frozen=True)
class Pair:
    """A degraded image and its target. Synthetic data has no degraded source, and a hidden benchmark has no target."""

    name: str
    scene: str
    degraded: Source | None
    clean: Source | None

    @property
    def sources(self) -> list[Source]:
        return [source for source in (self.degraded, self.clean) if source is not None]

    @property
    def hashes(self) -> list[str]:
        return [source.hash for source in self.sources]

    def layers(self) -> list["Pair"]:
        """A pair for each plane and band of a stack, all of one scene."""
        if all(len(source.summary.layers) == 1 for source in self.sources):
            return [self]
        return [
            replace(self, name=name, degraded=self.degraded and parts[0], clean=self.clean and parts[-1])
            for name, parts in layers_of(self.name, self.sources)
        ]


@dataclass(kw_only=True, eq=False)
class RestorationData(DataModule[Pair]):
    """Pairs of degraded and clean images.

    Args:
        crop: Side of a training crop of the degraded image.
        frames: Above 1, items are ``(T, C, H, W)`` clips of a stack's neighbouring planes, or of a folder's files.
        scale: How many times wider and higher a target is than its degraded image.
        deconvolve: Deconvolve each degraded image first, as ``deblur`` does. The model is then applied that way too.
            An item also has the ``photo`` as it was.
        augmentation: An albumentations pipeline for training crops, in place of the random flips and turns.
            Both images of a pair get the same draw.
        channels: 3 for colour, 1 for grey.
        shuffle_channels: Also permute the colours of a crop, which stretches a small training set.
        protocol: How results are scored; by default as the data set's own benchmark does.
        val_share: Share of the training scenes held out to choose the checkpoint.
        test_share: Share held out for testing, where the data has no test set of its own.
        val_crop: Validation scores the centre of each degraded image, up to this side.
        range: The stored values of black and white. ``auto`` takes one range for all the files, from what they declare
            or else from their values; ``type`` takes all that their type holds, or 0 to 1 for floats.
        target_range: The same for targets that are in other units than the degraded images.
        cache_gb: The most that the decoded copies in ``cache_dir`` may take, over all data sets.
    """

    batch_size: PositiveInt = 8
    crop: PositiveInt = 128
    frames: PositiveInt = 1
    scale: PositiveInt = 1
    deconvolve: bool = False
    augmentation: Any = None
    channels: Literal[1, 3] = 3
    shuffle_channels: bool = False
    protocol: ProtocolName | None = None
    val_share: Share = 0.05
    test_share: Share = 0.1
    val_crop: Annotated[int, Field(ge=WINDOW)] = 512
    range: RangeSetting = "auto"
    target_range: tuple[float, float] | None = None
    cache_gb: PositiveFloat = LIMIT_GB

    tasks = ("restoration",)
    usual_protocol: ClassVar[ProtocolName] = "gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cache = ImageCache(cache_root(self.cache_dir) / "images", self.cache_gb)
        self.ranges = DataRanges(self.range, self.target_range)
        self.clips: dict[str, Clips] = {}
        self._scored_clips: dict[tuple[str, str], list[Pair]] = {}  # by the split and the name of the first frame
        self.stand_in = False  # whether training scenes stand in for an official test set
        self.augment = PairAugmentation(self.augmentation, self.shuffle_channels and self.channels == 3)

    def find_pairs(self, training: bool) -> dict[str, list[Pair]]:
        """The data's own splits. Whichever of ``val`` and ``test`` is not among the keys is cut from ``train``."""
        raise NotImplementedError

    def write_submission(self, restore: Callable[[Tensor], Tensor], folder: Path) -> Path | None:
        """Write what the benchmark's server takes, if it has one, and return its path."""
        return None

    def find_splits(self, training: bool) -> dict[str, list[Pair]]:
        splits = self.find_pairs(training)
        if not any(splits.values()):
            raise self.missing()
        self.stand_in = "test" not in splits and bool(self.official_test_count)
        splits = self.divide(splits, training, "images")
        if self.stand_in:
            self.mark_unofficial("the official test set was not found: these are held-out training scenes")
        if self.channels == 1:
            self.notes.append("scored in grey")
        return splits

    def compared(self, entry: Pair) -> list[Source]:
        """The target alone: degraded images may share a pattern of noise."""
        return entry.sources[-1:]

    def seen(self) -> set[str]:
        """Of a benchmark, the scenes too: another copy of it may hold them as other crops, or as whole frames."""
        scenes = {pair.scene for pair in self.splits["train"] + self.splits["val"] if self.official_test_count}
        return super().seen() | set(map(self._scene_key, scenes))

    def test_keys(self, entry: Pair) -> list[str]:
        return super().test_keys(entry) + ([self._scene_key(entry.scene)] if self.stand_in else [])

    def _scene_key(self, scene: str) -> str:
        return digest([self.title, scene])[:16]

    def finish_splits(self, trained_on: Mapping[str, Any] | None) -> None:
        files = {split: [pair.sources for pair in pairs] for split, pairs in self.splits.items()}
        self.ranges.choose(files.get("train", []) + files.get("val", []), files["test"], trained_on)
        self.messages += self.ranges.messages()
        self.notes += self.ranges.notes()
        if holed := sum(any(source.summary.incomplete for source in sources) for sources in files["test"]):
            self.notes.append(f"{holed} test files have missing pixels, which are mirrored from their neighbours")
        if equal := sum(len(both) == 2 and len({x.summary.pixel_hash for x in both}) == 1 for both in files["test"]):
            self.notes.append(f"{equal} test inputs are the same as their targets, which flatters the mean score")
        self.splits = {split: [x for pair in pairs for x in pair.layers()] for split, pairs in self.splits.items()}
        if self.deconvolve:
            self.splits = {split: [self._deconvolved(x, split) for x in pairs] for split, pairs in self.splits.items()}
            self.notes.append("the inputs are deconvolved")
        self.clips, self._scored_clips = {}, {}
        for split, pairs in self.splits.items():
            if self.frames > 1 and all(pair.degraded for pair in pairs):
                self._find_clips(split, pairs)

    def _deconvolved(self, pair: Pair, split: str) -> Pair:
        if pair.degraded is None or self.scale > 1 or self.frames > 1:
            raise UserError("`deconvolve` needs stored blurred images, `scale=1` and `frames=1`. Leave it out.")
        return replace(pair, degraded=Deconvolved.of(pair.degraded, self.ranges.of(pair.sources, split)[0]))

    def _find_clips(self, split: str, pairs: list[Pair]) -> None:
        """Every training frame is the middle of a clip. Other frames are scored once, under their clip's first name."""
        clips = self.clips[split] = Clips([(pair.name, pair.sources[0]) for pair in pairs], self.frames)
        if split != "train":
            self._scored_clips |= {(split, pairs[x[0]].name): [pairs[number] for number in x] for x in clips.apart()}
            self.splits[split] = [pairs[clip[0]] for clip in clips.apart()]
        elif len(shortest := min(clips.series, key=len)) < self.frames:
            raise UserError(
                f"{pairs[shortest[0]].sources[0]} begins a series of {len(shortest)}, too short for "
                f"`frames={self.frames}`. Remove it, or give `frames={len(shortest)}`."
            )

    def training_sample(self, index: int, random: np.random.Generator, crop: int | None) -> Item:
        sample = super().training_sample
        if "train" not in self.clips:
            return sample(index, random, crop)
        frames = self.clips["train"].around(index)[:: random.choice([1, -1])]
        seed = random.integers(2**63)  # so that all get one crop and one turn
        return default_collate([sample(frame, np.random.default_rng(seed), crop) for frame in frames])

    def scored_item(self, split: str, index: int) -> Item:
        item = super().scored_item(split, index)
        if clip := self._scored_clips.get((split, item["name"])):
            return item | default_collate([self.evaluation_item(frame, split) for frame in clip])
        return item

    @property
    def comparable(self) -> bool:
        usual = self.channels == type(self).channels and self.protocol in (None, self.usual_protocol)
        return usual and self.frames == 1 and super().comparable

    def check(self, entry: Pair) -> None:
        sizes = [source.size() for source in entry.sources]
        height, width = sizes[-1]
        if len(sizes) == 2 and sizes[0] != (height // self.scale, width // self.scale):
            scale = width // sizes[0][1]
            if scale and sizes[0] == (height // scale, width // scale):
                problem = f"`scale` is {self.scale}, and these differ by {scale}: give `scale={scale}`."
            elif self.scale > 1:
                problem = f"A target must be {self.scale} times as large as its input: replace or remove them."
            else:
                problem = "The two images of a pair must have one size: replace or remove them."
        elif min(height, width) < (least := WINDOW + (2 * self.scale if self.scale > 1 else 0)):
            problem = f"SSIM needs at least {least}x{least} pixels: remove such images."
        else:
            return
        described = " and ".join(f"{source} is {w}x{h}" for source, (h, w) in zip(entry.sources, sizes))
        raise UserError(f"{described}. {problem}")

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        if stage in ("fit", None):
            sources = [source for pair in self.splits["train"] + self.scored("val") for source in pair.sources]
            self.cache.prepare([*(x.blurred for x in sources if isinstance(x, Deconvolved)), *sources])

    def model_inputs(self) -> dict[str, Any]:
        inputs = {"channels": self.channels} | ({"deconvolved": True} if self.deconvolve else {})
        return inputs | self.ranges.model_inputs() | ({"scale": self.scale} if self.scale > 1 else {})

    def scoring(self) -> dict[str, Any]:
        usual = "sr" if self.scale > 1 else self.usual_protocol
        settings: dict[str, Any] = {"protocol": self.protocol or usual, "channels": self.channels}
        settings |= {"frames": self.frames} if self.frames > 1 else {}
        return settings | self.ranges.scoring() | ({"scale": self.scale} if self.scale > 1 else {})

    def set_crop(self, side: int) -> None:
        self.crop = side

    @property
    def margin(self) -> int:
        """Pixels of the degraded image, around a training crop, that ``finish`` needs to see."""
        return 0

    def finish(self, images: list[Tensor], random: np.random.Generator) -> Item:
        """Make an item from the tensors of a pair's sources. A clean image's sides are multiples of ``scale``."""
        return dict(zip(("degraded", "clean"), images))

    def _factors(self, entry: Pair) -> list[int]:
        """How many times larger than the degraded image each of the sources is."""
        return [factor for source, factor in ((entry.degraded, 1), (entry.clean, self.scale)) if source is not None]

    def _extent(self, entry: Pair, images: list[np.ndarray]) -> list[int]:
        """The degraded image's height and width, also where it is still to be made."""
        return [length // self._factors(entry)[0] for length in images[0].shape[:2]]

    def _cut(
        self, entry: Pair, images: list[np.ndarray], split: str, top: int, left: int, side: int
    ) -> list[np.ndarray]:
        """The same square, given in the degraded image's pixels, of each source. It ends at the image's edge."""
        height, width = self._extent(entry, images)
        box = top, min(top + side, height), left, min(left + side, width)
        return cut(
            images, entry.sources, box, self._factors(entry), self.ranges.of(entry.sources, split), self.channels
        )

    def training_item(self, entry: Pair, random: np.random.Generator) -> Item:
        if not isinstance(entry.degraded, Deconvolved):
            return self._training_crop(entry, random)
        photo = self._training_crop(replace(entry, degraded=entry.degraded.blurred), copy.deepcopy(random))
        return self._training_crop(entry, random) | {"photo": photo["degraded"]}

    def _training_crop(self, entry: Pair, random: np.random.Generator) -> Item:
        images, side = [self.cache.read(source) for source in entry.sources], self.crop + 2 * self.margin
        top, left = (int(random.integers(max(1, length - side + 1))) for length in self._extent(entry, images))
        crops = [
            padded(crop, factor * side, self.scale > 1)
            for crop, factor in zip(self._cut(entry, images, "train", top, left, side), self._factors(entry))
        ]
        item = self.finish([to_tensor(crop) for crop in self.augment(crops, random)], random)
        return {key: trimmed(x, self.margin * (self.scale if key == "clean" else 1)) for key, x in item.items()}

    def evaluation_item(self, entry: Pair, split: str) -> Item:
        images = [self.cache.read(source) if split == "val" else source.read() for source in entry.sources]
        extent = self._extent(entry, images)
        side = self.val_crop if split == "val" else max(extent)
        top, left = (max(0, length - side) // 2 for length in extent)
        tensors = [to_tensor(crop) for crop in self._cut(entry, images, split, top, left, side)]
        item = self.finish(tensors, seeded("fixed", entry.name))
        if isinstance(entry.degraded, Deconvolved):
            item["photo"] = self.evaluation_item(replace(entry, degraded=entry.degraded.blurred), split)["degraded"]
        return item
