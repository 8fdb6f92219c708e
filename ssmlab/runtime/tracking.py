"""Log a run as it goes: into its folder, which is the record, and to any mirror."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only
from torchmetrics import MeanMetric

from ssmlab.io.images import Photo, write_photo
from ssmlab.store.run_folder import RunFolder
from ssmlab.viz.panels import contact_sheet


class HistoryLogger(Logger):
    """Appends to the run folder's history."""

    name, version = "history", ""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder = folder

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.folder.append_history({"step": step or 0, **metrics})


class Tracking(Callback):
    """Logs the mean of each loss term over an interval, the learning rate, the throughput and each validation."""

    def __init__(self, folder: RunFolder, interval: int) -> None:
        self.folder, self.interval = folder, interval
        self._terms: dict[str, MeanMetric] = defaultdict(lambda: MeanMetric(sync_on_compute=False))
        self._steps, self._since = 0, time.monotonic()

    def on_train_start(self, trainer: Any, task: Any) -> None:
        if trainer.is_global_zero:
            self.folder.rewind_history(trainer.global_step)
        self._since = time.monotonic()

    def on_train_batch_end(self, trainer: Any, task: Any, outputs: Any, *_: Any) -> None:
        for key in outputs.keys() - {"lr"}:
            self._terms[key].update(outputs[key].cpu())
        self._steps += 1
        if trainer.global_step % self.interval == 0 or trainer.global_step == trainer.max_steps:
            metrics = {f"train/{key}": float(mean.compute()) for key, mean in sorted(self._terms.items())}
            metrics["train/lr"] = float(outputs["lr"])
            metrics["speed/images_per_second"] = (
                self._steps * trainer.datamodule.batch_size / (time.monotonic() - self._since)
            )
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)
            self._terms.clear()
            self._steps, self._since = 0, time.monotonic()

    def on_validation_start(self, trainer: Any, task: Any) -> None:
        self._paused_at = time.monotonic()

    def on_validation_end(self, trainer: Any, task: Any) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(task.scoreboard.means("val"), trainer.global_step)
        if trainer.is_global_zero:
            write_photo(self.folder.samples / "validation.png", Photo(contact_sheet(task.scoreboard.panels[0])))
        self._since += time.monotonic() - self._paused_at
