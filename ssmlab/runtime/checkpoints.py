"""When to validate, when to save, and when to stop."""

import math
import time
from typing import Any

import torch
from lightning import Callback

from ssmlab.runtime.signals import Stopped, StopSignals
from ssmlab.runtime.trainer import NEVER, TrainerSettings
from ssmlab.store.model import ModelCard
from ssmlab.store.run_folder import RunFolder


class Checkpoints(Callback):
    """Keeps ``best.ckpt`` and ``last.ckpt``.

    ``last.ckpt`` is written only when all of a step's work is done, its validation included, so a resumed run
    never has half a step to repeat. ``best.ckpt`` is written first: a kill between the two only repeats it.
    """

    def __init__(self, folder: RunFolder, card: ModelCard, settings: TrainerSettings, signals: StopSignals) -> None:
        self.folder, self.card, self.settings, self.signals = folder, card, settings, signals
        self.best: dict[str, float] = {}  # the best validation's means
        self.best_step = 0
        self.seconds = 0.0  # spent training, over all starts
        self._saved_at = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_step": self.best_step, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.best_step, self.seconds = (state_dict[key] for key in ("best", "best_step", "seconds"))

    def on_save_checkpoint(self, trainer: Any, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["card"] = self.card.model_dump() | {"step": trainer.global_step}

    def on_train_start(self, trainer: Any, task: Any) -> None:
        self.signals.listen(defer=True)
        self._saved_at = time.monotonic()

    def on_test_start(self, trainer: Any, task: Any) -> None:
        self.signals.listen(defer=False)

    def on_train_batch_end(self, trainer: Any, task: Any, *_: Any) -> None:
        step, every = trainer.global_step, self.settings.checkpoint_every_n_steps
        validating = step % self.settings.val_check_interval == 0 or step == trainer.max_steps
        trainer.val_check_batch = 1 if validating else NEVER
        if not validating:
            self._end_step(trainer, task, save=bool(every and step % every == 0))

    def on_validation_end(self, trainer: Any, task: Any) -> None:
        means, sign = task.scoreboard.means("val"), 1 if task.higher_is_better else -1
        former = self.best.get(task.monitor, math.nan)
        if math.isnan(former) or sign * means[task.monitor] > sign * former:
            self.best, self.best_step = means, trainer.global_step
            trainer.save_checkpoint(self.folder.best, weights_only=False)
        self._end_step(trainer, task, save=True)

    def _end_step(self, trainer: Any, task: Any, save: bool) -> None:
        overdue = time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        flags = torch.tensor([self.signals.received, overdue], device=task.device)
        agreed = trainer.strategy.reduce(flags, reduce_op=torch.distributed.ReduceOp.MAX)
        stop, overdue = agreed.tolist()
        if save or stop or overdue:
            self.seconds += time.monotonic() - self._saved_at
            self._saved_at = time.monotonic()
            trainer.save_checkpoint(self.folder.last, weights_only=False)
        if stop:
            raise Stopped(stop, f"Step {trainer.global_step} is saved in {self.folder.path}. ")
