"""Find finished runs, and sort them into comparisons: one for each test set, with a row for each variant."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate, digest
from ssmlab.store.run_folder import RECORD_FILE, Record, RunFolder
from ssmlab.store.sweep_folder import read_outcomes

Split = Literal["test", "val"]
_LABEL_SETTINGS = 3
_HEADLINES = (
    *("psnr", "dice", "hd95", "epe", "rtre", "done", "improved", "mse", "ncc", "ssim", "folded", "sdlogj"),
    *("refined_dice", "refined_epe", "refined_rtre", "refined_done"),
)


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    record: Record
    scores: dict[str, float]  # on the comparison's split

    @cached_property
    def per_image(self) -> list[dict[str, str]]:
        return self.folder.read_per_image()

    @cached_property
    def by_name(self) -> dict[str, dict[str, str]]:
        """Each image's scores, under its name without the apostrophe that guards it in a CSV file."""
        return {line["name"].removeprefix("'"): line for line in self.per_image}

    @property
    def timed(self) -> bool:
        return bool(self.record.inference_seconds and self.record.starts)


@dataclass(frozen=True)
class Row:
    """Runs that differ only in their seed."""

    label: str
    runs: list[Run]

    @property
    def record(self) -> Record:
        return self.runs[0].record

    def labelled(self, label: str) -> "Row":
        return replace(self, label=label)

    @property
    def all_multiply_accumulates(self) -> int:
        """Those of the scans too, or 0 if no run has counted them."""
        counted = (run.record for run in self.runs if run.record.scan_multiply_accumulates is not None)
        return next((x.multiply_accumulates + (x.scan_multiply_accumulates or 0) for x in counted), 0)

    @property
    def minutes(self) -> float:
        """Of training, for one seed."""
        return statistics.fmean(run.record.training_seconds for run in self.runs) / 60

    @property
    def cpu_minutes(self) -> float:
        return statistics.fmean(run.record.training_cpu_seconds for run in self.runs) / 60

    @property
    def inference_seconds(self) -> float:
        """The seeds' shortest, as other work on a machine only ever adds to it."""
        return min((run.record.inference_seconds for run in self.runs if run.record.inference_seconds), default=0)

    @property
    def paper(self) -> dict[str, float]:
        """The paper's figures, unless a score here is from a stand-in for its test set or its protocol."""
        return self.record.paper if all(run.record.comparable for run in self.runs) else {}

    def per_image(self, key: str) -> dict[tuple[int, str], float]:
        """Each test image's score, averaged over the seeds."""
        values = defaultdict(list)
        for run in self.runs:
            for number, line in enumerate(run.per_image):
                if line.get(key):
                    values[number, line["name"]].append(float(line[key]))
        return {image: statistics.fmean(scores) for image, scores in values.items()}

    def score(self, key: str) -> tuple[float, float | None] | None:
        """The mean over seeds, and the sample deviation if there are several."""
        values = [run.scores[key] for run in self.runs if key in run.scores]
        return (
            (statistics.fmean(values), float(np.std(values, ddof=1)) if len(values) > 1 else None) if values else None
        )


@dataclass(frozen=True)
class Comparison:
    """Rows that were scored on the same images in the same way."""

    rows: list[Row]
    split: Split
    counted_size: tuple[int, int] | None = None  # the width and height, if the arithmetic was counted again

    def input_score(self, key: str) -> float | None:
        return next((score[0] for row in self.rows if (score := row.score(f"input_{key}"))), None)

    @property
    def is_first_stage(self) -> bool:
        return self.rows[0].record.task == "disentanglement"

    @property
    def titles(self) -> dict[str, str]:
        return {key: title for row in self.rows for key, title in row.record.titles.items()}

    @property
    def keys(self) -> list[str]:
        """The scores that its tables show: the usual ones, and those that the task or the user added."""
        found = dict.fromkeys(key for row in self.rows for key in row.runs[0].scores)
        usual = [key for key in _HEADLINES if key in found]
        if usual[:1] == ["folded"]:  # pairs with no aligned copy have only the dissimilarity
            usual = [key for key in ("dissimilarity", "refined_dissimilarity") if key in found] + usual
        if not usual and all(key == title for key, title in self.titles.items()):
            return [key for key in found if not key.startswith("input_")]
        return usual + [key for key in self.titles if key in found and key not in usual]

    @property
    def cost_size(self) -> int:
        return max(row.record.cost_size for row in self.rows)

    @property
    def counted_at(self) -> str:
        """The size that the multiply-accumulates are for."""
        width, height = self.counted_size or (self.cost_size, self.cost_size)
        return f"{width} px" if width == height else f"{width}x{height} px"

    @property
    def facts(self) -> list[str]:
        """The title's facts, in short."""
        record = self.rows[0].record
        if self.split == "val":
            return ["validation images"]
        named = record.protocol.split()[:1] if record.task == "restoration" else []
        return [f"{record.count} test image{'s' * (record.count != 1)}", *(f"{name} protocol" for name in named)]

    @property
    def title(self) -> str:
        record = self.rows[0].record
        if self.split == "val":
            return f"{record.data}: validation images, at each run's best step"
        protocol = f", protocol {record.protocol}" if record.protocol else ""
        return f"{record.data}: {record.count} test images{protocol}"

    @property
    def budget_notes(self) -> list[str]:
        """A note, if the rows are known to have had different training budgets."""
        labels = defaultdict(list)
        for row in self.rows:
            labels[row.record.budget].append(row.label)
        each = [f"{', '.join(rows)}: {budget}" for budget, rows in labels.items() if budget]
        return [f"the rows had different training budgets ({'; '.join(each)})"] if len(each) > 1 else []

    @property
    def notes(self) -> list[str]:
        """A note that holds for only some rows names them."""
        labels = defaultdict(list)
        for row in self.rows:
            for note in dict.fromkeys(note for run in row.runs for note in run.record.notes):
                labels[note].append(row.label)
        return [note if len(rows) == len(self.rows) else f"{', '.join(rows)}: {note}" for note, rows in labels.items()]


def _run_folders(place: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """A run, the runs below a folder from the oldest on, or those of a sweep with the labels that it gives them."""
    if not place.is_dir():
        raise UserError(f"There is no folder {place}. Give run folders, a folder of them, or a sweep's folder.")
    for outcome in read_outcomes(place):
        if outcome.folder is not None:
            yield place / outcome.folder, outcome.model_dump(include={"name", "paper"}, exclude_none=True)
    below = []
    for folder, folders, files in os.walk(place):
        folders[:] = [] if RECORD_FILE in files else sorted(folders)
        if RECORD_FILE in files:
            below.append(Path(folder))
    yield from ((path, {}) for path in sorted(below, key=_first_start))


def _first_start(path: Path) -> list[str]:
    return [str(start.get("time")) for start in RunFolder(path).read_record().starts[:1]]


def _scored_on(record: Record, split: Split) -> str:
    """The same for runs whose scores on the split can be compared."""
    if split == "test":
        return f"{record.benchmark} {record.count}"  # trainer.limit_test_batches scores only a part
    keys = ("contents.train", "data.val_images", "data.val_crop", "data.size", "task.similarity")
    return digest([record.benchmark, *map(record.identity.get, keys)])


def collect(places: Iterable[Path], split: Split = "test") -> tuple[list[Comparison], list[str]]:
    """The comparisons, and a line for each run that was left out."""
    places = list(places)
    grouped: dict[str, dict[str, dict[int, Run]]] = defaultdict(lambda: defaultdict(dict))
    left_out = []
    found = {Path(os.path.relpath(path.resolve())): labels for place in places for path, labels in _run_folders(place)}
    for path, labels in found.items():
        folder = RunFolder(path)
        record = folder.read_record().model_copy(update=labels)
        if not record.finished:
            left_out.append(f"{path} is not finished")
            continue
        if split == "val":
            if record.mode == "test":
                left_out.append(f"{path} has no validation scores")
                continue
            record = record.model_copy(update={"paper": {}, "samples": []})  # both are of the test images
        metrics = folder.read_metrics()
        scores = {key.removeprefix(f"{split}/"): x for key, x in metrics.items() if key.startswith(f"{split}/")}
        first = grouped[_scored_on(record, split)][record.variant].setdefault(record.seed, Run(folder, record, scores))
        if first.folder is not folder:
            left_out.append(f"{path} repeats {first.folder.path}")
    if not grouped:
        raise UserError(f"There is no finished run in {abbreviate(places)}. {abbreviate(left_out)}".strip())
    comparisons = [
        Comparison(_rows([list(seeds.values()) for seeds in variants.values()]), split) for variants in grouped.values()
    ]
    return sorted(comparisons, key=lambda comparison: comparison.is_first_stage), left_out


def _rows(variants: list[list[Run]]) -> list[Row]:
    return [Row(label, runs) for label, runs in zip(labels_of([runs[0].record for runs in variants]), variants)]


def labels_of(records: Sequence[Record]) -> list[str]:
    """Variants that share a name are told apart by the settings in which they differ."""
    labels = []
    for record in records:
        namesakes = [  # a test run does not repeat the settings of the training
            other.identity if other.mode == record.mode else record.identity | other.identity
            for other in records
            if other.name == record.name
        ]
        settings = {k: value for k, value in record.identity.items() if k != "seed" and not k.startswith("contents.")}
        differing = [key for key, value in settings.items() if any(other.get(key) != value for other in namesakes)]
        if len(differing) > _LABEL_SETTINGS:  # too many to repeat in each row: name only the departures from the first
            differing = [key for key in differing if settings[key] != namesakes[0].get(key)]
        named = abbreviate((f"{key}={settings[key]}" for key in differing), 2 * _LABEL_SETTINGS)
        labels.append(record.name + (f" ({named})" if differing else ""))
    uses = Counter(labels)
    return [label if uses[label] == 1 else f"{label} [{record.variant[:6]}]" for label, record in zip(labels, records)]
