"""The type of a result: its input's, unless rounding to whole numbers would destroy it or the user names another."""

from collections.abc import Iterator
from itertools import islice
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
    offset, in a quarter of its blocks that vary. A drawing has no noise. A dark 8-bit photo's may be independent too,
    but it lacks the skew of counts, or its colours share it.
    """
    if photo.pixels.dtype.kind == "f" or photo.pixels.size < 64:
        return False
    down, across = (_block_indices(length) for length in photo.pixels.shape[:2])

    def bands() -> Iterator[np.ndarray]:
        for band in np.moveaxis(photo.pixels, 2, 0):
            yield band[down][..., across].swapaxes(1, 2).reshape(-1, down.shape[1], across.shape[1])

    for band in bands():
        varying = (np.ptp(band, (1, 2)) > 0) & (band != photo.metadata.nodata).all((1, 2))
        if not varying.any():
            continue
        mean, variance = band[varying].mean((1, 2)), band[varying].var((1, 2))
        few = _are_few(mean, variance, band.itemsize, photo.colour)
        if few.mean() < 1 / 4:
            continue
        noise = _centred(band[varying])
        few &= _are_unrelated(noise[:, 1:], noise[:, :-1]) & _are_unrelated(noise[..., 1:], noise[..., :-1])
        if band.itemsize == 1:
            few &= np.mean(noise * noise * noise, (1, 2)) > variance / 3  # for counts the two are equal
            for other in islice(bands(), 3 if photo.colour else 0):
                if not np.array_equal(other, band):  # as when one stain is shown in grey or cyan
                    few &= _are_unrelated(noise, _centred(other[varying]))
        if few.mean() >= 1 / 4:
            return True
    return False


def _are_few(mean: np.ndarray, variance: np.ndarray, itemsize: int, colour: bool) -> np.ndarray:
    """Whether each block is as dim or as quiet as a few counts are."""
    contrast, dim = np.percentile(mean, 99) - mean.min(), np.abs(mean) < _FEW
    if itemsize > 1:  # a camera's read noise may be larger than a faint signal
        return dim | (variance < (2 * _FEW if contrast < 2 * _FEW else _FEW / 2))
    if contrast > 4 * _FEW:  # a picture that is dark in parts, unless that is Poisson
        return dim & (np.abs(variance - mean) < mean / 3) & (not colour)
    offset = variance < (_FEW / 2 if not colour and np.ptp(mean) < _FEW else 0)
    return offset | (dim & (mean / 2 < variance) & (variance < 4 * np.abs(mean) + 1))


def _centred(blocks: np.ndarray) -> np.ndarray:
    return blocks - blocks.mean((1, 2), keepdims=True)


def _are_unrelated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair of centred blocks is hardly correlated."""
    products = (np.einsum("nij,nij->n", *pair) for pair in ((first, second), (first, first), (second, second)))
    return np.abs(next(products)) <= 0.3 * np.sqrt(next(products) * next(products))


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
