"""The Mamba layer as a chain. Inference takes short sequences a few at a time, and a long one in bands."""

from typing import Any

from torch import Tensor

from ssmlab.ops.conv import cpu as conv
from ssmlab.ops.cpu.launch import thread_count
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.product import multiply, weight_gradient
from ssmlab.ops.cpu.sums import add_up
from ssmlab.ops.cpu.tiles import in_tiles
from ssmlab.ops.fused import chain
from ssmlab.ops.fused.chain import Direction, Misfit, Mode, Pass, require_shapes, split_directions
from ssmlab.ops.scan import cpu as scan
from ssmlab.ops.scan.inputs import ScanInputs

_MOST_BANDS = 64  # each is recorded on its own


def _one_way(
    mode: Mode, x: Tensor, z: Tensor, weights: Direction, reverse: bool, total: Tensor | None, band: scan.Band | None
) -> Pass:
    """The convolution and the gated scan. The result is added to ``total``, and so are the gradients to theirs.

    In a band, x starts with the few earlier tokens that the convolution sees.
    """
    (batch, length, width), recurrent = z.shape, weights.x_weight is not None
    window = conv.Filter(weights.conv_weight, weights.conv_bias, 0, weights.conv_weight.shape[2] - 1, "silu", reverse)
    u = conv.convolve(x[:, None], window)[:, 0, -length:]
    rank, size = (weights.dt_weight.shape[1], weights.A_log.shape[1]) if recurrent else (0, 0)
    projected = multiply(u.flatten(0, 1), weights.x_weight.T) if recurrent else empty(batch * length, 0)
    delta, B, C = projected.view(batch, length, 1, rank + 2 * size).split((rank, size, size), 3)
    inputs = ScanInputs(u, delta[:, :, 0], weights.A_log, B, C, weights.D, z, weights.dt_weight, weights.dt_bias)
    settings = scan.Settings(softplus=recurrent, reverse=reverse, A_is_log=True)
    states: Any = empty(*scan.states_shape(batch, length, width, size)) if mode.training else None

    def backward(dy: Tensor, dx: Tensor | None, dz: Tensor | None) -> list[Any]:
        du, _, dz, dprojected, shares = scan.run_backward(inputs, settings, states, dy, None, dz)
        selection: list[Any] = [None] * 4
        if recurrent:
            dprojected, ddt_weight, dA_log = dprojected.flatten(0, 2), empty(width, rank), empty(width, size)
            multiply(dprojected, weights.x_weight, du.flatten(0, 1), du.flatten(0, 1))
            add_up(shares[:, 2 : 2 + rank], ddt_weight.T)
            add_up(shares[:, 2 + rank :], dA_log.T)
            selection = [weight_gradient(dprojected, u.flatten(0, 1)), ddt_weight, add_up(shares[:, 1]), dA_log]
        dx, *dwindow = conv.gradients(x[:, None], window, du[:, None], dx)
        return [dx, dz, *dwindow, add_up(shares[:, 0]), *selection]

    return scan.run_forward(inputs, settings, None, states, total, band), backward


def _layer(
    mode: Mode,
    weights: list[Any],
    tokens: Tensor,
    result: Tensor,
    added: Tensor | None = None,
    band: scan.Band | None = None,
) -> Any:
    """Fill ``result``, and return the backward pass."""
    (in_weight, out_weight, *directions), flat, rounded = weights, tokens.flatten(0, 1), mode.bfloat16
    halves, share = in_weight.chunk(2), 1 / len(directions)
    x, z = (multiply(flat, half.T, bfloat16=rounded).unflatten(0, tokens.shape[:2]) for half in halves)
    z = z[:, -result.shape[1] :]
    y: Any = None
    ways_back = []
    for i, direction in enumerate(directions):
        y, way_back = _one_way(mode, x, z, direction, i > 0, y, band)
        ways_back.append(way_back)
    mean_weight = out_weight if share == 1 else add_up(out_weight[None], scale=share)  # y is the directions' sum
    residual = None if added is None else added.flatten(0, 1)
    multiply(y.flatten(0, 1), mean_weight.T, residual, result.flatten(0, 1), rounded)

    def backward(dresult: Tensor) -> list[Any]:
        dresult = dresult.flatten(0, 1)
        din_weight = empty(*in_weight.shape)
        dout_weight = weight_gradient(dresult, y.flatten(0, 1), scale=share, bfloat16=rounded)
        dy = multiply(dresult, mean_weight, bfloat16=rounded).view(y.shape)
        dx: Any = None
        dz: Any = None
        gradients = []
        for way_back in ways_back:
            dx, dz, *own = way_back(dy, dx, dz)
            gradients += own
        dtokens: Any = None
        for dhalf, half, dweight in zip((dx.flatten(0, 2), dz.flatten(0, 1)), halves, din_weight.chunk(2)):
            weight_gradient(dhalf, flat, dweight, bfloat16=rounded)
            dtokens = multiply(dhalf, half, dtokens, dtokens, rounded)
        return [dtokens.view(tokens.shape), din_weight, dout_weight, *gradients]

    return backward


def _in_bands(mode: Mode, weights: list[Any], summaries: Tensor, tokens: Tensor, *outputs: Tensor) -> None:
    """Run one long sequence a band of steps at a time, so that no intermediate tensor has its whole length."""
    length, seen = tokens.shape[1], weights[2].conv_weight.shape[2] - 1
    steps = scan.SEGMENT * max(2, thread_count(), length // scan.SEGMENT // _MOST_BANDS)
    for start in range(0, length, steps):
        source, targets = (
            tokens[:, max(0, start - seen) : start + steps],
            (x[:, start : start + steps] for x in outputs),
        )
        _layer(mode, weights, source, *targets, band=scan.Band(summaries, start))  # type: ignore[misc, arg-type]


def mamba(
    mode: Mode, tokens: Tensor, in_weight: Tensor, out_weight: Tensor, *rest: Any, added: Tensor | None = None
) -> Pass:
    """The layer on ``(b, L, M)``, plus ``added``. A second direction scans in reverse, and the two are averaged."""
    if tokens.ndim != 3:
        raise Misfit
    (batch, length, features), width = tokens.shape, out_weight.shape[-1]
    require_shapes((in_weight, (2 * width, features)), (out_weight, (features, width)))
    directions = split_directions(rest)
    for direction in directions:
        direction.check(width)
    weights, result = [in_weight, out_weight, *directions], empty(*tokens.shape)
    tensors = (tokens, result) if added is None else (tokens, result, added)
    if mode.training:
        return result, _layer(mode, weights, *tensors)
    if len(directions) == 1 and directions[0].A_log is not None:
        summaries = scan.new_summaries(batch, length, width, 1, directions[0].A_log.shape[1])
        if summaries is not None:
            _in_bands(mode, weights, summaries, *tensors)
            return result, list
    tile = chain.TILE_FLOATS // (length * width) or batch
    in_tiles(lambda *tiles: _layer(mode, weights, *tiles), tile, *tensors)
    return result, list
