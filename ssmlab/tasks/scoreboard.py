"""Collect one evaluation's per-image scores and pictures, from every rank."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch.distributed

Panels = dict[str, np.ndarray]
_EXTREMES = 2


@dataclass
class Scoreboard:
    """Scores are kept by the image's index, so that each counts once however the ranks shared them out.

    Pictures are kept for the first ``pictured`` images, and for those with the highest and lowest merit.
    """

    pictured: int = 0
    names: dict[int, str] = field(default_factory=dict)
    scores: dict[int, dict[str, float]] = field(default_factory=dict)
    merits: dict[int, float] = field(default_factory=dict)
    panels: dict[int, Panels] = field(default_factory=dict)

    def add(self, index: int, name: str, scores: Mapping[str, float], merit: float, draw: Callable[[], Panels]) -> None:
        self.names[index], self.scores[index], self.merits[index] = name, dict(scores), merit
        kinds = self.kinds()
        if index in kinds:
            self.panels = {i: panels for i, panels in self.panels.items() if i in kinds} | {index: draw()}

    def kinds(self) -> dict[int, Literal["best", "worst", "sample"]]:
        kinds: dict[int, Literal["best", "worst", "sample"]] = {i: "sample" for i in self.merits if i < self.pictured}
        if self.pictured > 1:
            ranked = sorted(self.merits, key=lambda i: (self.merits[i], i))
            kinds |= dict.fromkeys(ranked[:_EXTREMES], "worst")
            kinds |= dict.fromkeys(ranked[max(len(ranked) // 2, len(ranked) - _EXTREMES) :], "best")
        return kinds

    def gather(self) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            boards: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(boards, self)
            for board in reversed(boards):
                self.names |= board.names
                self.scores |= board.scores
                self.merits |= board.merits
                self.panels |= board.panels

    def rows(self) -> list[dict[str, Any]]:
        return [{"name": self.names[index], **self.scores[index]} for index in sorted(self.scores)]

    def means(self, prefix: str) -> dict[str, float]:
        keys = {key: None for index in sorted(self.scores) for key in self.scores[index]}
        return {f"{prefix}/{key}": statistics.fmean(s[key] for s in self.scores.values() if key in s) for key in keys}
