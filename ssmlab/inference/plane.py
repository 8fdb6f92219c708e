"""Give a plane's stored pixels to a network as floats, and store its result in the same units."""

import numpy as np
from torch import Tensor, from_numpy

from ssmlab.io.images import scaled, to_pixels, to_tensor
from ssmlab.io.missing import fill_missing
from ssmlab.io.photo import Header, Photo
from ssmlab.io.ranges import EXTREMES, ValueRange
from ssmlab.ops.resize import upscale

_ROUNDING = 1e-6  # what float32 may lose in averaging and blending
_PIECE = 2**17  # values that are converted at once, so that they stay in the cache


class Plane:
    """A plane, and its result as that is filled in. Its bands go in ``groups``: RGB together, and others one by one.

    Missing pixels, and those far outside the range, are hidden from the network and come back as they were.

    Args:
        photo: The plane.
        value_range: Its values of black and white.
        header: The result's.
    """

    def __init__(self, photo: Photo, value_range: ValueRange, header: Header) -> None:
        self.photo, self.value_range, self.header, self.nodata = photo, value_range, header, photo.metadata.nodata
        self.scale, starts = header.height // len(photo.pixels), range(3 if photo.colour else 1, header.bands)
        self.pixels = np.empty((header.height, header.width, header.bands), header.dtype)
        self.groups, self._results = np.split(photo.pixels, starts, 2), np.split(self.pixels, starts, 2)
        self._clamps = [_is_bounded(group, value_range, self.nodata) for group in self.groups]
        bytes_alike = photo.pixels.dtype == header.dtype == np.uint8 and value_range[:2] == (0, 255)
        self._are_plain_bytes = bytes_alike and self.nodata is None  # so that none needs to be put back

    def marked(self, pixels: np.ndarray) -> Tensor:
        """Return some of the pixels as ``(C, h, w)`` in 0..1 terms, with NaN for the missing ones."""
        values, unusable = scaled(pixels, self.value_range, self.nodata)
        return to_tensor(np.where(unusable, np.float32("nan"), values))

    def filled(self, pixels: np.ndarray) -> Tensor:
        """As ``marked``, but with the missing ones mirrored from their neighbours."""
        return to_tensor(fill_missing(*scaled(pixels, self.value_range, self.nodata)))

    def store(self, group: int, rows: slice | np.ndarray, band: Tensor) -> None:
        """Keep the ``(C, h, W)`` result for some of the result's rows."""
        numbers, band, step = np.arange(len(self.pixels))[rows], band.cpu(), 1 + _PIECE // band[:, 0].numel()
        for start in range(0, len(numbers), step):
            some, restored = numbers[start : start + step], band[:, start : start + step]
            self._results[group][some] = self._as_stored(group, some, restored)

    def _as_stored(self, group: int, rows: np.ndarray, restored: Tensor) -> np.ndarray:
        """Convert a ``(C, h, W)`` result to the units of its input, and put back the missing pixels."""
        dtype, unclamped = self.header.dtype, restored.numpy()
        clamped = from_numpy(unclamped.clip(0, 1)) if self._clamps[group] else restored
        pixels = to_pixels(clamped, dtype, self.value_range)
        if self._are_plain_bytes:
            return pixels
        before = self.groups[group][rows // self.scale]
        before = before.repeat(self.scale, 1) if self.scale > 1 else before
        values, kept = scaled(before, self.value_range, self.nodata)
        kept |= np.abs(unclamped.transpose(1, 2, 0) - values) <= _ROUNDING  # so a 64-bit value keeps its digits
        if self.nodata is not None:
            kept |= pixels == self.nodata  # a measurement must not turn into a hole
        whole = dtype.kind != "f" and before.dtype.kind == "f"
        return np.where(kept, np.rint(before) if whole else before, pixels)

    def result(self) -> Photo:
        alpha = self.photo.alpha
        if alpha is not None and (self.scale > 1 or self.header.dtype != alpha.dtype):
            alpha = to_pixels(upscale(to_tensor(alpha), self.scale), self.header.dtype)
        return Photo(self.pixels, alpha, self.photo.profile, self.header.metadata)


def _is_bounded(pixels: np.ndarray, value_range: ValueRange, nodata: float | None) -> bool:
    """Whether black and white are limits. An image's own extremes are none: deblurring must be free to raise a peak."""
    if value_range.origin == EXTREMES:
        return False
    if value_range.low <= pixels.min() and pixels.max() <= value_range.high:
        return True
    for rows in np.array_split(pixels, 1 + pixels.size // 2**20):
        values, unusable = scaled(rows, value_range, nodata)
        if (((values < 0) | (values > 1)) & ~unusable).any():
            return False
    return True
