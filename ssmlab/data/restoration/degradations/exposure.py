"""Synthetic shaken and defocused exposures whose kernels are known, to train the built-in ``deblur`` method."""

import cv2
import numpy as np

from ssmlab.data.restoration.degradations import camera, noise
from ssmlab.data.restoration.degradations.blur import disc_kernel, shake_kernel, tremor_kernel
from ssmlab.data.restoration.degradations.settings import Image, Random, Strengths, log_uniform, rounded, smoothed
from ssmlab.deconvolution import kernels


def random_kernel(longest: int, random: Random) -> np.ndarray:
    """Mostly a hand's path, a little widened by the lens; at times a disc or a Gaussian."""
    kind, length = random.random(), log_uniform((longest / 6, longest), random)
    if kind < 0.08:
        return disc_kernel(random.uniform(1.5, longest / 5))
    if kind < 0.11:
        return gaussian_kernel(longest / 8, random)
    kernel = shake_kernel(round(length) + 2 | 1, random) if kind < 0.4 else tremor_kernel(length, random)
    return kernels.pruned(cv2.GaussianBlur(np.pad(kernel, 2), (5, 5), random.uniform(0.2, 0.7)), 0.005)


def gaussian_kernel(widest: float, random: Random) -> np.ndarray:
    taps = cv2.getGaussianKernel(round(8 * widest) | 1, random.uniform(1.2, widest), cv2.CV_32F)
    return kernels.pruned(taps * taps.T, 0.005)


def random_gamma(random: Random) -> float:
    """The tone curve that follows the blur. Linear data, and blur that was added afterwards, have none."""
    return random.uniform(1.8, 2.4) if random.random() < 0.45 else 1.0


def as_scene(photo: Image, random: Random) -> Image:
    """A reduced photo, made as soft as a lens and a demosaicing may leave it, and darker or brighter than white."""
    if random.random() < 0.4:
        photo = smoothed(photo, random.uniform(0.4, 0.8))
    return photo.clip(0, 1) * np.float32(random.uniform(1, 1.3) if random.random() < 0.2 else random.uniform(0.5, 1))


def exposed(scene: Image, kernel: np.ndarray, gamma: float) -> Image:
    """Blur the scene's light, clip it, and apply the tone curve."""
    return kernels.convolved(scene**gamma, kernel).clip(0, 1) ** (1 / gamma)


def recorded(image: Image, random: Random) -> Image:
    """Add noise, which is mostly faint, and save to 8 bits, at times as a JPEG."""
    sigma = log_uniform((0.5, 4) if random.random() < 0.6 else (3, 25), random)
    strengths = Strengths(sigma=sigma, camera_sigma=sigma, jpeg_quality=(60, 97))
    kind = random.random()
    image = (noise.gaussian if kind < 0.35 else camera.camera if kind < 0.9 else noise.correlated)(
        image, strengths, random
    )
    return rounded(noise.jpeg(image, strengths, random) if random.random() < 0.45 else image).astype(np.float32)
