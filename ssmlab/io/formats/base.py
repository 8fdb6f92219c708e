"""What the readers have in common."""

from abc import ABC, abstractmethod
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from ssmlab.io.photo import Header, as_type


class UnsupportedError(Exception):
    """An undamaged file of a kind that is not supported. Its message follows the file's name."""


class Grid(NamedTuple):
    """The planes of one image. Its axes are T for time, Z for depth, C for channels, Q for one with no name ..."""

    axes: str
    planes: np.ndarray  # their numbers in the file, or -1 for one that another file holds


class Reader(ABC):
    """The base class of the formats' readers. It gives an open file's planes, not yet turned upright.

    Args:
        labels: The values are names. A palette gives its indices, and nothing is scaled or inverted.
    """

    count = 1
    palette: list[int] | None = None  # of labels: red, green and blue of each index in turn

    def __init__(self, file: BinaryIO, labels: bool = False) -> None:
        self.file, self.labels = file, labels

    @abstractmethod
    def header(self, plane: int) -> Header: ...

    @abstractmethod
    def samples(self, plane: int) -> np.ndarray:
        """Decode a plane as ``(H, W, bands)``, with any alpha as the last band."""

    def grids(self) -> list[Grid]:
        """Return how the planes are arranged. A file may hold several images, and planes that belong to none."""
        return [Grid("T", np.arange(self.count))]


def inks_to_rgb(inks: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Convert CMYK to RGB of the same depth, and to sRGB if there is a colour profile."""
    if profile and profile[16:20] == b"CMYK":
        srgb = imagecodecs.cms_profile("srgb")
        return imagecodecs.cms_transform(
            np.ascontiguousarray(inks), profile, srgb, colorspace="cmyk", outcolorspace="rgb"
        )
    white = np.iinfo(inks.dtype).max
    return as_type((white - inks[..., :3]) * ((white - inks[..., 3:]) / np.float32(white)), inks.dtype)


def opaque(dtype: np.dtype) -> float:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def straight(samples: np.ndarray) -> np.ndarray:
    """Undo the premultiplication of the bands by the last one, alpha."""
    alpha = samples[..., -1:] / opaque(samples.dtype)
    bands = as_type(samples[..., :-1] / np.where(alpha > 0, alpha, 1), samples.dtype)
    return np.concatenate([bands, samples[..., -1:]], 2)
