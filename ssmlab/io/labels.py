"""Label maps, whose values are names and never intensities."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ssmlab.io.files import write_file
from ssmlab.io.images import open_image, orientation_of, upright


@dataclass(frozen=True)
class LabelMap:
    values: np.ndarray  # (H, W), or (H, W, 3) where each colour is a label
    palette: list[int] | None = None

    def numbers(self) -> np.ndarray:
        """``(H, W)`` integers, with the lowest value, the background, as 0."""
        values = self.values.astype(np.int64)
        if values.ndim == 3:
            values = values @ np.array([2**16, 2**8, 1]) if np.ptp(values, 2).any() else values[..., 0]
        return np.where(values == values.min(), 0, values)


def read_labels(path: Path) -> LabelMap:
    """A palette image gives its indices."""
    with open_image(path, path) as image:
        orientation = orientation_of(image)
        plain = {"1": "L", "LA": "L", "RGBA": "RGB", "CMYK": "RGB"}.get(image.mode)
        values = upright(np.array(image.convert(plain) if plain else image), orientation)
        return LabelMap(values, image.getpalette() if image.mode == "P" else None)


def label_suffix(labels: LabelMap) -> str:
    """PNG holds up to 16 bits."""
    return ".png" if labels.values.dtype.itemsize <= 2 else ".tif"


def write_labels(path: Path, labels: LabelMap) -> None:
    image, file = Image.fromarray(labels.values), io.BytesIO()
    if labels.palette:
        image.putpalette(labels.palette)
    image.save(file, "PNG" if path.suffix == ".png" else "TIFF")
    write_file(path, file.getvalue())
