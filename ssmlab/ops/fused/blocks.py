"""The blocks of the networks as chains, on ``(b, H, W, C)``. Weights come in the order in which they are used."""

import math
from typing import Any

from torch import Tensor

from ssmlab.ops.conv import cpu as conv
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.product import multiply, weight_gradient
from ssmlab.ops.cpu.sums import add_up
from ssmlab.ops.cpu.tiles import in_tiles
from ssmlab.ops.fused import chain, norm
from ssmlab.ops.fused.chain import CONTEXT_WEIGHTS, SMOOTHING_WEIGHTS, Misfit, Mode, Pass, require_shapes
from ssmlab.ops.fused.mamba import mamba
from ssmlab.ops.fused.windows import from_windows, to_windows

_LEAST_TILE = 256  # rows, over which the product's weights are packed once


def _depthwise(x: Tensor, weight: Tensor, bias: Tensor, activation: str, added: Tensor | None = None) -> Pass:
    require_shapes((weight, (x.shape[3], 1, 3, 3)), (bias, x.shape[3:]))
    window = conv.Filter(weight[:, 0], bias, 1, 1, activation)
    return conv.convolve(x, window, added), lambda dy: list(conv.gradients(x, window, dy))


def _column_sums(matrix: Tensor) -> Tensor:
    """Sum each column, in two stages so that the first adds long rows."""
    run = math.gcd(len(matrix), _LEAST_TILE)
    return add_up(add_up(matrix.view(len(matrix) // run, -1)).view(run, -1))


def residual_mamba(mode: Mode, epsilon: float, x: Tensor, scale: Tensor, shift: Tensor, *weights: Any) -> Pass:
    """x + Mamba(LayerNorm(x)), over the pixels in raster order."""
    if x.ndim != 4:
        raise Misfit
    require_shapes((scale, x.shape[3:]), (shift, x.shape[3:]))
    tokens, pixels = x.flatten(1, 2), x.flatten(0, 2)
    y, mamba_back = mamba(mode, norm.forward(pixels, scale, shift, epsilon).view(tokens.shape), *weights, added=tokens)

    def backward(dy: Tensor) -> list[Any]:
        dnormed, *dmamba = mamba_back(dy.flatten(1, 2))
        return [*norm.backward(pixels, scale, epsilon, dnormed.flatten(0, 1), dy.flatten(0, 2)), *dmamba]

    return y.view(x.shape), backward


def local_context(mode: Mode, epsilon: float, x: Tensor, *weights: Any) -> Pass:
    """LayerNorm, a 1x1 and a depthwise convolution. The norm's result is not saved, but made again."""
    if x.ndim != 4:
        raise Misfit
    (scale, shift, weight, bias, taps, taps_bias), pixels, one = weights, x.flatten(0, 2), x.shape[3:]
    require_shapes((scale, one), (shift, one), (weight, (*one, *one)), (bias, one))
    mixed = empty(*pixels.shape)

    def mix(source: Tensor, target: Tensor) -> None:
        multiply(norm.forward(source, scale, shift, epsilon), weight.T, bias, target, mode.bfloat16)

    in_tiles(mix, max(_LEAST_TILE, chain.TILE_FLOATS // len(scale)), pixels, mixed)
    y, depthwise_back = _depthwise(mixed.view(x.shape), taps, taps_bias, "none")

    def backward(dy: Tensor, added: Tensor | None = None) -> list[Any]:
        dmap, *dtaps = depthwise_back(dy)
        dmixed = dmap.flatten(0, 2)
        normed = norm.forward(pixels, scale, shift, epsilon)
        dlinear = weight_gradient(dmixed, normed, bfloat16=mode.bfloat16), _column_sums(dmixed)
        dnormed = multiply(dmixed, weight, bfloat16=mode.bfloat16)
        return [
            *norm.backward(pixels, scale, epsilon, dnormed, None if added is None else added.flatten(0, 2)),
            *dlinear,
            *dtaps,
        ]

    return y, backward


def spatial_ssm(mode: Mode, epsilon: float, x: Tensor, *weights: Any) -> Pass:
    context, context_back = local_context(mode, epsilon, x, *weights[:CONTEXT_WEIGHTS])
    y, mamba_back = mamba(mode, context.flatten(1, 2), *weights[CONTEXT_WEIGHTS:], added=x.flatten(1, 2))

    def backward(dy: Tensor) -> list[Any]:
        dtokens, *dmamba = mamba_back(dy.flatten(1, 2))
        return [*context_back(dtokens.view(x.shape), dy), *dmamba]

    return y.view(x.shape), backward


def channel_ssm(mode: Mode, epsilon: float, side: int, activations: tuple[str, str], x: Tensor, *weights: Any) -> Pass:
    context, context_back = local_context(mode, epsilon, x, *weights[:CONTEXT_WEIGHTS])
    tokens, mamba_back = mamba(mode, to_windows(context, side), *weights[CONTEXT_WEIGHTS:-SMOOTHING_WEIGHTS])
    first_taps, first_bias, last_taps, last_bias = weights[-SMOOTHING_WEIGHTS:]
    smoothed, first_back = _depthwise(from_windows(tokens, side, x.shape), first_taps, first_bias, activations[0])
    y, last_back = _depthwise(smoothed, last_taps, last_bias, activations[1], added=x)

    def backward(dy: Tensor) -> list[Any]:
        dsmoothed, *dlast = last_back(dy)
        dmap, *dfirst = first_back(dsmoothed)
        dtokens, *dmamba = mamba_back(to_windows(dmap, side))
        return [*context_back(from_windows(dtokens, side, x.shape), dy), *dmamba, *dfirst, *dlast]

    return y, backward
