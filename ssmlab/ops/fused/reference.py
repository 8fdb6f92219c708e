"""The chains operator by operator, as functions of the same arguments. Their second derivatives come from here."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssmlab.ops.conv import Activation, causal_conv_silu, depthwise_conv2d
from ssmlab.ops.fused.chain import CONTEXT_WEIGHTS, SMOOTHING_WEIGHTS, split_directions
from ssmlab.ops.matching import correlate_rows
from ssmlab.ops.scan.inputs import ScanInputs
from ssmlab.ops.scan.interface import selective_scan
from ssmlab.ops.windows import map_windows

correlation = correlate_rows


def mamba(tokens: Tensor, in_weight: Tensor, out_weight: Tensor, *rest: Any) -> Tensor:
    (x, z), scanned = F.linear(tokens, in_weight).chunk(2, -1), []
    for reverse, way in zip((False, True), split_directions(rest)):
        u = causal_conv_silu(x, way.conv_weight.squeeze(1), way.conv_bias, reverse)
        if way.x_weight is None:
            scanned.append(way.D * u * F.silu(z))
            continue
        rank, size = way.dt_weight.shape[1], way.A_log.shape[1]
        delta, B, C = F.linear(u, way.x_weight)[:, :, None].split([rank, size, size], -1)
        inputs = ScanInputs(u, delta[:, :, 0], -way.A_log.exp(), B, C, way.D, z, way.dt_weight, way.dt_bias)
        scanned.append(selective_scan(inputs, reverse=reverse))
    return F.linear(torch.stack(scanned).mean(0), out_weight)


def residual_mamba(epsilon: float, x: Tensor, scale: Tensor, shift: Tensor, *weights: Any) -> Tensor:
    return x + mamba(F.layer_norm(x, x.shape[3:], scale, shift, epsilon).flatten(1, 2), *weights).view(x.shape)


def local_context(epsilon: float, x: Tensor, *weights: Any) -> Tensor:
    scale, shift, weight, bias, taps, taps_bias = weights
    mixed = F.linear(F.layer_norm(x, x.shape[3:], scale, shift, epsilon), weight, bias)
    return depthwise_conv2d(mixed, taps.squeeze(1), taps_bias)


def spatial_ssm(epsilon: float, x: Tensor, *weights: Any) -> Tensor:
    context = local_context(epsilon, x, *weights[:CONTEXT_WEIGHTS])
    return x + mamba(context.flatten(1, 2), *weights[CONTEXT_WEIGHTS:]).view(x.shape)


def channel_ssm(epsilon: float, side: int, activations: tuple[Activation, ...], x: Tensor, *weights: Any) -> Tensor:
    y = local_context(epsilon, x, *weights[:CONTEXT_WEIGHTS])
    y = map_windows(lambda tokens: mamba(tokens, *weights[CONTEXT_WEIGHTS:-SMOOTHING_WEIGHTS]), y, side)
    smoothing = weights[-SMOOTHING_WEIGHTS:]
    for taps, bias, activation in zip(smoothing[::2], smoothing[1::2], activations):
        y = depthwise_conv2d(y, taps.squeeze(1), bias, activation)
    return x + y
