"""The type of a result: its input's, unless rounding to whole numbers would destroy it or the user names another."""

from typing import Any

import numpy as np

from ssmlab.errors import UserError
from ssmlab.io.photo import Photo
from ssmlab.io.ranges import ValueRange

_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_BLOCK, _BLOCKS_A_SIDE = 16, 48
_FEW = 8  # counts, of which rounding takes up to 6%


def given_type(dtype: Any) -> str | None:
    """Check the ``dtype`` argument that a user gave, and return its name."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if dtype is not None and name not in ("input", *_TYPES):
        raise UserError(f"`dtype={name!r}` is not known. Give input, {', '.join(_TYPES)}.")
    return None if dtype is None else name


def holds_few_counts(photo: Photo) -> bool:
    """Whether a band of whole numbers holds so little signal that its restored values lie mostly between them.

    Such a band is noise that is independent from pixel to pixel, around a few counts above zero or above a camera's
    offset, in a quarter of its blocks that vary. A developed photo's noise is not independent, and a drawing has none.
    """
    if photo.pixels.dtype.kind == "f" or photo.pixels.size < 64:
        return False
    down, across = (_block_indices(length) for length in photo.pixels.shape[:2])
    for band in np.moveaxis(photo.pixels, 2, 0):
        blocks = band[down][..., across].swapaxes(1, 2).reshape(-1, down.shape[1], across.shape[1])
        blocks = blocks[(np.ptp(blocks, (1, 2)) > 0) & (blocks != photo.metadata.nodata).all((1, 2))].astype(float)
        if not len(blocks):
            continue
        mean, variance = blocks.mean((1, 2)), blocks.var((1, 2))
        contrast = np.percentile(mean, 99) - mean.min()
        if band.itemsize > 1:  # a camera's read noise may be larger than a faint signal
            few = (np.abs(mean) < _FEW) | (variance < (2 * _FEW if contrast < 2 * _FEW else _FEW / 2))
        elif contrast > 4 * _FEW:  # a picture that is dark in parts, unless that is Poisson
            few = (mean < _FEW) & (np.abs(variance - mean) < mean / 3) & (not photo.colour)
        else:
            offset = variance < (_FEW / 2 if not photo.colour and np.ptp(mean) < _FEW else 0)
            few = offset | ((np.abs(mean) < _FEW) & (variance < 4 * np.abs(mean) + 1))
        if few.mean() >= 1 / 4 and np.mean(few & _are_independent(blocks, mean, variance)) >= 1 / 4:
            return True
    return False


def _are_independent(blocks: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Whether the pixels of each block are hardly correlated with their neighbours."""
    centred = blocks - mean[:, None, None]
    lagged = centred[:, 1:] * centred[:, :-1], centred[:, :, 1:] * centred[:, :, :-1]
    return np.all([np.abs(x.sum((1, 2))) < 0.3 * variance * blocks[0].size for x in lagged], 0)


def _block_indices(length: int) -> np.ndarray:
    """Return a row of indices for each of several blocks, which are spread evenly along a side of this length."""
    side = min(_BLOCK, length)
    return np.linspace(0, length - side, min(_BLOCKS_A_SIDE, length // side), dtype=int)[:, None] + np.arange(side)


def require_room(photo: Photo, dtype: np.dtype, value_range: ValueRange, name: object) -> None:
    """Refuse a ``dtype`` that cannot hold the photo's values, since a result keeps its input's units."""
    if dtype.kind == "f" or dtype == photo.pixels.dtype:
        return
    low, high, limits = photo.pixels.min(), photo.pixels.max(), np.iinfo(dtype)
    if not limits.min <= low <= high <= limits.max or (photo.pixels.dtype.kind == "f" and value_range.peak < 2 * _FEW):
        raise UserError(
            f"`dtype={dtype.name!r}` cannot hold the values of {name}, which run from {low:g} to {high:g} and keep "
            "their units. Give `dtype='float32'`, or leave it out."
        )
