"""What the CPU scan's two passes share. Each does the step size, the recurrence, the skip and the gate at once.

Lanes run across channels and time is the serial loop. Time is cut into chunks whose working set fits
the first-level cache. The forward pass keeps only the state between chunks, and the backward pass
recomputes one chunk at a time from it. A reversed scan is the same code on views with negative strides.

A task owns some sequences and a slice of one group's channels, so no two tasks write to one place.
"""

from typing import NamedTuple

from numba import int64

from ssmlab.ops.cpu.bundles import bundle, load_rows, put, spread, take
from ssmlab.ops.cpu.functions import AT_ONCE, LOG2_E, MODERATE, exp2, exp2_moderate
from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import AVX512, LANES, Bundle, Floats, Vector, Vectors
from ssmlab.ops.cpu.launch import View, at, part
from ssmlab.ops.cpu.simd import (
    all_less,
    as_floats,
    as_vectors,
    fma,
    from_row,
    gather,
    if_less,
    load,
    offset,
    prefetch,
    splat,
    store,
    transpose,
)

CHUNK = 32
ROW = CHUNK + 1  # vectors from one quantity of a chunk's steps to the next. With a power of two, they would collide.
STATES_AT_ONCE = 4  # to share the loads and to keep the arithmetic units fed. Those left over go one by one.


class Scan(NamedTuple):
    """The part of a job that both passes read. R is the rank of the step-size projection, 0 if there is none.

    With a state size of 0 there is no recurrence, and only u, D and z are read.
    """

    u: View  # (b, L, d)
    delta: View  # (b, L, R or d)
    A: View  # (d, N)
    B: View  # (b, L, G, N)
    C: View  # (b, L, G, N)
    D: View  # (d,)
    z: View  # (b, L, d)
    delta_weight: View  # (d, R)
    delta_bias: View  # (d,)
    states: View  # (b, chunks - 1, N, d): the state that each later chunk starts from
    scratch: View  # (tasks, blocks of a slice, rows, LANES): D, the bias, R of the projection, N of A, the pass's own
    batch: int
    length: int
    group_width: int
    state_size: int
    rank: int
    softplus: bool
    A_is_log: bool  # the tensor holds log(-A), and so gets its gradient
    batch_parts: int
    slices: int  # in each group


class Block(NamedTuple):
    """Up to LANES channels of one chunk of one sequence."""

    sequence: int
    start: int
    steps: int
    group: int
    channel: int
    lanes: int
    ahead: int  # steps to the chunk that comes next, which is prefetched


@inlined
def channels_of(scan: Scan, task: int) -> tuple[int, int, int]:
    """The task's group, and the bounds of its channels."""
    group, piece = divmod(task // scan.batch_parts, scan.slices)
    first, last = part((scan.group_width + LANES - 1) // LANES, scan.slices, piece)
    origin = group * scan.group_width
    return group, origin + first * LANES, origin + min(last * LANES, scan.group_width)


@inlined
def stage_parameters(scan: Scan, task: int, first: int, last: int) -> None:
    for channel in range(first, last, LANES):
        own, lanes = as_vectors(at(scan.scratch, task, (channel - first) // LANES)), min(LANES, last - channel)
        own[0] = gather(at(scan.D, channel), scan.D.stride0, lanes if scan.D.address else 0)
        bias = scan.delta_bias
        own[1] = gather(at(bias, channel), bias.stride0, lanes if bias.address else 0)
        for r in range(scan.rank):
            own[2 + r] = gather(at(scan.delta_weight, channel, r), scan.delta_weight.stride0, lanes)
        for n in range(scan.state_size):
            a = gather(at(scan.A, channel, n), scan.A.stride0, lanes) * LOG2_E
            own[2 + scan.rank + n] = exp2(a) * -LOG2_E if scan.A_is_log else a


class Rows(NamedTuple):
    """A block's part of a ``(b, L, d)`` tensor, a step to a row."""

    first: Floats
    stride: int
    lanes: int
    steps: int
    ahead: int


@inlined
def read(rows: Rows, t: int) -> Vector:
    prefetch(offset(rows.first, (t + rows.ahead) * rows.stride))
    return load(offset(rows.first, t * rows.stride), rows.lanes)


@inlined
def read_several(rows: Rows, t: int) -> Bundle:
    """``AT_ONCE`` rows. Those past the end of the block repeat the first."""
    for i in range(AT_ONCE):
        prefetch(offset(rows.first, (t + i + rows.ahead) * rows.stride))
    return load_rows(bundle(AT_ONCE), offset(rows.first, t * rows.stride), rows.stride, rows.steps - t, rows.lanes)


@inlined
def write(rows: Rows, t: int, value: Vector) -> None:
    prefetch(offset(rows.first, (t + rows.ahead) * rows.stride))
    store(offset(rows.first, t * rows.stride), value, rows.lanes)


@inlined
def _time_last(tensor: View) -> bool:
    return tensor.stride2 > 1 and tensor.stride1 == 1


@inlined
def rows_of(tensor: View, block: Block, staging: Vectors) -> Rows:
    """Return a block's rows in the tensor's own memory, or in ``staging`` if time is the tensor's dense axis."""
    if _time_last(tensor):
        return Rows(as_floats(staging), int64(LANES), block.lanes, block.steps, int64(0))
    first = offset(at(tensor, block.sequence, block.start), block.channel)
    return Rows(first, tensor.stride1, block.lanes, block.steps, block.ahead)


@inlined
def rows_to_read(tensor: View, block: Block, staging: Vectors) -> Rows:
    for t in range(0, block.steps if _time_last(tensor) else 0, LANES):
        square = from_row(staging, t)
        for lane in range(block.lanes):
            place = at(tensor, block.sequence, block.start + t, block.channel + lane)
            prefetch(offset(place, block.ahead))
            square[lane] = load(place, block.steps - t)
        transpose(square)
    return rows_of(tensor, block, staging)


@inlined
def finish_writing(tensor: View, block: Block, staging: Vectors) -> None:
    for t in range(0, block.steps if _time_last(tensor) else 0, LANES):
        square = from_row(staging, t)
        transpose(square)
        for lane in range(block.lanes):
            place = at(tensor, block.sequence, block.start + t, block.channel + lane)
            prefetch(offset(place, block.ahead))
            store(place, square[lane], block.steps - t)


@inlined
def raw_step_sizes(scan: Scan, block: Block, own: Vectors, delta: Rows, t: int) -> Bundle:
    """``AT_ONCE`` step sizes before the softplus. ``delta`` is read only where the step sizes are not projected."""
    raw = bundle(AT_ONCE) + own[1]
    if scan.rank == 0 and scan.state_size:
        raw += read_several(delta, t)
    low = at(scan.delta, block.sequence, block.start + t)
    for r in range(scan.rank):
        raw = fma(own[2 + r], spread(raw, offset(low, r), scan.delta.stride1, block.steps - t), raw)
    return raw


@inlined
def of_states(like: Bundle, tensor: View, block: Block, t: int, n: int) -> Bundle:
    """B or C at a step, for the states from the n-th on."""
    return spread(like, at(tensor, block.sequence, block.start + t, block.group, n), tensor.stride3, STATES_AT_ONCE)


@inlined
def prepare_decays(block: Block, dt: Vectors, rates: Vectors, count: int, decays: Vectors) -> None:
    """Without AVX-512, write a ``ROW`` of decays for each of ``count`` states, as the recurrence has no room for it."""
    if AVX512:
        return
    largest = splat(0.0)
    for t in range(block.steps):
        square = dt[t] * dt[t]
        largest = if_less(largest, square, square, largest)
    for i in range(count):
        moderate = all_less(largest * rates[i] * rates[i], MODERATE * MODERATE)
        for t in range(0, block.steps, AT_ONCE):
            exponents = take(bundle(AT_ONCE), dt, t, 1) * rates[i]
            put(exp2_moderate(exponents) if moderate else exp2(exponents), decays, i * ROW + t, 1)


@inlined
def decays_at(t: int, dt: Vectors, rates: Bundle, decays: Vectors) -> Bundle:
    return exp2(dt[t] * rates) if AVX512 else take(rates, decays, t, ROW)


@inlined
def fetch_selection(scan: Scan, block: Block) -> None:
    """Prefetch B and C, which all of a task's blocks share, for the next chunk."""
    for t in range(block.start + block.ahead, block.start + block.ahead + CHUNK):
        prefetch(at(scan.B, block.sequence, t, block.group))
        prefetch(at(scan.C, block.sequence, t, block.group, scan.state_size - 1))
