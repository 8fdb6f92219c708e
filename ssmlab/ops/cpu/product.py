"""Launch the matrix product."""

from torch import Tensor

from ssmlab.ops.cpu.instructions import FAST_BFLOAT16, LANES
from ssmlab.ops.cpu.launch import View, ceil_div, thread_count, view
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.product_kernels import DEPTH, TILE_ROWS, Pairing, Product, make_pairs, product, product_of_pairs
from ssmlab.ops.cpu.sums import add_up

# A sum over rows is cut into shares by its shape alone, which gives the same bits on any number of threads.
_SHARES, _SHARE_ROWS, _SHARED_FLOATS = 16, 4 * DEPTH, 2**16
_TASK_ROWS, _TASK_COLUMNS = 128, 4 * LANES  # the fewest that are worth a task
_LEAST_PAIRED = 64  # depth and columns. Below that, rounding to bfloat16 costs what it saves.


def _launch(left: Tensor, right: Tensor, added: View, out: View, task_depth: int, pairs: bool = False) -> None:
    (count, depth), columns = left.shape, right.shape[1]
    shares = ceil_div(depth, task_depth)
    threads = ceil_div(thread_count(), shares)
    task_rows = ceil_div(count, min(threads, ceil_div(count, _TASK_ROWS)) * TILE_ROWS) * TILE_ROWS
    down = ceil_div(count, task_rows)
    task_columns = ceil_div(columns, ceil_div(threads, down) * _TASK_COLUMNS) * _TASK_COLUMNS
    job = Product(view(left), view(right), added, out, count, depth, columns, task_rows, task_depth, task_columns)
    (product_of_pairs if pairs else product)(job, shares * down * ceil_div(columns, task_columns))


def _pairs_pay(depth: int, *sides: int) -> bool:
    return FAST_BFLOAT16 and depth % (2 * LANES) == 0 and min(depth, *sides) >= _LEAST_PAIRED


def _paired(matrix: Tensor) -> Tensor:
    """``(n, depth)`` as ``(n, depth / 2)``: in each run of 32 along the depth, numbers 16 apart make a pair."""
    runs, dense_depth = matrix.unflatten(1, (-1, 2, LANES)), matrix.stride(1) == 1
    source = runs if dense_depth else runs.permute(1, 3, 2, 0)
    out = empty(*source.shape[:2], source.shape[3])
    tasks = min(len(out), thread_count())
    make_pairs(Pairing._make((view(source), view(out), *out.shape, tasks)), tasks)
    return out.flatten(1) if dense_depth else out.flatten(0, 1).T


def multiply(
    left: Tensor, right: Tensor, added: Tensor | None = None, out: Tensor | None = None, bfloat16: bool = False
) -> Tensor:
    """Return ``added + left @ right``. ``added`` is one row or a whole matrix, and may be ``out`` itself.

    Each matrix is dense along one axis. ``bfloat16`` allows the two to be rounded so, where that is quicker.
    """
    depth, columns = right.shape
    out = empty(len(left), columns) if out is None else out
    first = view(added) if added is None or added.ndim == 2 else view(added)._replace(stride0=0)
    pairs = bfloat16 and _pairs_pay(depth, columns)
    if pairs:
        left, right = _paired(left), _paired(right.T).T
    _launch(left, right, first, view(out[None]), depth, pairs)
    return out


def weight_gradient(
    dy: Tensor, x: Tensor, out: Tensor | None = None, scale: float = 1.0, bfloat16: bool = False
) -> Tensor:
    """Return ``scale * dy.T @ x``. It is tuned for many rows and a small result."""
    if pairs := bfloat16 and _pairs_pay(*dy.shape, x.shape[1]):
        dy, x = _paired(dy.T).T, _paired(x.T).T
    (count, outputs), inputs = dy.shape, x.shape[1]
    out = empty(outputs, inputs) if out is None else out
    most = min(_SHARES, ceil_div(count, _SHARE_ROWS), ceil_div(_SHARED_FLOATS, outputs * inputs))
    task_depth = ceil_div(count, most * DEPTH) * DEPTH
    direct = count <= task_depth and scale == 1
    shares = out[None] if direct else empty(ceil_div(count, task_depth), outputs, inputs)
    _launch(dy.T, x, View(), view(shares), task_depth, pairs)
    return out if direct else add_up(shares, out, scale)
