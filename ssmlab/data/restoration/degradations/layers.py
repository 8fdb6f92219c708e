"""Blur as it arises: layers of a scene that move during an exposure, each in its own way, and hide each other.

A displacement is a complex number, columns + i rows, so that one product turns and stretches a path.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ssmlab.data.restoration.degradations.blur import path_kernel, tremor_path
from ssmlab.data.restoration.degradations.settings import Image, Random, log_uniform, normal, smoothed
from ssmlab.deconvolution import kernels

_MOST_FRAMES = 28


class Motion(NamedTuple):
    """Each pixel follows ``path`` times its own ``factor``, as with a turning camera, parallax or a limb."""

    path: np.ndarray  # (n,), with a mean of zero
    factor: np.ndarray  # (H, W)

    def kernel_at(self, row: int, column: int) -> np.ndarray:
        path = self.path * self.factor[row, column]
        return path_kernel(np.stack([path.imag, path.real], 1))

    def blur(self) -> Image:
        """``(H, W, 3)``, as ``described`` gives it."""
        return described(
            np.abs(self.factor) ** 2 * np.mean(abs(self.path) ** 2), self.factor**2 * np.mean(self.path**2)
        )


class Layer(NamedTuple):
    """``light`` is ``(H, W, 3)``. With a fourth channel that is its opacity, by which the others are multiplied."""

    light: Image
    motion: Motion | None


def described(squared_radius: np.ndarray, mean_square: np.ndarray) -> Image:
    """A blur's size and direction as ``DeblurNet`` estimates them, from the means of |z|^2 and z^2 over its kernel.

    >>> described(np.array(4.0), np.array(-4 + 0j)).astype(float).round(2).tolist()  # up and down
    [0.55, -0.55, 0.0]
    """
    size = np.log1p(np.sqrt(squared_radius)) / 2
    direction = mean_square * (size / (squared_radius + 1e-6))
    return np.stack([size, direction.real, direction.imag], -1).astype(np.float32)


def described_kernel(kernel: np.ndarray) -> Image:
    rows, columns = kernels.offsets(kernel)
    places = columns + 1j * rows
    return described((kernel * abs(places) ** 2).sum(), (kernel * places**2).sum())


def smooth_noise(side: int, cells: int, channels: int, random: Random) -> Image:
    """``(side, side, channels)``, with a deviation of about 1 and ``cells`` hills and dales across."""
    noise = cv2.resize(normal((cells, cells, channels), random), (side, side), interpolation=cv2.INTER_CUBIC)
    return noise.reshape(side, side, channels)


def _factors(side: int, variation: float, random: Random) -> np.ndarray:
    return (
        1
        + np.float32(variation) * smooth_noise(side, random.choice([2, 2, 3, 4]), 2, random).view(np.complex64)[..., 0]
    )


def random_motion(side: int, length: float, variation: float, random: Random) -> Motion:
    """Mostly along a line that bends a little, as in a short exposure. ``variation`` is that over the frame."""
    if random.random() < 0.2:
        path = tremor_path(length, random) @ [1, 1j]
    else:
        time, bend = np.linspace(-0.5, 0.5, 256), log_uniform((0.03, 0.5), random) * (normal((2, 2), random) @ [1, 1j])
        path = length * np.exp(2j * np.pi * random.random()) * (time + bend[0] * time**2 + bend[1] * time**3)
    return Motion((path - path.mean()).astype(np.complex64), _factors(side, variation, random))


def nearer(motion: Motion, random: Random) -> Motion:
    """The same path, as it looks at another depth."""
    return Motion(
        motion.path, motion.factor * _factors(len(motion.factor), 0.15, random) * log_uniform((0.5, 2), random)
    )


def random_outline(side: int, random: Random) -> Image:
    """The opacity of blots, limbs, a polygon or an ellipse, as ``(side, side, 1)``."""
    kind, mask = random.integers(4), np.zeros((2 * side, 2 * side), np.uint8)
    points = (random.uniform(0.3, 1.7, 2) * side + random.normal(0, 0.5 * side, (6, 2))).astype(np.int32)
    if kind == 0:
        hills = smooth_noise(2 * side, int(random.integers(3, 7)), 1, random)
        hills += random.uniform(0, 0.3) * smooth_noise(2 * side, int(random.integers(10, 40)), 1, random)
        mask[hills[..., 0] > random.uniform(0, 0.9)] = 255
    elif kind == 1:
        for start, end in zip(points.tolist(), points[1 : random.integers(2, 7)].tolist()):
            cv2.line(mask, start, end, (255,), round(log_uniform((3, 3 + side / 2), random)))
    elif kind == 2:
        cv2.fillPoly(mask, [points[: random.integers(3, 7)]], (255,))
    else:
        axes = (random.uniform(0.15, 0.8) * side * random.uniform(0.6, 1, 2)).astype(int).tolist()
        cv2.ellipse(mask, points.mean(0).astype(int).tolist(), axes, random.uniform(0, 180), 0, 360, (255,), -1)
    opacity = cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    return smoothed(opacity[..., None], random.uniform(0.3, 0.8))


def smeared(light: Image, motion: Motion, random: Random) -> Image:
    """The mean of frames along the motion. They may be so few that they show, as in a film's frames when averaged."""
    side, travel = len(light), np.abs(np.diff(motion.path)).sum() * np.abs(motion.factor[::8, ::8]).mean()
    count = int(np.clip(travel * random.uniform(0.7, 1.3), 5, _MOST_FRAMES))
    steps = motion.path[((np.arange(count) + 0.5) * len(motion.path) / count).astype(int)]
    fine = cv2.resize(light, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)  # so that sampling it softens nothing
    centres = 2 * np.arange(side) + 0.5
    grid, total = (centres + 1j * centres[:, None]).astype(np.complex64), np.zeros_like(light)
    for step in 2 * (steps - steps.mean()):
        places = (grid - step * motion.factor)[..., None].view(np.float32)
        total += cv2.remap(fine, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return total / count


def photographed(layers: Sequence[Layer], random: Random) -> tuple[Image, Image, Image]:
    """Return the light of layers, from back to front, during an exposure; the same with no motion; and the blur."""
    exposed, still, blur = (np.zeros((*layers[0].light.shape[:2], 3), np.float32) for _ in range(3))
    for light, motion in layers:
        moved = light if motion is None else smeared(light, motion, random)
        if light.shape[2] == 3:
            exposed, still, blur = moved, light, blur if motion is None else motion.blur()
            continue
        exposed, still = (back * (1 - x[..., 3:]) + x[..., :3] for back, x in ((exposed, moved), (still, light)))
        blur = blur + (2 * moved[..., 3:]).clip(0, 1) * ((0 if motion is None else motion.blur()) - blur)
    return exposed, still, blur
