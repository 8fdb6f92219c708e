"""One job: a config's stages, from checking it to the last screen."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ssmlab import compat
from ssmlab.errors import UserError
from ssmlab.ops import keep_freed_memory, scan_backend, use_backend
from ssmlab.runtime.config import Node, checked
from ssmlab.runtime.estimate import estimate
from ssmlab.runtime.folders import folder_of
from ssmlab.runtime.given import check_given_settings, without
from ssmlab.runtime.hardware import check_hardware
from ssmlab.runtime.messages import message_of, with_config_keys
from ssmlab.runtime.plan import Command, Plan, check_pairing
from ssmlab.runtime.plan_testing import plan_retest
from ssmlab.runtime.ranks import count_ranks, join_ranks
from ssmlab.runtime.saved_results import check_saving, save_if_missing
from ssmlab.runtime.screen import say
from ssmlab.runtime.stage import require_determinism, run_stage
from ssmlab.runtime.stages import Stages, plan_stages
from ssmlab.runtime.trainer import OutOfTime
from ssmlab.store.classes import nested_classes
from ssmlab.store.code import importing_from
from ssmlab.store.model import read_model
from ssmlab.store.run_folder import RunFolder, folder_holding
from ssmlab.training import SaveOnSignal


class Result(NamedTuple):
    """How a job ended.

    Args:
        folder: The run folder with the scores that were asked for. An estimate or an unfinished run has none.
        validation_score: That of the best checkpoint.
        paper: The paper's figures for this job's row.
        unfinished: Why the job stopped before its end, if it did.
    """

    folder: Path | None
    validation_score: float | None = None
    paper: dict[str, float] | None = None
    unfinished: str | None = None


def run_job(config: Node, command: Command) -> Result:
    """Check, plan and run a job from its composed config."""
    keep_freed_memory()
    with SaveOnSignal().listening() as signals, _prepared(config, command) as settled:
        stages = plan_stages(settled, command)
        if unused := check_given_settings(stages, _plan_another):  # such jobs of a sweep are then all one run
            config, others = command.compose(without(command.overrides, unused))
            stages = plan_stages(checked(config), replace(command, overrides=others.overrides))
            say(f"This job of the sweep does not use {', '.join(unused)}.")
        check_saving(stages.main)
        _prepare_devices(stages)
        if stages.main.config["mode"] == "estimate":
            estimate(stages, signals)
            return Result(None)
        try:
            return _run(stages, signals)
        except OutOfTime as stop:
            say(str(stop))
            return Result(None, unfinished=str(stop))


@contextmanager
def _prepared(config: Node, command: Command) -> Iterator[Node]:
    """Yield the checked config, with its code and back end in place. Errors then name its keys."""
    with ExitStack() as stack:
        if config.get("code_dir"):
            folder = RunFolder(Path(str(config["code_dir"])).expanduser())
            stack.enter_context(importing_from(folder.code if folder.has_record() else folder.path))
        if any(not name.startswith("ssmlab.") for name in nested_classes(config.get("model"))):  # it may need mamba_ssm
            stack.enter_context(compat.installed())
        check_pairing(config, command)
        config = checked(config)
        try:
            with use_backend(config["scan"]):
                yield config
        except UserError as error:
            raise UserError(with_config_keys(message_of(error), config)) from error


def _plan_another(config: Node, command: Command) -> Stages:
    with _prepared(config, command) as settled:
        return plan_stages(settled, command)


def _prepare_devices(stages: Stages) -> None:
    """Start the other ranks, and refuse what the devices cannot do before either stage trains."""
    trainer = stages.main.settings.trainer()
    device = trainer.strategy.root_device
    note = check_hardware(stages.main.config["trainer"]["accelerator"], device, _steps_to_train(stages))
    scan_backend(device)
    join_ranks(trainer)
    if note:
        say(note)
    for plan in (plan for plan in stages.plans if plan.training):
        if (batch_size := min(phase.batch_size for phase in plan.data.phases)) < count_ranks():
            raise UserError(f"A batch of {batch_size} cannot feed {count_ranks()} devices. Use fewer, or raise it.")
    if isinstance(stages.teacher, Plan) and stages.main.config["trainer"]["deterministic"] is True:
        require_determinism(stages.main, trainer)


def _steps_to_train(stages: Stages) -> int:
    folder = folder_of(stages.main)
    if stages.main.config["mode"] != "train" or (folder.has_record() and folder.read_record().finished):
        return 0
    return sum(plan.settings.arguments["max_steps"] for plan in stages.plans)


def _run(stages: Stages, signals: SaveOnSignal) -> Result:
    plan = stages.main
    folder, tested = run_stage(plan, signals, prepare=partial(_teach, stages, signals))
    score = folder.read_metrics().get(plan.task.monitor)
    if not tested and not plan.command.tuning:
        say("\nIts test settings or test images were others, so its model is tested again.")
        folder, _ = run_stage(plan_retest(plan, read_model(folder.model)), signals)
    save_if_missing(plan, folder)
    return Result(folder.path, score, plan.paper)


def _teach(stages: Stages, signals: SaveOnSignal) -> RunFolder | None:
    """Train the first stage if there is one, and give its network to the second. Returns its run folder."""
    teacher, config = stages.teacher, stages.main.config
    if isinstance(teacher, Plan):
        say("Stage 1 of 2: AG-Net")
        folder, _ = run_stage(teacher, signals, shared=True)
        say("\nStage 2 of 2")
        teacher = read_model(folder.model)
    if teacher is not None:
        stages.main.task.set_teacher(teacher.build())  # type: ignore[operator]
    elif stages.main.training and config["teacher"] and "disentanglement" not in stages.main.data.tasks:
        say("This data has no aligned pairs, so there is no first stage.")
    return folder_holding(teacher.path) if teacher else None
