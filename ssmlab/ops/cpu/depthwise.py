"""Depthwise convolution with its bias and activation in one pass, on channel-last memory.

One kernel serves the 3x3 convolutions, Mamba's causal convolution (one row high) and the gradient of the
input, which is the same convolution with the window turned round.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ssmlab.ops.cpu.launch import Kernel, View, at, empty, part, rows, view
from ssmlab.ops.cpu.simd import LANES, Floats, Vector, ahead, if_less, inlined, load, sigmoid, silu_slope, splat, store

_SILU, _LEAKY_RELU = 1, 2
_ACTIVATIONS = {"none": 0, "silu": _SILU, "leaky_relu": _LEAKY_RELU}
_LEAK = 0.01
_TASKS = 32  # fixed, so that the weights' gradient is summed in one order on any number of threads
_VECTORS_A_TASK = 1024


class Convolution(NamedTuple):
    x: View  # (b, H, W, C)
    weight: View  # (rows, columns, C)
    bias: View  # (C,)
    out: View  # (b, H, W, C): the result, or in the backward pass the gradient before the activation
    dy: View  # (b, H, W, C)
    dparameters: View  # (tasks, rows * columns + 1, C), zeroed: each task's share for the weights, then the bias
    batch: int
    height: int
    width: int
    channels: int
    rows: int
    columns: int
    top: int
    left: int
    activation: int
    tasks: int


class _Window(NamedTuple):
    """The taps that fall inside the image."""

    first_row: int
    last_row: int
    first_column: int
    last_column: int


@inlined
def _weighted_sum(job: Convolution, corner: Floats, window: _Window, channel: int, lanes: int) -> Vector:
    total = load(at(job.bias, channel), lanes) if job.bias.address else splat(0.0)
    for i in range(window.first_row, window.last_row):
        for j in range(window.first_column, window.last_column):
            pixel = load(ahead(corner, i * job.x.stride1 + j * job.x.stride2 + channel), lanes)
            total += pixel * load(ahead(at(job.weight, i, j), channel), lanes)
    return total


@inlined
def _forward_block(job: Convolution, corner: Floats, window: _Window, out: Floats, channel: int, lanes: int) -> None:
    total = _weighted_sum(job, corner, window, channel, lanes)
    if job.activation == _SILU:
        total *= sigmoid(total)
    elif job.activation == _LEAKY_RELU:
        total = if_less(0.0, total, total, total * _LEAK)
    store(ahead(out, channel), total, lanes)


@inlined
def _forward_pixel(job: Convolution, b: int, y: int, x: int, window: _Window) -> None:
    corner, out = at(job.x, b, y - job.top, x - job.left), at(job.out, b, y, x)
    whole = job.channels // LANES * LANES
    for channel in range(0, whole, LANES):
        _forward_block(job, corner, window, out, channel, LANES)
    if whole < job.channels:
        _forward_block(job, corner, window, out, whole, job.channels - whole)


@inlined
def _backward_block(
    job: Convolution, task: int, corner: Floats, window: _Window, dy: Floats, out: Floats, channel: int, lanes: int
) -> None:
    gradient = load(ahead(dy, channel), lanes)
    if job.activation:
        total = _weighted_sum(job, corner, window, channel, lanes)
        gradient *= silu_slope(total, sigmoid(total)) if job.activation == _SILU else if_less(0.0, total, 1.0, _LEAK)
        store(ahead(out, channel), gradient, lanes)
    for i in range(window.first_row, window.last_row):
        for j in range(window.first_column, window.last_column):
            pixel = load(ahead(corner, i * job.x.stride1 + j * job.x.stride2 + channel), lanes)
            share = ahead(at(job.dparameters, task, i * job.columns + j), channel)
            store(share, load(share, lanes) + gradient * pixel, lanes)
    share = ahead(at(job.dparameters, task, job.rows * job.columns), channel)
    store(share, load(share, lanes) + gradient, lanes)


@inlined
def _backward_pixel(job: Convolution, task: int, b: int, y: int, x: int, window: _Window) -> None:
    corner, dy, out = at(job.x, b, y - job.top, x - job.left), at(job.dy, b, y, x), at(job.out, b, y, x)
    whole = job.channels // LANES * LANES
    for channel in range(0, whole, LANES):
        _backward_block(job, task, corner, window, dy, out, channel, LANES)
    if whole < job.channels:
        _backward_block(job, task, corner, window, dy, out, whole, job.channels - whole)


@inlined
def _window(job: Convolution, y: int, x: int) -> _Window:
    return _Window(
        max(0, job.top - y),
        min(job.rows, job.height + job.top - y),
        max(0, job.left - x),
        min(job.columns, job.width + job.left - x),
    )


@inlined
def _is_whole(window: _Window, rows: int, columns: int) -> bool:
    return (window[0] | window[1] ^ rows | window[2] | window[3] ^ columns) == 0


@Kernel
def depthwise_forward(job: Convolution, task: int) -> None:
    begin, end = part(job.batch * job.height * job.width, job.tasks, task)
    for line in range(begin // job.width, (end - 1) // job.width + 1):
        b, y = divmod(line, job.height)
        for x in range(max(0, begin - line * job.width), min(job.width, end - line * job.width)):
            window = _window(job, y, x)
            if _is_whole(window, 3, 3):  # constant bounds unroll the loops
                _forward_pixel(job, b, y, x, _Window(0, 3, 0, 3))
            elif _is_whole(window, 1, 4):
                _forward_pixel(job, b, y, x, _Window(0, 1, 0, 4))
            else:
                _forward_pixel(job, b, y, x, window)


@Kernel
def depthwise_backward(job: Convolution, task: int) -> None:
    begin, end = part(job.batch * job.height * job.width, job.tasks, task)
    for line in range(begin // job.width, (end - 1) // job.width + 1):
        b, y = divmod(line, job.height)
        for x in range(max(0, begin - line * job.width), min(job.width, end - line * job.width)):
            window = _window(job, y, x)
            if _is_whole(window, 3, 3):
                _backward_pixel(job, task, b, y, x, _Window(0, 3, 0, 3))
            elif _is_whole(window, 1, 4):
                _backward_pixel(job, task, b, y, x, _Window(0, 1, 0, 4))
            else:
                _backward_pixel(job, task, b, y, x, window)


def _plan(
    x: Tensor, taps: Tensor, bias: Tensor | None, out: Tensor | None, top: int, left: int, activation: str
) -> Convolution:
    tasks = min(_TASKS, math.ceil(x.numel() / LANES / _VECTORS_A_TASK))
    views = view(x), view(taps), view(bias), view(out), View(), View()
    return Convolution._make((*views, *x.shape, *taps.shape[:2], top, left, _ACTIVATIONS[activation], tasks))


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, top: int, left: int, activation: str) -> Tensor:
    x, taps, bias = rows(x), rows(weight.permute(1, 2, 0)), None if bias is None else bias.float()
    y = empty(*x.shape)
    job = _plan(x, taps, bias, y, top, left, activation)
    depthwise_forward(job, job.tasks)
    return y


def backward(
    x: Tensor, weight: Tensor, bias: Tensor | None, top: int, left: int, activation: str, dy: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    x, taps, bias, dy = rows(x), rows(weight.permute(1, 2, 0)), None if bias is None else bias.float(), rows(dy)
    dsum, dx = dy if activation == "none" else empty(*x.shape), empty(*x.shape)
    job = _plan(x, taps, bias, dsum, top, left, activation)
    shares = torch.zeros(job.tasks, job.rows * job.columns + 1, job.channels, dtype=torch.float32, device="cpu")
    depthwise_backward(job._replace(dy=view(dy), dparameters=view(shares)), job.tasks)
    turned = _plan(dsum, taps, None, dx, job.rows - 1 - top, job.columns - 1 - left, "none")
    depthwise_forward(turned._replace(weight=view(taps, backwards=(0, 1))), job.tasks)
    return dx, shares[:, :-1].sum(0).T.reshape(weight.shape), shares[:, -1].sum(0)
