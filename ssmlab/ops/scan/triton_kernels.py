"""The selective scan in Triton.

Sequences are cut into segments, and a program walks one segment serially with its channels across the lanes.
So thousands of short sequences and one very long one both become thousands of small programs. A sequence of
several segments takes two more passes first: ``summarise`` finds what each segment does to a state, and ``carry``
chains those into the state that each one starts from. The backward pass does the same for the state's gradient.

u, z, y and their gradients are dense ``(b, L, d)``. delta, B and C may be columns of one wider matrix, so each comes
with its stride from token to token. With a RANK, delta is ``(b, L, RANK)`` and the kernels project it by ``weight``.
States are ``(b, segments, N, d)``. A comes as ``(N, d)`` too, so that no tile changes its layout, and in units of
ln 2, for ``exp2``. Offsets of tokens and segments are 64-bit.
There are no atomic adds, so every result is deterministic.

A program is one warp, which would idle on each step's loads. So every loop fetches the next token before it works on
the present one. Never pass values along between loop variables that start as one value: Triton's compiler takes them
for constants, though its interpreter does not.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor
Block: TypeAlias = tl.tensor
Blocks: TypeAlias = tl.tuple

LN_2 = tl.constexpr(0.6931471805599453)
# Triton would compile anew where one of these is 1 or divides by 16, and so run a kernel that no trial had.
_STRIDED = ["delta", "B", "C", "matrix", "delta_stride", "B_stride", "C_stride", "matrix_stride"]
_kernel = triton.jit(do_not_specialize=["length", "segments", "count", "tokens", *_STRIDED])


@triton.jit
def _tile(A: Pointer, width: int, size: int, groups: int, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr) -> tuple:
    """This program's group, channels and state entries, their masks, and its rates."""
    group_width = width // groups
    blocks = (group_width + BLOCK_D - 1) // BLOCK_D
    group = tl.program_id(1) // blocks
    inner = tl.program_id(1) % blocks * BLOCK_D + tl.arange(0, BLOCK_D)
    d, n = group * group_width + inner, tl.arange(0, BLOCK_N)
    d_in, n_in = inner < group_width, n < size
    rates = tl.load(A + n[:, None] * width + d[None, :], n_in[:, None] & d_in[None, :], 0.0)
    return group, d, n, d_in, n_in, rates


@triton.jit
def _segment(index: Block, length: int, SEGMENT: tl.constexpr, REVERSE: tl.constexpr) -> tuple:
    """A segment's first token, its number of steps, and whether it ends its sequence."""
    segments = (length + SEGMENT - 1) // SEGMENT
    start = index % segments * SEGMENT
    first = index // segments * length + (length - 1 - start if REVERSE else start)
    return first, tl.minimum(length - start, SEGMENT).to(tl.int32), start + SEGMENT >= length


@triton.jit
def _read(tensor: Pointer, offsets: Block, mask: Block) -> Block:
    return tl.load(tensor + offsets, mask, 0.0).to(tl.float32)


@triton.jit
def _offset(t: Block, steps: Block, REVERSE: tl.constexpr) -> Block:
    """The tokens from a segment's first to its step ``t``, or to its nearest one if a loop fetches past an end."""
    t = tl.minimum(tl.maximum(t, 0), steps - 1)
    return -t if REVERSE else t


@triton.jit
def _fetch(first: Block, t: Block, sources: Blocks, width: tl.constexpr, RANK: tl.constexpr) -> Blocks:
    """Load token ``first + t`` of each tensor. They keep their stored types, as a conversion would wait for the load.

    ``rows`` are tensors like u. ``matrices`` are like B, and they and ``delta`` each come with their stride. The
    brackets keep 64-bit arithmetic out of the loops.
    """
    rows, matrices, delta, place = sources
    d, d_in, column, n_in = place
    values, steps = (), delta[0] + first * delta[1]
    for i in tl.static_range(len(rows)):
        values += (tl.load(rows[i] + first * width + (t * width + d), d_in, 0.0),)
    for i in tl.static_range(0, len(matrices), 2):
        values += (tl.load(matrices[i] + first * matrices[i + 1] + t * matrices[i + 1] + column, n_in, 0.0),)
    if RANK > 0:
        parts = ()
        for r in tl.static_range(RANK):
            parts += (tl.load(steps + t * delta[1] + r),)
    else:
        parts = (tl.load(steps + (t * delta[1] + d), d_in, 0.0),)
    return values, parts


@triton.jit
def _floats(values: Blocks) -> Blocks:
    converted = ()
    for i in tl.static_range(len(values)):
        converted += (values[i].to(tl.float32),)
    return converted


@triton.jit
def _projection(weight: Pointer, d: Block, d_in: Block, width: int, RANK: tl.constexpr) -> Blocks:
    """The rows of ``weight``, ``(RANK, d)``. As a tile, they would leave several lanes to work out each softplus."""
    rows = (_read(weight, d, d_in),)
    for r in tl.static_range(1, RANK):
        rows += (_read(weight + r * width, d, d_in),)
    return rows


@triton.jit
def _project(parts: Blocks, projection: Blocks, bias: Block, RANK: tl.constexpr) -> Block:
    """One token's step sizes before the softplus."""
    if RANK > 0:
        for r in tl.static_range(RANK):
            bias += parts[r].to(tl.float32) * projection[r]
    else:
        bias += parts[0].to(tl.float32)
    return bias


@triton.jit
def _step_size(raw: Block, SOFTPLUS: tl.constexpr) -> Block:
    if SOFTPLUS:  # log(1 + e) would round a small e away
        e = tl.exp(-tl.abs(raw))
        series = e * (1.0 - e * (0.5 - e * (1.0 / 3.0 - e * 0.25)))
        raw = tl.where(raw < 0.0, 0.0, raw) + tl.where(e < 0.03, series, tl.log(1.0 + e))
    return raw


@_kernel
def summarise(
    values: Pointer, delta: Pointer, A: Pointer, matrix: Pointer, z: Pointer, bias: Pointer,
    sums: Pointer, elapsed: Pointer, matrix_stride: int,
    weight: Pointer, delta_stride: int, length: int, width: tl.constexpr, size: tl.constexpr, groups: tl.constexpr,
    SEGMENT: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, RANK: tl.constexpr,
    SOFTPLUS: tl.constexpr, REVERSE: tl.constexpr, GATED: tl.constexpr, GRADIENT: tl.constexpr,
) -> None:  # fmt: skip
    """Each segment's total step size, and what its own tokens add.

    From u and B, that is the state at its end. With GRADIENT, from dy and C, it is the gradient at its start.
    """
    index = tl.program_id(0).to(tl.int64)
    group, d, n, d_in, n_in, rates = _tile(A, width, size, groups, BLOCK_N, BLOCK_D)
    first, steps, _ = _segment(index, length, SEGMENT, REVERSE)
    offset, projection = _read(bias, d, d_in), _projection(weight, d, d_in, width, RANK)
    total, time = tl.zeros((BLOCK_N, BLOCK_D), tl.float32), tl.zeros((BLOCK_D,), tl.float32)
    sources = (values, z), (matrix, matrix_stride), (delta, delta_stride), (d, d_in, group * size + n, n_in)
    ahead = _fetch(first, 0, sources, width, RANK)
    for t in range(steps):
        loaded, parts = ahead
        ahead = _fetch(first, _offset(t + 1, steps, REVERSE), sources, width, RANK)
        value, gate, column = _floats(loaded)  # the compiler drops the loads of a gate that is not used
        dt = _step_size(_project(parts, projection, offset, RANK), SOFTPLUS)
        time += dt
        if GRADIENT:
            if GATED:
                value *= gate * tl.sigmoid(gate)
            total += tl.exp2(time[None, :] * rates) * value[None, :] * column[:, None]
        else:
            total = tl.exp2(dt[None, :] * rates) * total + (dt * value)[None, :] * column[:, None]
    tl.store(sums + (index * size + n[:, None]) * width + d[None, :], total, n_in[:, None] & d_in[None, :])
    tl.store(elapsed + index * width + d, time, d_in)


@triton.jit
def _then(decay_1: Block, sum_1: Block, decay_2: Block, sum_2: Block) -> tuple:
    return decay_1 * decay_2, sum_1 * decay_2 + sum_2


@_kernel
def carry(
    sums: Pointer, elapsed: Pointer, A: Pointer, incoming: Pointer, segments: int, width: int, size: int,
    BLOCK_S: tl.constexpr, BLOCK_E: tl.constexpr, GRADIENT: tl.constexpr, GIVEN: tl.constexpr,
) -> None:  # fmt: skip
    """Fill ``incoming`` from its first segment on, or with GRADIENT from its last one back.

    What enters that segment is zero, unless it is GIVEN.
    """
    entries = size * width
    blocks = (entries + BLOCK_E - 1) // BLOCK_E
    origin = (tl.program_id(0) // blocks).to(tl.int64) * segments
    entry = tl.program_id(0) % blocks * BLOCK_E + tl.arange(0, BLOCK_E)
    inside = entry < entries
    rates = _read(A, entry, inside)
    outermost = incoming + (origin + segments - 1 if GRADIENT else origin) * entries
    if GIVEN:
        state = _read(outermost, entry, inside)
    else:
        state = tl.zeros((BLOCK_E,), tl.float32)
        tl.store(outermost + entry, state, inside)
    for start in range(0, segments - 1, BLOCK_S):
        order = start + tl.arange(0, BLOCK_S)
        source = (origin + (segments - 1 - order if GRADIENT else order))[:, None]  # loaded backwards, scanned forwards
        mask = (order < segments - 1)[:, None] & inside[None, :]
        decay = tl.exp2(_read(elapsed, source * width + (entry % width)[None, :], mask) * rates[None, :])
        decay, added = tl.associative_scan((decay, _read(sums, source * entries + entry[None, :], mask)), 0, _then)
        states = decay * state[None, :] + added
        tl.store(incoming + (source - 1 if GRADIENT else source + 1) * entries + entry[None, :], states, mask)
        state = tl.sum(tl.where((tl.arange(0, BLOCK_S) == BLOCK_S - 1)[:, None], states, 0.0), 0)


@_kernel
def scan_forward(
    u: Pointer, delta: Pointer, A: Pointer, B: Pointer, C: Pointer, D: Pointer, z: Pointer, bias: Pointer,
    states: Pointer, y: Pointer, last: Pointer, B_stride: int, C_stride: int,
    weight: Pointer, delta_stride: int, length: int, width: tl.constexpr, size: tl.constexpr, groups: tl.constexpr,
    SEGMENT: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, RANK: tl.constexpr,
    SOFTPLUS: tl.constexpr, REVERSE: tl.constexpr, GATED: tl.constexpr, CARRIED: tl.constexpr, KEEP_LAST: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    group, d, n, d_in, n_in, rates = _tile(A, width, size, groups, BLOCK_N, BLOCK_D)
    first, steps, ends = _segment(index, length, SEGMENT, REVERSE)
    offset, skip, inside = _read(bias, d, d_in), _read(D, d, d_in), n_in[:, None] & d_in[None, :]
    h, projection = tl.zeros((BLOCK_N, BLOCK_D), tl.float32), _projection(weight, d, d_in, width, RANK)
    if CARRIED:
        h = _read(states, (index * size + n[:, None]) * width + d[None, :], inside)
    sources = (u, z), (B, B_stride, C, C_stride), (delta, delta_stride), (d, d_in, group * size + n, n_in)
    ahead = _fetch(first, 0, sources, width, RANK)
    for t in range(steps):
        loaded, parts = ahead
        ahead = _fetch(first, _offset(t + 1, steps, REVERSE), sources, width, RANK)
        value, gate, b, c = _floats(loaded)
        dt = _step_size(_project(parts, projection, offset, RANK), SOFTPLUS)
        h = tl.exp2(dt[None, :] * rates) * h + (dt * value)[None, :] * b[:, None]
        out = tl.sum(h * c[:, None], 0) + skip * value
        if GATED:
            out *= gate * tl.sigmoid(gate)
        tl.store(y + first * width + ((-t if REVERSE else t) * width + d), out, d_in)
    if KEEP_LAST:  # noqa: SIM102 (one test is made when compiling, and one when running)
        if ends:
            tl.store(last + (first // length * width + d[None, :]) * size + n[:, None], h, inside)


@_kernel
def scan_backward(
    u: Pointer, delta: Pointer, A: Pointer, B: Pointer, C: Pointer, D: Pointer, z: Pointer, bias: Pointer,
    states: Pointer, dstates: Pointer, dy: Pointer, scratch: Pointer,
    du: Pointer, ddelta: Pointer, dz: Pointer, dB: Pointer, dC: Pointer, dparameters: Pointer,
    count: int, tokens: int, B_stride: int, C_stride: int,
    weight: Pointer, delta_stride: int, length: int, width: tl.constexpr, size: tl.constexpr, groups: tl.constexpr,
    SEGMENT: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, RANK: tl.constexpr, BLOCK_R: tl.constexpr,
    SOFTPLUS: tl.constexpr, REVERSE: tl.constexpr, GATED: tl.constexpr, CARRIED: tl.constexpr, SEEDED: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes every n-th of the ``count`` segments, and walks each one forwards and then backwards.

    No step's state is stored. The forward walk has the states, and gives dC and dz. The backward walk has their
    gradients, and gives dB and du. Only the gradient of a step's log decay needs both: q = dh * decayed, the state
    before the step's input is added. With ``later`` as the part of dh that comes from the steps after it,

        q[t] = q[t + 1] + dout[t] * C[t] * decayed[t] - later[t] * B[t] * dt[t] * u[t]

    and each walk has one of those products. A's gradient is their sum, weighted by the time since the segment began.
    The step size's needs the first one's sum over the state at each step, which waits in the program's ``scratch``.

    dB and dC are ``(channel blocks, tokens, N)``, as is ddelta with a RANK, and dparameters is
    ``(programs, N + 2 + RANK, d)``, for A, D, the bias and the weight. All are shares to be summed.
    """
    program, block = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    group, d, n, d_in, n_in, rates = _tile(A, width, size, groups, BLOCK_N, BLOCK_D)
    offset, skip, inside = _read(bias, d, d_in), _read(D, d, d_in), n_in[:, None] & d_in[None, :]
    r = tl.arange(0, BLOCK_R)
    projected = (r < RANK)[:, None] & d_in[None, :]
    projection, transposed = _projection(weight, d, d_in, width, RANK), _read(weight, r[:, None] * width + d, projected)
    own = scratch + (program * tl.num_programs(1) + block) * (SEGMENT * BLOCK_D) + tl.arange(0, BLOCK_D)
    sources = (u, z, dy), (B, B_stride, C, C_stride), (delta, delta_stride), (d, d_in, group * size + n, n_in)
    dA, dweight = tl.zeros((BLOCK_N, BLOCK_D), tl.float32), tl.zeros((BLOCK_R, BLOCK_D), tl.float32)
    dD, dbias = tl.zeros((BLOCK_D,), tl.float32), tl.zeros((BLOCK_D,), tl.float32)
    for turn in range((count - 1 - tl.program_id(0)) // tl.num_programs(0) + 1):
        index = program + turn * tl.num_programs(0).to(tl.int64)
        first, steps, _ends = _segment(index, length, SEGMENT, REVERSE)
        share = block * tokens + first
        h, time = tl.zeros((BLOCK_N, BLOCK_D), tl.float32), tl.zeros((BLOCK_D,), tl.float32)
        if CARRIED:
            h = _read(states, (index * size + n[:, None]) * width + d[None, :], inside)
        ahead, decayed = _fetch(first, 0, sources, width, RANK), tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
        for t in tl.range(steps, loop_unroll_factor=2):
            at = -t if REVERSE else t
            loaded, parts = ahead
            ahead = _fetch(first, _offset(t + 1, steps, REVERSE), sources, width, RANK)
            value, gate, dout, b, c = _floats(loaded)
            dt = _step_size(_project(parts, projection, offset, RANK), SOFTPLUS)
            time += dt
            decayed = tl.exp2(dt[None, :] * rates) * h
            h = decayed + (dt * value)[None, :] * b[:, None]
            if GATED:
                opened, out = tl.sigmoid(gate), tl.sum(h * c[:, None], 0) + skip * value
                tl.store(
                    dz + first * width + (at * width + d), dout * out * opened * (1.0 + gate * (1.0 - opened)), d_in
                )
                dout *= gate * opened
            tl.store(dC + share * size + (at * size + n), tl.sum(h * dout[None, :], 1), n_in)
            read = decayed * c[:, None]
            tl.store(own + t * BLOCK_D, dout * tl.sum(read * rates, 0))
            dA += read * (dout * time)[None, :]
            dD += dout * value
        later = tl.zeros((BLOCK_N, BLOCK_D), tl.float32)
        if SEEDED:
            later = _read(dstates, (index * size + n[:, None]) * width + d[None, :], inside)
        dA += later * decayed * time[None, :]  # the last step's q[t + 1] and second product, which nearly cancel
        q = tl.sum(later * decayed * rates, 0)
        tl.debug_barrier()  # another thread may read what this one wrote
        waiting = tl.load(own + (steps - 1) * BLOCK_D)
        for back in tl.range(steps, loop_unroll_factor=2):  # the last token is in ``ahead`` already
            step = steps - 1 - back
            at = -step if REVERSE else step
            loaded, parts = ahead
            q += waiting
            ahead = _fetch(first, _offset(step - 1, steps, REVERSE), sources, width, RANK)
            waiting = tl.load(own + tl.maximum(step - 1, 0) * BLOCK_D)
            value, gate, dout, b, c = _floats(loaded)
            raw = _project(parts, projection, offset, RANK)
            dt = _step_size(raw, SOFTPLUS)
            x = dt * value
            if GATED:
                dout *= gate * tl.sigmoid(gate)
            dh, later = later + dout[None, :] * c[:, None], later * b[:, None]
            tl.store(dB + share * size + (at * size + n), tl.sum(dh * x[None, :], 1), n_in)
            x = tl.where(back > 0, x, 0.0)
            q -= x * tl.sum(later * rates, 0)
            dA -= later * (x * time)[None, :]
            time -= dt
            dx = tl.sum(dh * b[:, None], 0)
            ddt = q * LN_2 + dx * value
            if SOFTPLUS:
                ddt *= tl.sigmoid(raw)
            tl.store(du + first * width + (at * width + d), dx * dt + dout * skip, d_in)
            if RANK > 0:
                tl.store(ddelta + share * RANK + (at * RANK + r), tl.sum(transposed * ddt[None, :], 1), r < RANK)
                dweight += _read(delta + first * delta_stride, at * delta_stride + r, r < RANK)[:, None] * ddt[None, :]
            else:
                tl.store(ddelta + first * width + (at * width + d), ddt, d_in)
            dbias += ddt
            later = dh * tl.exp2(dt[None, :] * rates)
        tl.debug_barrier()
    totals = dparameters + program * (size + 2 + RANK) * width + d
    tl.store(totals[None, :] + n[:, None] * width, dA, inside)
    tl.store(totals + size * width, dD, d_in)
    tl.store(totals + (size + 1) * width, dbias, d_in)
    if RANK > 0:
        tl.store(totals[None, :] + (size + 2 + r[:, None]) * width, dweight, projected)
