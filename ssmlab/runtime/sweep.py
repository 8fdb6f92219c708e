"""The end of a sweep: its report, and each job that failed."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ssmlab.errors import UserError
from ssmlab.store.sweep_folder import forget_outcomes, read_outcomes


class SweepReport(Callback):
    """Hydra calls this in the process that launches the sweep."""

    def __init__(self, split: str = "test") -> None:
        self.split = split

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if not _is_spawned_rank():
            forget_outcomes(Path(config.hydra.sweep.dir))

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        if _is_spawned_rank():
            return
        sweep = Path(config.hydra.sweep.dir)
        outcomes = read_outcomes(sweep)
        failures = [f"{' '.join(o.overrides)}: {o.failure}" for o in outcomes if o.failure is not None]
        message = f"{len(failures)} of {len(outcomes)} jobs failed. The same command runs only what is missing."
        problems = ["\n  ".join([message, *failures])] if failures else []
        try:
            if len(failures) < len(outcomes):
                import_module("ssmlab.reporting.report").report([sweep], sweep, self.split)
        except UserError as error:
            problems.append(str(error))
        if problems:
            sys.exit("Error: " + "\n".join(problems))  # Hydra would turn an exception here into a warning


def _is_spawned_rank() -> bool:
    """Under DDP every rank runs the whole command."""
    return any(int(os.environ.get(name, 0)) for name in ("LOCAL_RANK", "NODE_RANK", "RANK", "SLURM_PROCID"))
