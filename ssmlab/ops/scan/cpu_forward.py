"""The CPU scan's forward pass.

One long sequence is cut into segments, so that threads can share it. The state that a segment starts from is always
made from the summaries of those before it: what each adds to a zero state, and its total step size. One thread writes
the summaries as it goes, and many write them in a pass beforehand. Both ways give the same bits.
"""

from typing import NamedTuple

from ssmlab.ops.cpu.bundles import add_products, bundle, put, size_of, take
from ssmlab.ops.cpu.functions import AT_ONCE, exp2, sigmoid, softplus
from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import LANES, Bundle, Vectors
from ssmlab.ops.cpu.launch import Kernel, View, at, part
from ssmlab.ops.cpu.simd import as_vectors, fma, from_row, load, scatter, splat, stack_vectors, store
from ssmlab.ops.scan.cpu_common import (
    CHUNK,
    ROW,
    STATES_AT_ONCE,
    Block,
    Scan,
    channels_of,
    decays_at,
    fetch_selection,
    finish_writing,
    of_states,
    prepare_decays,
    raw_step_sizes,
    read,
    read_several,
    rows_of,
    rows_to_read,
    stage_parameters,
    write,
)

# Where each quantity of a chunk's steps starts, in one array. x is dt * u, and y is before the gate.
_DT, _X, _Y, _GATE, _DECAY = range(0, 5 * ROW, ROW)
_STEP_VECTORS = _DECAY + STATES_AT_ONCE * ROW


class Forward(NamedTuple):
    """The forward kernel's job.

    Beyond the shared scratch rows it uses N for the state, N for the segment's initial state and N + 1 for a summary.
    """

    scan: Scan
    y: View  # (b, L, d); absent in a pass that only summarises
    last: View  # (b, d, N)
    summaries: View  # (b, segments, N + 1, d)
    accumulate: bool  # add the result to what is in y, whose channels are dense
    summarise: bool
    segment: int  # steps; a multiple of CHUNK
    earlier_segments: int  # where this job goes on with a sequence that others began
    time_parts: int


@inlined
def _enter_segment(job: Forward, block: Block, own: Vectors, first: bool) -> None:
    """Set the state, from zero if this is the ``first`` segment that the task takes of its sequence."""
    size, rates, segment = job.scan.state_size, 2 + job.scan.rank, job.earlier_segments + block.start // job.segment
    for n in range(size):
        h = splat(0.0) if first else own[rates + 2 * size + n]
        for earlier in range(0 if first else segment - 1, segment if job.y.address else 0):
            elapsed = load(at(job.summaries, block.sequence, earlier, size, block.channel), block.lanes)
            added = load(at(job.summaries, block.sequence, earlier, n, block.channel), block.lanes)
            h = exp2(elapsed * own[rates + n]) * h + added
        own[rates + size + n], own[rates + 2 * size + n], own[rates + 3 * size + n] = h, h, splat(0.0)
    own[rates + 4 * size] = splat(0.0)


@inlined
def _advance(job: Forward, block: Block, own: Vectors, steps: Vectors, n: int, like: Bundle, summarise: bool) -> None:
    """Take a bundle of states, from the n-th on, through the chunk."""
    scan, decays = job.scan, from_row(steps, _DECAY)
    size, rates = scan.state_size, from_row(own, 2 + scan.rank + n)
    prepare_decays(block, steps, rates, size_of(like), decays)
    a, h, added = take(like, rates, 0, 1), take(like, rates, size, 1), take(like, rates, 3 * size, 1)
    for t in range(block.steps):
        decay, given = decays_at(t, steps, a, decays), steps[_X + t] * of_states(like, scan.B, block, t, n)
        h = fma(decay, h, given)
        if summarise:
            added = fma(decay, added, given)
        steps[_Y + t] = add_products(steps[_Y + t], h, of_states(like, scan.C, block, t, n))
    put(h, rates, size, 1)
    if summarise:
        put(added, rates, 3 * size, 1)


@inlined
def _save(tensor: View, block: Block, index: int, own: Vectors, first: int, count: int) -> None:
    for n in range(count):
        store(at(tensor, block.sequence, index, n, block.channel), own[first + n], block.lanes)


@inlined
def _start_chunk(scan: Scan, block: Block, own: Vectors, steps: Vectors, gated: bool) -> None:
    delta, values = rows_to_read(scan.delta, block, steps), rows_to_read(scan.u, block, from_row(steps, _X))
    for t in range(0, block.steps, AT_ONCE):
        dt, u = raw_step_sizes(scan, block, own, delta, t), read_several(values, t)
        if scan.softplus:
            dt = softplus(dt)[0]
        put(dt, steps, _DT + t, 1)
        put(dt * u, steps, _X + t, 1)
        put(own[0] * u, steps, _Y + t, 1)
    if gated:
        gates = rows_to_read(scan.z, block, from_row(steps, _GATE))
        for t in range(0, block.steps, AT_ONCE):
            z = read_several(gates, t)
            put(z * sigmoid(z), steps, _GATE + t, 1)


@inlined
def _chunk(job: Forward, block: Block, own: Vectors) -> None:
    scan, steps = job.scan, stack_vectors(_STEP_VECTORS)
    size, state = scan.state_size, 2 + scan.rank + scan.state_size
    _start_chunk(scan, block, own, steps, scan.z.address != 0 and job.y.address != 0)
    if block.start and scan.states.address and job.y.address:
        _save(scan.states, block, block.start // CHUNK - 1, own, state, size)

    bundled = size - size % STATES_AT_ONCE
    for n in range(0, bundled, STATES_AT_ONCE):
        if job.summarise:
            _advance(job, block, own, steps, n, bundle(STATES_AT_ONCE), True)
        else:
            _advance(job, block, own, steps, n, bundle(STATES_AT_ONCE), False)
    for n in range(bundled, size):
        _advance(job, block, own, steps, n, bundle(1), True)

    if job.summarise:
        for t in range(block.steps):
            own[state + 3 * size] += steps[_DT + t]
        if (block.start + CHUNK) % job.segment == 0:
            _save(
                job.summaries, block, job.earlier_segments + block.start // job.segment, own, state + 2 * size, size + 1
            )
    if not job.y.address:
        return
    out = rows_of(job.y, block, steps)
    for t in range(block.steps):
        y = steps[_Y + t] * steps[_GATE + t] if scan.z.address else steps[_Y + t]
        write(out, t, y + read(out, t) if job.accumulate else y)
    finish_writing(job.y, block, steps)
    if job.last.address and block.start + block.steps == scan.length:
        for n in range(size):
            scatter(at(job.last, block.sequence, block.channel, n), job.last.stride1, own[state + n], block.lanes)


@Kernel
def scan_forward(job: Forward, task: int) -> None:
    scan = job.scan
    rest, piece = divmod(task, job.time_parts)
    group, first, last = channels_of(scan, rest)
    stage_parameters(scan, task, first, last)
    begin, end = part(scan.batch, scan.batch_parts, rest % scan.batch_parts)
    earliest, latest = part((scan.length + job.segment - 1) // job.segment, job.time_parts, piece)
    for sequence in range(begin, end):
        for segment in range(earliest, latest):
            for start in range(segment * job.segment, min(scan.length, (segment + 1) * job.segment), CHUNK):
                steps = min(CHUNK, scan.length - start)
                fetch_selection(scan, Block(sequence, start, steps, group, first, LANES, steps))
                for channel in range(first, last, LANES):
                    block = Block(sequence, start, steps, group, channel, min(LANES, last - channel), steps)
                    own = as_vectors(at(scan.scratch, task, (channel - first) // LANES))
                    if start == segment * job.segment:
                        _enter_segment(job, block, own, segment == earliest)
                    _chunk(job, block, own)
