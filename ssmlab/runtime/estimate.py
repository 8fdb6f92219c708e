"""``mode=estimate``: time a few real steps and images, and work out the whole run's time and memory from them."""

import copy
import time
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from lightning import Callback, LightningModule, Trainer

from ssmlab import training
from ssmlab.data.sampling import Phase
from ssmlab.runtime.environment import describe_start
from ssmlab.runtime.plan import Plan
from ssmlab.runtime.ranks import count_ranks, on_first_rank
from ssmlab.runtime.screen import say
from ssmlab.runtime.stage import fit, step_callbacks
from ssmlab.runtime.stages import Stages
from ssmlab.training.cuda_graphs import PLAIN_STEPS
from ssmlab.training.ranks import largest_over_ranks

_LEAST_STEPS, _LEAST_SECONDS = 2, 5.0  # that are timed, after the steps that compile, fill the caches and record
_IMAGES = 3  # of validation and test, on each rank


class Cost(NamedTuple):
    """One stage's estimate."""

    seconds_per_step: float
    training: float
    validation: float
    test: float
    peak_bytes: int

    @property
    def seconds(self) -> float:
        return self.training + self.validation + self.test


class _StepTimer(Callback):
    """Times the steps that follow the ``untimed`` ones, and ends the training once there are enough."""

    def __init__(self, untimed: int) -> None:
        self.untimed, self._step, self._since = untimed, 0, 0.0

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.global_step != self._step:
            self._step = trainer.global_step
            if self._step == self.untimed:
                self._since = _time_when_idle(pl_module.device)
            enough = self._step - self.untimed >= _LEAST_STEPS and time.monotonic() - self._since > _LEAST_SECONDS
            trainer.should_stop = bool(largest_over_ranks(trainer, enough))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.seconds_per_step = (_time_when_idle(pl_module.device) - self._since) / (self._step - self.untimed)


def _time_when_idle(device: torch.device) -> float:
    torch.zeros((), device=device).item()  # waits for the work that is queued there
    return time.monotonic()


class _ImageTimer(Callback):
    """Times an evaluation's images, with their loading. The first, which may warm things up, counts only if alone."""

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._times = [time.monotonic()]

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._times.append(time.monotonic())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        times = self._times[1:] if len(self._times) > 2 else self._times
        self.seconds_per_image = (time.monotonic() - times[0]) / (len(times) - 1)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_end = on_validation_end


def estimate(stages: Stages, signals: training.SaveOnSignal) -> None:
    """Print each stage's time and peak memory. No run folder is written."""
    costs = []
    for plan in stages.plans:
        if plan is stages.main and (teacher := stages.stand_in_teacher()) is not None:
            plan.task.set_teacher(teacher)  # type: ignore[operator]
        costs.append(_measure(plan, signals))
    say("\nEstimate for the whole run, on this machine as busy as it is now:")
    for plan, cost in zip(stages.plans, costs):
        say(
            f"{plan.card.name}: {_duration(cost.seconds)}, peak memory {cost.peak_bytes / 2**30:.2f} GiB. "
            f"{plan.settings.arguments['max_steps']} steps at {cost.seconds_per_step:.3g} s/step take "
            f"{_duration(cost.training)}, the validations {_duration(cost.validation)}, "
            f"and the test {_duration(cost.test)}."
        )
    if len(costs) > 1:
        say(f"Both stages: {_duration(sum(cost.seconds for cost in costs))}.")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _measure(plan: Plan, signals: training.SaveOnSignal) -> Cost:
    arguments, data = plan.settings.arguments, plan.data
    steps, device = arguments["max_steps"], plan.settings.trainer().strategy.root_device
    start = describe_start(device, count_ranks())
    say(f"Timing {plan.card.name} on {plan.command.data}. Device: {start['device']}. Scan back end: {start['scan']}.")
    on_first_rank(lambda: data.setup("fit"))
    training.reset_peak_memory(device)
    phases = [phase for phase in data.phases if phase.step < steps]
    ends = [*(phase.step for phase in phases[1:]), steps]
    seconds = sum((end - p.step) * _seconds_per_step(plan, p, signals) for p, end in zip(phases, ends) if end > p.step)
    timer = _ImageTimer()
    trainer = plan.settings.trainer([timer, signals], limit_val_batches=_IMAGES, limit_test_batches=_IMAGES)
    trainer.validate(plan.task, datamodule=data, verbose=False)
    validations = -(-steps // arguments["val_check_interval"])
    validation = timer.seconds_per_image * validations * -(-data.count("val") // count_ranks())
    trainer.test(plan.task, datamodule=data, verbose=False)
    test = timer.seconds_per_image * -(-data.count("test") // count_ranks())
    return Cost(seconds / steps, seconds, validation, test, training.peak_memory(device))


def _seconds_per_step(plan: Plan, phase: Phase, signals: training.SaveOnSignal) -> float:
    data = copy.copy(plan.data)
    data.progressive = [replace(phase, step=0)] if plan.data.progressive else []
    timer = _StepTimer(1 + PLAIN_STEPS * (plan.settings.trainer().strategy.root_device.type == "cuda"))
    callbacks = [signals, *step_callbacks(plan), training.ProgressLines(), timer]
    steps = max(plan.settings.arguments["max_steps"], timer.untimed + _LEAST_STEPS)
    trainer = plan.settings.trainer(callbacks, limit_val_batches=0, max_steps=steps, min_steps=None)
    fit(replace(plan, data=data), trainer)
    return timer.seconds_per_step
