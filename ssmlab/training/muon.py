"""Muon (Jordan et al., 2024) for a network's inner matrices, and AdamW for the rest.

``torch.optim.Muon`` refuses convolutions and biases, and multiplies in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from ssmlab.ops.fused import fuse, may_fuse

Decay = Annotated[float, Field(ge=0, lt=1)]
_LEAST_SIDE = 8  # narrower weights are depthwise kernels, step-size projections, or touch the image's own channels
_STEPS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
_ADAM_RMS = 0.2  # of a typical AdamW update. Matching it lets the two share one learning rate (Liu et al., 2025).


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of ``(..., rows, columns)`` near 1, by five Newton-Schulz steps.

    >>> values = torch.linalg.svdvals(orthogonalise(torch.diag(torch.tensor([30.0, 2.0, 1.0]))))
    >>> bool(((values - 1).abs() < 0.35).all())
    True
    """
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-20)
    x = x.reshape(-1, *x.shape[-2:])
    if may_fuse(x) and (fused := fuse("newton_schulz", x, [], _STEPS, _COEFFICIENTS)) is not None:
        return fused.view(matrices.shape)
    a, b, c = _COEFFICIENTS
    for _ in range(_STEPS):
        gram = x.bmm(x.mT)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x.view(matrices.shape)


class Muon(Optimizer):
    """Steps each weight matrix along its orthogonalised Nesterov momentum. A convolution counts as a flat matrix.

    Weights with under 8 inputs or outputs get AdamW, as does a whole group that has ``"elementwise": True``.

    Args:
        momentum: The decay of the matrices' momentum.
        betas, eps, fused: AdamW's.
    """

    def __init__(
        self,
        params: Any,
        lr: NonNegativeFloat = 1e-2,
        momentum: Decay = 0.95,
        betas: tuple[Decay, Decay] = (0.9, 0.99),
        eps: NonNegativeFloat = 1e-8,
        weight_decay: NonNegativeFloat = 0.0,
        fused: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, settings | {"fused": fused, "elementwise": False})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            matrices: list[Tensor] = []
            others: list[Tensor] = []
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                elementwise = group["elementwise"] or weight.ndim < 2 or min(weight.shape[:2]) < _LEAST_SIDE
                (others if elementwise else matrices).append(weight)
            if matrices:
                self._step_matrices(matrices, group)
            self._step_elements(others, group)
        return loss

    @torch.no_grad()
    def _step_matrices(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Update the weights. Those of one shape are orthogonalised as one batch."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients, averages = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(averages, gradients, 1 - group["momentum"])
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        by_shape = defaultdict(list)
        for weight, direction in zip(weights, torch._foreach_lerp(gradients, averages, group["momentum"])):
            by_shape[weight.shape].append((weight, direction))
        with torch.autocast(weights[0].device.type, enabled=False):
            for shape, pairs in by_shape.items():
                alike, directions = zip(*pairs)
                updates = orthogonalise(torch.stack(directions).flatten(2))
                rate = group["lr"] * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
                torch._foreach_sub_(alike, updates.reshape(-1, *shape).unbind(), alpha=rate)

    @torch.no_grad()
    def _step_elements(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                count = torch.zeros((), device=weight.device if group["fused"] else "cpu")
                self.state[weight] = {"step": count} | {k: torch.zeros_like(weight) for k in ("exp_avg", "exp_avg_sq")}
        means, squares, steps = ([self.state[w][key] for w in weights] for key in ("exp_avg", "exp_avg_sq", "step"))
        settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "fused")}
        settings |= dict(zip(("beta1", "beta2"), group["betas"]))
        adamw(weights, [w.grad for w in weights], means, squares, [], steps, amsgrad=False, maximize=False, **settings)
