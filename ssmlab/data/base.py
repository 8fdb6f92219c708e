"""What every data set shares: three splits, and one endless, seeded stream of training samples.

A training sample is a function of the seed and its position in the stream, and step s takes positions
``s * batch_size`` onwards. So the data is the same for any number of workers or devices, and a resumed
run needs nothing but its step count.
"""

import itertools
import os
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import cv2
import numpy as np
from lightning import LightningDataModule
from pydantic import NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader, Dataset, default_collate

from ssmlab.errors import UserError
from ssmlab.io.files import digest, walk_files

Item = dict[str, Any]
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Entry(Protocol):
    """One member of a split."""

    @property
    def name(self) -> str: ...

    @property
    def scene(self) -> str: ...

    @property
    def marks(self) -> list[str]:
        """The ``content_mark`` of each of its images."""


EntryType = TypeVar("EntryType", bound=Entry)


def seeded(*key: object) -> np.random.Generator:
    """A generator that depends on the key alone."""
    return np.random.default_rng(int(digest(key)[:32], 16))


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return seeded("order", seed, epoch).permutation(count)


def hold_out(entries: Sequence[EntryType], share: float, seed: int) -> tuple[list[EntryType], list[EntryType]]:
    """Set aside whole scenes: about ``share`` of them, and at least one. Returns the rest, and those."""
    scenes = sorted({entry.scene for entry in entries}, key=lambda scene: digest([seed, scene]))
    held = set(scenes[: max(1, round(share * len(scenes)))])
    return [e for e in entries if e.scene not in held], [e for e in entries if e.scene in held]


def spread(entries: Sequence[EntryType], most: int) -> list[EntryType]:
    """At most ``most`` of the entries, evenly spaced."""
    count = min(most, len(entries))
    return [entries[i * len(entries) // count] for i in range(count)]


@dataclass(kw_only=True, eq=False)
class RunData(LightningDataModule, Generic[EntryType]):
    """The base of every data set.

    Args:
        root: The data's folder; by default its usual name under ``$SSMLAB_DATA``, else under ``./data``.
        batch_size: Samples in an optimiser step, over all devices.
        workers: Loading processes for each device; by default none on a CPU and up to 8 beside a GPU.
        split_seed: Chooses the held-out scenes. It is apart from ``seed`` so that seeds share one test set.
        val_images: The most images in one validation.
        seed: The run's seed, for the order and the augmentations.
    """

    root: str | None = None
    batch_size: PositiveInt = 4
    workers: NonNegativeInt | None = None
    split_seed: NonNegativeInt = 0
    val_images: PositiveInt = 64
    seed: NonNegativeInt = 0

    tasks: ClassVar[tuple[str, ...]]
    title: ClassVar[str]
    folder_name: ClassVar[str]
    root_key: ClassVar[str] = "data.root"
    layout: ClassVar[str]
    source: ClassVar[str]
    official_test_count: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        self.splits: dict[str, list[EntryType]] = {}
        self.notes: list[str] = []  # what a reader of the scores must know

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "trainer": None}  # spawned workers get a copy

    def find_splits(self, training: bool) -> dict[str, list[EntryType]]:
        """List ``train``, ``val`` and ``test``. Unless ``training``, only ``test`` is needed."""
        raise NotImplementedError

    def training_item(self, entry: EntryType, random: np.random.Generator) -> Item:
        raise NotImplementedError

    def evaluation_item(self, entry: EntryType, split: str) -> Item:
        raise NotImplementedError

    def model_inputs(self) -> dict[str, Any]:
        """What a model trained on this data expects."""
        raise NotImplementedError

    def scoring(self) -> dict[str, Any]:
        """The settings that, with the test files, decide what a test score means."""
        raise NotImplementedError

    def check(self, entry: EntryType) -> None:
        """Refuse an entry that would fail later."""

    def discover(self, training: bool = True, seen: Collection[str] = ()) -> None:
        """Find, split and check the data, before a run has written anything.

        ``seen`` holds the marks of a trained model's own images, which are no test of it.
        """
        found = self.find_splits(training)
        self.splits = {split: found.get(split, []) for split in (("train", "val", "test") if training else ("test",))}
        if empty := [split for split, entries in self.splits.items() if not entries]:
            remedy = (
                "Training needs scenes enough for all three. With test data alone, use mode=test." if training else ""
            )
            raise self.missing(f"has no {' and no '.join(empty)} images", remedy)
        known = set(seen)
        unseen = [entry for entry in self.splits["test"] if entry.marks[0] not in known]
        if not unseen:
            raise UserError(
                "The model was trained or validated on every one of these test images. Test it on other data."
            )
        if left_out := len(self.splits["test"]) - len(unseen):
            self.notes.append(f"{left_out} images are left out because the model was trained or validated on them")
        if self.official_test_count not in (None, len(unseen)):
            self.notes.append(f"{len(unseen)} test images, where the official set has {self.official_test_count}")
        self.splits["test"] = unseen
        for entry in itertools.chain(*self.splits.values()):
            self.check(entry)

    def seen(self) -> set[str]:
        """The marks by which a model trained on this data will know its own images."""
        return {entry.marks[0] for split in ("train", "val") for entry in self.splits[split]}

    def scored(self, split: str) -> list[EntryType]:
        return spread(self.splits[split], self.val_images) if split == "val" else self.splits[split]

    @property
    def folder(self) -> Path:
        if self.root is not None:
            return Path(self.root).expanduser()
        return Path(os.environ.get("SSMLAB_DATA") or "data").expanduser() / self.folder_name

    def below_root(self, name: str) -> Path:
        """A folder that the user named: from ``root`` if that is given, else from the working folder."""
        return (Path() if self.root is None else self.folder) / Path(name).expanduser()

    def files(self) -> list[Path]:
        files = walk_files(self.folder)
        if not files:
            raise self.missing()
        return files

    def missing(self, problem: str = "was not found", remedy: str = "") -> UserError:
        return UserError(
            f"{self.title} {problem} in {self.folder.absolute()}. {remedy}".rstrip()
            + f"\nExpected: {self.layout}\nGet it from: {self.source}\n"
            f"Then give {self.root_key}=FOLDER"
            + (f", or put it in $SSMLAB_DATA/{self.folder_name}." if self.folder_name else ".")
        )

    def fingerprint(self, *splits: str) -> str:
        return digest({split: [[e.name, e.marks] for e in self.splits[split]] for split in splits or self.splits})

    def benchmark(self, task: str) -> str:
        """The same wherever test scores can be compared: one test set, scored one way."""
        return digest([task, self.fingerprint("test"), self.scoring()])[:16]

    def tables(self) -> dict[str, list[dict[str, str]]]:
        """The CSV files that describe the data in a run folder."""
        rows = [
            {"split": split, "scene": e.scene, "name": e.name}
            for split, entries in self.splits.items()
            for e in entries
        ]
        return {"split.csv": rows}

    @cached_property
    def epoch(self) -> list[EntryType]:
        """The entries of one pass, in which some may repeat."""
        return self.splits["train"]

    def sample(self, position: int) -> Item:
        entries = self.epoch
        epoch, place = divmod(position, len(entries))
        entry = entries[_epoch_order(self.seed, epoch, len(entries))[place]]
        return self.training_item(entry, seeded("sample", self.seed, position))

    def scored_item(self, split: str, index: int) -> Item:
        entry = self.scored(split)[index]
        return {**self.evaluation_item(entry, split), "name": entry.name, "index": index}

    def on_before_batch_transfer(self, batch: Item, dataloader_idx: int) -> Item:
        if "error" in batch:
            raise UserError(batch["error"])
        return batch

    def train_dataloader(self) -> DataLoader[Item]:
        trainer = self.trainer
        assert trainer is not None

        def batches() -> Iterator[list[int]]:
            for step in itertools.count(trainer.global_step):
                first = step * self.batch_size
                yield list(range(first + trainer.global_rank, first + self.batch_size, trainer.world_size))

        return self._loader(self.sample, _Batches(batches))

    def val_dataloader(self) -> DataLoader[Item]:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader[Item]:
        return self._evaluation_loader("test")

    def _evaluation_loader(self, split: str) -> DataLoader[Item]:
        assert self.trainer is not None
        count, rank, ranks = len(self.scored(split)), self.trainer.global_rank, self.trainer.world_size
        # A rank with no image of its own repeats one, or it would skip the loop. Scores are kept by index.
        return self._loader(partial(self.scored_item, split), [[i] for i in range(rank, count, ranks)] or [[0]])

    def _loader(self, item: Callable[[int], Item], batches: Any) -> DataLoader[Item]:
        assert self.trainer is not None
        device = self.trainer.strategy.root_device.type
        automatic = 0 if device == "cpu" else min(8, (os.cpu_count() or 1) // self.trainer.num_devices)
        return DataLoader(
            _Items(item),
            batch_sampler=batches,
            collate_fn=_collate,
            num_workers=automatic if self.workers is None else self.workers,
            worker_init_fn=_start_worker,
            pin_memory=device == "cuda",
        )


@dataclass
class _Batches:
    start: Callable[[], Iterator[list[int]]]

    def __iter__(self) -> Iterator[list[int]]:
        return self.start()


@dataclass
class _Items(Dataset[Item]):
    item: Callable[[int], Item]

    def __getitem__(self, index: int) -> Item:
        try:
            return self.item(index)
        except UserError as error:  # raised in a worker, it would arrive wrapped in a traceback
            return {"error": str(error)}


def _collate(items: list[Item]) -> Item:
    return next((item for item in items if "error" in item), None) or default_collate(items)


def _start_worker(_index: int) -> None:
    cv2.setNumThreads(0)
    for number in STOP_SIGNALS:  # they reach the whole process group, and the trainer must live to save
        signal.signal(number, signal.SIG_IGN)
