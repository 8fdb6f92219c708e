"""Noise that is added to the developed image, and what saving it does."""

import cv2
import numpy as np

from ssmlab.data.restoration.degradations.settings import (
    Image,
    Random,
    Strengths,
    as_bytes,
    normal,
    smoothed,
    uniform,
)


def gaussian(image: Image, strengths: Strengths, random: Random) -> Image:
    """White, and not clipped."""
    sigma = uniform(strengths.sigma, random)
    return image + sigma / 255 * normal((image.shape[2], *image.shape[:2]), random).transpose(1, 2, 0)


def poisson_gaussian(image: Image, strengths: Strengths, random: Random) -> Image:
    """Photon counts, and read noise that gives up to half of the variance at mid grey."""
    variance, read_share = (uniform(strengths.sigma, random) / 255) ** 2, random.uniform(0, 0.5)
    if not variance:
        return image
    photon = 2 * variance * (1 - read_share)
    counted = (random.poisson(image.clip(min=0) / photon) * photon).astype(np.float32)
    return counted + image.clip(max=0) + (variance * read_share) ** 0.5 * normal(image.shape, random)


def correlated(image: Image, strengths: Strengths, random: Random) -> Image:
    """Grain of about one to three pixels, partly shared between the colours, as of film or an enlarged image.

    Grain that the colours share wholly could not be told from sand.
    """
    shared, width = random.uniform(0, 0.8), random.uniform(0.4, 1.2)
    noise = (1 - shared) ** 0.5 * normal(image.shape, random) + shared**0.5 * normal((*image.shape[:2], 1), random)
    taps = cv2.getGaussianKernel(9, width)
    return image + uniform(strengths.sigma, random) / 255 / float((taps**2).sum()) * smoothed(noise, width)


def banding(image: Image, strengths: Strengths, random: Random) -> Image:
    """One offset for each row and one for each column, alike in every colour."""
    rows, columns = normal((image.shape[0], 1, 1), random), normal((1, image.shape[1], 1), random)
    return image + uniform(strengths.banding_sigma, random) / 255 * (rows + columns)


def jpeg(image: Image, strengths: Strengths, random: Random) -> Image:
    """Mostly with colour at half resolution. The grid of blocks starts in the corner, or at times as after a crop."""
    top, left = random.integers(16, size=2).tolist() if random.random() < 0.25 else (0, 0)
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420 if random.random() < 0.8 else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    quality = round(uniform(strengths.jpeg_quality, random))
    padded = cv2.copyMakeBorder(as_bytes(image[..., ::-1]), top, 0, left, 0, cv2.BORDER_REFLECT)
    _, file = cv2.imencode(
        ".jpg", padded, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    )
    return np.atleast_3d(cv2.imdecode(file, cv2.IMREAD_UNCHANGED))[top:, left:, ::-1].astype(np.float32) / 255
