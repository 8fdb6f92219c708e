"""Weigh a ``DeblurNet``'s opinions: of a kernel, of a deconvolution, and of where a photo is blurred at all."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.fourier import Array
from ssmlab.deconvolution.pipeline import UNSURE, Deconvolution, left
from ssmlab.deconvolution.regions import Area, judging_scale
from ssmlab.deconvolution.solver import luma

Network = Callable[[Tensor], Tensor]  # six channels to six, of any size
_CELL = 8  # pixels
_NEARBY = 10  # cells: the deviation of a neighbourhood
# Each pair has the values at which a rule begins to count, and at which it counts wholly.
_SIZES = (0.25, 0.4)  # of the blur, as the network gives them
_SHARPER = (1.03, 1.1)  # the edges' gain in energy. Below that it only smooths, and may take a texture for noise
_VISIBLE = (1.2 / 255) ** 2  # a neighbourhood's mean squared change
_CONFIRMING = 0.5  # the least share of a kernel's size that the network must see in the photo alone
_CONFIRMING_GAIN = 1.2  # or else the least gain in the edges' energy that it must make there
_WHITE = (0.85, 0.95)  # its result at a peak that the deconvolution raised above white, for that to be kept
_UNEVEN = (0.17, 0.23)  # deviations of the blur over the frame, over its size, from which one kernel is doubted
_ABLE = (0.25, 0.45)  # the change that the network makes alone, over that with the deconvolution
_MOST_ALONE = 0.7  # the share of its result for the photo alone, when both of those are reached
_LONGEST_KNOWN, _STAND_IN = 44, 25  # pixels: the longest kernel in training, and what a longer one is shown as


def applied(network: Network, deconvolution: Array, photo: Array) -> tuple[Array, Array]:
    """Return the result for ``(H, W, 1 or 3)`` images, and the blur in each cell."""
    both = torch.empty(1, 6, *photo.shape[:2])
    both[0, :3], both[0, 3:] = (torch.from_numpy(x).permute(2, 0, 1) for x in (deconvolution, photo))
    planes = network(both.clamp_(0, 1))[0].cpu().numpy()
    result = cv2.merge(list(planes[:3])) if photo.shape[2] == 3 else planes[:3].mean(0)[..., None]
    return result, cv2.merge([_cells(x) for x in planes[3:]])


def _cells(plane: Array) -> Array:
    return cv2.resize(plane, [-(-side // _CELL) for side in plane.shape[1::-1]], interpolation=cv2.INTER_AREA)


def _change(result: Array, photo: Array) -> Array:
    """In brightness, and without the finest detail, which is mostly noise."""
    return cv2.GaussianBlur(luma(result).clip(0, 1) - luma(photo).clip(0, 1), (0, 0), 1)


def _edges(plane: Array) -> Array:
    """The energy of the edges in each cell."""
    return _cells(cv2.Laplacian(cv2.GaussianBlur(plane, (0, 0), 1.5), -1) ** 2) + 1e-12


def _nearby(cells: Array) -> Array:
    return cv2.GaussianBlur(cells, (0, 0), _NEARBY)


def sees_motion(network: Network, photo: Array, found: Deconvolution) -> bool:
    """Whether the network, given the photo alone, sees the path that was estimated. Fibres can fool an estimate.

    It cannot tell defocus from a soft scene, so a round kernel passes. A path with pauses leaves sharp ghosts, and
    looks shorter than it is, so it also passes if the network sharpens the photo much.
    """
    used = [kernel for row in found.kernels for kernel in row if len(kernel) > 1]
    kernel, (across, along) = used[0], kernels.spreads(used[0])
    if any(x is not kernel for x in used) or along < 1.3 * across:
        return True
    scale = judging_scale(kernel)
    window = np.ascontiguousarray(Area(np.ascontiguousarray(luma(photo))).view(scale, kernels.IDENTITY))
    (result, blur), edges = applied(network, window[..., None], window[..., None]), _edges(window)
    seen, size = np.average(blur[..., 0], weights=edges), np.log1p(scale * np.hypot(across, along)) / 2
    return bool(seen > _CONFIRMING * size or _edges(result[..., 0]).sum() > _CONFIRMING_GAIN * edges.sum())


def as_trained(photo: Array, found: Deconvolution) -> Array:
    """The photo, or for a long kernel the deconvolution with a shorter blur. The network rejects others."""
    kernel = max((kernel for row in found.kernels for kernel in row), key=kernels.length)
    if kernels.length(kernel) <= _LONGEST_KNOWN:
        return photo
    shorter = kernels.resampled(kernel, _STAND_IN / kernels.length(kernel))
    return kernels.convolved(found.image.clip(0, 1), shorter)


def _unevenness(blur: Array, photo: Array) -> float:
    weights = np.sqrt(_edges(luma(photo))).ravel()
    mean = np.average(cells := blur.reshape(-1, 3), 0, weights)
    return float(np.sqrt(np.average(((cells - mean) ** 2).sum(1), weights=weights)) / max(mean[0], 0.1))


def reviewed(network: Network, photo: Array, found: Deconvolution) -> Deconvolution:
    """Put the network's result in place of a deconvolution. It may restore what that left, and leave what that changed.

    Where the blur is uneven, as with a moving subject, its result for the photo alone counts most.
    """
    if not found.reason and not sees_motion(network, photo, found):
        found = left(photo, UNSURE)
    shown = as_trained(photo, found)
    result, blur = applied(network, found.image, shown)
    if not found.reason and shown is photo and (uneven := np.interp(_unevenness(blur, photo), _UNEVEN, (0, 1))):
        alone = applied(network, photo, photo)[0]
        able = np.interp(_change(alone, photo).std() / (_change(result, photo).std() + 1e-9), _ABLE, (0, 1))
        share = _MOST_ALONE * uneven * able
        result = cv2.addWeighted(result, 1 - share, alone, share, 0).reshape(photo.shape)
        del alone
    trust = np.maximum(cv2.resize(_trust(result, photo, blur[..., 0]), photo.shape[1::-1])[..., None], found.trust)
    if not trust.any():
        return found
    del shown
    peaks = found.image > 1  # the network saw them clipped, but an image's own highest value is no limit
    result[peaks] += np.interp(result[peaks], _WHITE, (0, 1)) * (found.image[peaks] - photo[peaks].clip(min=1))
    result -= photo.clip(0, 1)
    result *= trust
    return Deconvolution(np.add(result, photo, out=result), trust, found.kernels)


def _trust(result: Array, photo: Array, sizes: Array) -> Array:
    """For each cell, from 0 to 1: whether the network sees a blur and sharpens it. All is 0 if nothing would show."""
    change = _cells(_change(result, photo) ** 2) + 1e-9
    after, before = (_nearby(_edges(luma(x))) for x in (result, photo))
    trust = np.interp(_nearby(sizes * change) / _nearby(change), _SIZES, (0, 1)).astype(np.float32)
    trust *= np.interp(after / before, _SHARPER, (0, 1))
    return trust * (_nearby(trust**2 * change).max() > _VISIBLE)
