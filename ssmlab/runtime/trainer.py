"""The ``trainer`` settings, and the Lightning Trainer that they make."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from pydantic import Field, PositiveFloat, PositiveInt

from ssmlab.errors import UserError
from ssmlab.store.checkpoint import read_checkpoint, write_checkpoint

NEVER = 2**62


class _SafeCheckpointIO(TorchCheckpointIO):
    """Atomic to write, and weights-only to read."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


@dataclass(frozen=True)
class TrainerSettings:
    """conf/trainer/default.yaml explains each setting. Lengths and intervals count optimiser steps."""

    max_steps: PositiveInt
    val_check_interval: PositiveInt = 1000
    log_every_n_steps: PositiveInt = 50
    checkpoint_every_n_steps: PositiveInt | None = None
    checkpoint_minutes: PositiveFloat = 2.0
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = "32-true"
    gradient_clip_val: PositiveFloat | None = None
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    micro_batch: PositiveInt | None = None
    activation_checkpointing: bool = False
    deterministic: bool = False
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | Literal["auto"] | list[int] = 1
    num_nodes: PositiveInt = 1
    find_unused_parameters: bool = False

    def trainer(self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()) -> Trainer:
        _quieten_lightning()
        automatic = "cuda" if torch.cuda.is_available() else "cpu"  # not MPS, which has no fused kernel
        several = self.devices != 1 or self.num_nodes > 1
        ddp = DDPStrategy(broadcast_buffers=False, find_unused_parameters=self.find_unused_parameters)
        try:
            return Trainer(
                accelerator=automatic if self.accelerator == "auto" else self.accelerator,
                devices=self.devices,
                num_nodes=self.num_nodes,
                strategy=ddp if several else "auto",
                precision=self.precision,
                deterministic="warn" if self.deterministic else None,
                benchmark=torch.cuda.is_available() and not self.deterministic,
                max_steps=self.max_steps,
                val_check_interval=NEVER,  # the Checkpoints callback calls for each validation
                check_val_every_n_epoch=None,
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
                inference_mode=False,  # per-pair refinement needs gradients
                callbacks=list(callbacks),
                logger=list(loggers) or False,
                plugins=[_SafeCheckpointIO()],
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
        except (MisconfigurationException, ValueError) as error:
            raise UserError(f"Check trainer.accelerator, trainer.devices and trainer.num_nodes: {error}") from error


def _quieten_lightning() -> None:
    """Its tips and warnings are about features that the runtime does in its own way."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for text in ("does not have many workers", "module.s. in eval mode", "LeafSpec", "is smaller than the logging"):
        warnings.filterwarnings("ignore", f".*{text}")
