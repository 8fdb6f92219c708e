"""Record a chain for each shape that it meets, and replay it as one node of autograd's graph.

A chain is ``chain(mode, *settings, x, *weights)``. It returns y and ``backward(dy)``, which returns the gradients of x
and the weights. Whatever the first makes and the second reads is saved between them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssmlab.ops.cpu.program import Program, buffers_of, join_buffers
from ssmlab.ops.cpu.recording import record
from ssmlab.ops.fused import blocks, correlation, mamba, newton_schulz, reference
from ssmlab.ops.fused.chain import Misfit, Mode
from ssmlab.ops.second_order import differentiable_gradients

_CHAINS: dict[str, Any] = {
    chain.__name__: chain
    for chain in (
        mamba.mamba,
        blocks.residual_mamba,
        blocks.local_context,
        blocks.spatial_ssm,
        blocks.channel_ssm,
        correlation.correlation,
        newton_schulz.newton_schulz,
    )
}


class _Programs(NamedTuple):
    forward: Program  # from the inputs to y and what is saved
    backward: Any  # from the inputs, what is saved and dy to the gradients; None in inference


@lru_cache(maxsize=256)
def _programs(
    chain: str, settings: tuple[Any, ...], shapes: tuple[torch.Size | None, ...], mode: Mode, threads: int
) -> _Programs | None:
    with record(threads) as recording:
        inputs = [None if shape is None else recording.new(*shape) for shape in shapes]
        try:
            y, backward = _CHAINS[chain](mode, *settings, *inputs)
        except Misfit:
            return None
        given, result = [recording.number(x) for x in inputs if x is not None], {recording.number(y): y.shape}
        first, dy = recording.take_launches(), recording.new(*y.shape)
        if not mode.training:
            return _Programs(Program(first, recording.sizes, given, result), None)
        gradients = {recording.number(dx): x.shape for x, dx in zip(inputs, backward(dy), strict=True) if x is not None}
    earlier, later = (set().union(*map(buffers_of, launches)) for launches in (first, recording.launches))
    kept = {number: recording.sizes[number] for number in sorted((earlier & later) - set(given))}
    launches, saved = join_buffers(first + recording.launches, kept)
    return _Programs(
        Program(launches[: len(first)], recording.sizes, given, result | {k: (size,) for k, size in saved.items()}),
        Program(launches[len(first) :], recording.sizes, [*given, *saved, recording.number(dy)], gradients),
    )


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, programs: _Programs, twin: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        y, *saved = programs.forward([x for x in inputs if x is not None])
        ctx.programs, ctx.twin, ctx.count = programs, twin, len(inputs)
        ctx.save_for_backward(*inputs, *saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, None, *differentiable_gradients(ctx.twin, saved[: ctx.count], dy)
        # A hook on saved tensors may give them back in another form, and the kernels trust their memory.
        gradients = iter(ctx.programs.backward([x.float().contiguous() for x in (*saved, dy) if x is not None]))
        return None, None, *(None if x is None else next(gradients) for x in saved[: ctx.count])


def run(chain: str, settings: tuple[Any, ...], tensors: Sequence[Tensor | None]) -> Tensor | None:
    inputs = [None if x is None else x.contiguous() for x in tensors]
    training = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    mode = Mode(training, torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16)
    shapes = tuple(None if x is None else x.shape for x in tensors)
    programs = _programs(chain, settings, shapes, mode, torch.get_num_threads())
    if programs is None:
        return None
    if training:
        return Fused.apply(programs, partial(getattr(reference, chain), *settings), *inputs)
    return programs.forward([x for x in inputs if x is not None])[0]
