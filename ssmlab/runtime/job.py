"""One job: a config's stages, from checking it to the last screen."""

from functools import partial
from pathlib import Path

from ssmlab.errors import UserError
from ssmlab.ops import scan_backend, use_backend
from ssmlab.runtime.config import Node, checked, target_of
from ssmlab.runtime.plan import Names, Plan, check_pairing, plan_stage
from ssmlab.runtime.ranks import count_ranks, join_ranks
from ssmlab.runtime.screen import say
from ssmlab.runtime.signals import StopSignals, stop_signals
from ssmlab.runtime.stage import run_stage
from ssmlab.store.model import StoredModel, read_model


def run_job(config: Node, names: Names) -> Path:
    """Returns the folder of the last stage."""
    with stop_signals() as signals:
        check_pairing(config, names)
        config = checked(config)
        with use_backend(config["scan"]):
            teacher = _plan_teacher(config, names)
            plan = plan_stage(config, names, teacher)
            scan_backend(plan.settings.trainer().strategy.root_device)
            join_ranks(plan.settings)
            for stage in (teacher, plan):
                if isinstance(stage, Plan) and stage.training and stage.data.batch_size < count_ranks():
                    raise UserError(
                        f"A batch of {stage.data.batch_size} cannot feed {count_ranks()} devices. "
                        "Use fewer, or raise it."
                    )
            run_stage(plan, signals, prepare=partial(_teach, plan, teacher, signals))
    return plan.folder.path


def _teach(plan: Plan, teacher: Plan | StoredModel | None, signals: StopSignals) -> None:
    if isinstance(teacher, Plan):
        say("Stage 1 of 2: AG-Net")
        run_stage(teacher, signals, shared=True)
        say("\nStage 2 of 2")
        teacher = read_model(teacher.folder.model)
    if teacher is not None:
        plan.task.set_teacher(teacher.build())  # type: ignore[operator]


def _plan_teacher(config: Node, names: Names) -> Plan | StoredModel | None:
    """The first stage is an ordinary run with a folder of its own, so jobs that need the same one share it."""
    stage = config["teacher"]
    if config["mode"] != "train" or stage is None or not config["task"].get("guidance_weight"):
        return None
    if stage["checkpoint"] is not None:
        given = read_model(stage["checkpoint"])
        given.require("disentanglement")
        return given
    if "disentanglement" not in target_of(config["data"], "data").tasks:
        say(
            f"data={names.data} has no aligned pairs, so there is no first stage. "
            "teacher.checkpoint=RUN gives a trained one."
        )
        return None
    own = Path(config["run_dir"]) if config["run_dir"] else None
    return plan_stage(
        config
        | {key: stage[key] for key in ("model", "task", "optimizer", "schedule")}
        | {
            "name": "ag_net",
            "checkpoint": None,
            "teacher": None,
            "paper": None,
            "run_dir": own and str(own / "ag_net"),
            "data": config["data"] | {"batch_size": stage["batch_size"]},
            "test": config["test"] | {"refine": False},
            "trainer": config["trainer"] | {"max_steps": min(stage["max_steps"], config["trainer"]["max_steps"])},
        },
        Names("ag_net", names.data),
    )
