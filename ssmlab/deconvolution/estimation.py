"""Estimate a blur kernel from coarse to fine, after Cho and Lee (2009) and Xu, Zheng and Jia (2013).

Each step finds a cartoon of the sharp image under the present kernel, and fits the next kernel to its strongest edges.
The kernel's support grows with it, so its size need not be known.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.fourier import Array, around_origin, gradients, power, squared_length, transfer
from ssmlab.deconvolution.solver import Blur, Problem, Tone, fit_noise

LONGEST = 121  # pixels
_EDGE_SHARE = 0.1
_RIDGE = 0.03
_FIT_STEPS = 16
_STARTING_LENGTH = 12

View = Callable[[float, Array], Array]  # from a scale and the present kernel to the pixels to estimate on


class Search(NamedTuple):
    """One way to search. Each fails on other photos, so several are tried.

    Args:
        coarsest: The least side of the image at the first level. The longest kernel has a seventh of it there.
        first_weight: Of the cartoon's edges at that level. It falls to ``last_weight``, and noise adds to it.
        last_weight: At full size.
        compactness: How strongly the kernel is kept from growing new parts.
        steps: At each level.
        floor: The share of its peak below which the kernel is cleared. A long path with a pause needs a low one.
        shortest: The search gives up on a kernel that is shorter than this before the costly, finest levels.
    """

    coarsest: int = 48
    first_weight: float = 3e-3
    last_weight: float = 2e-4
    compactness: float = 0.03
    steps: int = 5
    floor: float = 0.05
    shortest: int = 0


def reduced(plane: Array, scale: float) -> Array:
    return plane if scale == 1 else cv2.resize(plane, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def level_scale(level: int) -> float:
    return 2 ** (-level / 2)


def estimate(view: View, side: int, tone: Tone, search: Search, start: Array | None = None) -> Array:
    """Estimate a kernel of up to a quarter of ``side``, the shorter side of the part that ``view`` shows.

    From a ``start``, the search skips the levels at which that is under ``_STARTING_LENGTH`` pixels long.
    """
    longest = min(LONGEST, side / 4)
    levels = max(0, int(2 * math.log2(min(7 * longest, side) / search.coarsest)))
    kernel = kernels.IDENTITY
    if start is not None:
        levels = max(0, int(2 * math.log2(kernels.length(start) / _STARTING_LENGTH)))
        longest, kernel = max(longest, len(start) + 4), kernels.resampled(start, level_scale(levels))
    weights = np.geomspace(search.first_weight, search.last_weight, (levels + 1) * search.steps)
    for level in range(levels, -1, -1):
        kernel = kernels.resampled(kernel, 2**0.5) if level < levels else kernel
        if level < 3 and kernels.length(kernel) < search.shortest * level_scale(level):
            return kernels.IDENTITY
        plane = view(level_scale(level), kernel)
        noise = fit_noise(plane, kernel)[0] * float(tone.slope(plane.mean())) if level < min(2, levels) else 0
        for weight in weights[(levels - level) * search.steps :][: search.steps].tolist():
            radius = min(max(3, round(longest * level_scale(level) / 2)), max(3, len(kernel) // 2 + 2))
            blur = Blur(kernels.with_radius(kernel, radius), tone)
            kernel = improved(plane, blur, weight + 2 * noise**2, search.compactness, search.floor)
    return kernels.centred(kernels.pruned(kernel, 0, 0.12, bridge=1 + kernels.length(kernel) // 12))


def improved(plane: Array, blur: Blur, weight: float, compactness: float, floor: float = 0.05) -> Array:
    """One step. The new kernel is no larger than ``blur``'s array."""
    problem, margin = Problem(plane, blur, centred=False), max(1, len(blur.kernel) // 4)
    usable = np.zeros(problem.shape, bool)
    usable[problem.inner] = cv2.dilate(problem.clipped.view(np.uint8), None) == 0
    usable[:margin] = usable[:, :margin] = usable[len(plane) - margin :] = usable[:, plane.shape[1] - margin :] = False
    field = problem.cartoon(weight) * usable
    strength = squared_length(field)
    edges = fft.rfft2(field * (strength > np.quantile(strength[::3, ::3], 1 - _EDGE_SHARE)))
    cross = (edges.conj() * fft.rfft2(gradients(problem.blurred))).sum(0)
    correlations = (fft.irfft2(spectrum, problem.shape) for spectrum in (power(edges).sum(0), cross))
    return kernels.centred(
        kernels.pruned(_fitted(*correlations, start=blur.kernel, compactness=compactness), floor, 0.03)
    )


def _fitted(auto: Array, cross: Array, *, start: Array, compactness: float) -> Array:
    """Least squares that is nowhere negative, by FISTA. The edges' correlations stand for the whole image."""
    side = len(start)
    if auto[0, 0] < 1e-12:
        return start
    grid = (fft.next_fast_len(2 * side, True),) * 2
    operator = transfer(around_origin(auto, side - 1), grid).real + _RIDGE * auto[0, 0]
    target, near = around_origin(cross, side // 2), cv2.GaussianBlur(start, (0, 0), 1.2)
    target -= compactness * target.max() / (1 + 10 * near / near.max())
    rate, kernel, ahead = 1 / float(operator.max()), start, start
    for step in range(_FIT_STEPS):
        slope = fft.irfft2(operator * fft.rfft2(ahead, grid), grid)[:side, :side] - target
        new = np.maximum(ahead - rate * slope, 0)
        kernel, ahead = new, new + step / (step + 3) * (new - kernel)
    return kernel
