"""Label maps, whose values are names and never intensities."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ssmlab.io.files import write_file
from ssmlab.io.formats.tiff import with_colormap
from ssmlab.io.images import decode, open_image, suffix_for, write_photo
from ssmlab.io.metadata import on_grid
from ssmlab.io.photo import INCH, Header, Photo


@dataclass(frozen=True)
class LabelMap:
    values: np.ndarray  # (H, W), or (H, W, bands) where each colour is a label
    palette: list[int] | None = None

    def numbers(self) -> np.ndarray:
        """``(H, W)`` integers, with the lowest value, the background, as 0."""
        values = self.values.astype(np.int64)
        if values.ndim == 3 and (self.values == self.values[..., :1]).all():
            values = values[..., 0]
        elif values.ndim == 3 and self.values.dtype == np.uint8 and values.shape[2] == 3:
            values = values @ np.array([2**16, 2**8, 1])
        elif values.ndim == 3:  # too many bits for one number, so the colours are counted
            values = np.unique(values.reshape(-1, values.shape[2]), axis=0, return_inverse=True)[1]
            values = values.reshape(self.values.shape[:2])
        return np.where(values == values.min(), 0, values)


def read_labels(path: Path) -> LabelMap:
    """Read a label map. A palette image gives its indices, and alpha is the label only if all has one colour."""
    with open_image(path, labels=True) as reader:
        photo, palette = decode(reader, None), reader.palette
    values = photo.pixels
    if photo.alpha is not None and (values == values[0, 0]).all() and np.ptp(photo.alpha):
        values = photo.alpha
    return LabelMap(values[..., 0] if values.shape[2] == 1 else values, palette if values.itemsize == 1 else None)


def _as_photo(labels: LabelMap, grid: Header | None) -> Photo:
    photo = Photo(np.atleast_3d(labels.values))
    return Photo(photo.pixels, metadata=on_grid(photo.header, grid)) if grid else photo


def label_suffix(labels: LabelMap, grid: Header | None = None) -> str:
    """Return ``.png``, or ``.tif`` if the labels need over 16 unsigned bits or ``grid`` has a geo-reference."""
    return suffix_for(_as_photo(labels, grid))


def write_labels(path: Path, labels: LabelMap, grid: Header | None = None) -> None:
    """Write a label map, with the pixel size and geo-reference of ``grid``, the image that it lies on."""
    photo = _as_photo(labels, grid)
    if not labels.palette:
        write_photo(path, photo)
    elif path.suffix != ".png":
        write_photo(path, Photo(photo.pixels, metadata=with_colormap(photo.metadata, labels.palette)))
    else:
        image, file, sizes = Image.fromarray(labels.values), io.BytesIO(), photo.metadata.pixel_size
        image.putpalette(labels.palette)
        image.save(file, "PNG", dpi=[INCH / size for size in sizes] if sizes and min(sizes) > 1e-9 else None)
        write_file(path, file.getvalue())
