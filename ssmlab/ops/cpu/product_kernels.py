"""A matrix product for the narrow shapes of our layers, where a BLAS reaches a third of the processor's rate.

A block of the right matrix is copied to the stack, and tiles of the result are summed in registers. Every entry is
summed in the order of its depth, so the bits do not depend on how rows and columns are shared among tasks.
"""

from typing import NamedTuple

from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import AVX512, FAST_BFLOAT16, LANES, Floats, Vectors
from ssmlab.ops.cpu.launch import Kernel, View, at, part
from ssmlab.ops.cpu.simd import (
    fma,
    fma_pairs,
    from_row,
    load,
    offset,
    pair,
    prefetch,
    splat,
    stack_vectors,
    store,
    transpose,
)

TILE_ROWS = 6
DEPTH = 128  # of a block
_TILE_VECTORS = 4 if AVX512 else 1  # with the rows, as many sums as the registers hold
_CELLS = TILE_ROWS * _TILE_VECTORS
_BLOCK_VECTORS = 4 * DEPTH  # 32 kB
_ROW_BLOCK = 86 * TILE_ROWS
_FETCHED_AHEAD = 3 * TILE_ROWS
_fma_pairs = fma_pairs if FAST_BFLOAT16 else fma  # elsewhere it is never reached, but must compile


class Product(NamedTuple):
    left: View  # (rows, depth)
    right: View  # (depth, columns), with one stride of 1
    added: View  # (rows, columns), to be added to the product; it may be absent, or be out itself
    out: View  # (parts of the depth, rows, columns)
    rows: int
    depth: int
    columns: int
    task_rows: int
    task_depth: int
    task_columns: int


class _Block(NamedTuple):
    """The part of the right matrix that is on the stack, and where its sums come from and go."""

    first: int  # along the depth
    depth: int
    column: int
    columns: int
    vectors: int  # in a row
    added: View
    out: View


class _Region(NamedTuple):
    """A part of a matrix, as lines of floats that are dense in memory."""

    first: Floats
    stride: int
    lines: int
    floats: int


@inlined
def _region(matrix: View, row: int, rows: int, column: int, columns: int) -> _Region:
    if matrix.stride1 == 1:
        return _Region(at(matrix, row, column), matrix.stride0, rows, columns)
    return _Region(at(matrix, row, column), matrix.stride1, columns, rows)


@inlined
def _fetch(region: _Region, first: int, count: int) -> None:
    """Prefetch some lines of a region. The sums would otherwise wait on memory at the start of every block."""
    for line in range(first, min(first + count, region.lines)):
        for c in range(0, region.floats, LANES):
            prefetch(offset(region.first, line * region.stride + c))


@inlined
def _pack(right: View, block: _Block, tile: int, packed: Vectors) -> None:
    """Copy the block as ``(tiles, depth, tile)`` vectors."""
    square = stack_vectors(LANES)
    for v in range(block.vectors):
        target, lanes = from_row(packed, (v - v % tile) * block.depth + v % tile), block.columns - v * LANES
        for k in range(block.depth if right.stride1 == 1 else 0):
            target[k * tile] = load(offset(at(right, block.first + k), block.column + v * LANES), lanes)
        for k in range(0, 0 if right.stride1 == 1 else block.depth, LANES):
            for i in range(LANES):
                column = block.column + v * LANES + min(i, lanes - 1)
                square[i] = load(at(right, block.first + k, column), block.depth - k)
            transpose(square)
            for i in range(min(LANES, block.depth - k)):
                target[(k + i) * tile] = square[i]


@inlined
def _tile(
    left: View, block: _Block, packed: Vectors, row: int, last: int, first: int, vectors: int, pairs: bool
) -> None:
    """Multiply ``TILE_ROWS`` rows by a constant number of vectors. Rows past the ``last`` of them repeat that one."""
    sums, column = stack_vectors(_CELLS), block.column + first * LANES
    ragged = block.columns - (first + vectors - 1) * LANES
    added, out = offset(at(block.added, row), column), offset(at(block.out, row), column)
    for i in range(TILE_ROWS):
        for v in range(vectors):
            sums[i * vectors + v] = splat(0.0)
    if block.added.address:
        for i in range(TILE_ROWS):
            for v in range(vectors):
                place = offset(added, min(i, last) * block.added.stride0 + v * LANES)
                prefetch(offset(place, _FETCHED_AHEAD * block.added.stride0))
                sums[i * vectors + v] = load(place, LANES if v < vectors - 1 else ragged)
    for k in range(block.depth):
        for i in range(TILE_ROWS):
            factor = at(left, row, block.first + k)[min(i, last) * left.stride0]
            for v in range(vectors):
                weights, cell = packed[first * block.depth + k * vectors + v], i * vectors + v
                sums[cell] = _fma_pairs(weights, factor, sums[cell]) if pairs else fma(weights, factor, sums[cell])
    for i in range(TILE_ROWS):
        for v in range(vectors):
            place = offset(out, min(i, last) * block.out.stride0 + v * LANES)
            prefetch(offset(place, _FETCHED_AHEAD * block.out.stride0))
            store(place, sums[i * vectors + v], LANES if v < vectors - 1 else ragged)


@inlined
def _multiply_rows(
    left: View, block: _Block, coming: _Region, packed: Vectors, begin: int, end: int, vectors: int, pairs: bool
) -> None:
    """Multiply rows by the block, in tiles of a constant number of vectors. Meanwhile ``coming`` is prefetched."""
    deeper = _region(left, begin, end - begin, block.first + DEPTH, DEPTH)
    whole, fetched = end - (end - begin) % TILE_ROWS, 0
    share = max(DEPTH, coming.lines) * TILE_ROWS // (end - begin) + 1
    for start, stop in ((begin, whole), (whole, end)):
        last = min(TILE_ROWS, stop - start) - 1
        for row in range(start, stop, TILE_ROWS):
            if left.stride1 == 1:
                for k in range(block.first, block.first + block.depth, LANES):
                    for i in range(TILE_ROWS):
                        prefetch(offset(at(left, row + _FETCHED_AHEAD + i), k))
            else:  # a weight's gradient, in which it is the depth that is long
                _fetch(deeper, fetched, share)
            _fetch(coming, fetched, share)
            fetched += share
            for v in range(0, block.vectors, vectors):
                _tile(left, block, packed, row, last, v, vectors, pairs)


@inlined
def _product(job: Product, task: int, pairs: bool) -> None:
    packed = stack_vectors(_BLOCK_VECTORS)
    rest, across = divmod(task, (job.columns + job.task_columns - 1) // job.task_columns)
    share, down = divmod(rest, (job.rows + job.task_rows - 1) // job.task_rows)
    last_row, last_column = min(job.rows, (down + 1) * job.task_rows), min(job.columns, (across + 1) * job.task_columns)
    shallowest, deepest = share * job.task_depth, min(job.depth, (share + 1) * job.task_depth)
    out = View(job.out.address + 4 * share * job.out.stride0, job.out.stride1, 1, 0, 0)
    most = _BLOCK_VECTORS // min(DEPTH, job.depth)
    for row in range(down * job.task_rows, last_row, _ROW_BLOCK):
        column, end = across * job.task_columns, min(last_row, row + _ROW_BLOCK)
        while column < last_column:
            remaining = (last_column - column + LANES - 1) // LANES
            tile = min(_TILE_VECTORS, 3 if remaining in (5, 6) else remaining)
            vectors = min(most, remaining) // tile * tile
            columns = min(vectors * LANES, last_column - column)
            for first in range(shallowest, deepest, DEPTH):
                added = job.added if first == shallowest else out
                block = _Block(first, min(DEPTH, deepest - first), column, columns, vectors, added, out)
                depth, following = (
                    (first + DEPTH, column) if first + DEPTH < deepest else (shallowest, column + columns)
                )
                width = min(columns, last_column - following)
                coming = _region(job.right, depth, min(DEPTH, deepest - depth) if width else 0, following, width)
                _pack(job.right, block, tile, packed)
                if _TILE_VECTORS == 1 or tile == 1:
                    _multiply_rows(job.left, block, coming, packed, row, end, 1, pairs)
                elif tile == 2:
                    _multiply_rows(job.left, block, coming, packed, row, end, 2, pairs)
                elif tile == 3:
                    _multiply_rows(job.left, block, coming, packed, row, end, 3, pairs)
                else:
                    _multiply_rows(job.left, block, coming, packed, row, end, 4, pairs)
            column += columns


@Kernel
def product(job: Product, task: int) -> None:
    _product(job, task, False)


@Kernel
def product_of_pairs(job: Product, task: int) -> None:
    """Multiply matrices in which each float holds two bfloat16 numbers, from two places along the depth."""
    _product(job, task, True)


class Pairing(NamedTuple):
    source: View  # (rows, runs, 2, columns)
    out: View  # (rows, runs, columns)
    rows: int
    runs: int
    columns: int
    tasks: int


@Kernel
def make_pairs(job: Pairing, task: int) -> None:
    begin, end = part(job.rows, job.tasks, task)
    for row in range(begin, end):
        for run in range(job.runs):
            for c in range(0, job.columns, LANES):
                first = load(offset(at(job.source, row, run, 0), c), job.columns - c)
                second = load(offset(at(job.source, row, run, 1), c), job.columns - c)
                store(offset(at(job.out, row, run), c), pair(first, second), job.columns - c)
