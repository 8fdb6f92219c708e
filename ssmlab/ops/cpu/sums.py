"""Add up the tasks' shares of a gradient, in their order. With one share that is a copy, and with none it is zeros."""

from typing import NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.instructions import LANES
from ssmlab.ops.cpu.launch import Kernel, View, as_word, at, ceil_div, part, thread_count, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.simd import from_word, gather, scatter, splat

_TASK_FLOATS = 2**15


class Sum(NamedTuple):
    shares: View  # (count, rows, columns)
    out: View  # (rows, columns)
    scale: int  # as a word
    count: int  # type: ignore[assignment]
    rows: int
    columns: int
    tasks: int


@Kernel
def add_shares(job: Sum, task: int) -> None:
    begin, end = part((job.columns + LANES - 1) // LANES, job.tasks, task)
    for row in range(job.rows):
        for c in range(begin * LANES, end * LANES, LANES):
            total = splat(0.0)
            for share in range(job.count):
                total += gather(at(job.shares, share, row, c), job.shares.stride2, job.columns - c)
            scatter(at(job.out, row, c), job.out.stride1, total * from_word(job.scale), job.columns - c)


def add_up(shares: Tensor, out: Tensor | None = None, scale: float = 1.0) -> Tensor:
    """``scale * shares.sum(0)``, for vectors or matrices with any strides."""
    out = empty(*shares.shape[1:]) if out is None else out
    source, target = (shares, out) if out.ndim == 2 else (shares[:, None], out[None])
    tasks = min(thread_count(), ceil_div(max(source.numel(), out.numel()), _TASK_FLOATS))
    add_shares(Sum._make((view(source), view(target), as_word(scale), *source.shape, tasks)), tasks)
    return out


def zeros(*shape: int) -> Tensor:
    out = empty(*shape)
    add_up(out.view(1, -1)[:0], out.view(-1))
    return out
