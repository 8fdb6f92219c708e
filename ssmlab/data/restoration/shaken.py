"""Clean photos with synthetic shake, to train the judge of the built-in ``deblur`` method."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from ssmlab.data.loading import Item
from ssmlab.data.restoration.base import Pair
from ssmlab.data.restoration.degradations import exposure
from ssmlab.data.restoration.degradations.settings import Image, Random, log_uniform
from ssmlab.data.restoration.photos import Photos
from ssmlab.data.sampling import seeded
from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.estimation import Search, estimate, improved, reduced
from ssmlab.deconvolution.judge import CELL, cell_errors, evidence
from ssmlab.deconvolution.solver import DEVELOPED, LINEAR, Blur
from ssmlab.io.images import to_tensor
from ssmlab.scoring.shifts import at_best_shift


@dataclass(kw_only=True, eq=False)
class ShakenPhotos(Photos):
    """Of the strengths, only ``blur_length`` counts."""

    degradation: str | None = "shake"

    def training_item(self, entry: Pair, random: Random) -> Item:
        return self.shaken(entry, "train", self.crop, random)

    def evaluation_item(self, entry: Pair, split: str) -> Item:
        return self.shaken(entry, split, self.val_crop, seeded("fixed", entry.name))

    def shaken(self, entry: Pair, split: str, side: int, random: Random) -> Item:
        raise NotImplementedError

    def scene(self, entry: Pair, split: str, side: int, random: Random) -> Image:
        """A square of the photo, zoomed and turned at random. Of two places, it is the one with more in its middle."""
        photo = self.cache.read(entry.sources[0])
        cut = min(round(side * log_uniform((0.8, 2.0), random)), *photo.shape[:2])
        corners = random.integers(np.array(photo.shape[:2]) - cut + 1, size=(2, 2)).tolist()
        middle = slice(cut // 3, 2 * cut // 3, 4)
        top, left = max(corners, key=lambda at: photo[at[0] :, at[1] :][middle, middle].std((0, 1)).sum())
        (crop,) = self._cut(entry, [photo], split, top, left, cut)
        crop = cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA if cut > side else cv2.INTER_CUBIC)
        crop = np.rot90(np.atleast_3d(crop), int(random.integers(4)))[:: random.choice([-1, 1])]
        return exposure.as_scene(np.ascontiguousarray(crop), random)


@dataclass(kw_only=True, eq=False)
class JudgedKernels(ShakenPhotos):
    """Grey photos, each deconvolved by four kernels, good and bad, with how much each one helps.

    Some photos are sharp, and in some a part of the frame has another blur. For each kernel an item has the judge's
    ``views`` and ``facts``, and ``fall``: that of the squared error in each cell, at the best shift.
    """

    tasks = ("blur_judgement",)

    def shaken(self, entry: Pair, split: str, side: int, random: Random) -> Item:
        def any_kernel(sharp: float) -> np.ndarray:
            return kernels.IDENTITY if random.random() < sharp else exposure.random_kernel(self.blur_length, random)

        reach, gamma, kernel = self.blur_length // 2, exposure.random_gamma(random), any_kernel(0.14)
        scene = self.scene(entry, split, side + 2 * reach, random).mean(2, keepdims=True)
        blurred = exposure.exposed(scene, kernel, gamma)
        if random.random() < 0.25:
            blurred += _part_of(len(scene), random) * (exposure.exposed(scene, any_kernel(0.3), gamma) - blurred)
        photo = exposure.recorded(_inside(blurred, reach), random)
        scene = _inside(scene, reach).clip(0, 1)

        def errors(result: Image) -> torch.Tensor:
            misses = at_best_shift(result, scene, CELL) - _inside(scene, CELL)
            return cell_errors(to_tensor(misses)[None])[0, 0]

        views, facts = zip(*(evidence(photo[..., 0], x) for x in _candidates(photo[..., 0], kernel, gamma, random)))
        fall = errors(photo) - torch.stack([errors(x[1, ..., None].numpy()) for x in views])
        return {"views": torch.stack(views), "facts": torch.stack(facts), "fall": fall}


def _candidates(photo: np.ndarray, truth: np.ndarray, gamma: float, random: Random) -> list[Blur]:
    """A blind estimate, one that began at the truth, a distorted truth, and a good kernel with either tone curve."""
    right, wrong = (DEVELOPED, LINEAR) if gamma > 1 else (LINEAR, DEVELOPED)
    tone = right if random.random() < 0.7 else wrong
    search = Search(40, log_uniform((1e-3, 6e-3), random), 2e-4, random.uniform(0, 0.06), 3)
    blind = estimate(lambda scale, _: reduced(photo, scale), len(photo), tone, search)
    start = truth if len(truth) > 1 else exposure.random_kernel(10, random)
    guided = improved(photo, Blur(np.pad(start, 2), right), log_uniform((2e-4, 2e-3), random), 0.03)
    turned = distorted(start, random)
    good = guided if random.random() < 0.5 else misjudged(truth, random)
    last = Blur(good, wrong if good is guided or random.random() < 0.4 else right)
    return [Blur(blind, tone), Blur(guided, right), Blur(turned, right), last]


def _part_of(side: int, random: Random) -> Image:
    """A mask of less than half of a square, with a hard or a soft edge."""
    across = np.tensordot(np.exp(2j * np.pi * random.random()) * np.array([1, 1j]), np.indices((side, side, 1))[:2], 1)
    distance = (across - across.mean()).real / side - random.uniform(0, 0.25)
    return (distance / log_uniform((0.02, 0.7), random) + 0.5).clip(0, 1).astype(np.float32)


def _inside(image: Image, margin: int) -> Image:
    return image[margin : len(image) - margin, margin : image.shape[1] - margin]


def misjudged(kernel: np.ndarray, random: Random) -> np.ndarray:
    """With the errors of a good estimate: a little wider, uneven, and without its faint parts."""
    kernel = cv2.GaussianBlur(np.pad(kernel, 2), (5, 5), random.uniform(0.15, 0.55))
    uneven = cv2.GaussianBlur(random.standard_normal(kernel.shape), (0, 0), random.uniform(0.4, 1.5))
    uneven *= random.uniform(0, 0.25) / uneven.std()
    return kernels.pruned(kernel * np.exp(uneven), random.uniform(0.01, 0.07))


def distorted(kernel: np.ndarray, random: Random, strength: float = 1.0) -> np.ndarray:
    """Turned, and stretched or shrunk."""
    wide = np.pad(kernel, len(kernel) // 2 + 1)
    angle, scale = strength * random.normal(0, 25), log_uniform((0.6, 1.6), random) ** strength
    turn = cv2.getRotationMatrix2D((len(wide) // 2,) * 2, angle, scale)
    return kernels.pruned(cv2.warpAffine(wide, turn, wide.shape), 0.03)
