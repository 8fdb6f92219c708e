"""Run one planned stage in its folder: start it, resume it, or say that it is finished."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import yaml
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import move_data_to_device
from torch.utils.data import default_collate
from torchmetrics import Metric

from ssmlab import training
from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate, write_file
from ssmlab.runtime import folders
from ssmlab.runtime.config import build, parameters_of, target_of
from ssmlab.runtime.environment import describe_start
from ssmlab.runtime.messages import with_config_keys
from ssmlab.runtime.plan import Plan
from ssmlab.runtime.ranks import count_ranks, on_first_rank
from ssmlab.runtime.results import write_results
from ssmlab.runtime.saved_results import save_while_testing
from ssmlab.runtime.screen import ShowStart, ShowValidation, say, show_results
from ssmlab.runtime.trainer import TimeLimit
from ssmlab.runtime.unfinished import choose_folder, stored_record
from ssmlab.runtime.wandb_fields import fields_of
from ssmlab.runtime.wandb_mirror import WandbMirror
from ssmlab.store.checkpoint import read_checkpoint
from ssmlab.store.classes import nested_classes
from ssmlab.store.model import write_model
from ssmlab.store.run_folder import Record, RunFolder

Member = TypeVar("Member")
_LOGGED_PICTURES = 4


def run_stage(
    plan: Plan,
    signals: training.SaveOnSignal,
    shared: bool = False,
    prepare: Callable[[], RunFolder | None] = lambda: None,
) -> tuple[RunFolder, bool]:
    """Returns the folder, and whether its scores are those of the plan's test settings and images.

    ``prepare`` runs once the folder is ours, if there is work to do, and returns the folder of any first stage.
    ``shared`` marks a first stage that other jobs may need too: they wait for whichever got to it first.
    """
    with ExitStack() as stack:
        folder, record = on_first_rank(lambda: _claim(plan, stack, shared))
        tested = not (record.finished and folders.changes(record, plan, with_testing=True))
        if record.finished:
            code = "has not changed" if folders.code_is_unchanged(record) else "HAS changed"
            say(
                f"{'The first stage' if shared else 'This run'} is already finished in {folder.path}, and was not run "
                f"again. ssmlab's code {code} since. To start afresh, move that folder away or give another run_dir."
            )
        else:
            _run(plan, folder, record, signals, first_stage=prepare())
        if (tested or plan.command.tuning) and not (shared and record.finished):
            on_first_rank(lambda: show_results(folder, "val" if plan.command.tuning else "test"))
    return folder, tested


def _claim(plan: Plan, stack: ExitStack, wait: bool) -> tuple[RunFolder, Record]:
    folder = choose_folder(plan)
    record = stored_record(plan, folder)
    if record is None or not record.finished:  # a finished run is only read, so its folder need not be writable
        waiting = partial(say, f"Waiting for the job that is training {folder.path}.")
        stack.enter_context(folder.lock(waiting if wait else None))
        record = stored_record(plan, folder)
    if record and (saved := folders.unrecorded_edits(record, plan)):
        outcome = "New seeds get another row" if record.finished else "It continues with today's code"
        say(f"{folder.path} kept no copy of {abbreviate(saved)}, which was saved since it began. {outcome}.")
    return folder, record if record and record.finished else folders.new_record(plan, folder, record)


def _run(
    plan: Plan, folder: RunFolder, record: Record, signals: training.SaveOnSignal, first_stage: RunFolder | None
) -> None:
    task, settings = plan.task, plan.settings
    checkpoints = training.Checkpoints(
        folder.last.parent,
        task.monitor,
        "max" if task.higher_is_better else "min",
        settings.checkpoint_every_n_steps,
        settings.checkpoint_minutes,
        {"card": plan.card.model_dump(), "scored_prefix": "network."},
    )
    loggers: list[Logger] = [training.HistoryLogger(folder.path)]
    loggers += _build_group(plan, "logger", Logger, {"save_dir": str(folder.path)})  # type: ignore[type-abstract]
    trainer = settings.trainer(_callbacks(plan, folder, checkpoints, signals), loggers)
    resume_from = on_first_rank(lambda: _begin(plan, folder, record, trainer, checkpoints))
    with ExitStack() as stack:
        mirrors = [logger for logger in loggers if isinstance(logger, WandbMirror)]
        for mirror in mirrors:
            stack.enter_context(
                mirror.mirroring(folder, record, fields_of(plan, record, first_stage), checkpoints.mode)
            )
        for logger in loggers:
            logger.log_hyperparams(plan.identity)
        if plan.training:
            fit(plan, trainer, resume_from)
            kept = read_checkpoint(folder.best if checkpoints.best else folder.last)
            task.load_state_dict(kept["state_dict"])
            record.best_step = kept["global_step"]
            card = plan.card.model_copy(update={"step": record.best_step})
            on_first_rank(lambda: write_model(folder.model, card, task.network.state_dict()))
        if plan.command.tuning:
            trainer.loggers = []
        save_while_testing(plan, folder)
        trainer.test(task, datamodule=plan.data, verbose=False)
        on_first_rank(lambda: write_results(plan, folder, record, trainer.strategy.root_device, checkpoints))
        for mirror in () if plan.command.tuning else mirrors:
            mirror.log_results(folder, task.table.rows())


def _callbacks(
    plan: Plan, folder: RunFolder, checkpoints: training.Checkpoints, signals: training.SaveOnSignal
) -> list[Callback]:
    """The user's come after ours have saved the former step, and before the step is logged."""
    ours = [checkpoints, signals, *step_callbacks(plan)]
    ours += [TimeLimit(plan.settings.deadline, checkpoints)] if plan.config["trainer"]["max_time"] else []
    offered = {"monitor": checkpoints.monitor, "mode": checkpoints.mode, "dirpath": str(folder.last.parent / "more")}
    shown = [training.StepLog(), training.ProgressLines(), ShowValidation(folder)]
    theirs = _build_group(plan, "callbacks", Callback, offered)
    if plan.config["logger"]:
        pictures = min(plan.task.testing.pictures, _LOGGED_PICTURES)
        logged = [training.LogVitals(), *([training.LogPictures(pictures)] if pictures else [])]
        shown += [callback for callback in logged if not any(isinstance(x, type(callback)) for x in theirs)]
    return [*ours, *theirs, *shown]


def step_callbacks(plan: Plan) -> list[Callback]:
    """Return the callbacks that shape a training step, and the one that says what will run."""
    settings = plan.settings
    micro_batches = training.MicroBatches(settings.micro_batch)
    ours = [training.ExactResume(plan.config["seed"]), micro_batches, ShowStart(micro_batches, settings.arguments)]
    ours.append(training.StopIfNotFinite())
    ours += [training.CudaGraphs()] if _replays_steps(plan) else []
    return ours + ([training.MovingAverage(settings.ema_decay)] if settings.ema_decay else [])


def _replays_steps(plan: Plan) -> bool:
    """Whether to use CUDA graphs. By default, only where no other code could change what a step computes."""
    settings = plan.settings
    if settings.cuda_graphs != "auto":
        return settings.cuda_graphs
    config, teacher = plan.config, plan.config.get("teacher") or {}
    task = {key: x for key, x in config.get("task", {}).items() if key != "scores"}
    names = nested_classes([config["model"], plan.card.arguments, teacher.get("model"), task, config["callbacks"]])
    names += [type(module).__module__ for module in plan.task.modules()]
    foreign = any(name.split(".")[0] not in ("ssmlab", "torch", "lightning") for name in names)
    acting = [x for key, x in plan.identity.items() if key.startswith("callbacks.") and key.endswith("._target_")]
    return not (
        foreign
        or any(not name.endswith(".EarlyStopping") for name in acting)
        or any(isinstance(term["loss"], Metric) for term in plan.task.losses.values())  # it replaces its state
        or settings.arguments.get("sync_batchnorm")
        or settings.compile not in (False, True)
        or settings.activation_checkpointing
    )


def _build_group(plan: Plan, group: str, base: type[Member], offered: dict[str, Any]) -> list[Member]:
    """Each member gets the offered arguments that it takes and that the config does not give it."""
    members = []
    for name, node in plan.config[group].items():
        where = f"{group}.{name}"
        taken = parameters_of(target_of(node, where))[0].keys() - node.keys()
        taken -= set() if "monitor" in taken else {"mode"}  # the task's direction is that of its own score only
        members.append(build({where: node}, where, **{key: offered[key] for key in taken & offered.keys()}))
        if not isinstance(members[-1], base):
            raise UserError(f"{where} is not one of Lightning's {base.__name__} classes. Check its _target_.")
    return members


def _begin(
    plan: Plan, folder: RunFolder, record: Record, trainer: Trainer, checkpoints: training.Checkpoints
) -> Path | None:
    """Write what describes the run, and say what is about to happen. Returns the checkpoint to resume from."""
    start = describe_start(trainer.strategy.root_device, count_ranks())
    sizes = ", ".join(f"{len(entries)} {split}" for split, entries in plan.data.splits.items())
    say(f"{record.name} ({record.parameters / 1e6:.2f} M parameters) on {record.data} ({sizes}) in {folder.path}")
    for message in plan.data.messages:
        say(with_config_keys(message, plan.config))
    ranks = f", {count_ranks()} ranks" if count_ranks() > 1 else ""
    say(f"Device: {start['device']}{ranks}. Scan back end: {start['scan']}.")
    newest, damaged = checkpoints.newest() if plan.training else (None, [])
    for path in damaged:
        outcome = f"The run goes on from {newest.name}" if newest else "No checkpoint is whole, so the run starts again"
        say(f"{path} is damaged, and was renamed to {path.stem}.damaged. {outcome}.")
    if newest and not folders.code_is_unchanged(record):
        say("ssmlab's code has changed since this run was saved.")
    folder.write_record(record.model_copy(update={"starts": [*record.starts, start]}))
    folder.write_code(plan.code.values(), len(record.starts))
    write_file(folder.config, yaml.safe_dump(plan.config, sort_keys=False, allow_unicode=True))
    for name, rows in plan.data.tables().items():
        folder.write_table(name, rows)
    if plan.training:
        plan.data.setup("fit")  # the other ranks then find the cache built
    return newest


def fit(plan: Plan, trainer: Trainer, resume_from: Path | None = None) -> None:
    """Train the plan's task, from a checkpoint if one is given."""
    task, options = plan.task, plan.settings.compile
    say("Kernels are compiled on first use and then cached, so the first step can take a minute longer.")
    if options:  # the whole loss, and so the same weights' names, and no compilation for each size of test image
        vars(task)["loss_terms"] = torch.compile(task.loss_terms, **({} if options is True else options))
    with _refusing_nondeterminism():
        trainer.fit(task, datamodule=plan.data, ckpt_path=resume_from)
    trainer.strategy.barrier()


def require_determinism(plan: Plan, trainer: Trainer) -> None:
    """Take a copy of the task through one sample, forward and back, to see that each operation is deterministic."""
    device = trainer.strategy.root_device
    task, batch = copy.deepcopy(plan.task).to(device), default_collate([plan.data.sample(0)])
    with _refusing_nondeterminism():
        task.loss_terms(move_data_to_device(batch, device))["loss"].backward()


@contextmanager
def _refusing_nondeterminism() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "use_deterministic_algorithms" not in str(error):
            raise
        raise UserError(
            f"trainer.deterministic=true cannot be kept: {str(error).split(',')[0]}. "
            "Train on a CPU, or give trainer.deterministic=warn to go on without that promise."
        ) from error
