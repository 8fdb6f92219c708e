"""The built-in denoiser's network in bfloat16, in oneDNN's fused convolutions. ``CUMambaPlus.forward`` is its twin.

The first convolution stays in float32, as it sees the image itself. So does the last block but for its 3x3
convolution: it cancels offsets that are ten times as large as its result, and rounding them would cause most of the
error. What is left is about 0.02/255 on a clean photo, and 1% of the noise on a noisy one.
"""

from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.layers.gated_blocks import GatedConvBlock
from ssmlab.layers.padding import pad_to
from ssmlab.models.cu_mamba_plus import TAIL_GAIN, CUMambaPlus
from ssmlab.models.unet import Level
from ssmlab.ops.fused import is_stock

_PARTS = CUMambaPlus, Level, GatedConvBlock, nn.ModuleList, nn.Conv2d, nn.Linear, nn.LayerNorm
_CARRIER = 0.125  # small, as it multiplies the weights' rounding errors


def is_quicker_in_bfloat16(network: object) -> TypeGuard[CUMambaPlus]:
    """Whether this processor multiplies in bfloat16, and the built-in network is on it, with no hook or new part.

    A caller who has chosen a precision by autocast, or has turned oneDNN off, gets that.
    """
    return (
        isinstance(network, CUMambaPlus)
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and torch.cpu.get_capabilities().get("avx512_bf16", False)
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # which ONEDNN_MAX_CPU_ISA=AVX2 turns off
        and all(weight.is_cpu for weight in network.parameters())
        and all(type(part) in _PARTS and is_stock(part, type(part)) for part in network.modules())
    )


class _Conv:
    """A convolution or a linear layer on channel-last maps, with its weights, or the given ones, in ``dtype``."""

    def __init__(
        self, layer: nn.Module, dtype: torch.dtype, weight: Tensor | None = None, bias: Tensor | None = None
    ) -> None:
        weight = layer.get_parameter("weight") if weight is None else weight
        bias = layer.get_parameter("bias") if bias is None else bias
        weight = weight if weight.ndim == 4 else weight[..., None, None]
        geometry = getattr(layer, "padding", (0, 0)), getattr(layer, "stride", (1, 1)), (1, 1), 1
        weight, usual_input = weight.to(dtype, memory_format=torch.channels_last), (1, weight.shape[1], 128, 128)
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, usual_input)  # or each call would
        self.dtype, self.arguments = dtype, (packed, bias.to(dtype), *geometry)

    def __call__(self, x: Tensor, activation: str = "none") -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(x.to(self.dtype), *self.arguments, activation, [], "")

    def add_to(self, total: Tensor, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise_.binary(total, x, *self.arguments, "add", None, None, [], None)


class _Block:
    """A ``GatedConvBlock`` that changes its input in place. Its 3x3 convolution is in ``dtype``, all else in ``rest``.

    The norm's scale and shift are folded into the weights that follow it. The shift must not reach the convolution's
    padding, so it cannot join the bias. But normalised features have a mean of 0: a constant added to them carries it.
    """

    def __init__(self, block: GatedConvBlock, dtype: torch.dtype, rest: torch.dtype) -> None:
        scale, shift, self.eps = block.norm.weight, block.norm.bias, block.norm.eps
        affine = scale.diag() + (shift / _CARRIER - scale)[:, None] / len(scale)
        self.conv = _Conv(block.conv, dtype, (block.conv.weight.movedim(1, 3) @ affine).movedim(3, 1))
        self.gate, self.project = _Conv(block.gate, rest, block.gate.weight @ affine), _Conv(block.project, rest)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.gate.dtype)
        y = self._normalised(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.project.add_to(x, self.gate(y, "swish").mul_(self.conv(y)))

    def _normalised(self, x: Tensor) -> Tensor:
        """On so few features torch's layer norm takes twice as long as this batch norm, whose channels are pixels."""
        pixels, width = x.flatten(0, 2), x.shape[3]
        mean = (pixels @ pixels.new_ones(width)).float().div_(width)
        variance = pixels.norm(dim=1).float().square_().div_(width).addcmul_(mean, mean, value=-1).clamp_min_(0)
        return F.batch_norm(pixels[None], mean, variance, None, torch.full_like(mean, _CARRIER), eps=self.eps).view(
            x.shape
        )


class RoundedNetwork:
    """Gives nearly the results of a ``CUMambaPlus`` of the built-in denoiser's form, for ``(B, 3, H, W)`` on a CPU.

    Args:
        network: Its weights are copied.
        careful: Treat the whole last level like the last block. That is slower, but halves the error on strong noise.
        dtype: With float32 the results are the network's own.
    """

    @torch.no_grad()
    def __init__(self, network: CUMambaPlus, careful: bool = False, dtype: torch.dtype = torch.bfloat16) -> None:
        def type_for(part: nn.Module) -> torch.dtype:
            return torch.float32 if part in exact else dtype

        def blocks(level: nn.Module) -> list[_Block]:
            return [_Block(block, dtype, type_for(block)) for block in level.children()]  # type: ignore[arg-type]

        def by_position(weight: Tensor) -> Tensor:
            """Order the outputs so that those of each of the four new pixels lie together."""
            return weight.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1)

        last_level = [network.ups[-1], *network.decoders[-1].children()]
        exact = last_level if careful else last_level[-1:]
        self.stride, self.patch = network.stride, network.patch
        self.head, self.tail = _Conv(network.head, torch.float32), _Conv(network.tail, dtype)
        self.encoders, self.decoders = list(map(blocks, network.encoders)), list(map(blocks, network.decoders))
        self.bottleneck, self.downs = blocks(network.bottleneck), [_Conv(down, dtype) for down in network.downs]
        self.ups = [_Conv(up, type_for(up), *map(by_position, up.parameters())) for up in network.ups]

    @torch.no_grad()
    def __call__(self, image: Tensor) -> Tensor:
        x, skips = self.head(pad_to(image - 0.5, self.stride)), []
        for encoder, down in zip(self.encoders, self.downs):
            skips.append(_through(encoder, x))
            x = down(skips[-1])
        x = _through(self.bottleneck, x)
        for up, decoder in zip(self.ups, self.decoders):
            added, x = up(x).permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3), skips.pop().to(up.dtype)
            x.permute(0, 2, 3, 1).view(added.shape).add_(added)
            x = _through(decoder, x)
        residual = F.pixel_shuffle(self.tail(x), self.patch)[..., : image.shape[2], : image.shape[3]]
        return image.add(residual, alpha=TAIL_GAIN)


def _through(blocks: list[_Block], x: Tensor) -> Tensor:
    for block in blocks:
        x = block(x)
    return x
