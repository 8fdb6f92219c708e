"""Launch the CPU scan kernels on tensors. ``ssmlab.ops.scan.operator`` gives the contract."""

import math
from typing import NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.bundles import QUARTER
from ssmlab.ops.cpu.instructions import LANES
from ssmlab.ops.cpu.launch import rows, thread_count, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.sums import add_up, zeros
from ssmlab.ops.scan.cpu_backward import Backward, scan_backward
from ssmlab.ops.scan.cpu_common import CHUNK, Scan
from ssmlab.ops.scan.cpu_forward import Forward, scan_forward
from ssmlab.ops.scan.inputs import ScanInputs, is_time_last

SEGMENT = 2048
_FEWEST_SEGMENTS, _MOST_BLOCKS = 4, 16  # of a lone sequence that is cut into segments
_BATCH_SHARES = (
    32  # of the parameters' gradients. Cut by shape alone, they give the same bits on any number of threads.
)


class Settings(NamedTuple):
    softplus: bool
    reverse: bool
    A_is_log: bool = False


class Gradients(NamedTuple):
    """The backward kernel's results. The gradients of the projected delta, B and C lie side by side in ``tokens``."""

    u: Tensor
    delta: Tensor | None  # if it is not projected
    z: Tensor | None
    tokens: Tensor  # (b, L, G, R + 2N)
    parameters: Tensor  # (shares, 2 + R + N, d): D, the bias, the projection and A


def _geometry(inputs: ScanInputs) -> tuple[int, int, int]:
    """The groups, the blocks of channels in each, and the state size."""
    groups, size = inputs.B.shape[2:]
    return groups, math.ceil(inputs.u.shape[2] / groups / LANES), size


def _like(tensor: Tensor) -> Tensor:
    return empty(*tensor.mT.shape).mT if is_time_last(tensor) else empty(*tensor.shape)


def _job(inputs: ScanInputs, settings: Settings, states: Tensor | None, scratch: Tensor, *parts: int) -> Scan:
    (batch, length, width), (groups, size) = inputs.u.shape, inputs.B.shape[2:]
    tensors = [view(x, (1,) if settings.reverse and x is not None and x.ndim > 2 else ()) for x in inputs]
    sizes = batch, length, width // groups, size, inputs.rank
    return Scan._make((*tensors, view(states), view(scratch), *sizes, settings.softplus, settings.A_is_log, *parts))


def new_summaries(batch: int, length: int, width: int, groups: int, size: int) -> Tensor | None:
    """Memory for the segments' summaries, if the scan is one that is cut: a lone, long and narrow sequence."""
    narrow = groups * math.ceil(width / groups / LANES) <= _MOST_BLOCKS
    cut = batch == 1 and size > 0 and length >= _FEWEST_SEGMENTS * SEGMENT and narrow
    return empty(1, math.ceil(length / SEGMENT), size + 1, width) if cut else None


class Band(NamedTuple):
    """Places a scan in a longer sequence, whose bands are scanned in turn."""

    summaries: Tensor  # of the whole sequence
    start: int  # a multiple of SEGMENT


def run_forward(
    inputs: ScanInputs,
    settings: Settings,
    last: Tensor | None,
    states: Tensor | None,
    total: Tensor | None = None,
    band: Band | None = None,
) -> Tensor:
    """Scan float32 inputs whose layout suits the kernel, and return y. It is added to ``total``, if one is given."""
    (batch, length, width), (groups, blocks, size), threads = inputs.u.shape, _geometry(inputs), thread_count()
    tasks = threads if batch >= 4 * threads else math.lcm(batch, threads)
    batch_parts, time_parts = min(batch, tasks), 1
    slices = min(blocks, math.ceil(tasks / batch_parts / groups))
    summaries, start = band or (new_summaries(batch, length, width, groups, size), 0)
    cut = summaries is not None
    segment = SEGMENT if cut else length + -length % CHUNK
    if cut and min(threads, length // segment) > 2 * groups * blocks:  # sharing the sequence takes two passes
        slices, time_parts = 1, min(math.ceil(length / segment), math.ceil(threads / groups))
    tasks = batch_parts * groups * slices * time_parts
    scratch = empty(tasks, math.ceil(blocks / slices), 3 + inputs.rank + 4 * size, LANES)
    y = _like(inputs.u) if total is None else total
    scan = _job(inputs, settings, states, scratch, batch_parts, slices)
    outputs = view(y, (1,) if settings.reverse else ()), view(last), view(summaries)
    job = Forward(scan, *outputs, total is not None, cut and time_parts == 1, segment, start // segment, time_parts)
    if time_parts > 1:
        scan_forward(job._replace(y=view(None), summarise=True), tasks)
    scan_forward(job, tasks)
    return y


def run_backward(
    inputs: ScanInputs,
    settings: Settings,
    states: Tensor,
    dy: Tensor,
    dlast: Tensor | None,
    total: Tensor | None = None,
) -> Gradients:
    """Return the gradients of ``run_forward``. That of z is added to ``total``, if one is given."""
    (batch, length, width), (groups, blocks, size), threads = inputs.u.shape, _geometry(inputs), thread_count()
    batch_parts, rank = min(batch, _BATCH_SHARES), inputs.rank
    # One task adds its blocks' terms in their order. So does add_up, where each block is a task of its own.
    # A lone sequence's are added in two halves, so that two threads need only a task each.
    whole = batch_parts * groups
    halves = 2 if whole == 1 and blocks % 2 == 0 else 1
    slices = halves if whole * halves % threads == 0 or whole >= 4 * threads else blocks
    tasks, columns = whole * slices, rank + 2 * size
    scratch, sums = empty(tasks, blocks // slices, 2 + columns, LANES), empty(tasks, columns, CHUNK, QUARTER)
    du, ddelta = _like(inputs.u), _like(inputs.delta) if size and not rank else None
    dz = _like(inputs.z) if inputs.z is not None and total is None else total
    dtokens, dparameters = empty(slices, batch, length, groups, columns), zeros(batch_parts, 2 + rank + size, width)
    time = (1,) if settings.reverse else ()
    job = Backward(
        _job(inputs, settings, states, scratch, batch_parts, slices),
        view(dy, time),
        view(dlast),
        view(du, time),
        view(ddelta, time),
        view(dz, time),
        view(dtokens, (2,) if settings.reverse else ()),
        view(dparameters),
        view(sums),
        total is not None,
    )
    scan_backward(job, tasks)
    shares = dtokens.flatten(1)
    if size and slices > halves > 1:
        shares = add_up(shares.unflatten(0, (halves, -1)).transpose(0, 1))
    summed = add_up(shares).view(dtokens.shape[1:]) if slices > 1 and size else dtokens[0]
    return Gradients(du, ddelta, dz, summed, dparameters)


def _suited(tensor: Tensor, reverse: bool) -> Tensor:
    """Convert to float32 with dense channels. A tensor with dense time stays so if it is scanned forwards."""
    if reverse or not is_time_last(tensor):
        return rows(tensor)
    return rows(tensor.mT).mT


def _for_kernel(inputs: ScanInputs, reverse: bool) -> ScanInputs:
    u, delta, z = _suited(inputs.u, reverse), inputs.delta, None if inputs.z is None else _suited(inputs.z, reverse)
    return inputs._replace(u=u, delta=rows(delta) if inputs.rank else _suited(delta, reverse), z=z).map(Tensor.float)


def states_shape(batch: int, length: int, width: int, state_size: int) -> tuple[int, ...]:
    return batch, (length - 1) // CHUNK, state_size, width


def forward(inputs: ScanInputs, softplus: bool, reverse: bool, last: Tensor, states: Tensor) -> Tensor:
    return run_forward(_for_kernel(inputs, reverse), Settings(softplus, reverse), last, states)


def backward(
    inputs: ScanInputs, softplus: bool, reverse: bool, states: Tensor, dy: Tensor, dlast: Tensor | None
) -> ScanInputs:
    rank, size, dlast = inputs.rank, inputs.A.shape[1], None if dlast is None else dlast.float()
    du, ddelta, dz, dtokens, shares = run_backward(
        _for_kernel(inputs, reverse), Settings(softplus, reverse), states, _suited(dy, reverse), dlast
    )
    dlow, dB, dC = (x.clone() for x in dtokens.split((rank, size, size), -1))
    dD, dbias, dweight, dA = (x.T.clone() for x in add_up(shares).split((1, 1, rank, size)))
    return ScanInputs(du, dlow.sum(2) if ddelta is None else ddelta, dA, dB, dC, dD[:, 0], dz, dweight, dbias[:, 0])
