"""A grey image at every coarseness, in which NaN marks the pixels to leave out."""

import math

import cv2
import numpy as np
import scipy

from ssmlab.alignment.no_data import frame, thinned
from ssmlab.alignment.transform import Shape, Transform, project, resizing

_CLIPPED_SHARE = 0.001


class Pyramid:
    """The image is stretched over 0..1, so that neither its type nor its exposure matters.

    Args:
        image: ``(H, W)`` of any range, as ``as_grey`` gives it.
        mask: ``(H, W)``, true where the image is to be used.

    Attributes:
        box: Left, top, right and bottom of the pixels that are used.
        side: Of a square with as many pixels.
        complete: Whether no pixel is missing or masked. A plain surround may still be left out.
        blank: Whether the pixels that are used show nothing.
    """

    def __init__(self, image: np.ndarray, mask: np.ndarray | None = None) -> None:
        self.shape: Shape = (image.shape[0], image.shape[1])
        pixels = np.array(image, np.float32, order="C")
        if mask is not None:
            pixels[~mask] = np.nan
        self.complete = not np.isnan(pixels).any()
        self.blank = not _stretch(pixels)
        if not self.blank and (surround := frame(pixels)) is not None:
            pixels[cv2.resize(np.uint8(surround), self.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0] = np.nan
            self.blank = not _stretch(pixels)
        used = np.isfinite(pixels)
        x, y, width, height = (0, 0, *self.shape[::-1]) if self.blank else cv2.boundingRect(used.view(np.uint8))
        self.box = np.array([x, y, x + width, y + height]) - 0.5
        self.side = math.sqrt(max(1, int(np.count_nonzero(used))))
        self._whole = bool(used.all())
        self._levels = {0: pixels}

    def _level(self, index: int) -> np.ndarray:
        """Return the image shrunk by ``index`` half octaves."""
        if index not in self._levels:
            source = self._level(max(0, index - 2 - index % 2))
            self._levels[index] = self._shrunk(source, [max(1, round(n / 2 ** (index / 2))) for n in self.shape])
        return self._levels[index]

    def _shrunk(self, pixels: np.ndarray, shape: list[int]) -> np.ndarray:
        if self._whole:
            return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA)
        used = np.isfinite(pixels)
        total = cv2.resize(np.where(used, pixels, 0), shape[::-1], interpolation=cv2.INTER_AREA)
        share = cv2.resize(used.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA)
        return total / np.where(share > 0.5, share, np.nan)

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Whether each of ``(h, w, 2)`` points lies on a pixel that is used."""
        return np.isfinite(self.sample(points, max(1, self.side / 128)))

    def sample(self, points: np.ndarray, spacing: float) -> np.ndarray:
        """The image at ``(h, w, 2)`` points that lie ``spacing`` pixels apart, without aliasing. NaN outside it."""
        level = self._level(max(0, math.floor(2 * math.log2(spacing) + 0.25)))
        places = project(resizing(self.shape, level.shape), points).astype(np.float32)
        return cv2.remap(level, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=math.nan)

    def resample(self, transform: Transform, size: Shape) -> np.ndarray:
        """Warp this moving image onto a copy of the fixed grid of this ``size``. Gaps are filled from nearby."""
        shape = transform.fixed_shape
        xs, ys = ((np.arange(size[axis]) + 0.5) * shape[axis] / size[axis] - 0.5 for axis in (1, 0))
        places = transform.lattice_to_moving(xs, ys)
        steps = np.concatenate([np.linalg.norm(np.diff(places, axis=axis), axis=-1).ravel() for axis in (0, 1)])
        pixels = self.sample(places, max(1, np.median(steps)) if steps.size else 1)
        gaps = np.isnan(pixels)
        if gaps.any():
            nearest = scipy.ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
            pixels = np.zeros_like(pixels) if gaps.all() else pixels[tuple(nearest)]
        return pixels


def preview(grey: np.ndarray, side: int = 640) -> np.ndarray:
    """Return a copy to look at: ``side`` pixels long, stretched over 0..1, and black where it is missing."""
    size = [max(16, round(length * side / max(grey.shape))) for length in grey.shape[::-1]]
    _stretch(small := cv2.resize(grey, size, interpolation=cv2.INTER_AREA))
    return np.nan_to_num(small)


def _stretch(pixels: np.ndarray) -> bool:
    """Spread the values over 0..1, in place. Return False if the image is flat."""
    values = thinned(pixels)
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE]) if values.size else (0, 0)
    if high <= low:  # all that there is to see lies in the clipped share
        low, high = np.fmin.reduce(pixels, None), np.fmax.reduce(pixels, None)
    if not high > low:
        pixels *= 0
        return False
    np.clip(pixels, low, high, out=pixels)
    pixels -= low
    pixels /= high - low
    return True
