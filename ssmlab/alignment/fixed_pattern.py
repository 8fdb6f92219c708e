"""Find what stays with the camera while the scene drifts: dust, clusters of hot pixels, banding and uneven gain.

A few frames are explained as a still layer plus a shifting one, each with its own strength in every frame. For given
shifts and strengths, the two layers follow from two equations at each frequency.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import cv2
import numpy as np
import scipy

from ssmlab.alignment.orientation import blur

_SAMPLES, _LEAST_SAMPLES = 12, 3
_SIDE = 256  # of the copies that are compared, about
_SHADING = (33, 33)  # the box that is averaged and taken off them
_HIGHEST = 0.22  # cycles a pixel that are fitted
_RIDGE = 0.0005


@dataclass(frozen=True)
class FixedPattern:
    """A still layer, and its strength as a line in a frame's mean. Unless it is ``certain``, the frames are doubted."""

    image: np.ndarray
    strength: np.ndarray
    certain: bool

    def removed(self, frame: np.ndarray) -> np.ndarray:
        if frame.shape != self.image.shape:
            return frame
        return frame - np.float32(np.polyval(self.strength, _level(frame))) * self.image


def find_pattern(read: Callable[[Sequence[int]], Iterable[np.ndarray]], count: int) -> FixedPattern | None:
    """Return the still layer that would mislead a tracker, if there is one.

    Args:
        read: Goes through the grey frames with these numbers.
        count: Of the frames. A long series may change too much as a whole, so its beginning is tried too.
    """
    while count >= _LEAST_SAMPLES:
        numbers = np.unique(np.linspace(0, count - 1, _SAMPLES).round().astype(int)).tolist()
        copies = [(frame.shape, _level(frame), _copy(frame)) for frame in read(numbers)]
        copies = [copy for copy in copies if copy[0] == copies[0][0] and copy[2].any()]
        if len(copies) < _LEAST_SAMPLES or min(copies[0][2].shape) < 48:
            return None
        shapes, levels, images = zip(*copies)
        if not _share_pixels(images):
            return None
        if found := _separate(np.array(images)):
            image, strengths, certain = found
            line = np.polyfit(levels, strengths, 1) if np.ptp(levels) > 0.02 * abs(levels[0]) else strengths.mean()
            factor = _factor(shapes[0])
            image = image.repeat(factor, 0).repeat(factor, 1)
            image = np.pad(image, [(0, whole - part) for whole, part in zip(shapes[0], image.shape)], "edge")
            return FixedPattern(image, np.atleast_1d(line), certain)
        count = count // 5 if count >= 4 * _SAMPLES else 0
    return None


def _level(frame: np.ndarray) -> float:
    return float(np.mean(frame[known], dtype=float)) if (known := np.isfinite(frame)).any() else 0.0


def _factor(shape: Sequence[int]) -> int:
    return max(1, min(round(math.sqrt(math.prod(shape)) / _SIDE), min(shape) // 64))


def _copy(frame: np.ndarray) -> np.ndarray:
    """Shrink a frame and take off its shading. It is zero where it is unknown."""
    factor = _factor(frame.shape)
    height, width = (length // factor for length in frame.shape)
    small = cv2.resize(frame[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)
    known = np.isfinite(small)
    total, share = (cv2.blur(cv2.blur(x, _SHADING), _SHADING) for x in (np.where(known, small, 0), np.float32(known)))
    return np.where(known, small - total / (share + 1e-9), 0).astype(np.float32)


def _share_pixels(images: Sequence[np.ndarray]) -> bool:
    """Whether even the less alike pairs of frames have detail in common at the same pixels."""
    details = np.array([(blur(image, 0.7) - cv2.blur(image, (9, 9))).ravel() for image in images])
    details /= np.linalg.norm(details, axis=1, keepdims=True) + 1e-30
    return bool(np.quantile((details @ details.T)[np.triu_indices(len(images), 1)], 0.25) > 0.05)


class _Layers:
    """The frames' spectra. A ``fit`` is ``(frames, 4)``: x, y, and the strengths of the still and the shifting layer.

    Args:
        weighted: Fade the edges, and keep only the frequencies at which the frames differ by more than their noise.
    """

    def __init__(self, images: np.ndarray, weighted: bool) -> None:
        self.shape, highest = images.shape[1:], _HIGHEST if weighted else 0.5
        self.size = [cv2.getOptimalDFTSize(length + length // 4) for length in self.shape]
        y, x = np.fft.fftfreq(self.size[0]), np.fft.rfftfreq(self.size[1])
        self.rows, self.columns = np.flatnonzero(abs(y) <= highest), int((x <= highest).sum())
        self.y, self.x = (2 * np.pi * k.astype(np.float32) for k in (y[self.rows, None], x[: self.columns]))
        if weighted:
            ramps = (np.sin(np.pi / 2 * np.minimum(1, (1 - abs(np.linspace(-1, 1, n))) / 0.3)) for n in self.shape)
            images = images * np.square(np.outer(next(ramps), next(ramps)), dtype=np.float32)
        spectra = np.fft.rfft2(images, self.size)
        self.spectra = spectra[:, self.rows, : self.columns]
        if weighted:
            rings = np.minimum(np.hypot(y[:, None], x) * 50, 20).astype(int)
            power = np.bincount(rings.ravel(), spectra.var(0, ddof=1).ravel()) / np.bincount(rings.ravel())
            signal = np.maximum(0, 1 - 1.1 * power[-1] / (power + 1e-30))[rings[self.rows, : self.columns]]
            squares = self.x**2 + self.y**2
            weights = signal.astype(np.float32) * (np.exp(-squares / 2) - np.exp(-squares * 25 / 2))
            self.spectra, self.noise = self.spectra * weights, power[-1] * np.square(weights).sum()

    def image(self, spectrum: np.ndarray) -> np.ndarray:
        whole = np.zeros((self.size[0], self.size[1] // 2 + 1), np.complex64)
        whole[self.rows, : self.columns] = spectrum
        return np.fft.irfft2(whole, self.size)

    def peaks(self, spectra: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the (x, y) by which each spectrum's image is shifted against the reference, in whole pixels."""
        places = [np.unravel_index(self.image(one * reference.conj()).argmax(), self.size) for one in spectra]
        half = np.floor_divide(self.size, 2)
        return ((places + half) % self.size - half)[:, ::-1]

    def solve(self, fit: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the still layer, the shifting one, each frame's phases, and what is left of the frames."""
        x, y, a, b = fit.T[..., None, None].astype(np.float32)
        phases = np.exp(-1j * self.x * x) * np.exp(-1j * self.y * y)
        a = a / np.float32(np.linalg.norm(a) + 1e-20)
        moving = b * phases
        shared, mean = (a * moving).sum(0), (a * self.spectra).sum(0)
        own = np.square(b).sum() * np.float32(1 + _RIDGE) - np.abs(shared) ** 2
        scene = ((moving.conj() * self.spectra).sum(0) - shared.conj() * mean) / own
        still = mean - shared * scene
        return still, scene, phases, self.spectra - a * still - moving * scene

    def improve(self, fit: np.ndarray, steps: int) -> tuple[float, np.ndarray]:
        """Return the cost of a better fit, and that fit. A still layer of no strength stays so."""
        units = np.array([1, 1, 0.03 * fit[:, 2].any(), 0.09])

        def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
            still, scene, phases, left = self.solve(now := fit + units * change.reshape(-1, 4))
            pulls, b, ridge = left.conj() * phases * scene, now[:, 3], _RIDGE * np.vdot(scene, scene).real
            along = b * (pulls.imag.sum(1) @ self.x), b * (pulls.imag.sum(2) @ self.y[:, 0])
            fading = (left.reshape(len(b), -1) @ still.conj().ravel()).real / (np.linalg.norm(now[:, 2]) + 1e-9)
            slopes = np.stack([*along, fading, pulls.real.sum((1, 2)) - ridge * b], 1)
            total = float(np.vdot(left, left).real + ridge * b @ b) + 1e-30
            return 30 * math.log(total), -60 * (units * slopes).ravel() / total

        best = scipy.optimize.minimize(
            cost, np.zeros(fit.size), jac=True, method="L-BFGS-B", options={"maxfun": steps, "ftol": 1e-6}
        )
        return best.fun, fit + units * best.x.reshape(-1, 4)


def _fits(layers: _Layers) -> tuple[np.ndarray, np.ndarray]:
    """Return the best fit with no still layer, and the best with one, which would hold the first near zero."""
    spectra, zeros = layers.spectra, np.zeros((len(layers.spectra), 3))
    peaks = layers.peaks(spectra, spectra[len(spectra) // 2])
    plain = layers.improve(np.c_[peaks, zeros[:, :2] + (0, 1)], 15)[1]
    changes, strengths = layers.solve(np.c_[zeros, np.linalg.norm(spectra, axis=(1, 2))])[3], np.abs(plain[:, 3])
    starts = [3 * (plain[:, :2] - plain[0, :2]), plain[:, :2], *(layers.peaks(changes, changes[n]) for n in (0, -1))]
    tried = [layers.improve(np.c_[shifts, strengths, strengths], 10) for shifts in starts]
    finished = [layers.improve(fit, 50) for _, fit in (tried[0], min(tried[1:], key=itemgetter(0)))]
    return plain, min(finished, key=itemgetter(0))[1]


def _separate(images: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool] | None:
    """Return the still layer, its strength in each frame, and whether taking it out is sure to leave the scene."""
    count, (height, width), scale = len(images), images.shape[1:], np.abs(images).max()
    layers, mean = _Layers(images := images / scale, True), images.mean(0)
    unsure = np.zeros_like(mean), np.ones(count), False
    if not layers.spectra.any():  # nothing changes, so all is well unless the picture is mostly the sensor's grain
        return unsure if _sharpness(mean) > 5 and mean.var() > (0.2 + 1 / count) * images.var() else None
    plain, fit = _fits(layers)
    (still, scene, _, rest), flat = layers.solve(fit), layers.spectra.reshape(count, -1)
    before, after = (np.vdot(x, x).real / (count - n) for x, n in ((layers.solve(plain)[3], 1), (rest, 2)))
    apart = math.sqrt(np.trace(np.cov(fit[:, :2] - plain[:, :2], rowvar=False, aweights=fit[:, 3] ** 2, ddof=0)))
    unexplained = (after - layers.noise) / max(before - layers.noise, 1e-30)
    if after > 0.88 * before or apart < 0.15 or unexplained > 0.3:
        return None
    # Any two pictures that fade into each other fit as well as a shift does, if it is slight or has just two places.
    fading = np.linalg.eigvalsh((flat @ flat.conj().T).real.astype(float))[:-2].sum() / (count - 2)
    whole = _Layers(images, False)
    image = whole.image(whole.solve(fit)[0])[:height, :width].astype(np.float32)
    # Dust is dark and covers less than the scene, and a sensor's marks are sharper than what optics give.
    dark, sharpness = np.sum((blur(image, 1.0) - blur(image, 5.0)) ** 3) < 0, _sharpness(image)
    wider = _spread(layers.image(scene)[:height, :width]) / _spread(layers.image(still)[:height, :width])
    if not (sharpness > 1.3 or (wider > 1.4 and (dark or sharpness > 0.5))):
        return unsure if dark and wider > 0.6 and unexplained < 0.15 and after < min(0.75 * before, fading) else None
    if after > 0.92 * fading:
        return unsure if unexplained < 0.15 else None
    cut = unexplained > 0.05 and np.sum(fit[:, 3] < 0.4 * fit[:, 3].max()) > 2  # the scene is in only some frames
    return image * scale, fit[:, 2] / np.linalg.norm(fit[:, 2]), not cut


def _sharpness(image: np.ndarray) -> float:
    """Return the energy of the finest detail over that of the coarser. It is about 10 for white noise."""
    smooth = blur(image, 1.0)
    return float(np.square(image - smooth).sum() / (np.square(smooth - blur(image, 5.0)).sum() + 1e-30))


def _spread(layer: np.ndarray) -> float:
    """Return the share of the view over which a layer's detail is spread."""
    strength = np.sqrt(np.abs(cv2.blur(np.square(layer), (9, 9))))
    return float(strength.mean() ** 2 / (np.square(strength).mean() + 1e-30))
