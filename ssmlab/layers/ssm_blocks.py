"""The halves of a CU-Mamba block, and the residual block that it is compared with. Maps are ``(B, H, W, C)``."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.layers.mamba import Mamba, stock_mamba_weights
from ssmlab.ops.conv import Activation, depthwise_conv2d
from ssmlab.ops.fused import fuse, is_stock, may_fuse
from ssmlab.ops.windows import map_windows

SmoothingInit = Literal["random", "identity"]


class DepthwiseConv(nn.Conv2d):
    """A 3x3 depthwise convolution and its activation."""

    def __init__(self, channels: int, activation: Activation = "none") -> None:
        super().__init__(channels, channels, 3, padding=1, groups=channels)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return depthwise_conv2d(x, self.weight.squeeze(1), self.bias, self.activation)


def _weights_of(layers: Any, *kinds: type[nn.Module]) -> list[Tensor | None]:
    """Each layer's weight and bias, or nothing unless the layers are stock ones of these kinds."""
    stock = len(layers) == len(kinds) and all(map(is_stock, layers, kinds))
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)] if stock else []


class LocalContext(nn.Sequential):
    """LayerNorm, a 1x1 convolution and a 3x3 depthwise one."""

    def fused_weights(self) -> list[Tensor | None]:
        weights = _weights_of(self, nn.LayerNorm, nn.Linear, DepthwiseConv)
        return weights if weights and self[2].activation == "none" else []

    def forward(self, x: Tensor) -> Tensor:
        weights = may_fuse(x) and self.fused_weights()
        if weights and (y := fuse("local_context", x, weights, self[0].eps)) is not None:
            return y
        return super().forward(x)


def _local_context(channels: int) -> LocalContext:
    return LocalContext(nn.LayerNorm(channels), nn.Linear(channels, channels), DepthwiseConv(channels))


def _fused_weights(x: Tensor, context: LocalContext, mamba: Mamba) -> list[Tensor | None]:
    """Return the weights of a half's context and Mamba layer, or an empty list if they cannot run fused on ``x``."""
    if not (may_fuse(x) and is_stock(context, LocalContext)):
        return []
    first, second = context.fused_weights(), stock_mamba_weights(mamba)
    return first + second if first and second else []


class SpatialSSM(nn.Module):
    """Eq. 4, made residual: one raster scan over the pixels, from the top left to the bottom right."""

    def __init__(self, channels: int, state_size: int = 16, expand: int = 2, recurrence: bool = True) -> None:
        super().__init__()
        self.context = _local_context(channels)
        self.mamba = Mamba(channels, state_size, expand=expand, recurrence=recurrence)

    def forward(self, x: Tensor) -> Tensor:
        weights = _fused_weights(x, self.context, self.mamba)
        if weights and (y := fuse("spatial_ssm", x, weights, self.context[0].eps)) is not None:
            return y
        return x + self.mamba(self.context(x).flatten(1, 2)).view(x.shape)


class ChannelSSM(nn.Module):
    """Eq. 5, made residual: a scan over the channels, then two depthwise convolutions with LeakyReLU.

    In the paper a token is a whole channel, which would tie the weights to one image size. Here the map
    is cut into windows that share one Mamba layer, and a token is one channel of a window. When one window
    covers the map, that is Eq. 5 exactly.

    Args:
        channels: The number of features.
        window: Side of a window, in pixels.
        state_size, expand, recurrence: The Mamba layer's ``d_state``, ``expand`` and ``recurrence``.
        start: How the two convolutions are initialised. With torch's ``random`` weights the LeakyReLUs shut most
            channels. With ``identity`` they pass the scan's result through, and a small bias holds the first one open.
        last_activation: Whether to apply the second LeakyReLU. Without it the branch subtracts as easily as it adds.
    """

    def __init__(
        self,
        channels: int,
        window: int = 4,
        state_size: int = 16,
        expand: int = 2,
        start: SmoothingInit = "random",
        recurrence: bool = True,
        last_activation: bool = True,
    ) -> None:
        super().__init__()
        self.window = window
        self.context = _local_context(channels)
        self.mamba = Mamba(window * window, state_size, expand=expand, recurrence=recurrence)
        smoothing = [
            DepthwiseConv(channels, "leaky_relu"),
            DepthwiseConv(channels, "leaky_relu" if last_activation else "none"),
        ]
        self.smooth = nn.Sequential(*smoothing)
        if start == "identity":
            for convolution, bias in zip(smoothing, (0.1, 0.0)):
                nn.init.dirac_(convolution.weight, groups=channels)
                convolution.bias = nn.Parameter(torch.full((channels,), bias))

    def forward(self, x: Tensor) -> Tensor:
        if (y := self._fused(x)) is not None:
            return y
        return x + self.smooth(map_windows(self.mamba, self.context(x), self.window))

    def _fused(self, x: Tensor) -> Tensor | None:
        weights = _fused_weights(x, self.context, self.mamba)
        smoothing = (
            weights and is_stock(self.smooth, nn.Sequential) and _weights_of(self.smooth, DepthwiseConv, DepthwiseConv)
        )
        if not smoothing:
            return None
        activations = tuple(layer.activation for layer in self.smooth)
        return fuse("channel_ssm", x, weights + smoothing, self.context[0].eps, self.window, activations)


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions around a ReLU, added to the input: the baseline of Table IV."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.relu(self.first(x.permute(0, 3, 1, 2)))).permute(0, 2, 3, 1)
