"""Stand between Hydra and a job: every failure becomes one message, and a sweep goes on to its end."""

import os
import re
import shutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from ssmlab.errors import UserError
from ssmlab.io.files import digest
from ssmlab.runtime.config import flatten, nearest, unknown_key

_PACKAGE = Path(__file__).resolve().parents[1]
_HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # in a wheel, or in a checkout
CONFIG_DIR = str(_HOME / "conf")
OmegaConf.register_new_resolver("ssmlab_experiments", lambda: str(_HOME / "experiments"))  # for the search path


def run_one(composed: DictConfig) -> None:
    """Hydra's task function."""
    from ssmlab.runtime import job, ranks, signals  # only now, so that help and a config's errors come at once
    from ssmlab.store import sweep_folder

    state = HydraConfig.get()
    in_sweep, folder, failure = state.mode == RunMode.MULTIRUN, None, None
    try:
        folder = job.run_job(
            _resolved(composed), job.Names(*(str(state.runtime.choices[group]) for group in ("model", "data")))
        )
    except signals.Stopped as stop:
        if ranks.is_first_rank():
            print(stop, file=sys.stderr)
            signals.requeue(stop.number)
        sys.exit(128 + stop.number)
    except Exception as error:
        if not in_sweep:
            raise
        failure = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        print(f"Error: {error}" if isinstance(error, UserError) else traceback.format_exc(), file=sys.stderr)
    if in_sweep and ranks.is_first_rank():
        outcome = sweep_folder.Outcome(overrides=list(state.overrides.task), failure=failure)
        if folder is not None:
            outcome.folder = os.path.relpath(folder.resolve(), Path(state.sweep.dir).resolve())
            if composed.mode == "train":
                outcome.name, outcome.paper = str(composed.name), dict(composed.paper or {})
        sweep_folder.write_outcome(Path(state.sweep.dir), state.job.num, outcome)


def _resolved(composed: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Cannot work out {error.full_key}: {str(error).splitlines()[0]}. Give it a value.") from error


def launch(main: Callable[[], None]) -> None:
    """Run a ``hydra.main`` function as a command."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and leaves the wording to us
    if "LOCAL_RANK" not in os.environ or "SSMLAB_SWEEP" not in os.environ:  # a spawned rank keeps its parent's
        os.environ["SSMLAB_SWEEP"] = _sweep_name(sys.argv[1:])
    if {"-h", "--help"} & set(sys.argv) and not any(a.startswith(("data=", "experiment=")) for a in sys.argv):
        sys.argv.insert(1, "data=photos")  # the help shows a whole config, and data has no default
    if "hydra/launcher=submitit_slurm" in sys.argv and not shutil.which("srun"):
        sys.exit("Error: SLURM's srun is not on PATH. Run this on a cluster, or give hydra/launcher=submitit_local.")
    try:
        main()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        sys.exit(f"Error: {_explained(error)}")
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


def _explained(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the argument {error.override!r}. Settings are written key=value, and a value with a comma, "
            "a bracket, '=', '~' or a non-ASCII letter is quoted twice: \"data.root='/photos (é)'\"."
        )
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return (
            f"There is no {group}={option}. Did you mean {nearest(option, error.options)}? "
            f"The options: {', '.join(error.options)}."
        )
    if isinstance(error, ConfigCompositionException) and (match := re.search(r"Could not override '([^']+)'", text)):
        valid = _valid_keys()
        adding = f" An argument that the config leaves at its default is given as +{match[1]}=VALUE."
        return text if match[1] in valid else f"{unknown_key(match[1], valid)}{adding if '.' in match[1] else ''}"
    return text.split("\n\nConfig search path")[0]


def _valid_keys() -> list[str]:
    """The keys and groups of the config that the command line's choices make."""
    groups = [path.name for path in Path(CONFIG_DIR).iterdir() if path.is_dir()] + ["experiment"]
    choices = [a.split(",")[0] for a in sys.argv[1:] if a.partition("=")[0] in groups]
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        for overrides in (choices, [*choices, "data=photos"], ["data=photos"]):
            try:
                composed: Any = OmegaConf.to_container(hydra.compose("config", overrides))
            except HydraException:
                continue
            return groups + list(flatten(composed))
    return groups
