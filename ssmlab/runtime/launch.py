"""Stand between Hydra and a job: every failure becomes one message, and a sweep goes on to its end."""

import argparse
import io
import os
import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from ssmlab.allocator import lasting_imports
from ssmlab.errors import UserError
from ssmlab.io.files import digest
from ssmlab.runtime.messages import (
    check_optional_groups,
    check_user_files,
    explain_hydra_error,
    keys_of_experiments,
    message_of,
)
from ssmlab.runtime.sweep import is_tuning, jobs_of
from ssmlab.store import sweep_folder

if TYPE_CHECKING:
    from ssmlab.runtime.plan import Command

_PACKAGE = Path(__file__).resolve().parents[1]
_HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # in a wheel, or in a checkout
CONFIG_DIR = str(_HOME / "conf")
OmegaConf.register_new_resolver("ssmlab_experiments", lambda: str(_HOME / "experiments"))  # for the search path
OmegaConf.register_new_resolver("ssmlab_unless", lambda name, other: "none" if name == other else name)  # for recipes


def run_one(composed: DictConfig) -> float | None:
    """Hydra's task function. It returns the best validation score, which is what a tuner optimises."""
    with lasting_imports():  # only now, so that help and a config's errors come at once
        from ssmlab.runtime import job, ranks, slurm
        from ssmlab.training import Stopped

    state = HydraConfig.get()
    in_sweep, result, failure = state.mode == RunMode.MULTIRUN, None, None
    try:
        config = _resolved(composed)
        check_optional_groups([*state.overrides.task, *_search_path(state)])
        result = job.run_job(config, _command(state, tuple(state.overrides.task), state.runtime.choices))
        failure = result.unfinished
    except Stopped as stop:
        if ranks.is_first_rank():
            print(stop.message, file=sys.stderr)
        slurm.requeue(stop.number)
        raise
    except Exception as error:
        if not in_sweep:
            raise
        failure = message_of(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        print(f"Error: {failure}" if isinstance(error, UserError) else traceback.format_exc(), file=sys.stderr)
    if in_sweep and ranks.is_first_rank():
        outcome = sweep_folder.Outcome(overrides=list(state.overrides.task), failure=failure)
        if result is not None and result.folder is not None:
            outcome.folder = os.path.relpath(result.folder.resolve(), Path(state.sweep.dir).resolve())
            if composed.mode == "train":
                outcome.name, outcome.paper = str(composed.name), result.paper
        sweep_folder.write_outcome(Path(state.sweep.dir), state.job.num, outcome)
    return None if result is None else result.validation_score


def _command(state: Any, overrides: tuple[str, ...], choices: Mapping[str, Any]) -> "Command":
    """Describe the job that these overrides and choices of config groups make. ``state`` is Hydra's own config."""
    from ssmlab.runtime.plan import Command

    def compose(others: Sequence[str]) -> tuple[Any, Command]:
        composed = hydra.compose("config", [*others, *_search_path(state)], return_hydra_config=True)
        with open_dict(composed):
            chosen = composed.pop("hydra").runtime.choices
        return _resolved(composed), _command(state, tuple(others), chosen)

    in_sweep = state.mode == RunMode.MULTIRUN
    sources = state.runtime.config_sources  # a launcher's job does not have the user's command line
    folder = next((source.path for source in sources if source.provider == "command-line"), None)
    return Command(
        model=str(choices["model"]),
        data=str(choices["data"]),
        overrides=overrides,
        config_dir=folder,
        compose=compose,
        sweep=partial(jobs_of, state) if in_sweep else list,
        experiment_keys=keys_of_experiments(Path(folder), overrides) if folder else (),
        tuning=in_sweep and is_tuning(state),
    )


def _search_path(state: Any) -> list[str]:
    """Return the override by which the user added folders of configs, if there is one."""
    return [text for text in state.overrides.hydra if text.lstrip("+").startswith("hydra.searchpath=")]


def _resolved(composed: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot work out {error.full_key}: {str(error).splitlines()[0]}. Give it a value.") from error


def _config_dir() -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    parser.add_argument("--cfg", "-c", nargs="?")  # or it would be taken for the other
    return parser.parse_known_args()[0].config_dir


def launch(main: Callable[[], None]) -> None:
    """Run a ``hydra.main`` function as a command."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file on Windows cannot hold every letter of a path
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and leaves the wording to us
    if "LOCAL_RANK" not in os.environ or "SSMLAB_SWEEP" not in os.environ:  # a spawned rank keeps its parent's
        os.environ["SSMLAB_SWEEP"] = _sweep_name(sys.argv[1:])
    if {"-h", "--help"} & set(sys.argv) and not any(a.startswith(("data=", "experiment=")) for a in sys.argv):
        sys.argv.insert(1, "data=photos")  # the help shows a whole config, and data has no default
    try:
        if folder := _config_dir():
            check_user_files(Path(folder), sys.argv[1:])
        main()
    except UserError as error:
        sys.exit(f"Error: {message_of(error)}")
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        sys.exit(f"Error: {explain_hydra_error(error, sys.argv[1:], CONFIG_DIR)}")
    except ValueError as error:
        if not str(error).startswith("Config group override"):  # Hydra has no class of its own for it
            raise
        sys.exit("Error: A group such as budget or logger takes a file's name. To leave it out, write '~budget'.")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if "ssmlab.runtime.ranks" in sys.modules:
            sys.modules["ssmlab.runtime.ranks"].leave_ranks()


def _sweep_name(arguments: list[str]) -> str:
    """The same command has the same name, whatever the clock says."""
    chosen = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    stem = re.sub(r"\W+", "_", chosen.get("experiment") or chosen.get("model") or "sweep")
    return f"{stem}-{digest(sorted(chosen.items()))[:8]}"
