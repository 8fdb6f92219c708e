"""``local_correlation`` as a chain, on ``(b, H, W, C)``. Its twin multiplies more pairs than it keeps."""

from typing import NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import LANES, Vector
from ssmlab.ops.cpu.launch import Kernel, View, at, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.simd import lane_sums, load, offset, splat, stack_vectors, store
from ssmlab.ops.fused.chain import Misfit, Mode, Pass, require_shapes


class Correlation(NamedTuple):
    """A task is one row of one image."""

    centres: View  # (b, H, W, C)
    neighbours: View  # (b, H, W, C)
    scores: View  # (b, H, W, shifts)
    height: int
    width: int
    channels: int
    radius: int
    turned: bool  # a pair's score is stored with the neighbour, under the opposite shift


@inlined
def _features(job: Correlation, tensor: View, image: int, y: int, x: int, channel: int) -> Vector:
    return load(offset(at(tensor, image, y, x), channel), job.channels - channel)


@Kernel
def correlate(job: Correlation, task: int) -> None:
    """Write the scores: each centre's dot products with its neighbours."""
    (image, y), side, products = divmod(task, job.height), 2 * job.radius + 1, stack_vectors(LANES)
    for x in range(job.width):
        shift = 0
        for row in range(y - job.radius, y + job.radius + 1):
            for column in range(x - job.radius, x + job.radius + 1):
                total = splat(0.0)
                for c in range(0, job.channels if 0 <= row < job.height and 0 <= column < job.width else 0, LANES):
                    centre = _features(job, job.centres, image, y, x, c)
                    total += centre * _features(job, job.neighbours, image, row, column, c)
                lane, shift = shift % LANES, shift + 1
                products[lane] = total
                if lane == LANES - 1 or shift == side * side:
                    store(offset(at(job.scores, image, y, x), shift - 1 - lane), lane_sums(products), lane + 1)


@Kernel
def weigh_neighbours(job: Correlation, task: int) -> None:
    """Write the centres: the sum of each one's neighbours, weighted by the scores."""
    (image, y), side = divmod(task, job.height), 2 * job.radius + 1
    for x in range(job.width):
        for c in range(0, job.channels, LANES):
            total = splat(0.0)
            for row in range(max(0, y - job.radius), min(job.height, y + job.radius + 1)):
                in_row = splat(0.0)
                for column in range(max(0, x - job.radius), min(job.width, x + job.radius + 1)):
                    shift, middle = (row - y) * side + column - x, side * side // 2
                    if job.turned:
                        score = at(job.scores, image, row, column)[middle - shift]
                    else:
                        score = at(job.scores, image, y, x)[middle + shift]
                    in_row += score * _features(job, job.neighbours, image, row, column, c)
                total += in_row
            store(offset(at(job.centres, image, y, x), c), total, job.channels - c)


def correlation(_mode: Mode, radius: int, fixed: Tensor, moving: Tensor) -> Pass:
    if fixed.ndim != 4 or radius < 0:
        raise Misfit
    require_shapes((moving, fixed.shape))
    batch, height, width, channels = fixed.shape

    def launch(kernel: Kernel, *tensors: Tensor, turned: bool = False) -> None:
        kernel(Correlation._make((*map(view, tensors), height, width, channels, radius, turned)), batch * height)

    def backward(dscores: Tensor) -> list[Tensor]:
        dfixed, dmoving = empty(*fixed.shape), empty(*fixed.shape)
        launch(weigh_neighbours, dfixed, moving, dscores)
        launch(weigh_neighbours, dmoving, fixed, dscores, turned=True)
        return [dfixed, dmoving]

    scores = empty(batch, height, width, (2 * radius + 1) ** 2)
    launch(correlate, fixed, moving, scores)
    return scores, backward
