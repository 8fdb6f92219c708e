"""Tell a developed colour photo from one tinted channel, and from channels that must each be denoised alone.

The functions take ``(B, C, H, W)`` windows from all over an image, in 0..1, with NaN for missing pixels.
"""

import numpy as np

from ssmlab.inference.noise.estimate import is_white

_PAIRS = np.triu_indices(3, 1)


def find_tint(windows: np.ndarray) -> np.ndarray | None:
    """The colour in which the image shows its one channel, as a microscope's export does, if it has only one.

    The colour's largest part is 1. For a grey image all are. Any other must show white noise, since sand has one
    colour too.
    """
    if not (np.ptp(windows, axis=1) > 0).any():
        return np.ones(windows.shape[1])
    steps = np.diff(windows, axis=3).swapaxes(0, 1).reshape(3, -1)[:, ::3]
    steps = steps[:, np.isfinite(steps).all(0) & steps.any(0)].astype(np.float64)
    if steps.shape[1] < 256:
        return None
    strongest = steps[np.square(steps).sum(1).argmax()]
    tint = (steps * strongest).sum(1) / np.square(strongest).sum()  # BLAS would leave threads spinning beside torch's
    pixels = windows.swapaxes(0, 1).reshape(3, -1)[:, ::3]
    rest = pixels - tint[:, None] * pixels[tint.argmax()]
    rest = np.nanquantile(np.abs(rest - np.nanmedian(rest, axis=1, keepdims=True)), 0.97, axis=1)
    usual = np.median(np.abs(steps), axis=1)
    rounding = usual / 4 if finer_than_bytes(pixels) else min(1 / 255, usual.max() / 2)
    single = (rest <= rounding).all() and tint.min() > -0.01
    return tint / tint.max() if single and is_white(windows[:, tint.argmax()]) else None


def finer_than_bytes(values: np.ndarray) -> bool:
    return bool((np.abs(255 * values - (255 * values).round()) > 0.01).any())


def is_linear(windows: np.ndarray) -> bool:
    """Whether three channels hold a sensor's values, with noise or detail that no developed photo has."""
    height, width = (side // 16 * 16 for side in windows.shape[2:])
    blocks = windows[..., :height, :width].reshape(len(windows), 3, height // 16, 16, width // 16, 16)
    blocks = blocks.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3, 16, 16)
    blocks = blocks[np.isfinite(blocks).all((1, 2, 3))]
    finest = np.diff(np.diff(blocks, axis=2), axis=3).reshape(-1, 3, 15 * 15) / 2
    products = finest @ finest.swapaxes(1, 2) / finest.shape[2]
    deviations = np.sqrt(products.diagonal(axis1=1, axis2=2))
    varying = deviations > 0
    if varying.any(1).sum() < 8:  # too little to judge by, and alone no channel can be harmed by another
        return finer_than_bytes(windows)
    if not varying.any(0).all():  # two stains, and an empty channel
        return True
    noise = np.array([np.quantile(x[x > 0], 0.25) for x in deviations.T]) * 255
    values = blocks.swapaxes(0, 1).reshape(3, -1)[:, ::7] * 255
    if finer_than_bytes(values / 255):
        dark = np.median(values, axis=1) - values.min(1) < 25
        if (noise < np.where(dark, 1, 0.2)).any() or _show_unrelated_things(255 * blocks, 4 * noise):
            return True
    correlations = products / (deviations[:, :, None] * deviations[:, None] + 1e-30)
    if np.abs(np.median(correlations[varying.any(1)], axis=0)[_PAIRS]).max() >= 0.1:  # as demosaicing leaves it
        return False
    counts = min(len(np.unique(channel)) for channel in values) < 32
    unusual = counts or noise.min() < 3 or noise.max() > 3 * noise.min()
    return bool(unusual or _show_unrelated_things(255 * blocks, noise))


def _show_unrelated_things(blocks: np.ndarray, noise: np.ndarray) -> bool:
    """Whether no two channels share their detail, as with stains. Some must have detail well above its ``noise``."""
    quarters = blocks.reshape(-1, 3, 2, 8, 2, 8).mean((3, 5)).reshape(-1, 3, 4)
    detail = (quarters - quarters.mean(2, keepdims=True)).swapaxes(0, 1).reshape(3, -1)
    products = detail @ detail.T
    lengths = np.sqrt(products.diagonal())
    shared = np.abs(products) > 0.5 * lengths * lengths[:, None]
    return bool((detail.std(1) > 3 * noise / 8).any() and not shared[_PAIRS].any())
