"""A camera's noise, made where it arises: on the sensor. The idea is that of Brooks et al. (2019).

Only the noise goes through the mosaic. The scene keeps its detail, so with no noise the image comes back as it was.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ssmlab.data.restoration.degradations.settings import (
    Image,
    Random,
    Strengths,
    log_uniform,
    normal,
    rounded,
    smoothed,
)

_BILINEAR = np.array([0.5, 1, 0.5], np.float32)
_MID_GREY = 0.5


@dataclass(frozen=True)
class _ToneCurve:
    """A power law that is straight near black. sRGB's has about ``gamma`` 2.4 and ``toe`` 0.004."""

    gamma: float
    toe: float

    @property
    def _ends(self) -> tuple[float, float]:
        black = self.toe ** (1 / self.gamma)
        return black, (1 + self.toe) ** (1 / self.gamma) - black

    def apply(self, linear: Image) -> Image:
        black, span = self._ends
        return ((linear.clip(min=0) + self.toe) ** (1 / self.gamma) - black) / span

    def undo(self, image: Image) -> Image:
        black, span = self._ends
        return (image.clip(min=0) * span + black) ** self.gamma - self.toe


def _colour_matrix(random: Random) -> np.ndarray:
    """From the sensor's values to linear RGB: the white balance, then a mixing that keeps grey grey."""
    mixing = np.array([[0, 0.45, 0.05], [0.2, 0, 0.2], [0.03, 0.5, 0]], np.float32) * random.uniform(0.5, 1.5, (3, 3))
    mixing *= random.uniform(0.2, 1.2)
    balance = [random.uniform(1.1, 2.3), 1, random.uniform(1.2, 2.5)]
    return ((np.diag(1 + mixing.sum(1)) - mixing) * balance).astype(np.float32)


def bayer_sites(height: int, width: int, random: Random) -> Image:
    """``(H, W, 3)``, with a one for the colour that each pixel measures."""
    top, left = random.integers(2, size=2)
    cell = np.eye(3, dtype=np.float32)[[[0, 1], [1, 2]]]
    return np.tile(cell, (height // 2 + 1, width // 2 + 1, 1))[top : top + height, left : left + width]


def demosaic_linear(mosaic: np.ndarray, sites: Image, detail: float) -> Image:
    """Bilinear interpolation, plus ``detail`` times the correction of Malvar, He and Cutler (2004)."""
    ring = np.zeros((5, 5), np.float32)
    ring[2, 2], ring[2, ::4], ring[::4, 2] = 1, -0.25, -0.25
    along_row = np.zeros((5, 5), np.float32)
    along_row[2, 2], along_row[2, ::4], along_row[1::2, 1::2], along_row[::4, 2] = 0.625, -0.125, -0.125, 0.0625
    curve, across, down = (detail * cv2.filter2D(mosaic, -1, taps) for taps in (ring, along_row, along_row.T))
    is_red, is_green, is_blue = cv2.split(sites)
    red_row = is_red.max(1, keepdims=True)
    red, blue = (
        cv2.sepFilter2D(mosaic * own, -1, _BILINEAR, _BILINEAR)
        + 0.75 * other * curve
        + is_green * np.where(row, across, down)
        for own, other, row in ((is_red, is_blue, red_row), (is_blue, is_red, 1 - red_row))
    )
    green = cv2.filter2D(mosaic * is_green, -1, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]], np.float32) / 4)
    return cv2.merge([red, green + 0.5 * (1 - is_green) * curve, blue])


def demosaic_directional(mosaic: np.ndarray, sites: Image, detail: float) -> Image:
    """Green along rows or columns, whichever is smoother, then red and blue from their differences to it.

    With ``detail`` 1 each colour takes all of the others' detail, as in Hamilton and Adams (1997).
    """
    taps = np.array([[-detail / 4, 0.5, detail / 2, 0.5, -detail / 4]], np.float32)
    step = np.array([[1, 0, -1]], np.float32)
    across, down = cv2.filter2D(mosaic, -1, taps), cv2.filter2D(mosaic, -1, taps.T)
    change = np.abs(cv2.filter2D(mosaic - across, -1, step)) - np.abs(cv2.filter2D(mosaic - down, -1, step.T))
    green = np.where(sites[..., 1], mosaic, np.where(cv2.blur(change, (3, 3)) < 0, across, down))
    red, blue = (
        detail * green + cv2.sepFilter2D((mosaic - detail * green) * sites[..., colour], -1, _BILINEAR, _BILINEAR)
        for colour in (0, 2)
    )
    return cv2.merge([red, green, blue])


def camera(image: Image, strengths: Strengths, random: Random) -> Image:
    """Undo the tone curve, the colour matrix and the white balance; add shot and read noise; develop again.

    Each image gets another camera. A grey image is taken by one with no colour filters.
    """
    tone = _ToneCurve(random.uniform(1.8, 2.8), log_uniform((0.002, 0.03), random))
    grey, brighter = tone.undo(np.array([_MID_GREY, _MID_GREY + 1 / 255], np.float32)).tolist()
    variance = (log_uniform(strengths.camera_sigma, random) * (brighter - grey)) ** 2
    read_share, linear = log_uniform((0.005, 0.3), random), tone.undo(image)

    def sensor_noise(signal: np.ndarray, variance: float) -> np.ndarray:
        deviation = np.sqrt(variance * (read_share + (1 - read_share) / grey * signal.clip(min=0)))
        return deviation * normal(signal.shape, random)

    if image.shape[2] == 1:
        return rounded(tone.apply(linear + sensor_noise(linear, variance)))
    matrix, sites = _colour_matrix(random), bayer_sites(image.shape[0], image.shape[1], random)
    mosaic = cv2.transform(cv2.transform(linear, np.linalg.inv(matrix)) * sites, np.ones((1, 3)))
    noise = sensor_noise(mosaic, variance / float((matrix**2).sum() / 4))
    if random.random() < 0.6:  # most developers cut off what lies below the black level
        noise = np.maximum(noise, -mosaic.clip(min=0))
    detail = 1.0 if random.random() < 0.7 else random.triangular(0, 1, 1)
    noise = (demosaic_linear if random.random() < 0.7 else demosaic_directional)(noise, sites, detail)
    noise = cv2.transform(noise, matrix)
    luma = cv2.transform(noise, np.full((1, 3), 1 / 3))
    sharpening = random.uniform(-0.7, 0.15) * (luma - smoothed(luma, 0.8))  # below zero it softens
    return rounded(tone.apply(linear + noise + sharpening[..., None]))


def noise_reduction(noisy: Image, clean: Image, random: Random) -> Image:
    """What a camera leaves of the noise in its JPEG files: faint, sharpened grain, and broad blotches of colour.

    More is left beside edges, where a camera does not dare to smooth.
    """
    noise = noisy - clean
    noise -= noise.mean((0, 1))
    luma = noise.mean(2, keepdims=True)
    grain = smoothed(luma, random.uniform(0.3, 0.8))
    grain += random.uniform(-0.3, 0.4) * (grain - smoothed(grain, 2.0))
    grain += random.uniform(0, 1.5) * smoothed(luma, random.uniform(2, 5))
    blotches = smoothed(noise - luma, random.uniform(1.5, 3)) + smoothed(noise - luma, random.uniform(3, 6))
    left = grain + random.uniform(0.25, 1.0) * blotches
    left *= min(1.0, log_uniform((2.2, 7.5), random) / 255 / max(float(left.std()), 1e-9))
    brightness = clean.mean(2, keepdims=True)
    edges = smoothed(np.abs(brightness - smoothed(brightness, 1.5)), 1.5)
    return rounded(clean + left * (1 + random.uniform(0, 1.5) * (40 * edges).clip(max=1)))
