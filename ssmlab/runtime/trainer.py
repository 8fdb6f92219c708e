"""The ``trainer`` settings, and the Lightning Trainer that they make."""

import logging
import math
import time
import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from pydantic import Field, PositiveFloat, PositiveInt

from ssmlab.data.loading import SeededData
from ssmlab.errors import UserError
from ssmlab.runtime.hardware import gpu_advice
from ssmlab.runtime.screen import progress_bars
from ssmlab.runtime.slurm import placement
from ssmlab.training import Checkpoints, SafeCheckpointIO
from ssmlab.training.ranks import largest_over_ranks


class TrainerSettings:
    """conf/trainer/default.yaml explains each setting. Any other is one of Lightning's, and is passed on to it."""

    def __init__(
        self,
        max_steps: PositiveInt,
        max_time: str | dict[str, int] | None = None,
        val_check_interval: PositiveInt = 1000,
        log_every_n_steps: PositiveInt = 50,
        checkpoint_every_n_steps: PositiveInt | None = None,
        checkpoint_minutes: PositiveFloat = 2.0,
        precision: str = "32-true",
        matmul_precision: Literal["highest", "high", "medium"] = "highest",
        compile: bool | dict[str, Any] = False,
        cuda_graphs: bool | Literal["auto"] = "auto",
        gradient_clip_val: PositiveFloat | None = None,
        ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None,
        micro_batch: PositiveInt | None = None,
        activation_checkpointing: bool = False,
        deterministic: bool | Literal["warn"] = False,
        accelerator: str = "auto",
        devices: PositiveInt | Literal["auto"] | list[int] = 1,
        num_nodes: PositiveInt = 1,
        find_unused_parameters: bool = False,
        **lightning: Any,
    ) -> None:
        if "gradient_clip_algorithm" in lightning and gradient_clip_val is None:
            raise UserError("trainer.gradient_clip_algorithm would have no effect without trainer.gradient_clip_val.")
        self.checkpoint_every_n_steps, self.checkpoint_minutes = checkpoint_every_n_steps, checkpoint_minutes
        self.matmul_precision, self.compile, self.ema_decay = matmul_precision, compile, ema_decay
        self.micro_batch, self.activation_checkpointing = micro_batch, activation_checkpointing
        self.find_unused_parameters, self.cuda_graphs = find_unused_parameters, cuda_graphs
        if cuda_graphs is True and activation_checkpointing:
            raise UserError("trainer.cuda_graphs=true does not work with trainer.activation_checkpointing.")
        self.deadline = time.monotonic() + (Timer(max_time).time_remaining() or math.inf)
        automatic = "cuda" if torch.cuda.is_available() else "cpu"  # not MPS, which has no fused kernel
        self.arguments: dict[str, Any] = {
            "accelerator": automatic if accelerator == "auto" else accelerator,
            "devices": devices,
            "num_nodes": num_nodes,
            "precision": precision,
            "deterministic": deterministic,
            "benchmark": torch.cuda.is_available() and not deterministic,
            "max_steps": max_steps,
            "val_check_interval": val_check_interval,
            "log_every_n_steps": log_every_n_steps,
            "gradient_clip_val": gradient_clip_val,
            "num_sanity_val_steps": 0,
            "enable_model_summary": False,
            "enable_autolog_hparams": False,
        } | lightning

    def adapt_to_stream(self, data: SeededData) -> None:
        """A run's data is one endless stream, so Lightning's settings in epochs and batches become those in steps."""
        whole = data.count("train") / data.batch_size

        def batches(key: str) -> float | None:
            given = self.arguments.pop(key, None)
            return given * whole if isinstance(given, float) else given  # as in Lightning, a float is a share

        def steps(key: str) -> int | None:
            epochs = self.arguments.pop(key, None)
            return math.ceil(epochs * epoch) if epochs and epochs > 0 else None

        repeated, limit = batches("overfit_batches"), batches("limit_train_batches")
        if limit is not None and not self.arguments.keys() & {"max_epochs", "min_epochs", "check_val_every_n_epoch"}:
            raise UserError(
                "trainer.limit_train_batches would have no effect, since it shortens an epoch and a run counts steps. "
                "Give trainer.max_steps, or +trainer.overfit_batches to repeat some batches."
            )
        data.repeated_steps, epoch = math.ceil(repeated) if repeated else None, repeated or limit or whole
        self.arguments["max_steps"] = min(self.arguments["max_steps"], steps("max_epochs") or math.inf)
        self.arguments["min_steps"] = steps("min_epochs") or self.arguments.get("min_steps")
        self.arguments["val_check_interval"] = steps("check_val_every_n_epoch") or self.arguments["val_check_interval"]

    def trainer(self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = (), **changes: Any) -> Trainer:
        """Make the Trainer. ``changes`` replace some of its arguments."""
        _quieten_lightning()
        torch.set_float32_matmul_precision(self.matmul_precision)
        given = self.arguments | changes
        cluster, given["devices"], given["num_nodes"] = placement(
            given["devices"], given["num_nodes"], on_gpu=given["accelerator"] in ("gpu", "cuda")
        )
        if given.get("strategy", "auto") in ("auto", "ddp") and (given["devices"] != 1 or given["num_nodes"] > 1):
            given["strategy"] = DDPStrategy(
                process_group_backend=None if torch.distributed.is_nccl_available() else "gloo",  # Windows has none
                broadcast_buffers=False,
                find_unused_parameters=self.find_unused_parameters,
            )
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            callbacks = [*callbacks, *progress_bars(given.get("enable_progress_bar"))]
        plugins = given.get("plugins") or []
        plugins = [*(plugins if isinstance(plugins, list) else [plugins]), SafeCheckpointIO(), *filter(None, [cluster])]
        given.setdefault("enable_checkpointing", any(isinstance(callback, Checkpoint) for callback in callbacks))
        given["enable_progress_bar"] = any(isinstance(callback, ProgressBar) for callback in callbacks)
        given |= {"plugins": plugins, "check_val_every_n_epoch": None}
        try:
            return Trainer(**given, callbacks=list(callbacks), logger=list(loggers) or False)
        except (MisconfigurationException, ValueError, TypeError) as error:
            advice = gpu_advice() if given["accelerator"] in ("gpu", "cuda") else None
            raise UserError(f"Check the settings under trainer: {error} {advice or ''}".rstrip()) from error


class OutOfTime(Exception):
    """``trainer.max_time`` has passed, and the run is saved but unfinished."""


class TimeLimit(Callback):
    """Saves and raises ``OutOfTime`` between two steps, once ``time.monotonic()`` has passed the deadline.

    Lightning's own limit ends a training as if it were complete, and counts the time of all starts together.
    """

    def __init__(self, deadline: float, checkpoints: Checkpoints) -> None:
        self.deadline, self.checkpoints = deadline, checkpoints

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        between_steps = batch_idx > 0 and batch_idx % trainer.accumulate_grad_batches == 0  # each start takes one
        if between_steps and largest_over_ranks(trainer, time.monotonic() > self.deadline):
            self.checkpoints.save(trainer)
            raise OutOfTime(
                f"trainer.max_time has passed. Step {trainer.global_step} of {trainer.max_steps} is saved in "
                f"{self.checkpoints.last_path}. The run is unfinished: run the same command again to continue."
            )


def _quieten_lightning() -> None:
    """Its tips and warnings are about features that the runtime does in its own way."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for text in (
        "does not have many workers",
        "module.s. in eval mode",
        "LeafSpec",
        "is smaller than the logging",
        "`srun` command is available",
        "`broadcast_buffers` is deprecated",  # older torch has no other name for it
    ):
        warnings.filterwarnings("ignore", f".*{text}")
