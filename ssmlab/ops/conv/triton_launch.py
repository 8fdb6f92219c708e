"""Launch the Triton depthwise kernels on tensors. ``ssmlab.ops.conv.operator`` gives the contract."""

from typing import Any

import torch
import triton
from torch import Tensor

from ssmlab.ops.conv import triton_kernels as kernels
from ssmlab.ops.scan.triton_launch import FMA

_PIXELS, _CHANNELS, _WARPS = 32, 32, 4  # of a tile, at most
_TILE_TAPS = 256  # a tile's pixels times the taps, at most, so that a program's sums fit in its registers
_PROGRAMS = 1024  # a program takes more tiles as long as there are still this many programs
_FORWARD_RUN, _BACKWARD_RUN = 4, 16  # the most tiles; longer runs spread the rows in use past the cache


def _geometry(x: Tensor, weight: Tensor, longest_run: int) -> tuple[tuple[int, int], dict[str, int]]:
    """Return the grid, and the kernels' arguments that go with it. The pixels are on the axis with no low limit."""
    (batch, height, width, channels), (rows, columns) = x.shape, weight.shape[1:]
    block_p = min(_PIXELS, _TILE_TAPS // triton.next_power_of_2(rows * columns))
    block_c = min(_CHANNELS, triton.next_power_of_2(channels))
    tiles, blocks = -(-batch * height * width // block_p), -(-channels // block_c)
    run = max(1, min(longest_run, tiles * blocks // _PROGRAMS))
    sizes = {"pixels": batch * height * width, "height": height, "width": width, "run": run, "channels": channels}
    sizes |= {"ROWS": rows, "COLUMNS": columns, "BLOCK_P": block_p, "BLOCK_C": block_c}
    return (-(-tiles // run), blocks), sizes


def _launch(kernel: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Tensor, **window: Any) -> None:
    grid, sizes = _geometry(x, weight, _FORWARD_RUN if kernel is kernels.depthwise_forward else _BACKWARD_RUN)
    tensors = x, weight.contiguous(), weight if bias is None else bias.contiguous()
    with torch.cuda.device_of(x):
        kernel[grid](*tensors, *rest, **sizes, **window, BIASED=bias is not None, num_warps=_WARPS, **FMA)


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, top: int, left: int, activation: str) -> Tensor:
    y = x.new_empty(x.shape)
    _launch(
        kernels.depthwise_forward, x.contiguous(), weight, bias, y, TOP=top, LEFT=left, ACTIVATION=activation, SIGN=1
    )
    return y


def backward(
    x: Tensor, weight: Tensor, bias: Tensor | None, top: int, left: int, activation: str, dy: Tensor
) -> tuple[Tensor, Tensor]:
    x, dy, place = x.contiguous(), dy.contiguous(), {"TOP": top, "LEFT": left}
    dx, dsum = x.new_empty(x.shape), dy if activation == "none" else x.new_empty(x.shape)
    (programs, _), _ = _geometry(x, weight, _BACKWARD_RUN)
    shares = x.new_empty(programs, weight.numel() + len(weight), dtype=torch.float32)
    _launch(kernels.depthwise_backward, x, weight, bias, dy, dsum, shares, **place, ACTIVATION=activation)
    _launch(kernels.depthwise_forward, dsum, weight, None, dx, **place, ACTIVATION="none", SIGN=-1)
    return dx, shares.sum(0)
