"""Deconvolve a photo as far as that is judged to help it."""

from typing import NamedTuple

import cv2
import numpy as np

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.fourier import Array
from ssmlab.deconvolution.judge import Judgement
from ssmlab.deconvolution.regions import (
    Box,
    grown,
    in_threads,
    is_doubtful,
    judged,
    regional_blurs,
    regions_of,
    whole_blur,
    with_tone,
)
from ssmlab.deconvolution.solver import Blur, deconvolved, deconvolved_by_channel, luma

SMALLEST = 64  # pixels a side
SHARP = "it is sharp already, or only a little soft"
UNSURE = "no blur was found whose removal would clearly help it"
SMALL = f"it has under {SMALLEST} pixels a side, too few to estimate a blur"
_LEAST_BENEFIT, _FULL_BENEFIT = 0.25, 0.4  # half of a change is kept at the first, and all of it at the second
_HARM = (-0.3, 0.1)  # local benefits at which none and all of it is kept
_THIN = 0.8  # pixels: the thickness of a hand's path through a good lens
_FEATHER = 40  # pixels on each side of a region's edge, over which it gives way to its neighbour
_ONE_PIECE = 2**20  # pixels


class Deconvolution(NamedTuple):
    """A photo, deconvolved where that helps."""

    image: Array  # (H, W, C)
    trust: Array  # (H, W, 1): 1 where it is the deconvolution, and 0 where it is the photo
    kernels: list[list[Array]]  # by rows of regions; one that was left has the identity
    reason: str = ""  # why the whole photo was left as it is


def deconvolve(image: Array, psf: Array | None = None) -> Deconvolution:
    """Estimate the blur of a photo, judge it, and remove it.

    Args:
        image: ``(H, W, 1 or 3)`` float32, with black at 0 and white at 1.
        psf: A known kernel, from ``kernels.from_psf``. It is applied everywhere, and is not doubted. A grey
            image is then taken to be linear in light.
    """
    grey = np.ascontiguousarray(luma(image))
    if psf is not None:
        linear = image.shape[2] == 1 or min(grey.shape) < SMALLEST  # as an instrument's data is
        whole = Blur(psf) if linear else with_tone(grey, psf)
    elif min(grey.shape) < SMALLEST:
        return left(image, SMALL)
    else:
        whole = whole_blur(grey)
    rows = regions_of(grey.shape, whole.kernel)
    blur_rows = [[whole for _ in row] for row in rows]
    if psf is None:
        whole, blur_rows = regional_blurs(grey, whole, rows)
    if grey.size <= _ONE_PIECE and all(blur is whole for row in blur_rows for blur in row):
        rows, blur_rows = [[(slice(0, grey.shape[0]), slice(0, grey.shape[1]))]], [[whole]]
    regions = [region for pair in zip(rows, blur_rows) for region in zip(*pair)]
    trusts = _trusts(grey, regions, whole) if psf is None else [np.ones((1, 1), np.float32) for _ in regions]
    if not any(trust.any() for trust in trusts):
        return left(image, SHARP if kernels.is_slight(whole.kernel) else UNSURE)
    used = iter(blur.kernel if trust.any() else kernels.IDENTITY for (_, blur), trust in zip(regions, trusts))
    return Deconvolution(*_blended(image, regions, trusts, psf is None), [[next(used) for _ in row] for row in rows])


def left(image: Array, reason: str) -> Deconvolution:
    """The photo as it is."""
    return Deconvolution(image, np.zeros((*image.shape[:2], 1), np.float32), [[kernels.IDENTITY]], reason)


def _trusts(grey: Array, regions: list[tuple[Box, Blur]], whole: Blur) -> list[Array]:
    """A coarse map for each region with its feather. The regions that share the whole photo's blur stand together."""

    def judgement_of(region: tuple[Box, Blur]) -> Judgement:
        box, blur = region
        if kernels.is_slight(blur.kernel):
            return Judgement(*np.zeros((2, 1, 1), np.float32))
        return judged(grey[grown(box, _FEATHER, grey.shape)], blur)

    def share(group: list[Judgement]) -> float:
        benefit = sum(x.fall for x in group) / (sum(float(x.change.mean()) for x in group) + 1e-12)
        return float(np.interp(benefit, (_LEAST_BENEFIT, _FULL_BENEFIT), (0.5, 1), left=0))

    judgements = in_threads(judgement_of, regions)
    shared = share([judgement for judgement, (_, blur) in zip(judgements, regions) if blur is whole])
    shared = 0 if shared and is_doubtful(grey, whole) else shared
    return [_local_trust(x) * (shared if blur is whole else share([x])) for x, (_, blur) in zip(judgements, regions)]


def _local_trust(judgement: Judgement) -> Array:
    """It falls to 0 where the deconvolution does harm, as on something that moved by itself."""
    fall, change = (cv2.GaussianBlur(x * (judgement.change + 1e-9), (0, 0), 3) for x in (judgement.benefit, 1))
    return np.interp(fall / change, _HARM, (0, 1)).astype(np.float32)


def _blended(image: Array, regions: list[tuple[Box, Blur]], trusts: list[Array], blind: bool) -> tuple[Array, Array]:
    """The photo with each region's trusted change, and the total trust."""
    result, total = image.copy(), np.zeros((*image.shape[:2], 1), np.float32)
    floor = min(0.0, float(image.min()))

    def changed(job: tuple[tuple[Box, Blur], Array]) -> tuple[Box, Array, Array]:
        (box, blur), trust = job
        feathered = grown(box, _FEATHER, image.shape)
        seen = grown(feathered, len(blur.kernel) // 2 + 16, image.shape)
        inner = tuple(slice(x.start - y.start, x.stop - y.start) for x, y in zip(feathered, seen))
        rows, columns = map(_ramps, box, feathered)
        weights = (cv2.resize(trust, (len(columns), len(rows))) * rows[:, None] * columns)[..., None]
        if blind:
            sharper = softened(deconvolved(image[seen], blur), blur.kernel)
        else:
            sharper = deconvolved_by_channel(image[seen], blur, floor)
        return feathered, weights, weights * (sharper[inner] - image[feathered])

    for box, weights, change in in_threads(changed, [job for job in zip(regions, trusts) if job[1].any()]):
        result[box] += change
        total[box] += weights
    return result, total


def softened(image: Array, kernel: Array) -> Array:
    """An estimate takes in the scene's own softness, and is thicker for it. Removing that too would look harsh."""
    sigma = min(1.3, 1.3 * max(0, kernels.thickness(kernel) ** 2 - _THIN**2) ** 0.5)
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape) if sigma else image


def _ramps(core: slice, feathered: slice) -> Array:
    """Weights along one axis, which sum to 1 with the neighbours'."""
    places = np.arange(feathered.start, feathered.stop, dtype=np.float32) + 0.5
    rise = (places - feathered.start) / (2 * _FEATHER) if feathered.start < core.start else np.ones_like(places)
    fall = (feathered.stop - places) / (2 * _FEATHER) if feathered.stop > core.stop else 1
    return np.minimum(rise, fall).clip(max=1)
