"""Blur kernels: square float32 arrays with an odd side, which sum to 1 and are convolved with the sharp image."""

import cv2
import numpy as np

from ssmlab.deconvolution.fourier import Array

IDENTITY = np.ones((1, 1), np.float32)


def normalised(kernel: Array) -> Array:
    total = kernel.sum()
    return (kernel / total).astype(np.float32) if total > 0 else IDENTITY


def convolved(image: Array, kernel: Array) -> Array:
    return cv2.filter2D(image, -1, kernel[::-1, ::-1]).reshape(image.shape)


def offsets(kernel: Array) -> Array:
    """``(2, n, n)``: each pixel's row and column, counted from the middle."""
    return np.indices(kernel.shape) - len(kernel) // 2


def centre_of(kernel: Array) -> Array:
    return (offsets(kernel) * kernel).sum((1, 2))


def spreads(kernel: Array) -> list[float]:
    """The standard deviations across and along the kernel, in pixels.

    >>> spreads(np.array([[0, 0, 0], [0.5, 0, 0.5], [0, 0, 0]]))
    [0.0, 1.0]
    """
    points = offsets(kernel).reshape(2, -1) - centre_of(kernel)[:, None]
    return np.sqrt(np.linalg.eigvalsh((points * kernel.ravel()) @ points.T).clip(min=0)).tolist()


def thickness(kernel: Array) -> float:
    """The standard deviation across a path that is as smooth as this kernel, in pixels."""
    padded = np.pad(kernel, 1)
    return float(np.sqrt((kernel**2).sum() / sum(2 * (np.diff(padded, axis=axis) ** 2).sum() for axis in (0, 1))))


def length(kernel: Array) -> int:
    """The longer side of the box around the kernel's visible part, in pixels."""
    return int(np.ptp(np.argwhere(kernel >= 0.05 * kernel.max()), axis=0).max()) + 1


def with_radius(kernel: Array, radius: int) -> Array:
    """Pad with zeros, or cut, on every side."""
    more = radius - len(kernel) // 2
    return np.pad(kernel, more) if more >= 0 else kernel[-more:more, -more:more]


def trimmed(kernel: Array) -> Array:
    return with_radius(kernel, int(np.abs(offsets(kernel)[:, kernel > 0]).max()))


def resampled(kernel: Array, factor: float = 1.0) -> Array:
    """Enlarge by ``factor``, and move the centre of mass to the middle."""
    row, column = centre_of(kernel) + len(kernel) // 2
    radius = int(np.ceil(factor * len(kernel))) + 1
    if factor < 0.7:
        kernel = cv2.GaussianBlur(kernel, (0, 0), 0.4 / factor, borderType=cv2.BORDER_CONSTANT)
    matrix = np.array([[factor, 0, radius - factor * column], [0, factor, radius - factor * row]])
    moved = cv2.warpAffine(kernel, matrix, (2 * radius + 1,) * 2, flags=cv2.INTER_CUBIC)
    return trimmed(normalised(moved * (moved > 0.005 * moved.max())))


def centred(kernel: Array) -> Array:
    """Move the centre of mass to the middle pixel, by whole pixels."""
    wide = with_radius(kernel, len(kernel))
    return trimmed(np.roll(wide, -np.rint(centre_of(kernel)).astype(int), (0, 1)))


def likeness(first: Array, second: Array) -> float:
    """The cosine between two kernels with their centres of mass together, at a coarseness that suits their size."""
    both = [resampled(kernel) for kernel in (first, second)]
    sigma, radius = max(0.6, min(spreads(x)[1] for x in both) / 5), max(map(len, both)) // 2 + 2
    one, other = (cv2.GaussianBlur(with_radius(x, radius), (0, 0), sigma) for x in both)
    return float((one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum()))


def is_slight(kernel: Array) -> bool:
    """Whether a lens or a soft scene could have made it: it is tiny, or a small, smooth hill with a faint skirt."""
    (across, along), core = spreads(kernel), kernel * (kernel > 0.25 * kernel.max())
    hill = thickness(kernel) > 0.85 and core.sum() < 0.8 and spreads(normalised(core))[1] < 1.7
    return bool(hill) or along < 0.9 or (along < 1.3 and along < 1.5 * across)


def pruned(kernel: Array, floor: float, island: float = 0.0, bridge: int = 0) -> Array:
    """Drop what is below ``floor`` times the peak, and then the islands that hold less than ``island`` of the mass.

    Parts that would touch if each grew by ``bridge`` pixels are one island.
    """
    kernel = normalised(kernel * (kernel > floor * kernel.max()))
    _, labels = cv2.connectedComponents(cv2.dilate((kernel > 0).astype(np.uint8), None, iterations=bridge))
    masses = np.bincount(labels.ravel(), kernel.ravel())
    return trimmed(normalised(kernel * (masses >= min(island, masses.max()))[labels]))


def from_psf(psf: Array) -> Array:
    """Make a kernel of a measured point-spread function of any shape and units, without its background and noise.

    Raises:
        ValueError: If nothing bright stands out from the background.

    >>> from_psf(np.array([[9, 9, 9, 9], [9, 9, 12, 9], [9, 9, 9, 9]])).tolist()
    [[1.0]]
    """
    ground = _background(psf := psf.astype(float))
    values, noise = psf - ground.mean(), ground.std()
    smooth = cv2.blur(values.clip(min=-3 * noise), (3, 3))  # which has a third of the noise
    _, labels = cv2.connectedComponents((smooth > noise).astype(np.uint8))
    values *= np.isin(labels, labels[smooth > 2 * noise])
    if values.max() <= max(0, ground.mean() - psf.min()):
        raise ValueError("nothing bright stands out")
    side = max(psf.shape) | 1
    return centred(normalised(np.pad(values.clip(min=0), [(0, side - x) for x in psf.shape])))


def _background(psf: Array) -> Array:
    """Samples of it: the two darker corners. An array under 7 pixels a side has one only if its border is even."""
    if min(psf.shape) < 3 or not np.ptp(psf):
        return np.zeros(1)
    if min(psf.shape) < 7:
        border = np.concatenate([psf[0], psf[-1], psf[:, 0], psf[:, -1]])
        return np.zeros(1) if np.ptp(border) else border[:1]
    side = (min(psf.shape) + 3) // 7
    return np.array(sorted((np.rot90(psf, turns)[:side, :side] for turns in range(4)), key=np.mean)[:2])


def picture(rows: list[list[Array]]) -> Array:
    """Kernels side by side as 8-bit grey, pixel for pixel, each with its peak at white."""
    radius = max(len(kernel) for row in rows for kernel in row) // 2 + 8
    tiles = np.block([[with_radius(kernel, radius) / kernel.max() for kernel in row] for row in rows])
    return np.rint(255 * tiles).astype(np.uint8)
