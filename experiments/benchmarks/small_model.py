"""A training step of ``model=cu_mamba_small``, beside the residual U-Net's.

python -m experiments.benchmarks.small_model
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from torch import nn

from experiments.benchmarks import timing
from experiments.benchmarks.timing import DEVICE
from ssmlab.models import CUMamba
from ssmlab.ops import keep_freed_memory
from ssmlab.tasks.optimisation import parameter_groups

_CONF = Path(__file__).parents[2] / "conf"
RECIPE: Any = OmegaConf.merge(
    *(OmegaConf.load(_CONF / f"{x}.yaml") for x in ("task/restoration", "model/cu_mamba_small"))
)
_BATCH = RECIPE.data.batch_size, 3, RECIPE.data.crop, RECIPE.data.crop


def network(block: str = "both") -> nn.Module:
    return timing.disturbed(CUMamba(**RECIPE.model, block=block)).to(DEVICE)  # type: ignore[arg-type]


def training_step(block: str = "both") -> timing.Work:
    """The recipe's loss, backward pass, clipping and optimiser, on one of its batches."""
    task = instantiate(RECIPE.task, _partial_=True)(network(block))
    parameters, clip = list(task.parameters()), RECIPE.trainer.gradient_clip_val
    optimizer = instantiate(RECIPE.optimizer, _partial_=True, _convert_="all")(parameter_groups(task))
    clean = torch.rand(_BATCH, device=DEVICE)
    batch = {"clean": clean, "degraded": clean + 0.1 * torch.randn_like(clean)}

    def step() -> None:
        task.loss_terms(batch)["loss"].backward()
        nn.utils.clip_grad_norm_(parameters, clip)
        optimizer.step()
        optimizer.zero_grad()

    return step


def both_passes(block: str) -> timing.Work:
    """The network alone, forward and backward, on one of the recipe's batches."""
    module, batch = network(block), torch.rand(_BATCH, device=DEVICE)
    return timing.forward_and_backward(partial(module, batch), list(module.parameters()))


def main() -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    timing.heading("The small model")
    lines = []
    for title, make in (("A training step", training_step), ("The network's two passes", both_passes)):
        times = timing.compare(title, {"ssmlab": make("both"), "residual": make("residual")}, 10, 0.3)
        lines.append(f"- {title}: {times['ssmlab'] / times['residual']:.2f} times as long as the residual U-Net's")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
