"""What a run shows in the terminal: progress with the time left, and the last screen."""

from datetime import timedelta
from typing import Any

import rich
from lightning import Callback
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from ssmlab.reporting.columns import format_score, title_of
from ssmlab.runtime.ranks import is_first_rank
from ssmlab.store.run_folder import RunFolder


def say(text: str) -> None:
    """Print plain text, once for all ranks."""
    if is_first_rank():
        rich.get_console().print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ProgressDisplay(Callback):
    """A bar in optimiser steps, and a line for each validation, which is what a log file gets."""

    def _start(self, trainer: Any, title: str, total: int, done: int) -> None:
        columns = (
            title,
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "left",
            TextColumn("{task.description}"),
        )
        shown = trainer.is_global_zero and rich.get_console().is_terminal
        self._bar = Progress(
            *columns, transient=True, disable=not shown, refresh_per_second=2, speed_estimate_period=300
        )
        self._bar.start()
        self._task = self._bar.add_task("", total=total, completed=done)

    def on_train_start(self, trainer: Any, task: Any) -> None:
        self._start(trainer, "Training", trainer.max_steps, trainer.global_step)

    def on_train_batch_end(self, trainer: Any, task: Any, outputs: Any, *_: Any) -> None:
        self._bar.update(self._task, completed=trainer.global_step, description=f"loss {float(outputs['loss']):.4g}")

    def on_validation_end(self, trainer: Any, task: Any) -> None:
        means, key = task.scoreboard.means("val"), task.monitor.removeprefix("val/")
        line = (
            f"step {trainer.global_step}/{trainer.max_steps}: validation {title_of(key)} "
            f"{format_score(key, means[task.monitor])}"
        )
        if f"val/input_{key}" in means:
            line += f" (input {format_score(key, means[f'val/input_{key}'])})"
        left = self._bar.tasks[0].time_remaining
        say(line + (f", {timedelta(seconds=left)} left" if left else ""))

    def on_test_start(self, trainer: Any, task: Any) -> None:
        self._start(trainer, "Testing", trainer.num_test_batches[0], 0)

    def on_test_batch_end(self, *_: Any) -> None:
        self._bar.advance(self._task)

    def _stop(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "_bar") and not self._bar.disable:
            self._bar.stop()

    on_train_end = on_test_end = on_exception = _stop


def show_results(folder: RunFolder) -> None:
    """The scores beside the untouched input's, and where the files are."""
    record = folder.read_record()
    scores = {
        key.removeprefix("test/"): value for key, value in folder.read_metrics().items() if key.startswith("test/")
    }
    roles = {"input_": "input" if record.task == "restoration" else "unregistered", "": "result", "refined_": "refined"}
    keys = [key for key in scores if not key.startswith(("input_", "refined_"))]
    roles = {prefix: role for prefix, role in roles.items() if any(prefix + key in scores for key in keys)}
    if record.task == "disentanglement":
        roles = {"": "result"}
        keys = list(scores)
    table = Table("", box=rich.box.SIMPLE)
    for role in roles.values():
        table.add_column(role, justify="right")
    for key in keys:
        table.add_row(title_of(key), *(format_score(key, scores[p + key]) if p + key in scores else "" for p in roles))
    if keys:
        say(f"\n{record.name} on {record.data}: means over {record.count} test images")
        rich.get_console().print(table)
    lines = {"Protocol": record.protocol if keys else "", "Note": "; ".join(record.notes), "Run": folder.path}
    lines["Model"] = folder.model if folder.model.exists() else ""
    lines["Pictures"] = f"{folder.sheet(record.samples[0])} and others beside it" if record.samples else ""
    for title, text in lines.items():
        if text:
            say(f"{title + ':':10}{text}")
