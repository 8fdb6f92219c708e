"""Move a map to or from its windows, transposing sixteen pixels by sixteen channels at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import LANES, Floats
from ssmlab.ops.cpu.launch import Kernel, View, at, ceil_div, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.simd import as_integers, load, offset, prefetch, splat, stack_vectors, store, transpose


class Windows(NamedTuple):
    image: View  # (b, H, W, C)
    tokens: View  # (windows, C, side * side)
    height: int
    width: int
    channels: int
    side: int
    to_tokens: bool


@inlined
def _locate(job: Windows, top: int, left: int, first: int, places: Any) -> None:
    """Find up to LANES pixels of a window, from the ``first`` on, as offsets in the image. -1 is outside it."""
    y, x = divmod(first, job.side)
    for i in range(LANES):
        inside = y < job.side and top + y < job.height and left + x < job.width
        places[i] = (top + y) * job.image.stride1 + (left + x) * job.image.stride2 if inside else -1
        y, x = (y + 1, 0) if x + 1 == job.side else (y, x + 1)


@inlined
def _move_square(job: Windows, image: Floats, places: Any, tokens: Floats, pixels: int, channels: int) -> None:
    square, next_window = stack_vectors(LANES), job.side * job.image.stride2
    for i in range(LANES):
        prefetch(offset(tokens, job.tokens.stride0 + i * job.tokens.stride1))
        prefetch(offset(image, places[i] + next_window))
    if job.to_tokens:
        for i in range(LANES):
            square[i] = load(offset(image, places[i]), channels) if places[i] >= 0 else splat(0.0)
        transpose(square)
        for i in range(LANES):
            if i < channels:
                store(offset(tokens, i * job.tokens.stride1), square[i], pixels)
    else:
        for i in range(LANES):
            square[i] = load(offset(tokens, i * job.tokens.stride1), pixels) if i < channels else splat(0.0)
        transpose(square)
        for i in range(LANES):
            if places[i] >= 0:
                store(offset(image, places[i]), square[i], channels)


@Kernel
def move_windows(job: Windows, task: int) -> None:
    """Copy one row of windows from the map to the tokens, or back."""
    area, across = job.side * job.side, (job.width + job.side - 1) // job.side
    image, row = divmod(task, (job.height + job.side - 1) // job.side)
    places = as_integers(stack_vectors(2))
    for column in range(across):
        for first in range(0, area, LANES):
            _locate(job, row * job.side, column * job.side, first, places)
            for c in range(0, job.channels, LANES):
                tokens = offset(at(job.tokens, task * across + column, c), first)
                _move_square(job, offset(at(job.image, image), c), places, tokens, area - first, job.channels - c)


def _move(image: Tensor, tokens: Tensor, side: int, to_tokens: bool) -> None:
    batch, height, width, channels = image.shape
    job = Windows(view(image), view(tokens), height, width, channels, side, to_tokens)
    move_windows(job, batch * ceil_div(height, side))


def to_windows(image: Tensor, side: int) -> Tensor:
    """``(b, H, W, C)`` to ``(windows, C, side * side)``, with zeros beyond the right and bottom edges."""
    batch, height, width, channels = image.shape
    tokens = empty(batch * ceil_div(height, side) * ceil_div(width, side), channels, side * side)
    _move(image, tokens, side, True)
    return tokens


def from_windows(tokens: Tensor, side: int, shape: Sequence[int]) -> Tensor:
    """Undo ``to_windows``, giving a map of ``shape``. Each of the two functions is also the other's gradient."""
    image = empty(*shape)
    _move(image, tokens, side, False)
    return image
