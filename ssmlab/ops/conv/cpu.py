"""Launch the depthwise kernels on tensors. ``ssmlab.ops.conv.operator`` gives the contract."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssmlab.ops.conv.cpu_kernels import ACTIVATIONS, Convolution, depthwise_backward, depthwise_forward
from ssmlab.ops.cpu.instructions import LANES
from ssmlab.ops.cpu.launch import View, ceil_div, rows, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.sums import add_up, zeros

_TASKS = 32  # fixed, so that the weights' gradient is summed in one order on any number of threads
_VECTORS_A_TASK = 1024


class Filter(NamedTuple):
    """A depthwise filter with its bias and activation.

    ``top`` and ``left`` place the output pixel in the window. ``mirrored`` runs it along each row from the right.
    """

    weight: Tensor  # (C, rows, columns)
    bias: Tensor | None
    top: int
    left: int
    activation: str
    mirrored: bool = False

    def view(self, tensor: Tensor | None) -> View:
        return view(tensor, (2,) if self.mirrored else ())

    def taps(self) -> Tensor:
        """The weight as ``(rows, columns, C)``."""
        return add_up(self.weight.flatten(1).T[None]).unflatten(0, self.weight.shape[1:])

    def job(self, x: Tensor, taps: Tensor, out: Tensor, added: Tensor | None) -> Convolution:
        views = self.view(x), view(taps), view(self.bias), self.view(out), View(), self.view(added), View()
        tasks = min(_TASKS, ceil_div(x.numel(), LANES * _VECTORS_A_TASK))
        settings = self.top, self.left, ACTIVATIONS[self.activation], tasks
        return Convolution._make((*views, *x.shape, *settings))


def convolve(x: Tensor, window: Filter, added: Tensor | None = None) -> Tensor:
    y, taps = empty(*x.shape), window.taps()
    job = window.job(x, taps, y, added)
    depthwise_forward.given(*taps.shape[:2])(job, job.tasks)
    return y


def gradients(x: Tensor, window: Filter, dy: Tensor, total: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of x, the weight and the bias. That of x is added to ``total``, if one is given."""
    taps, dsum = window.taps(), dy if window.activation == "none" else empty(*x.shape)
    job = window.job(x, taps, dsum, None)
    size = height, width = taps.shape[:2]
    shares = zeros(job.tasks, height * width + 1, job.channels)
    depthwise_backward.given(*size)(job._replace(dy=window.view(dy), dparameters=view(shares)), job.tasks)
    dx, dweight = empty(*x.shape) if total is None else total, empty(*window.weight.shape)
    turned = window._replace(bias=None, top=height - 1 - job.top, left=width - 1 - job.left, activation="none")
    turned_job = turned.job(dsum, taps, dx, total)._replace(weight=view(taps, backwards=(0, 1)))
    depthwise_forward.given(*size)(turned_job, job.tasks)
    add_up(shares[:, :-1], dweight.flatten(1).T)
    return dx, dweight, add_up(shares[:, -1])


def _filter(weight: Tensor, bias: Tensor | None, top: int, left: int, activation: str) -> Filter:
    return Filter(weight.float(), None if bias is None else rows(bias), top, left, activation)


def forward(x: Tensor, *window: Any) -> Tensor:
    return convolve(rows(x), _filter(*window))


def backward(x: Tensor, *window_and_dy: Any) -> tuple[Tensor, Tensor]:
    dx, dweight, dbias = gradients(rows(x), _filter(*window_and_dy[:-1]), rows(window_and_dy[-1]))
    return dx, torch.cat([dweight.flatten(), dbias])
