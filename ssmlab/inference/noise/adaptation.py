"""Choose how an image is shown to the network, which knows developed colour photos.

Those go to it as they are, and it may remove only what the whole photo shows to be noise. Everything else goes channel
by channel, with its noise measured and brought to a level that it knows.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from threading import Lock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssmlab.inference.noise.colours import find_tint, finer_than_bytes, is_linear
from ssmlab.inference.noise.limit import limited, local_ceiling, photo_ceiling, strength_of
from ssmlab.inference.noise.linear import ChannelDenoiser, Network

Reader = Callable[[slice, slice], Tensor]


def adapt_to_noise(
    network: Network, read: Reader, height: int, width: int, quick: Callable[[bool], Network] | None = None
) -> Network:
    """Return a function that denoises the ``(1, C, h, w)`` tiles of one image.

    Args:
        network: Denoises ``(B, 3, h, w)`` in 0..1, and does not clamp its result.
        read: Gives the ``(C, h, w)`` pixels of some rows and columns, grey or RGB. Black is 0 and white is 1, nothing
            is clipped, and NaN marks a missing pixel.
        quick: Gives the network with some rounding, and with less if told to be careful. The error is lost in 8-bit
            values, and in noise that has been brought to a known level. A colour photo with finer values gets none.
    """
    quick = quick or (lambda careful: network)

    @cache
    def windows(side: int) -> Tensor:
        spans = product(_spans(height, side), _spans(width, side))
        return torch.stack([_without_dead_pixels(read(rows, columns)) for rows, columns in spans])

    sample = windows(64).cpu().numpy()
    tint = find_tint(sample)
    if tint is None and not is_linear(sample):
        return _photo_denoiser(network if finer_than_bytes(sample) else quick(False), windows(64), (height, width))
    whole = windows(max(height, width) if height * width <= 2**20 else 160)
    channels, network = whole.unbind(1), quick(True)
    if tint is not None:
        return partial(_as_grey, ChannelDenoiser(network, channels[tint.argmax()]), tint)
    denoisers = [ChannelDenoiser(network, channel) for channel in channels]
    return lambda tile: torch.cat([denoise(channel) for denoise, channel in zip(denoisers, tile.split(1, 1))], 1)


def _spans(length: int, side: int) -> list[slice]:
    """Return up to six slices of ``side`` pixels, spread evenly along ``length``."""
    count = min(6, -(-length // side))
    return [
        slice(start, min(start + side, length)) for start in np.linspace(0, max(0, length - side), count, dtype=int)
    ]


def _without_dead_pixels(window: Tensor) -> Tensor:
    """Fill each lone NaN from two opposite neighbours, or no block would be whole enough to measure on."""
    if not window.isnan().any():
        return window
    wider = F.pad(window, (1, 1, 1, 1), value=torch.nan)
    for sums in wider[:, 1:-1, :-2] + wider[:, 1:-1, 2:], wider[:, :-2, 1:-1] + wider[:, 2:, 1:-1]:
        window = torch.where(window.isnan(), sums / 2, window)
    return window


def _as_grey(denoise: Network, tint: np.ndarray, tile: Tensor) -> Tensor:
    """Denoise the strongest channel, and apply its change in the colour ``tint``. Other colours are kept."""
    strongest = tile[:, [int(tint.argmax())]]
    return tile + (denoise(strongest) - strongest) * torch.from_numpy(tint).to(tile)[:, None, None]


def _photo_denoiser(network: Network, windows: Tensor, size: tuple[int, int]) -> Network:
    once = Lock()

    @cache
    def sampled_ceiling() -> float:
        images = windows.nan_to_num(0)
        return photo_ceiling(images, strength_of(images - network(images)))

    def denoise(tile: Tensor) -> Tensor:
        restored = network(tile)
        change = tile - restored
        strength = strength_of(change)
        ceiling = local_ceiling(change, strength)
        if not (strength > ceiling).any():
            return restored
        with once:
            ceiling = ceiling.clamp_min(photo_ceiling(tile, strength) if tile.shape[2:] == size else sampled_ceiling())
        return tile - limited(change, strength / ceiling)

    return denoise
