"""A whole training step of each paper's network and batch on a GPU, under Lightning, on random images.

python -m experiments.benchmarks.gpu_steps
"""

import itertools
import logging
import time
import warnings
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from experiments.benchmarks import timing
from ssmlab.models import AGNet, CUMamba, MambaReg
from ssmlab.ops import use_backend
from ssmlab.ops.scan.backends import unavailable_reason
from ssmlab.tasks import Registration, Restoration
from ssmlab.training import CudaGraphs, StopIfNotFinite

_WARM_UP, _TIMED = 4, 6
ADAM = partial(torch.optim.AdamW, fused=True)


def restoration() -> tuple[Any, dict[str, Tensor]]:
    return Restoration(CUMamba(), optimizer=ADAM, lr=1e-5), dict(zip(("degraded", "clean"), images(2, 32, 3)))


def registration() -> tuple[Any, dict[str, Tensor]]:
    task = Registration(MambaReg(), teacher=AGNet(), optimizer=ADAM, lr=1e-5)
    return task, dict(zip(("moving", "fixed", "aligned", "mask"), images(4, 4, 1)))


def images(kinds: int, batch: int, channels: int) -> Tensor:
    return torch.rand(kinds, batch, channels, 128, 128).pin_memory()


NETWORKS = {"CU-Mamba": restoration, "MambaReg": registration}


class Clock(Callback):
    """Times the steps after the warm-up."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step in (_WARM_UP, _WARM_UP + _TIMED):
            torch.cuda.synchronize()
            self.seconds, self.since = time.perf_counter() - getattr(self, "since", 0), time.perf_counter()


def step_seconds(name: str, precision: Any, graphs: bool) -> float:
    task, batch = NETWORKS[name]()
    clock, quiet = Clock(), dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    callbacks = [clock, StopIfNotFinite(), *([CudaGraphs()] if graphs else [])]
    settings: dict[str, Any] = {"max_steps": _WARM_UP + _TIMED, "enable_model_summary": False, **quiet}
    trainer = Trainer(
        accelerator="cuda", devices=1, precision=precision, benchmark=True, callbacks=callbacks, **settings
    )
    trainer.fit(task, torch.utils.data.DataLoader([batch] * trainer.max_steps, batch_size=None))  # type: ignore[arg-type]
    return clock.seconds / _TIMED


def main() -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    print(f"{timing.describe_machine()}\n\n| Network | Scan | float32 (ms) | bfloat16 (ms) |\n|:--|:--|--:|--:|")
    scans = {"Triton, in CUDA graphs": ("triton", True), "Triton": ("triton", False)}
    if unavailable_reason("mamba_ssm", timing.DEVICE) is None:
        scans["mamba-ssm"] = "mamba_ssm", False
    for name, (title, (backend, graphs)) in itertools.product(NETWORKS, scans.items()):
        with use_backend(backend):
            single, half = (1e3 * step_seconds(name, precision, graphs) for precision in ("32-true", "bf16-mixed"))
        print(f"| {name} | {title} | {single:.0f} | {half:.0f} |", flush=True)


if __name__ == "__main__":
    main()
