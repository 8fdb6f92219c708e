"""Depthwise convolution with its bias and activation in one pass, on channel-last memory.

One kernel serves the 3x3 convolutions, Mamba's causal convolution (one row high) and the gradient of the
input, which is the same convolution with the window turned round. It is compiled for each size of window,
so that the weights and the sums stay in registers while the window slides along a row.
"""

from typing import NamedTuple

from numba import uint64

from ssmlab.ops.conv.reference import MAX_TAPS
from ssmlab.ops.cpu.functions import sigmoid, silu_slope
from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import LANES, Floats, Vector, Vectors
from ssmlab.ops.cpu.launch import Kernel, View, at, part
from ssmlab.ops.cpu.simd import fma, from_row, if_less, load, offset, prefetch, splat, stack_vectors, store

_SILU, _LEAKY_RELU = 1, 2
ACTIVATIONS = {"none": 0, "silu": _SILU, "leaky_relu": _LEAKY_RELU}
_LEAK = 0.01
_RUN = 64  # pixels
_RUN_VECTORS = _RUN + 2 * MAX_TAPS


class Convolution(NamedTuple):
    x: View  # (b, H, W, C)
    weight: View  # (rows, columns, C)
    bias: View  # (C,)
    out: View  # (b, H, W, C): the result, or in the backward pass the gradient before the activation
    dy: View  # (b, H, W, C)
    added: View  # (b, H, W, C): what is added to the result, after the activation. It may be out itself.
    dparameters: View  # (tasks, rows * columns + 1, C), zeroed: each task's share for the weights, then the bias
    batch: int
    height: int
    width: int
    channels: int
    top: int
    left: int
    activation: int
    tasks: int


class _Run(NamedTuple):
    """Up to LANES channels of some neighbouring pixels in one row."""

    image: int
    y: int
    start: int
    stop: int
    channel: int
    lanes: int
    rows: int  # of the window
    columns: int


@inlined
def _pixel(tensor: View, run: _Run, y: int, x: int) -> Floats:
    return offset(at(tensor, run.image, y, x), run.channel)


@inlined
def _load_column(job: Convolution, run: _Run, k: int, column: Vectors) -> None:
    """Load the k-th column of pixels that the run's windows cover, with zeros outside the image."""
    x, top = run.start - job.left + k, run.y - job.top
    for i in range(run.rows):
        lanes = run.lanes if 0 <= top + i < job.height else 0
        column[i] = load(_pixel(job.x, run, top + i, x), lanes) if uint64(x) < uint64(job.width) else splat(0.0)
    prefetch(_pixel(job.x, run, top + run.rows - 1, x + run.stop - run.start))


@inlined
def _load_weights(job: Convolution, run: _Run, weights: Vectors, sums: Vectors) -> Vector:
    """Start the sums too, and return the bias."""
    for j in range(run.columns):
        sums[j] = splat(0.0)
        for i in range(run.rows):
            weights[i * run.columns + j] = load(offset(at(job.weight, i, j), run.channel), run.lanes)
    return load(at(job.bias, run.channel), run.lanes) if job.bias.address else splat(0.0)


@inlined
def _slide(job: Convolution, run: _Run, k: int, weights: Vectors, bias: Vector, sums: Vectors) -> Vector:
    """Add the k-th column to the sums of the pixels that see it, and return the sum that this completes."""
    column = stack_vectors(MAX_TAPS)
    _load_column(job, run, k, column)
    for j in range(run.columns - 1, -1, -1):  # sums[j] belongs to the pixel whose j-th column this is
        total = sums[j - 1] if j else bias
        for i in range(run.rows):
            total = fma(weights[i * run.columns + j], column[i], total)
        sums[j] = total
    return sums[run.columns - 1]


@inlined
def _add_to_share(job: Convolution, task: int, run: _Run, row: int, value: Vector) -> None:
    share = at(job.dparameters, task, row, run.channel)
    store(share, load(share, run.lanes) + value, run.lanes)


@inlined
def _add_weight_gradients(job: Convolution, task: int, run: _Run, gradients: Vectors) -> None:
    totals, column = stack_vectors(MAX_TAPS), stack_vectors(MAX_TAPS)
    for j in range(run.columns):
        gradients[-1 - j], gradients[run.stop - run.start + j] = splat(0.0), splat(0.0)
        for i in range(run.rows):
            totals[i * run.columns + j] = splat(0.0)
    for k in range(run.stop - run.start + run.columns - 1):
        _load_column(job, run, k, column)
        for j in range(run.columns):
            for i in range(run.rows):
                totals[i * run.columns + j] = fma(gradients[k - j], column[i], totals[i * run.columns + j])
    for tap in range(run.rows * run.columns):
        _add_to_share(job, task, run, tap, totals[tap])


@inlined
def _fetched(tensor: View, run: _Run, x: int) -> Floats:
    """The place of the run's x-th pixel. That of the next run is prefetched."""
    place = _pixel(tensor, run, run.y, run.start + x)
    prefetch(offset(place, (run.stop - run.start) * tensor.stride2))
    return place


@inlined
def _forward_run(job: Convolution, run: _Run) -> None:
    weights, sums = stack_vectors(MAX_TAPS), stack_vectors(MAX_TAPS)
    bias = _load_weights(job, run, weights, sums)
    for k in range(run.columns - 1):
        _slide(job, run, k, weights, bias, sums)
    for x in range(run.stop - run.start):
        value = _slide(job, run, x + run.columns - 1, weights, bias, sums)
        if job.activation == _SILU:
            value *= sigmoid(value)
        elif job.activation == _LEAKY_RELU:
            value = if_less(0.0, value, value, value * _LEAK)
        if job.added.address:
            value += load(_fetched(job.added, run, x), run.lanes)
        store(_fetched(job.out, run, x), value, run.lanes)


@inlined
def _backward_run(job: Convolution, task: int, run: _Run) -> None:
    weights, sums = stack_vectors(MAX_TAPS), stack_vectors(MAX_TAPS)
    gradients, dbias = from_row(stack_vectors(_RUN_VECTORS), run.columns), splat(0.0)
    bias = _load_weights(job, run, weights, sums)
    for k in range(run.columns - 1):
        _slide(job, run, k, weights, bias, sums)
    for x in range(run.stop - run.start):
        dy = load(_fetched(job.dy, run, x), run.lanes)
        if job.activation:
            value = _slide(job, run, x + run.columns - 1, weights, bias, sums)
            dy *= silu_slope(value, sigmoid(value)) if job.activation == _SILU else if_less(0.0, value, 1.0, _LEAK)
            store(_fetched(job.out, run, x), dy, run.lanes)
        gradients[x], dbias = dy, dbias + dy
    _add_to_share(job, task, run, run.rows * run.columns, dbias)
    _add_weight_gradients(job, task, run, gradients)


@inlined
def _pixels_of(job: Convolution, task: int) -> tuple[int, int]:
    """The bounds of a task's pixels, which are counted through all the images in raster order."""
    return part(job.batch * job.height * job.width, job.tasks, task)


@inlined
def _run_from(job: Convolution, pixel: int, end: int) -> tuple[int, int, int, int]:
    line, start = divmod(pixel, job.width)
    image, y = divmod(line, job.height)
    return image, y, start, min(job.width, start + min(_RUN, end - pixel))


@Kernel
def depthwise_forward(job: Convolution, task: int, rows: int, columns: int) -> None:
    pixel, end = _pixels_of(job, task)
    while pixel < end:
        image, y, start, stop = _run_from(job, pixel, end)
        for channel in range(0, job.channels, LANES):
            _forward_run(job, _Run(image, y, start, stop, channel, job.channels - channel, rows, columns))
        pixel += stop - start


@Kernel
def depthwise_backward(job: Convolution, task: int, rows: int, columns: int) -> None:
    pixel, end = _pixels_of(job, task)
    while pixel < end:
        image, y, start, stop = _run_from(job, pixel, end)
        for channel in range(0, job.channels, LANES):
            _backward_run(job, task, _Run(image, y, start, stop, channel, job.channels - channel, rows, columns))
        pixel += stop - start
