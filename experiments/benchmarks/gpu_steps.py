"""A whole training step of each paper's network and batch on a GPU, under Lightning, on random images.

python -m experiments.benchmarks.gpu_steps [NETWORK ...]
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from experiments.benchmarks import timing
from experiments.benchmarks.networks import restormer
from ssmlab.models import AGNet, CUMamba, MambaReg
from ssmlab.ops import use_backend
from ssmlab.ops.scan.backends import unavailable_reason
from ssmlab.tasks import Registration, Restoration
from ssmlab.training import CudaGraphs, StopIfNotFinite

_WARM_UP, _TIMED = 4, 8
ADAM = partial(torch.optim.AdamW, fused=True)


def restoration(network: Any) -> tuple[Any, dict[str, Tensor]]:
    return Restoration(network.train(), optimizer=ADAM, lr=1e-5), dict(zip(("degraded", "clean"), images(2, 32, 3)))


def registration() -> tuple[Any, dict[str, Tensor]]:
    task = Registration(MambaReg(), teacher=AGNet(), optimizer=ADAM, lr=1e-5)
    return task, dict(zip(("moving", "fixed", "aligned", "mask"), images(4, 4, 1)))


def images(kinds: int, batch: int, channels: int) -> Tensor:
    return torch.rand(kinds, batch, channels, 128, 128).pin_memory()


NETWORKS: dict[str, Callable[[], tuple[Any, dict[str, Tensor]]]] = {
    "CU-Mamba": lambda: restoration(CUMamba()),
    "MambaReg": registration,
    "Restormer": lambda: restoration(restormer()),
}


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=f"any of {', '.join(NETWORKS)}")
    names = parser.parse_args().networks
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    print(f"{timing.describe_machine()}\n\n| Network | Kernels | Precision | ms a step |\n|:--|:--|:--|--:|")
    kernels = {"Triton, CUDA graph": ("triton", True), "Triton": ("triton", False)}
    if unavailable_reason("mamba_ssm", timing.DEVICE) is None:
        kernels["mamba-ssm"] = "mamba_ssm", False
    for name in names:
        for title, (backend, graphs) in ({"torch": ("auto", False)} if name == "Restormer" else kernels).items():
            for precision in ("32-true", "bf16-mixed"):
                with use_backend(backend):
                    seconds = step_seconds(name, precision, graphs)
                print(f"| {name} | {title} | {precision} | {1e3 * seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
