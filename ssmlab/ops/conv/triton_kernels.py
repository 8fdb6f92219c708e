"""The depthwise convolution with its bias and activation in Triton.

Maps are dense ``(b, H, W, C)`` and the weight is ``(C, ROWS, COLUMNS)``. A program takes a block of channels, and
walks ``run`` tiles of pixels with its taps in registers. Taps beyond an image's edge are masked, so nothing is padded.
Sums are float32, and a program's first offset is 64-bit.
There are no atomic adds, so every result is deterministic.
"""

import triton
import triton.language as tl

from ssmlab.ops.scan.triton_kernels import Block, Blocks, Pointer

LEAK = tl.constexpr(0.01)  # torch's default slope
# Triton would compile anew where one of these is 1 or divides by 16, and so run a kernel that no trial had.
_kernel = triton.jit(do_not_specialize=["pixels", "height", "width", "run"])


@triton.jit
def _start(pixels: int, height: int, width: int, run: int, BLOCK_P: tl.constexpr) -> Blocks:
    """This program's first pixel and how many it takes, and the rows and columns of its first tile."""
    first = tl.program_id(0).to(tl.int64) * run * BLOCK_P
    along = (first % width).to(tl.int32) + tl.arange(0, BLOCK_P)[:, None]
    row = ((first // width % height).to(tl.int32) + along // width) % height
    return first, tl.minimum(pixels - first, run * BLOCK_P).to(tl.int32), row, along % width


@triton.jit
def _advance(row: Block, column: Block, height: int, width: int, BLOCK_P: tl.constexpr) -> Blocks:
    """The next tile's rows and columns, with no division that depends on the pixel."""
    column += BLOCK_P % width
    row += BLOCK_P // width % height + (column >= width).to(tl.int32)
    return tl.where(row >= height, row - height, row), tl.where(column >= width, column - width, column)


@triton.jit
def _parameters(
    weight: Pointer, bias: Pointer, c: Block, channels: tl.constexpr, TAPS: tl.constexpr, BIASED: tl.constexpr
) -> Blocks:
    """The channels' taps, and their bias."""
    taps, offset = (), tl.zeros(c.shape, tl.float32)
    for tap in tl.static_range(TAPS):
        taps += (tl.load(weight + c * TAPS + tap, c < channels, 0.0).to(tl.float32),)
    if BIASED:
        offset += tl.load(bias + c, c < channels, 0.0).to(tl.float32)
    return taps, offset


@triton.jit
def _window(
    x: Block, inside: Block, row: Block, column: Block, height: int, width: Block, channels: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, TOP: tl.constexpr, LEFT: tl.constexpr, SIGN: tl.constexpr,
) -> Blocks:  # fmt: skip
    """What each tap sees of a tile of pointers. A SIGN of -1 turns the window round, as the gradient of x needs."""
    seen = ()
    for i in tl.static_range(ROWS):
        for j in tl.static_range(COLUMNS):
            down, right = SIGN * (i - TOP), SIGN * (j - LEFT)
            there = (row >= -down) & (row < height - down) & (column >= -right) & (column < width - right)
            seen += (tl.load(x + (down * width.to(tl.int64) + right) * channels, inside & there, 0.0).to(tl.float32),)
    return seen


@triton.jit
def _convolve(seen: Blocks, taps: Blocks, offset: Block) -> Block:
    total = offset[None, :]
    for tap in tl.static_range(len(taps)):
        total += taps[tap][None, :] * seen[tap]
    return total


@_kernel
def depthwise_forward(
    x: Pointer, weight: Pointer, bias: Pointer, y: Pointer, pixels: int, height: int, width: int, run: int,
    channels: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TOP: tl.constexpr, LEFT: tl.constexpr,
    BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr, BIASED: tl.constexpr, ACTIVATION: tl.constexpr, SIGN: tl.constexpr,
) -> None:  # fmt: skip
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    first, count, row, column = _start(pixels, height, width, run, BLOCK_P)
    taps, offset = _parameters(weight, bias, c, channels, ROWS * COLUMNS, BIASED)
    for done in range(0, count, BLOCK_P):
        pixel = done + tl.arange(0, BLOCK_P)[:, None]
        at, inside = first * channels + (pixel * channels + c[None, :]), (pixel < count) & (c < channels)[None, :]
        seen = _window(x + at, inside, row, column, height, width, channels, ROWS, COLUMNS, TOP, LEFT, SIGN)
        total = _convolve(seen, taps, offset)
        if ACTIVATION == "silu":
            total *= tl.sigmoid(total)
        if ACTIVATION == "leaky_relu":
            total = tl.where(total > 0.0, total, LEAK * total)
        tl.store(y + at, total, inside)
        row, column = _advance(row, column, height, width, BLOCK_P)


@_kernel
def depthwise_backward(
    x: Pointer, weight: Pointer, bias: Pointer, dy: Pointer, dsum: Pointer, dparameters: Pointer,
    pixels: int, height: int, width: int, run: int,
    channels: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TOP: tl.constexpr, LEFT: tl.constexpr,
    BLOCK_P: tl.constexpr, BLOCK_C: tl.constexpr, BIASED: tl.constexpr, ACTIVATION: tl.constexpr,
) -> None:  # fmt: skip
    """Fill ``dsum``, the gradient before the activation if there is one, and this program's row of ``dparameters``.

    A row is its share of the weight's gradient and then of the bias's, each laid out as that tensor is. The shares
    are summed across the lanes only once, at the end.
    """
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    first, count, row, column = _start(pixels, height, width, run, BLOCK_P)
    taps, offset = _parameters(weight, bias, c, channels, ROWS * COLUMNS, BIASED)
    dtaps, dbias = (), tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for _ in tl.static_range(len(taps)):
        dtaps += (tl.zeros((BLOCK_P, BLOCK_C), tl.float32),)
    for done in range(0, count, BLOCK_P):
        pixel = done + tl.arange(0, BLOCK_P)[:, None]
        at, inside = first * channels + (pixel * channels + c[None, :]), (pixel < count) & (c < channels)[None, :]
        gradient = tl.load(dy + at, inside, 0.0).to(tl.float32)
        seen = _window(x + at, inside, row, column, height, width, channels, ROWS, COLUMNS, TOP, LEFT, 1)
        if ACTIVATION != "none":
            total = _convolve(seen, taps, offset)
            if ACTIVATION == "silu":
                opened = tl.sigmoid(total)
                gradient *= opened * (1.0 + total * (1.0 - opened))
            else:
                gradient = tl.where(total > 0.0, gradient, LEAK * gradient)
            tl.store(dsum + at, gradient, inside)
        added = ()
        for tap in tl.static_range(len(taps)):
            added += (dtaps[tap] + gradient * seen[tap],)
        dtaps, dbias = added, dbias + gradient
        row, column = _advance(row, column, height, width, BLOCK_P)
    share = dparameters + tl.program_id(0).to(tl.int64) * channels * (len(taps) + 1)
    for tap in tl.static_range(len(taps)):
        tl.store(share + c * len(taps) + tap, tl.sum(dtaps[tap], 0), c < channels)
    tl.store(share + channels * len(taps) + c, tl.sum(dbias, 0), c < channels)
