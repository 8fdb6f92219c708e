"""LayerNorm over rows. Sixteen rows are taken at once, so that one vector holds all their means."""

from typing import NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.functions import sqrt
from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import LANES, Vector, Vectors
from ssmlab.ops.cpu.launch import Kernel, View, as_word, at, ceil_div, part, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.simd import (
    as_floats,
    first_lanes,
    from_word,
    lane_sums,
    load,
    offset,
    prefetch,
    splat,
    stack_vectors,
    store,
)
from ssmlab.ops.cpu.sums import add_up, zeros

_TASKS, _TASK_FLOATS = 32, 2**14  # by shape alone, so that gradients are summed in one order on any number of threads


class Norm(NamedTuple):
    x: View  # (rows, C)
    weight: View  # (1, C)
    bias: View  # (1, C)
    out: View  # (rows, C): the result, or in the backward pass the gradient of x
    dy: View  # (rows, C)
    added: View  # (rows, C): what else the gradient of x holds
    dparameters: View  # (tasks, 2, C), zeroed: each task's share for the weight and the bias
    epsilon: int  # as a word
    rows: int
    channels: int
    tasks: int


@inlined
def _read(job: Norm, tensor: View, row: int, channel: int) -> Vector:
    return load(offset(at(tensor, row), channel), job.channels - channel)


@inlined
def _moments(job: Norm, first: int, count: int, moments: Vectors) -> None:
    """Each row's mean, and the inverse of its deviation."""
    sums = stack_vectors(LANES)
    for i in range(LANES):
        total = splat(0.0)
        for c in range(0, job.channels if i < count else 0, LANES):
            total += _read(job, job.x, first + i, c)
            prefetch(offset(at(job.x, first + LANES + i), c))
        sums[i] = total
    moments[0] = lane_sums(sums) / job.channels
    for i in range(count):
        total = splat(0.0)
        for c in range(0, job.channels, LANES):
            centred = first_lanes(_read(job, job.x, first + i, c) - as_floats(moments)[i], job.channels - c)
            total += centred * centred
        sums[i] = total
    moments[1] = 1.0 / sqrt(lane_sums(sums) / job.channels + from_word(job.epsilon))


@inlined
def _standardised(job: Norm, first: int, i: int, channel: int, moments: Vectors) -> Vector:
    return (_read(job, job.x, first + i, channel) - as_floats(moments)[i]) * as_floats(moments)[LANES + i]


@Kernel
def norm_forward(job: Norm, task: int) -> None:
    moments = stack_vectors(2)
    begin, end = part(job.rows, job.tasks, task)
    for first in range(begin, end, LANES):
        count = min(LANES, end - first)
        _moments(job, first, count, moments)
        for c in range(0, job.channels, LANES):
            weight, bias = _read(job, job.weight, 0, c), _read(job, job.bias, 0, c)
            for i in range(count):
                y = _standardised(job, first, i, c, moments) * weight + bias
                store(offset(at(job.out, first + i), c), y, job.channels - c)


@Kernel
def norm_backward(job: Norm, task: int) -> None:
    """With g = dy * weight and s the standardised x, dx = (g - mean(g) - s mean(g s)) / deviation."""
    moments, plain, weighted = stack_vectors(4), stack_vectors(LANES), stack_vectors(LANES)
    begin, end = part(job.rows, job.tasks, task)
    for first in range(begin, end, LANES):
        count = min(LANES, end - first)
        _moments(job, first, count, moments)
        for i in range(LANES):
            plain[i], weighted[i] = splat(0.0), splat(0.0)
        for c in range(0, job.channels, LANES):
            weight, dweight, dbias, lanes = _read(job, job.weight, 0, c), splat(0.0), splat(0.0), job.channels - c
            for i in range(count):
                dy, s = _read(job, job.dy, first + i, c), _standardised(job, first, i, c, moments)
                plain[i] += dy * weight
                weighted[i] += dy * weight * s
                prefetch(offset(at(job.dy, first + LANES + i), c))
                dweight += dy * s
                dbias += dy
            weight_share, bias_share = at(job.dparameters, task, 0, c), at(job.dparameters, task, 1, c)
            store(weight_share, load(weight_share, lanes) + dweight, lanes)
            store(bias_share, load(bias_share, lanes) + dbias, lanes)
        moments[2], moments[3] = lane_sums(plain) / job.channels, lane_sums(weighted) / job.channels
        each = as_floats(moments)
        for c in range(0, job.channels, LANES):
            weight = _read(job, job.weight, 0, c)
            for i in range(count):
                g, s = _read(job, job.dy, first + i, c) * weight, _standardised(job, first, i, c, moments)
                dx = (g - each[2 * LANES + i] - s * each[3 * LANES + i]) * each[LANES + i]
                if job.added.address:
                    dx += _read(job, job.added, first + i, c)
                    prefetch(offset(at(job.added, first + LANES + i), c))
                store(offset(at(job.out, first + i), c), dx, job.channels - c)


def _job(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float, out: Tensor) -> Norm:
    views = view(x), view(weight[None]), view(None if bias is None else bias[None]), view(out), View(), View(), View()
    return Norm._make((*views, as_word(epsilon), *x.shape, min(_TASKS, ceil_div(x.numel(), _TASK_FLOATS))))


def forward(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    y = empty(*x.shape)
    job = _job(x, weight, bias, epsilon, y)
    norm_forward(job, job.tasks)
    return y


def backward(x: Tensor, weight: Tensor, epsilon: float, dy: Tensor, added: Tensor | None) -> list[Tensor]:
    """Return the gradients of x, the weight and the bias. That of x, plus ``added``, is written over ``dy``."""
    job = _job(x, weight, None, epsilon, dy)
    shares = zeros(job.tasks, 2, len(weight))
    norm_backward(job._replace(dy=view(dy), added=view(added), dparameters=view(shares)), job.tasks)
    return [dy, add_up(shares[:, 0]), add_up(shares[:, 1])]
