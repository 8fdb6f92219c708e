"""Blur by one kernel an image. Every kernel has its centre of mass in the middle, so the image does not move."""

import math

import cv2
import numpy as np
import torch
from kornia.filters import motion_blur

from ssmlab.data.restoration.degradations.settings import Image, Random, Strengths, rounded, uniform

_PATH_POINTS = 256


def straight(image: Image, strengths: Strengths, random: Random) -> Image:
    """Along a line at any angle. Lengths are odd, from 3 up."""
    length = 2 * int(random.integers(1, (strengths.blur_length + 1) // 2)) + 1
    batch = torch.from_numpy(image).permute(2, 0, 1).contiguous()[None]
    blurred = motion_blur(batch, length, float(random.uniform(0, 180)), 0.0, "replicate", "bilinear")
    return rounded(blurred[0].permute(1, 2, 0).numpy())


def shake_kernel(length: int, random: Random) -> np.ndarray:
    """The path of a hand whose velocity drifts at random. It reaches 60% to 100% of the way to the kernel's edge."""
    drift = random.standard_normal((_PATH_POINTS, 2)).cumsum(0) / math.sqrt(_PATH_POINTS)
    path = (0.5 * random.standard_normal(2) + drift - drift.mean(0)).cumsum(0)
    path -= path.mean(0)
    radius = (length - 1) // 2
    path *= random.uniform(0.6, 1) * radius / np.abs(path).max()
    return _drawn(path, radius)


def tremor_path(length: float, random: Random) -> np.ndarray:
    """``(n, 2)``, ``length`` pixels across, with turns and pauses: a drift, and a few oscillations of falling size."""
    time, cycles = np.linspace(0, 1, _PATH_POINTS)[:, None, None], random.uniform(0.2, 2.2, (4, 1))
    sizes, phases = random.standard_normal((4, 2)) / (0.4 + cycles) ** 2, random.random((4, 2))
    path = (sizes * np.sin(2 * np.pi * (cycles * time + phases))).sum(1)
    path += time[:, 0] * random.standard_normal(2) * random.uniform(0, 3)
    return (path - path.mean(0)) * length / np.ptp(path, axis=0).max()


def tremor_kernel(length: float, random: Random) -> np.ndarray:
    return path_kernel(tremor_path(length, random))


def path_kernel(path: np.ndarray) -> np.ndarray:
    """The kernel of ``(n, 2)`` rows and columns, which are passed at equal intervals."""
    return _drawn(path, math.ceil(np.abs(path).max()))


def _drawn(path: np.ndarray, radius: int) -> np.ndarray:
    rows, columns = (1 - np.abs(path.T[:, :, None] - np.arange(-radius, radius + 1))).clip(min=0)  # bilinear weights
    return (rows.T @ columns / len(path)).astype(np.float32)


def disc_kernel(radius: float) -> np.ndarray:
    """A disc whose edge is one pixel soft.

    >>> disc_kernel(0).tolist()
    [[1.0]]
    """
    offsets = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    disc = (radius + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1)
    return (disc / disc.sum()).astype(np.float32)


def shake(image: Image, strengths: Strengths, random: Random) -> Image:
    return _filtered(image, shake_kernel(strengths.blur_length, random))


def defocus(image: Image, strengths: Strengths, random: Random) -> Image:
    return _filtered(image, disc_kernel(uniform(strengths.defocus_radius, random)))


def _filtered(image: Image, kernel: np.ndarray) -> Image:
    return cv2.filter2D(image, -1, kernel).reshape(image.shape)
