"""The end of a sweep: its report, and each job that failed.

Jobs may run on other machines, so they leave word in files.
"""

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ssmlab.errors import UserError
from ssmlab.io.files import write_file


def record_outcome(sweep: Path, job: int, overrides: list[str], folder: Path | None, failure: str | None) -> None:
    outcome = {
        "overrides": overrides,
        "folder": folder and os.path.relpath(folder.resolve(), sweep.resolve()),
        "failure": failure,
    }
    write_file(sweep / "jobs" / f"{job:04}.json", json.dumps(outcome, indent=1))


class SweepReport(Callback):
    """Hydra calls this in the process that launches the sweep."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if not _is_spawned_rank():
            for stale in Path(config.hydra.sweep.dir).glob("jobs/*.json"):
                stale.unlink()

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        if _is_spawned_rank():
            return
        sweep = Path(config.hydra.sweep.dir)
        outcomes = [json.loads(path.read_text()) for path in sorted(sweep.glob("jobs/*.json"))]
        failures = [f"{' '.join(o['overrides'])}: {o['failure']}" for o in outcomes if o["failure"] is not None]
        message = f"{len(failures)} of {len(outcomes)} jobs failed. The same command runs only what is missing."
        problems = ["\n  ".join([message, *failures])] if failures else []
        try:
            if len(failures) < len(outcomes):
                import_module("ssmlab.reporting.report").report([sweep], sweep)
        except UserError as error:
            problems.append(str(error))
        if problems:
            sys.exit("Error: " + "\n".join(problems))  # Hydra would turn an exception here into a warning


def _is_spawned_rank() -> bool:
    """Under DDP every rank runs the whole command."""
    return any(int(os.environ.get(name, 0)) for name in ("LOCAL_RANK", "NODE_RANK", "RANK", "SLURM_PROCID"))
