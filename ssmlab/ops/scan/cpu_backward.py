"""The CPU scan's backward pass. It walks the chunks from last to first, and recomputes each one's states."""

from typing import NamedTuple

from ssmlab.ops.cpu.bundles import (
    QUARTER,
    add_products,
    bundle,
    load_rows,
    put,
    size_of,
    spread,
    sum_of_quarters,
    sum_within_quarters,
    take,
)
from ssmlab.ops.cpu.functions import AT_ONCE, LN_2, sigmoid, silu_slope, softplus
from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import AVX512, LANES, Bundle, Vector, Vectors
from ssmlab.ops.cpu.launch import Kernel, View, at, part
from ssmlab.ops.cpu.simd import (
    as_vectors,
    copy_four,
    fma,
    from_row,
    gather,
    load,
    offset,
    prefetch,
    splat,
    stack_vectors,
    store,
)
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

# Where each quantity of a chunk's steps starts, in one array. x is dt * u, and y and dy are before the gate.
_DT, _U, _X, _Y, _DY, _DX, _DDT, _DT_SLOPE, _GATE_SLOPE, _TERMS, _DECAY = range(0, 11 * ROW, ROW)
_KEPT = _DECAY + STATES_AT_ONCE * ROW  # what each step keeps of the state before it
_STEP_VECTORS = _KEPT + STATES_AT_ONCE * ROW


class Backward(NamedTuple):
    """The backward kernel's job. Beyond the shared scratch rows it uses N, for the state's gradient."""

    scan: Scan
    dy: View  # (b, L, d)
    dlast: View  # (b, d, N)
    du: View  # (b, L, d)
    ddelta: View  # (b, L, d), if R is 0
    dz: View  # (b, L, d)
    dtokens: View  # (slices, b, L, G, R + 2N): each slice's share of the gradients of delta, B and C
    dparameters: View  # (batch_parts, 2 + R + N, d), zeroed: each part's share for D, the bias, the projection and A
    sums: View  # (tasks, R + 2N, CHUNK, QUARTER): a chunk of dtokens, in the row of each bundle's first column
    accumulate: bool  # add the gradient of z to what is in dz


@inlined
def _add_to_parameter(job: Backward, task: int, row: int, block: Block, value: Vector) -> None:
    place = at(job.dparameters, task % job.scan.batch_parts, row, block.channel)
    store(place, load(place, block.lanes) + value, block.lanes)


@inlined
def _add_terms(job: Backward, task: int, block: Block, steps: Vectors, column: int) -> None:
    """Finish summing a bundle of columns over the block's channels. The chunk's terms are summed within quarters."""
    sums = as_vectors(at(job.sums, task, column))
    for t in range(0, block.steps, QUARTER):
        sums[t // QUARTER] += sum_of_quarters(take(bundle(QUARTER), steps, _TERMS + t, 1))


@inlined
def _retrace(job: Backward, task: int, block: Block, own: Vectors, steps: Vectors, n: int, like: Bundle) -> None:
    """Take a bundle of states, from the n-th on, through the chunk, and their gradients back."""
    scan, decays = job.scan, from_row(steps, _DECAY)
    size, rates = scan.state_size, from_row(own, 2 + scan.rank + n)
    prepare_decays(block, steps, rates, size_of(like), decays)
    a, h = take(like, rates, 0, 1), like
    if block.start:
        saved = at(scan.states, block.sequence, block.start // CHUNK - 1, n, block.channel)
        h = load_rows(like, saved, scan.states.stride2, STATES_AT_ONCE, block.lanes)
    for t in range(block.steps):
        decay = decays_at(t, steps, a, decays)
        kept = decay * h
        h = fma(steps[_X + t], of_states(like, scan.B, block, t, n), kept)
        if AVX512:
            put(decay, decays, t, ROW)
        put(kept, steps, _KEPT + t, ROW)
        steps[_Y + t] = add_products(steps[_Y + t], h, of_states(like, scan.C, block, t, n))
        steps[_TERMS + t] = sum_within_quarters(h * steps[_DY + t])
    _add_terms(job, task, block, steps, scan.rank + size + n)

    dh, da = take(like, rates, size, 1), like
    for t in range(block.steps - 1, -1, -1):
        total = fma(steps[_DY + t], of_states(like, scan.C, block, t, n), dh)
        dh, dexponent = total * take(like, decays, t, ROW), total * take(like, steps, _KEPT + t, ROW)
        steps[_DX + t] = add_products(steps[_DX + t], total, of_states(like, scan.B, block, t, n))
        steps[_DDT + t], da = add_products(steps[_DDT + t], dexponent, a), fma(dexponent, steps[_DT + t], da)
        steps[_TERMS + t] = sum_within_quarters(total * steps[_X + t])
    _add_terms(job, task, block, steps, scan.rank + n)
    put(dh, rates, size, 1)
    put(da * a * LN_2 if scan.A_is_log else da, decays, 0, 1)
    for i in range(size_of(like)):
        _add_to_parameter(job, task, 2 + scan.rank + n + i, block, decays[i])
        prefetch(at(scan.states, block.sequence, (block.start + block.ahead) // CHUNK - 1, n + i, block.channel))


@inlined
def _project_back(job: Backward, task: int, block: Block, own: Vectors, steps: Vectors, r: int, like: Bundle) -> None:
    """The gradients of a bundle of the step-size projection's inputs, from the r-th on, and of their weights."""
    weights, dweights = take(like, own, 2 + r, 1), like
    for t in range(block.steps):
        low = offset(at(job.scan.delta, block.sequence, block.start + t), r)
        dweights = fma(steps[_DDT + t], spread(like, low, 1, STATES_AT_ONCE), dweights)
        steps[_TERMS + t] = sum_within_quarters(steps[_DDT + t] * weights)
    _add_terms(job, task, block, steps, r)
    put(dweights, steps, _DECAY, 1)
    for i in range(size_of(like)):
        _add_to_parameter(job, task, 2 + r + i, block, steps[_DECAY + i])


@inlined
def _start_chunk(job: Backward, block: Block, own: Vectors, steps: Vectors) -> None:
    scan, zeros = job.scan, bundle(AT_ONCE)
    delta, values = rows_to_read(scan.delta, block, steps), rows_to_read(scan.u, block, from_row(steps, _U))
    for t in range(0, block.steps, AT_ONCE):
        dt, u = raw_step_sizes(scan, block, own, delta, t), read_several(values, t)
        if scan.softplus:
            dt, slope = softplus(dt)
            put(slope, steps, _DT_SLOPE + t, 1)
        put(dt, steps, _DT + t, 1)
        put(u, steps, _U + t, 1)
        put(dt * u, steps, _X + t, 1)
        put(own[0] * u, steps, _Y + t, 1)
    gates = rows_to_read(scan.z, block, from_row(steps, _GATE_SLOPE))
    gradients = rows_to_read(job.dy, block, from_row(steps, _DY))
    for t in range(0, block.steps, AT_ONCE):
        dy = read_several(gradients, t)
        if scan.z.address:
            z = read_several(gates, t)
            opened = sigmoid(z)
            put(dy * silu_slope(z, opened), steps, _GATE_SLOPE + t, 1)
            dy *= z * opened
        put(dy, steps, _DY + t, 1)
        put(zeros, steps, _DX + t, 1)
        put(zeros, steps, _DDT + t, 1)
    if block.start + block.steps == scan.length:
        lanes = block.lanes if job.dlast.address else 0
        for n in range(scan.state_size):
            dlast = at(job.dlast, block.sequence, block.channel, n)
            own[2 + scan.rank + scan.state_size + n] = gather(dlast, job.dlast.stride1, lanes)


@inlined
def _finish_chunk(job: Backward, task: int, block: Block, own: Vectors, steps: Vectors) -> None:
    scan, dD, dbias = job.scan, splat(0.0), splat(0.0)
    for_du, for_ddelta, for_dz = from_row(steps, _U), from_row(steps, _X), from_row(steps, _Y)
    du, ddelta, gates = (
        rows_of(job.du, block, for_du),
        rows_of(job.ddelta, block, for_ddelta),
        rows_of(job.dz, block, for_dz),
    )
    for t in range(block.steps):
        u = steps[_U + t]
        write(du, t, steps[_DX + t] * steps[_DT + t] + steps[_DY + t] * own[0])
        ddt = steps[_DDT + t] * LN_2 + steps[_DX + t] * u
        if scan.softplus:
            ddt *= steps[_DT_SLOPE + t]
        steps[_DDT + t], dD, dbias = ddt, dD + steps[_DY + t] * u, dbias + ddt
        if job.ddelta.address:
            write(ddelta, t, ddt)
        if scan.z.address:
            dz = steps[_GATE_SLOPE + t] * steps[_Y + t]
            write(gates, t, dz + read(gates, t) if job.accumulate else dz)
    finish_writing(job.du, block, for_du)
    finish_writing(job.ddelta, block, for_ddelta)
    finish_writing(job.dz, block, for_dz)
    _add_to_parameter(job, task, 0, block, dD)
    _add_to_parameter(job, task, 1, block, dbias)


@inlined
def _chunk(job: Backward, task: int, block: Block, own: Vectors) -> None:
    size, rank, steps = job.scan.state_size, job.scan.rank, stack_vectors(_STEP_VECTORS)
    _start_chunk(job, block, own, steps)
    for n in range(0, size - size % STATES_AT_ONCE, STATES_AT_ONCE):
        _retrace(job, task, block, own, steps, n, bundle(STATES_AT_ONCE))
    for n in range(size - size % STATES_AT_ONCE, size):
        _retrace(job, task, block, own, steps, n, bundle(1))
    _finish_chunk(job, task, block, own, steps)
    for r in range(0, rank - rank % STATES_AT_ONCE, STATES_AT_ONCE):
        _project_back(job, task, block, own, steps, r, bundle(STATES_AT_ONCE))
    for r in range(rank - rank % STATES_AT_ONCE, rank):
        _project_back(job, task, block, own, steps, r, bundle(1))


@inlined
def _write_sums(job: Backward, task: int, block: Block) -> None:
    """Write out the chunk's sums, and zero them for the next."""
    rank, size, piece = job.scan.rank, job.scan.state_size, task // job.scan.batch_parts % job.scan.slices
    first, stride, column = at(job.dtokens, piece, block.sequence, block.start, block.group), job.dtokens.stride2, 0
    for end in (rank, rank + size, rank + 2 * size):
        while column < end:
            sums, bundled = at(job.sums, task, column), end - column >= STATES_AT_ONCE
            for t in range(block.steps):
                if bundled:
                    copy_four(offset(first, t * stride + column), offset(sums, t * QUARTER))
                else:
                    first[t * stride + column] = sums[t * QUARTER]
            for i in range(CHUNK // QUARTER):
                as_vectors(sums)[i] = splat(0.0)
            column += STATES_AT_ONCE if bundled else 1


@Kernel
def scan_backward(job: Backward, task: int) -> None:
    scan = job.scan
    group, first, last = channels_of(scan, task)
    stage_parameters(scan, task, first, last)
    for i in range((scan.rank + 2 * scan.state_size) * CHUNK // QUARTER):
        as_vectors(at(job.sums, task))[i] = splat(0.0)
    final = (scan.length - 1) // CHUNK * CHUNK
    begin, end = part(scan.batch, scan.batch_parts, task % scan.batch_parts)
    for sequence in range(begin, end):
        for start in range(final, -1, -CHUNK):
            steps, ahead = min(CHUNK, scan.length - start), -CHUNK if start else scan.length + final
            whole = Block(sequence, start, steps, group, first, LANES, ahead)
            fetch_selection(scan, whole)
            for channel in range(first, last, LANES):
                block = Block(sequence, start, steps, group, channel, min(LANES, last - channel), ahead)
                _chunk(job, task, block, as_vectors(at(scan.scratch, task, (channel - first) // LANES)))
            _write_sums(job, task, whole)
