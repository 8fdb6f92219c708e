"""One image's scores and pictures, and the table that collects them from every rank."""

import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch.distributed
from pydantic import NonNegativeInt
from torch import Tensor

Panels = dict[str, np.ndarray]  # (H, W, C) uint8 pictures, by caption
Pictured = Literal["best", "worst", "sample"]
_EXTREMES = 2


@dataclass(frozen=True)
class Testing:
    """How the test set is scored.

    Args:
        self_ensemble: Restoration: average over the eight flips and turns.
        refine: Registration: also score the field after per-pair refinement.
        pictures: Picture this many test images, beside the best and the worst: the first ones, or for a
            registration pairs from all over the set.
    """

    __test__ = False  # for pytest, which would collect it

    self_ensemble: bool = False
    refine: bool = False
    pictures: NonNegativeInt = 4


class Evaluation(NamedTuple):
    """One image's scores, and a function that draws its pictures."""

    scores: dict[str, float]  # the untouched input's begin with ``input_``
    gain: float = 0.0  # ranks the images, to picture the best and the worst
    draw: Callable[[], Panels] = dict
    caveat: str = ""  # why its scores cannot stand beside a paper's; it completes "3 images ..."


def as_floats(scores: Mapping[str, Tensor], prefix: str = "") -> dict[str, float]:
    """Turn one-element tensors into numbers, and put ``prefix`` before their names."""
    return {prefix + key: float(value) for key, value in scores.items()}


@contextmanager
def without_cudnn_tuning() -> Iterator[None]:
    """Keep cuDNN from timing its algorithms, which it would do again for each new size of image."""
    former, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = former


@dataclass
class ScoreTable:
    """Collects the evaluations by the image's index, so that each image counts once.

    A distributed sampler repeats images to give each rank as many, and a ``Metric`` or ``self.log`` would average the
    repeats too. Pictures are kept for ``pictured`` images, ``spacing`` apart from the first on, and for those that
    gained most and least.
    """

    pictured: int = 0
    spacing: int = 1
    names: dict[int, str] = field(default_factory=dict)
    evaluations: dict[int, Evaluation] = field(default_factory=dict)
    panels: dict[int, Panels] = field(default_factory=dict)
    pending: deque[tuple[int, str, Future[Evaluation]]] = field(default_factory=deque)

    def add(self, index: int, name: str, evaluation: Evaluation | Future[Evaluation]) -> None:
        """Enter one image's evaluation. One that is still being computed is entered by ``wait``."""
        if isinstance(evaluation, Future):
            self.pending.append((index, name, evaluation))
            return
        self.names[index], self.evaluations[index] = name, evaluation._replace(draw=dict)
        if self.pictured and index in (kinds := self.kinds()):
            self.panels = {i: panels for i, panels in self.panels.items() if i in kinds} | {index: evaluation.draw()}

    def wait(self, most_pending: int = 0) -> None:
        """Wait for the oldest pending evaluations and enter them, until at most ``most_pending`` are left."""
        while len(self.pending) > most_pending:
            index, name, future = self.pending.popleft()
            self.add(index, name, future.result())

    def kinds(self) -> dict[int, Pictured]:
        samples = range(0, self.pictured * self.spacing, self.spacing)
        kinds: dict[int, Pictured] = {i: "sample" for i in samples if i in self.evaluations}
        if self.pictured > 1:
            ranked = sorted(self.evaluations, key=lambda i: (self.evaluations[i].gain, i))
            kinds |= dict.fromkeys(ranked[:_EXTREMES], "worst")
            kinds |= dict.fromkeys(ranked[max(len(ranked) // 2, len(ranked) - _EXTREMES) :], "best")
        return kinds

    def gather(self) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            tables: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(tables, self)
            for table in reversed(tables):
                self.names |= table.names
                self.evaluations |= table.evaluations
                self.panels |= table.panels

    def rows(self) -> list[dict[str, Any]]:
        return [{"name": self.names[index], **self.evaluations[index].scores} for index in sorted(self.evaluations)]

    def means(self, prefix: str) -> dict[str, float]:
        scores = [self.evaluations[index].scores for index in sorted(self.evaluations)]
        keys = {key: None for row in scores for key in row}
        return {f"{prefix}/{key}": statistics.fmean(row[key] for row in scores if key in row) for key in keys}

    def caveats(self) -> list[str]:
        counts = Counter(evaluation.caveat for evaluation in self.evaluations.values() if evaluation.caveat)
        return [f"{count} image{'s' * (count > 1)} {caveat}" for caveat, count in counts.items()]
