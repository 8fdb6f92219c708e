"""The run folder: the record of a run. docs/training.md lists its files."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter

from ssmlab.errors import UserError
from ssmlab.io.files import csv_text, is_image, remove_partial_files, walk_files, write_error, write_file
from ssmlab.store.built_in import MODEL_FILE
from ssmlab.store.code import CODE_FOLDER, Source
from ssmlab.store.migrations import upgrade_record
from ssmlab.store.versions import VERSIONS, check_version

RECORD_FILE = "run.json"


class Sample(BaseModel):
    """A pictured test image: ``samples/<index>.png``, and its panels one by one as ``samples/<index>/<n>.png``."""

    index: int
    name: str
    kind: Literal["best", "worst", "sample"]
    captions: list[str]


class Record(BaseModel):
    """``run.json``."""

    format: int = VERSIONS["run"]
    id: str  # unique to this folder's life, and kept across resumes
    finished: bool = False
    mode: str
    task: str
    name: str
    seed: int
    data: str
    identity: dict[str, Any]  # every setting that affects the weights or the scores, by dotted key
    variant: str  # the same for runs that differ only in their seed
    model_variant: str = ""  # the same for a training and the tests of its model, whatever the seed
    has_code: bool = False  # whether the identity covers the user's own modules
    edited: list[str] = []  # those of them that the user changed between two starts
    budget: str = ""  # the training's steps, batch and crop, in words
    benchmark: str  # the same for runs whose scores can be compared: one test set, scored one way
    protocol: str = ""
    notes: list[str] = []
    monitor: str = ""  # the key in metrics.json that chose the best checkpoint
    titles: dict[str, str] = {}  # of the task's own scores and the user's, which every table shows
    input_title: str = "input"
    paper: dict[str, float] = {}
    comparable: bool = False  # whether the test scores may stand beside the paper's
    count: int = 0  # of test images
    parameters: int = 0
    multiply_accumulates: int = 0  # outside the scans
    scan_multiply_accumulates: int | None = None
    cost_size: int = 0  # the side of the image that they were counted on
    inference_seconds: float = 0.0  # for that image, on the last start's device
    inference_bytes: int = 0
    best_step: int = 0
    training_seconds: float = 0.0
    training_cpu_seconds: float = 0.0  # of the first rank, without its loading processes
    samples: list[Sample] = []
    starts: list[dict[str, Any]] = []  # the versions, device and scan back end of each start


def result_name(name: str) -> str:
    """Return the path, without an extension, under which a test image is saved on any system.

    >>> result_name("../a:b/c.1.JPG")
    '_/a_b/c.1'
    """
    name = name.removesuffix(Path(name).suffix) if is_image(Path(name)) else name
    return "/".join(re.sub(r'^\.+|[<>:"\\|?*\x00-\x1f]', "_", part) or "_" for part in name.split("/"))


def _is_harmless(path: Path) -> bool:
    """A lock, a first stage's folder, or the log that the job is being written to."""
    return path.name.startswith(".") or path.name == "ag_net" or path.suffix in (".log", ".out", ".err")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_FILE
        self.last = path / "checkpoints" / "last.ckpt"
        self.best = path / "checkpoints" / "best.ckpt"
        self.config = path / "config.yaml"
        self.split = path / "split.csv"
        self.code = path / CODE_FOLDER
        self.samples = path / "samples"
        self.results = path / "results"  # whole images, under input, restored and target
        self.curves = path / "curves.png"
        self._history = path / "history.jsonl"
        self._receptive_field = path / "receptive_field.npy"
        self._lock = path / ".lock"

    def sheet(self, sample: Sample) -> Path:
        return self.samples / f"{sample.index:04}.png"

    def panel(self, sample: Sample, number: int) -> Path:
        return self.samples / f"{sample.index:04}" / f"{number}.png"

    def saved(self, role: str, name: str) -> Path | None:
        """Return the file of a test image's whole ``input``, ``restored`` result or ``target``, if it was saved."""
        paths = (self.results / role / f"{result_name(name)}{suffix}" for suffix in (".png", ".tif"))
        return next(filter(Path.is_file, paths), None)

    def count_saved(self, role: str) -> int:
        return sum(map(is_image, walk_files(self.results / role)))

    def has_record(self) -> bool:
        return (self.path / RECORD_FILE).is_file()

    def is_vacant(self) -> bool:
        """Whether a new run can start here with nothing to overwrite."""
        return not self.path.exists() or (self.path.is_dir() and all(map(_is_harmless, self.path.iterdir())))

    @contextmanager
    def lock(self, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
        """Be the only writer. The system drops the lock when its holder dies, however it dies.

        If it is taken, this fails; or, given ``on_wait``, calls that and waits.
        """
        lock = FileLock(self._lock)
        try:
            try:
                lock.acquire(timeout=0)
            except Timeout:
                if on_wait is None:
                    raise UserError(
                        f"Another process is running in {self.path}. Wait for it, or give another run_dir."
                    ) from None
                on_wait()
                lock.acquire(poll_interval=1)
        except OSError as error:
            raise write_error(self.path, error) from error
        try:
            for folder in (self.path, self.last.parent, self.samples):
                remove_partial_files(folder)
            yield
        finally:
            lock.release()

    @contextmanager
    def _reading(self, path: Path) -> Iterator[bytes]:
        try:
            yield path.read_bytes()
        except (OSError, ValueError, AttributeError, KeyError, csv.Error, yaml.YAMLError) as error:
            raise UserError(f"{path} is missing, damaged or not ssmlab's. Copy the run folder again.") from error

    def read_record(self) -> Record:
        with self._reading(self.path / RECORD_FILE) as content:
            fields = json.loads(content)
            check_version("run", fields.get("format"), self.path / RECORD_FILE)
            return Record.model_validate(upgrade_record(fields, self.read_config))

    def read_config(self) -> dict[str, Any]:
        """Plain data. Nothing that it names is imported."""
        if not self.config.exists():
            return {}
        with self._reading(self.config) as content:
            return dict(yaml.safe_load(content).items())

    def write_record(self, record: Record) -> None:
        write_file(self.path / RECORD_FILE, json.dumps(record.model_dump(), indent=1) + "\n")

    def write_code(self, modules: Iterable[Source], starts: int) -> None:
        """Keep a copy of the user's modules. An older one that differs is renamed for the ``starts`` it served."""
        copies = {self.code / module.relative_path: module for module in modules}
        if any(p.exists() and Source(x.name, p, p.read_bytes()).hash != x.hash for p, x in copies.items()):
            self.code.rename(self.path / f"{CODE_FOLDER}_until_start_{starts}")
        for path, module in copies.items():
            if not path.exists():
                write_file(path, module.content)

    def read_metrics(self) -> dict[str, float]:
        with self._reading(self.path / "metrics.json") as content:
            return TypeAdapter(dict[str, float]).validate_json(content)

    def write_metrics(self, metrics: Mapping[str, float]) -> None:
        write_file(self.path / "metrics.json", json.dumps(metrics, indent=1) + "\n")

    def write_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        write_file(self.path / name, csv_text(rows))

    def read_per_image(self) -> list[dict[str, str]]:
        with self._reading(self.path / "per_image.csv") as content:
            return list(csv.DictReader(io.StringIO(content.decode(), newline="")))

    def read_receptive_field(self) -> np.ndarray | None:
        if not self._receptive_field.exists():
            return None
        with self._reading(self._receptive_field) as content:
            return np.atleast_2d(np.lib.format.read_array(io.BytesIO(content)).astype(np.float32))

    def write_receptive_field(self, field: np.ndarray) -> None:
        np.save(file := io.BytesIO(), field)
        write_file(self._receptive_field, file.getvalue())

    def read_history(self) -> list[dict[str, float]]:
        """What was logged, a row for each event. A last line that a kill cut short is left out."""
        if not self._history.exists():
            return []
        with self._reading(self._history) as content:
            rows = TypeAdapter(dict[str, float])
            return [row for line in content.split(b"\n")[:-1] if "step" in (row := rows.validate_json(line))]

    def append_history(self, row: Mapping[str, float]) -> None:
        try:
            with self._history.open("a") as file:
                file.write(json.dumps(row) + "\n")
        except OSError as error:
            raise write_error(self._history, error) from error

    def rewind_history(self, step: int) -> None:
        """Forget the steps that a resumed run is about to take again."""
        write_file(self._history, "".join(json.dumps(row) + "\n" for row in self.read_history() if row["step"] <= step))


def folder_holding(weights: Path) -> RunFolder | None:
    """Return the run folder whose model or checkpoint this file is, if there is one."""
    folders = (RunFolder(path) for path in weights.parents[:2])
    return next((f for f in folders if weights in (f.model, f.best, f.last) and f.has_record()), None)
