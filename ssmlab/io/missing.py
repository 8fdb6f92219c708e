"""Pixels that hold no measurement: NaN, infinity, or a value that the file declares to mean "no data"."""

import numpy as np
import scipy  # its parts are imported on first use


def find_missing(pixels: np.ndarray, nodata: float | None = None) -> np.ndarray | None:
    """A mask of the same shape, or None if nothing is missing."""
    if pixels.dtype.kind != "f" and nodata is None:
        return None
    missing = ~np.isfinite(pixels)
    if nodata is not None:
        missing |= pixels == nodata
    return missing if missing.any() else None


def without_fills(ordered: np.ndarray) -> np.ndarray:
    """Drop an undeclared fill from either end of sorted values: one value, far from a picture's worth of others.

    Far means three times the span of the others, or once for -9999 and -32768, which are fills by custom.
    """
    if not len(ordered):
        return ordered
    first, last = np.searchsorted(ordered, ordered[0], "right"), np.searchsorted(ordered, ordered[-1])
    rest = ordered[first:last]
    if np.count_nonzero(rest[1:] != rest[:-1]) < 32:  # a drawing has few values, and all of them count
        return ordered
    lowest, low, high, highest = map(float, (ordered[0], rest[0], rest[-1], ordered[-1]))
    below = low - lowest > (1 if lowest in (-9999, -32768) else 3) * (high - low)
    return ordered[first if below else 0 : last if highest - high > 3 * (high - low) else None]


def find_fills(band: np.ndarray, usable: np.ndarray | None = None) -> list[float]:
    """Return the undeclared fills of an ``(H, W)`` band, going by a sample of its finite or ``usable`` pixels."""
    sample = np.s_[:: 1 + len(band) // 400, :: 1 + band.shape[1] // 400]
    values = band[sample][np.isfinite(band[sample]) if usable is None else usable[sample]]
    ordered = np.sort(values, kind="stable" if band.itemsize <= 2 else None)  # a radix sort for these
    kept = without_fills(ordered)
    return [ordered[end] for end in (0, -1) if len(kept) and kept[end] != ordered[end]]


def fill_missing(pixels: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """``(H, W, C)`` with each hole filled by the mirror image of what lies beside it.

    Repeating the nearest pixel would draw its noise out into streaks, which a denoiser takes for detail.
    """
    if missing is None or not missing.any():
        return pixels
    filled = pixels.copy()
    for band, holes in zip(np.moveaxis(filled, 2, 0), np.moveaxis(missing, 2, 0)):
        if holes.all():
            band[:] = 0
        elif holes.any():
            nearest = scipy.ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)[:, holes]
            mirrored = np.clip(2 * nearest - np.nonzero(holes), 0, np.array(holes.shape)[:, None] - 1)
            band[holes] = band[tuple(np.where(holes[tuple(mirrored)], nearest, mirrored))]
    return filled
