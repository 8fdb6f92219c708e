"""Inputs of any size for timing: mosaics of scikit-image's photos, with synthetic damage."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import skimage.data

_TILE = 250


@cache
def _photos() -> list[np.ndarray]:
    return [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")]


def mosaic(megapixels: float, seed: int = 0) -> np.ndarray:
    """Return 8-bit colour in the shape 4:3."""
    random, (height, width) = np.random.default_rng(seed), (round(n * 1000 * (megapixels / 12) ** 0.5) for n in (3, 4))

    def tile() -> np.ndarray:
        photo = np.rot90(_photos()[random.integers(4)], int(random.integers(4)))
        top, left = (random.integers(length - _TILE) for length in photo.shape[:2])
        return photo[top : top + _TILE, left : left + _TILE]

    rows = [np.hstack([tile() for _ in range(0, width, _TILE)]) for _ in range(0, height, _TILE)]
    return np.ascontiguousarray(np.vstack(rows)[:height, :width, ::-1])  # in OpenCV's order


def noisy(pixels: np.ndarray, deviation: float = 8) -> np.ndarray:
    noise = np.empty(pixels.shape, np.int16)
    cv2.randn(noise.reshape(len(noise), -1), 0, deviation)
    return cv2.add(pixels, noise, dtype=cv2.CV_8U)


def save(path: Path, pixels: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)
    return path


def save_pair(moving: Path, fixed: Path, megapixels: float, seed: int = 0) -> np.ndarray:
    """The moving image is turned, enlarged and has other tones. Returns the 2x3 matrix from the fixed one to it."""
    pixels = mosaic(megapixels, seed)
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((0.45 * width, 0.55 * height), 7, 1.05)
    curve = (127.5 + 120 * np.cos(np.linspace(0, 1.6 * np.pi, 256))).astype(np.uint8)
    save(fixed, pixels)
    save(moving, cv2.warpAffine(cv2.LUT(pixels, curve), matrix, (width, height)))
    return matrix
