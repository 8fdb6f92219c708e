"""Find the blur of a whole photo, and of each region of it where the judge prefers another."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise, product
from typing import TypeVar

import cv2
import numpy as np
import torch

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.estimation import Search, estimate, reduced
from ssmlab.deconvolution.fourier import Array, gradients, squared_length
from ssmlab.deconvolution.judge import CELL, LONGEST_JUDGED, Judgement, judge
from ssmlab.deconvolution.solver import CLIPPED, DEVELOPED, LINEAR, Blur, Tone, deconvolved

SEARCHES = (Search(), Search(48, 1e-3, 1e-4, 0.08), Search(40, 6e-3, 3e-4, 0.01))
_LONG = 30  # pixels. Of such a path the usual searches, and any in a small region, often find only the brightest knot
_BOLD = Search(28, 6e-3, 3e-4, 0.01, floor=0.02, shortest=_LONG)
_LEAST_BOLD_SIDE = 500  # in a smaller photo it mostly mistakes the scene's own lines for a path
_WINDOW = 400  # pixels of a level that are enough to estimate on, unless the kernel is long
_REGION = 170  # the least side of a region, whose estimate also sees a quarter of each neighbour
_MOST_REGIONS = 24
_MARGIN = 0.15  # of the change: how much better a region's own kernel must be judged than the whole photo's
_ALIKE = 0.85  # of two neighbours' kernels, for them to confirm each other
_COARSE_HARM = -0.2  # the benefit, at half the usual scale, below which a blur is doubted

Box = tuple[slice, slice]
In = TypeVar("In")
Out = TypeVar("Out")


def in_threads(function: Callable[[In], Out], items: list[In]) -> list[Out]:
    """On as many threads as torch may use. The FFTs, which take most of the time, release the interpreter."""
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as threads:
        return list(threads.map(function, items))


def grown(box: Box, margin: int, shape: tuple[int, ...]) -> Box:
    rows, columns = (slice(max(0, x.start - margin), min(side, x.stop + margin)) for x, side in zip(box, shape))
    return rows, columns


def judging_scale(kernel: Array) -> float:
    return min(1.0, LONGEST_JUDGED / kernels.length(kernel))


def judged(plane: Array, blur: Blur) -> Judgement:
    """At a scale where the kernel is one that the judge knows."""
    scale = max(judging_scale(blur.kernel), CELL / min(plane.shape))
    return judge(reduced(plane, scale), _at_scale(blur, scale))


def _common_scale(blurs: list[Blur]) -> float:
    return float(np.median([judging_scale(blur.kernel) for blur in blurs]))


def _at_scale(blur: Blur, scale: float) -> Blur:
    return blur if scale == 1 else Blur(kernels.resampled(blur.kernel, scale), blur.tone)


class Area:
    """A part of a photo. Where it is large, each level shows only the window that has the most edges."""

    def __init__(self, plane: Array, window: int = _WINDOW) -> None:
        self.plane, self.window = plane, window
        self.level = cache(lambda scale: reduced(plane, scale))
        small = reduced(plane, min(0.5, 256 / min(plane.shape)))
        edges = np.hypot(cv2.Sobel(small, -1, 0, 1), cv2.Sobel(small, -1, 1, 0))
        self.edges = edges * (cv2.dilate(small, None) < CLIPPED)

    def view(self, scale: float, kernel: Array) -> Array:
        plane, side = self.level(scale), max(self.window, 7 * kernels.length(kernel))
        if plane.size <= 1.3 * side**2:
            return plane
        factor, sides = len(self.edges) / len(plane), [min(side, x) for x in plane.shape]
        height, width = (max(1, min(round(x * factor), most)) for x, most in zip(sides, self.edges.shape))
        sums = cv2.integral(self.edges)
        held = sums[height:, width:] - sums[:-height, width:] - sums[height:, :-width] + sums[:-height, :-width]
        corner = np.unravel_index(held.argmax(), held.shape)
        top, left = (min(round(at / factor), whole - x) for at, whole, x in zip(corner, plane.shape, sides))
        return plane[top : top + sides[0], left : left + sides[1]]

    def estimate(self, tone: Tone, search: Search, start: Array | None = None) -> Blur:
        return Blur(estimate(self.view, min(self.plane.shape), tone, search, start), tone)

    def judge(self, blurs: list[Blur]) -> list[Judgement]:
        """All on the same pixels, so that they can be compared."""
        scale = max(_common_scale(blurs), CELL / min(self.plane.shape))
        plane = self.view(scale, kernels.IDENTITY)
        return [judge(plane, _at_scale(blur, scale)) for blur in blurs]

    def best(self, blurs: list[Blur]) -> Blur:
        """The best three are judged again if they suit another scale than all did."""
        ranked = [blurs[i] for i in np.argsort([-judgement.fall for judgement in self.judge(blurs)])]
        return ranked[0] if _common_scale(ranked[:3]) == _common_scale(blurs) else self.best(ranked[:3])


def whole_blur(plane: Array) -> Blur:
    """The best of several searches, with and without a tone curve."""
    area = Area(plane)
    ways = list(product(SEARCHES, (LINEAR, DEVELOPED)))

    def searched(ways: list[tuple[Search, Tone]]) -> list[Blur]:
        return in_threads(lambda way: area.estimate(way[1], way[0]), ways)

    found = searched(ways[:2])
    usual = found[0] if all(kernels.is_slight(x.kernel) for x in found) else area.best(found + searched(ways[2:]))
    if min(plane.shape) < _LEAST_BOLD_SIDE:
        return usual
    bold = searched([(_BOLD, LINEAR), (_BOLD, DEVELOPED)])
    if not (long := [blur for blur in bold if kernels.length(blur.kernel) >= _LONG and not is_doubtful(plane, blur)]):
        return usual
    if kernels.length(usual.kernel) >= _LONG:
        return area.best([usual, *long])
    return max(usual, area.best(long), key=lambda blur: area.judge([blur])[0].fall)  # each at its own scale


def with_tone(plane: Array, kernel: Array) -> Blur:
    """Choose the tone curve whose deconvolution has the least total variation. The wrong one rings at bright edges."""
    window = Area(plane).view(1, kernel)[..., None]
    inner = tuple(slice(margin := min(len(kernel) // 2, side // 4), side - margin) for side in window.shape[:2])

    def variation(blur: Blur) -> float:
        return float(np.sqrt(squared_length(gradients(deconvolved(window, blur)[..., 0]))[inner] + 1e-5).mean())

    return min(Blur(kernel, LINEAR), Blur(kernel, DEVELOPED), key=variation)


def is_doubtful(plane: Array, blur: Blur) -> bool:
    """Whether a blur is too long for the photo to show it well, or is judged harmful at half the usual scale.

    A real blur is there at every scale. One that repeated lines suggest, as in a sharp brick wall, is not.
    """
    if 6 * kernels.length(blur.kernel) > min(plane.shape):
        return True
    scale = judging_scale(blur.kernel) / 2
    return judge(Area(plane).view(scale, kernels.IDENTITY), _at_scale(blur, scale)).mean_benefit < _COARSE_HARM


def regions_of(shape: tuple[int, ...], kernel: Array) -> list[list[Box]]:
    """Rows of boxes, each large enough to estimate a kernel like this one."""
    side = max(_REGION, 4 * kernels.length(kernel), (shape[0] * shape[1] / _MOST_REGIONS) ** 0.5)
    rows, columns = (np.linspace(0, x, max(1, int(x / side + 0.2)) + 1).astype(int).tolist() for x in shape[:2])
    return [[(slice(*ys), slice(*xs)) for xs in pairwise(columns)] for ys in pairwise(rows)]


def _contradict(regional: list[Array], whole: Array) -> bool:
    """Whether many regions look sharp and none shows the blur. Bold stripes can fool the estimate and the judge."""
    seen = any(kernels.likeness(kernel, whole) > 0.75 for kernel in regional)
    return not seen and 3 * sum(map(kernels.is_slight, regional)) >= len(regional)


def regional_blurs(plane: Array, whole: Blur, boxes: list[list[Box]]) -> tuple[Blur, list[list[Blur]]]:
    """Each region keeps the whole photo's blur, unless its own estimate or a neighbour's is judged better.

    A small region often misleads the estimate, so only one that a neighbour's estimate confirms is considered.
    The whole photo's blur is returned too. It becomes none if the regions contradict it.
    """
    places = list(np.ndindex(len(boxes), len(boxes[0])))
    if len(places) < 4:
        return whole, [[whole for _ in row] for row in boxes]
    side = boxes[0][0][0].stop

    def estimated(place: tuple[int, ...]) -> Blur:
        area = Area(plane[grown(boxes[place[0]][place[1]], side // 4, plane.shape)], 288)
        if kernels.length(whole.kernel) >= _LONG:
            return area.estimate(whole.tone, Search(compactness=0.02, steps=3, floor=0.03), whole.kernel)
        blur = area.estimate(whole.tone, Search(compactness=0.05, steps=4))
        return blur._replace(kernel=kernels.centred(kernels.pruned(blur.kernel, 0.05, 0.15)))

    own = dict(zip(places, in_threads(estimated, places)))
    if _contradict([blur.kernel for blur in own.values()], whole.kernel):
        whole = Blur(kernels.IDENTITY)

    def around(place: tuple[int, ...], squared_distances: set[int]) -> list[tuple[int, ...]]:
        return [other for other in places if np.square(np.subtract(place, other)).sum() in squared_distances]

    def usable(kernel: Array) -> bool:
        """Where the rest is sharp, only motion is removed: a background that is out of focus was meant."""
        across, along = kernels.spreads(kernel)
        return along > max(1.3, 2 * across) or not kernels.is_slight(whole.kernel)

    confirmed = {
        place
        for place in places
        if usable(own[place].kernel)
        and any(kernels.likeness(own[place].kernel, own[x].kernel) > _ALIKE for x in around(place, {1, 2}))
    }

    def chosen(place: tuple[int, ...]) -> Blur:
        if not (near := [own[other] for other in around(place, {0, 1}) if other in confirmed]):
            return whole
        area = Area(plane[grown(boxes[place[0]][place[1]], 2 * CELL, plane.shape)], 256)
        usual, *others = area.judge([whole, *near])
        best = int(np.argmax([judgement.fall for judgement in others]))
        return near[best] if others[best].fall > usual.fall + _MARGIN * others[best].change.mean() else whole

    blurs = iter(in_threads(chosen, places))
    return whole, [[next(blurs) for _ in row] for row in boxes]
