"""Move a map to or from its windows, transposing sixteen pixels by sixteen channels at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import LANES, Vectors
from ssmlab.ops.cpu.launch import Kernel, View, at, ceil_div, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.simd import load, offset, prefetch, splat, stack_vectors, store, transpose


class Windows(NamedTuple):
    image: View  # (b, H, W, C)
    tokens: View  # (windows, C, side * side)
    height: int
    width: int
    channels: int
    side: int
    to_tokens: bool


class _Square(NamedTuple):
    """Up to LANES channels of up to LANES pixels of one window."""

    image: int
    top: int
    left: int
    y: int  # of the first pixel, inside the window
    x: int
    pixels: int
    channel: int


@inlined
def _move_pixels(job: Windows, place: _Square, square: Vectors) -> None:
    y, x = place.y, place.x
    for i in range(place.pixels):
        inside = place.top + y < job.height and place.left + x < job.width
        pixel = offset(at(job.image, place.image, place.top + y, place.left + x), place.channel)
        prefetch(offset(pixel, job.side * job.image.stride2))  # in the next window
        if job.to_tokens:
            square[i] = load(pixel, job.channels - place.channel) if inside else splat(0.0)
        elif inside:
            store(pixel, square[i], job.channels - place.channel)
        y, x = (y + 1, 0) if x + 1 == job.side else (y, x + 1)


@Kernel
def move_windows(job: Windows, task: int) -> None:
    """Copy one row of windows from the map to the tokens, or back."""
    square, area, across = stack_vectors(LANES), job.side * job.side, (job.width + job.side - 1) // job.side
    image, row = divmod(task, (job.height + job.side - 1) // job.side)
    for column in range(across):
        for first in range(0, area, LANES):
            y, x = divmod(first, job.side)
            for channel in range(0, job.channels, LANES):
                place = _Square(image, row * job.side, column * job.side, y, x, min(LANES, area - first), channel)
                tokens = offset(at(job.tokens, task * across + column, channel), first)
                for i in range(LANES):
                    prefetch(offset(tokens, job.tokens.stride0 + i * job.tokens.stride1))
                if job.to_tokens:
                    _move_pixels(job, place, square)
                else:
                    for i in range(min(LANES, job.channels - channel)):
                        square[i] = load(offset(tokens, i * job.tokens.stride1), place.pixels)
                transpose(square)
                if job.to_tokens:
                    for i in range(min(LANES, job.channels - channel)):
                        store(offset(tokens, i * job.tokens.stride1), square[i], place.pixels)
                else:
                    _move_pixels(job, place, square)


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
