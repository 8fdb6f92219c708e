"""Deconvolve an image by a known kernel."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.fourier import (
    Array,
    gradient_power,
    gradients,
    gradients_adjoint,
    periodic,
    power,
    shifting,
    squared_length,
    transfer,
)

CLIPPED = 0.98  # JPEG and noise leave a clipped highlight a little below white
_TOE = 0.08
_HOLD = 0.05  # ADMM's penalty for values under a floor
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG's, which it stores at full resolution
_RATIOS = np.geomspace(1e-5, 10, 31, dtype=np.float32)


class Tone(NamedTuple):
    """A tone curve: a power law whose slope at black is not zero. With ``gamma`` 1 the values are linear in light."""

    gamma: float = 1.0

    def to_light(self, values: Array) -> Array:
        if self.gamma == 1:
            return values
        return (np.maximum(values + _TOE, 0) / (1 + _TOE)) ** self.gamma

    def to_values(self, light: Array) -> Array:
        if self.gamma == 1:
            return light
        return np.maximum(light, 0) ** (1 / self.gamma) * (1 + _TOE) - _TOE

    def slope(self, values: Array) -> Array:
        return self.gamma / (1 + _TOE) * (np.maximum(values + _TOE, _TOE) / (1 + _TOE)) ** (self.gamma - 1)


LINEAR, DEVELOPED = Tone(1.0), Tone(2.2)


class Blur(NamedTuple):
    """A kernel, and the tone curve that followed it."""

    kernel: Array
    tone: Tone = LINEAR


def luma(image: Array) -> Array:
    """The brightness of ``(H, W, 1 or 3)``."""
    return image @ _LUMA if image.shape[2] == 3 else image[..., 0]


def fit_noise(plane: Array, kernel: Array) -> tuple[float, float]:
    """The deviation of what the kernel cannot explain, and the weight of the Wiener filter that suits it.

    That is noise, compression, and the kernel's own error. The spectrum of the middle frequencies is fitted as a
    blurred power law plus a constant. The finest ones would mislead, since demosaicing and JPEG remove their noise.
    """
    plane = plane[tuple(slice(max(0, side // 2 - 512), side // 2 + 512) for side in plane.shape)]
    rows, columns = (np.minimum(1, 2 * np.hanning(side + 2)[1:-1]).astype(np.float32) for side in plane.shape)
    window, shape = rows[:, None] * columns, tuple(fft.next_fast_len(max(n, len(kernel)), True) for n in plane.shape)
    observed = power(fft.rfft2((plane - plane.mean()) * window, shape)) / (window**2).sum()
    frequency = gradient_power(shape).ravel()
    band = np.flatnonzero((frequency > 0.1) & (frequency < 3))
    if not len(band):
        return 0.0, 0.0
    band = band[:: 1 + len(band) // 4000]
    models = power(transfer(kernel, shape)).ravel()[band] / frequency[band] ** 1.2 + _RATIOS[:, None]
    scales = (observed.ravel()[band] / models).mean(1) + 1e-20
    best = np.argmin(np.log(scales) + np.log(models).mean(1))
    return float(np.sqrt(scales[best] * _RATIOS[best])), float(_RATIOS[best])


class Problem:
    """A blurred plane on a periodic grid. What lies beyond its borders, or was clipped, is solved for too.

    Args:
        plane: ``(H, W)``, with black at 0 and white at 1.
        blur: Its kernel and tone curve.
        centred: Take the kernel's centre of mass as its origin, so that the image does not move.
    """

    def __init__(self, plane: Array, blur: Blur, centred: bool = True) -> None:
        kernel, self.tone = blur
        self.plane, self.inner = plane, np.s_[: plane.shape[0], : plane.shape[1]]
        self.values = periodic(plane, len(kernel) + 8)
        self.shape, self.blurred, self.clipped = self.values.shape, self.tone.to_light(self.values), plane >= CLIPPED
        self.transfer, self.roughness = transfer(kernel, self.shape), gradient_power(self.shape)
        if centred:
            self.transfer *= shifting(-kernels.centre_of(kernel), self.shape)
        self.gain = power(self.transfer)
        self.data = self.transfer.conj() * fft.rfft2(self.blurred)

    def wiener(self, weight: float) -> Array:
        """Minimise the squared error plus ``weight`` times the squared gradients."""
        return self._result(self.data * self._inverse(weight))

    def total_variation(self, weight: float, steps: int = 8, floor: float | None = None) -> Array:
        """Minimise half the squared error plus ``weight`` times the gradients' lengths, by ADMM.

        With a ``floor``, the result is held above that value.
        """
        penalty, hold = 25 * weight, 0 if floor is None else _HOLD
        inverse, threshold = self._inverse(penalty, hold), weight / penalty * self._slope()
        spectrum, dual = self.data * self._inverse(penalty), np.zeros((2, *self.shape), np.float32)
        below = np.zeros((1, 1), np.float32)  # the floor's dual
        for step in range(steps):
            if step % 2 == 0:
                self._fill_in(spectrum)
            light = fft.irfft2(spectrum, self.shape)
            field = gradients(light)
            field += dual
            dual = field * (threshold / np.maximum(np.sqrt(squared_length(field)), threshold))
            field -= dual
            field -= dual
            pull = penalty * gradients_adjoint(field)
            if floor is not None:
                light += below
                below = np.minimum(light - self.tone.to_light(np.full(1, floor, np.float32)), 0)
                pull += hold * (light - 2 * below)
            spectrum = (self.data + fft.rfft2(pull)) * inverse
        return self._result(spectrum)

    def cartoon(self, weight: float) -> Array:
        """Minimise the squared error plus ``weight`` times the number of edge pixels. Returns the light's gradients."""
        penalty = 2 * weight
        spectrum = self.data * self._inverse(4 * penalty)
        self._fill_in(spectrum)
        field = gradients(fft.irfft2(spectrum, self.shape))
        while penalty < min(5, 2e4 * weight):
            field *= squared_length(field) > weight / penalty
            spectrum = (self.data + fft.rfft2(penalty * gradients_adjoint(field))) * self._inverse(penalty)
            field, penalty = gradients(fft.irfft2(spectrum, self.shape)), 3 * penalty
        return field

    def _slope(self) -> Array | float:
        """Both the noise and the detail of the light grow with the tone curve's slope."""
        return 1.0 if self.tone == LINEAR else self.tone.slope(cv2.blur(self.values, (5, 5)))

    def _inverse(self, weight: float, hold: float = 0) -> Array:
        return 1 / (self.gain + weight * self.roughness + hold)

    def _result(self, spectrum: Array) -> Array:
        return self.tone.to_values(fft.irfft2(spectrum, self.shape)[self.inner])

    def _fill_in(self, spectrum: Array) -> None:
        """Replace the pixels that were not measured by what the present solution predicts."""
        predicted = fft.irfft2(spectrum * self.transfer, self.shape)
        inside, measured = predicted[self.inner], self.blurred[self.inner]
        np.copyto(inside, measured, where=~self.clipped | (inside < measured))
        self.data = self.transfer.conj() * fft.rfft2(predicted)


def deconvolved(image: Array, blur: Blur) -> Array:
    """Deconvolve ``(H, W, 1 or 3)``: the brightness by total variation, and the colour by a Wiener filter.

    The weights follow the noise. They leave a little of it, with the texture, for a network to tell apart.
    """
    grey = luma(image)
    result = Problem(grey, blur).total_variation(_variation_weight(grey, blur))
    if image.shape[2] == 1:
        return result[..., None]
    red, blue = (
        Problem(plane, Blur(blur.kernel)).wiener(max(0.015, 2 * fit_noise(plane, blur.kernel)[1]))
        for plane in (image[..., 0] - grey, image[..., 2] - grey)
    )
    return cv2.merge([result + red, result - (_LUMA[0] * red + _LUMA[2] * blue) / _LUMA[1], result + blue])


def deconvolved_by_channel(image: Array, blur: Blur, floor: float) -> Array:
    """Deconvolve each channel alone and keep it above ``floor``, as measured light needs.

    One dye then does not leak into another's channel, and a bright point gets no ring of negative light.
    """
    planes = np.moveaxis(image, 2, 0)
    return np.dstack([Problem(x, blur).total_variation(_variation_weight(x, blur), 24, floor) for x in planes])


def _variation_weight(plane: Array, blur: Blur) -> float:
    return 0.15 * max(0.002, fit_noise(plane, blur.kernel)[0])
