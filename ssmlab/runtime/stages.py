"""Plan a job's stages: one, or for MambaReg first AG-Net and then the registration network."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from ssmlab.models.mambareg import analyse
from ssmlab.runtime.config import Node, target_of
from ssmlab.runtime.plan import Command, Plan, plan_training
from ssmlab.runtime.plan_testing import plan_test
from ssmlab.runtime.result_images import is_built_in_registration, plan_built_in_registration, plan_stored_results
from ssmlab.store.model import StoredModel, read_model


class Stages(NamedTuple):
    """A planned job.

    Args:
        teacher: The first stage, or the trained AG-Net that was given in its place.
        main: The stage whose scores were asked for.
    """

    teacher: Plan | StoredModel | None
    main: Plan

    @property
    def plans(self) -> list[Plan]:
        return [stage for stage in self if isinstance(stage, Plan)]

    def stand_in_teacher(self) -> nn.Module | None:
        """Return the given teacher, or the untrained network of the first stage, for work that trains nothing."""
        if isinstance(self.teacher, Plan):
            return self.teacher.task.network
        return self.teacher.build() if self.teacher else None


def plan_stages(config: Node, command: Command) -> Stages:
    """Plan a job from its checked config."""
    if config["result_images"] is not None:
        return Stages(None, plan_stored_results(config, command))
    if config["mode"] == "test":
        planner = plan_built_in_registration if is_built_in_registration(config["checkpoint"]) else plan_test
        return Stages(None, planner(config, command))
    guided = has_first_stage(config) and config["task"].get("guidance_weight")
    teacher = _plan_teacher(config, command) if guided else None
    main = plan_training(config, command, teacher)
    if isinstance(teacher, Plan) and (head := getattr(main.task.network, "own_head", None)) is not None:
        # A head that returns no field is refused now, and not after the first stage. One may run only on a GPU.
        with torch.no_grad(), suppress(RuntimeError, AssertionError):
            moving, fixed = main.task.example_inputs()
            analyse(deepcopy(head).eval(), moving, fixed, rebuild=False)
    return Stages(teacher, main)


def has_first_stage(config: Node) -> bool:
    """Return whether a teacher would guide this model on this data, unless its weight is 0."""
    if config["teacher"] is None or config["model"].get("extractors") is False:
        return False
    return config["teacher"]["checkpoint"] is not None or "disentanglement" in target_of(config["data"], "data").tasks


def _plan_teacher(config: Node, command: Command) -> Plan | StoredModel:
    """The first stage is an ordinary run with a folder of its own, so jobs that need the same one share it."""
    stage = config["teacher"]
    if stage["checkpoint"] is not None:
        given = read_model(stage["checkpoint"])
        given.require("disentanglement")
        return given
    own = Path(config["run_dir"]) if config["run_dir"] else None
    return plan_training(
        config
        | {key: stage[key] for key in ("model", "task", "optimizer", "schedule")}
        | {
            "name": "ag_net",
            "checkpoint": None,
            "teacher": None,
            "paper": None,
            "save_results": False,
            "callbacks": {},  # they may watch scores that only the second stage has
            "run_dir": own and str(own / "ag_net"),
            "data": config["data"] | {"batch_size": stage["batch_size"], "progressive": []},
            "test": config["test"] | {"refine": False},
            "trainer": config["trainer"] | {"max_steps": min(stage["max_steps"], config["trainer"]["max_steps"])},
        },
        replace(command, model="ag_net"),
    )
