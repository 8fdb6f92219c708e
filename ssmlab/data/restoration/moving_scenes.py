"""Scenes made of clean photos and blurred in many ways, to train the network of the built-in ``deblur`` method."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from pydantic import PositiveInt

from ssmlab.data.loading import Item
from ssmlab.data.restoration.base import Pair
from ssmlab.data.restoration.degradations import exposure, layers
from ssmlab.data.restoration.degradations.blur import disc_kernel
from ssmlab.data.restoration.degradations.layers import Layer
from ssmlab.data.restoration.degradations.settings import Image, Random, log_uniform, rounded, smoothed
from ssmlab.data.restoration.shaken import ShakenPhotos, distorted, misjudged
from ssmlab.data.sampling import seeded
from ssmlab.deconvolution.estimation import improved
from ssmlab.deconvolution.kernels import convolved
from ssmlab.deconvolution.pipeline import softened
from ssmlab.deconvolution.solver import DEVELOPED, LINEAR, Blur, deconvolved, deconvolved_by_channel, luma
from ssmlab.io.images import to_tensor


class Shot(NamedTuple):
    """A synthetic photo, what should be made of it, and a kernel that an estimate might come near."""

    photo: Image
    sharp: Image
    blur: Image  # as ``layers.described`` gives it
    kernel: np.ndarray
    gamma: float
    kind: str


KINDS = {"shake": 0.3, "psf": 0.03, "motion": 0.53, "still": 0.14}
_DECONVOLVED = {"motion": 0.3, "still": 0.35}  # the shares of those kinds that a kernel is tried on


@dataclass(kw_only=True, eq=False)
class MovingScenes(ShakenPhotos):
    """An item has a ``photo``, its ``degraded`` deconvolution, the ``clean`` scene and a map of the ``blur``.

    The camera shakes or is out of focus; or the scene's layers move, each in its own way; or nothing moves, and a soft
    background must stay soft. The deconvolution may be good, wrong, or the photo itself.

    Args:
        draws: How many scenes are made of each validation and test photo.
    """

    draws: PositiveInt = 24

    def model_inputs(self) -> dict[str, Any]:
        return super().model_inputs() | {"deconvolved": True}

    def count(self, split: str) -> int:
        return super().count(split) * (1 if split == "train" else self.draws)

    def scored_item(self, split: str, index: int) -> Item:
        entry = self.scored(split)[index // self.draws]
        name = f"{entry.name} {index % self.draws}"
        return self.shaken(entry, split, self.val_crop, seeded("fixed", name)) | {"name": name, "index": index}

    def shaken(self, entry: Pair, split: str, side: int, random: Random) -> Item:
        shot = self.shot(entry, split, side, random.choice(list(KINDS), p=list(KINDS.values())), random)
        degraded, clean = _deconvolution(shot, random)
        images = {"degraded": degraded, "photo": shot.photo, "clean": clean}
        item = {key: to_tensor(x.clip(0, 1)).expand(3, -1, -1) for key, x in images.items()}
        return item | {"blur": torch.from_numpy(shot.blur).permute(2, 0, 1)}

    def shot(self, entry: Pair, split: str, side: int, kind: str, random: Random) -> Shot:
        """Photograph a scene in one of the ``KINDS`` of way."""
        gamma = random.uniform(1.8, 2.4) if kind != "psf" and random.random() < 0.6 else 1.0
        light = _light(self._detailed_scene(entry, split, side, random), gamma, random)
        if kind in ("shake", "psf"):
            round_psf = kind == "psf" and random.random() < 0.6
            kernel = (
                exposure.gaussian_kernel(5, random) if round_psf else exposure.random_kernel(self.blur_length, random)
            )
            exposed, blur = convolved(light, kernel), np.tile(layers.described_kernel(kernel), (side, side, 1))
        else:
            scene, kernel = self._layers(light, split, gamma, kind == "motion", random)
            exposed, light, blur = layers.photographed(scene, random)
        pair = [x.clip(0, 1) ** np.float32(1 / gamma) for x in (exposed, light)]
        if random.random() < 0.25:  # a lens softens both, and a camera may sharpen both
            sigma, amount = random.uniform(0.5, 1.3), 1 if random.random() < 0.7 else -random.uniform(0.2, 0.8)
            pair = [(x + amount * (smoothed(x, sigma) - x)).clip(0, 1) for x in pair]
        if kind == "psf" or random.random() < (0.25 if kind == "shake" else 0.08):
            pair = [luma(x)[..., None] for x in pair]
        quiet = random.random() < (0.45 if kind in _DECONVOLVED else 0.1)
        return Shot(
            rounded(pair[0]) if quiet else exposure.recorded(pair[0], random), pair[1], blur, kernel, gamma, kind
        )

    def _any_photo(self, split: str, random: Random) -> Pair:
        return self.splits[split][random.integers(len(self.splits[split]))]

    def _detailed_scene(self, entry: Pair, split: str, side: int, random: Random) -> Image:
        """A blank scene teaches little, so it gets one more try, in any photo."""
        scene = self.scene(entry, split, side, random)
        blank = np.diff(scene[::3, ::3, 1]).std() < 0.025
        return self.scene(self._any_photo(split, random), split, side, random) if blank else scene

    def _layers(
        self, background: Image, split: str, gamma: float, moving: bool, random: Random
    ) -> tuple[list[Layer], np.ndarray]:
        """A background with up to three things or shadows before it, and the kernel of some place."""
        side, count = len(background), random.choice(4, p=[0.3, 0.35, 0.25, 0.1])
        speed = log_uniform((self.blur_length / 12, self.blur_length / 1.7), random)
        camera = layers.random_motion(side, speed, log_uniform((0.04, 0.5), random), random)
        kernel = exposure.random_kernel(self.blur_length // 2, random)
        if random.random() < (0.1 if moving else 0.5):
            kernel = disc_kernel(log_uniform((1.2, 12), random))
            background = convolved(background, kernel)
        scene = [Layer(background, camera if moving and (not count or random.random() < 0.8) else None)]
        for _ in range(count):
            opacity, way = layers.random_outline(side, random), random.random()
            if random.random() < 0.15:
                opacity, light = (
                    smoothed(opacity, log_uniform((0.5, 3), random)) * random.uniform(0.3, 0.8),
                    0 * background,
                )
            else:
                light = _light(self.scene(self._any_photo(split, random), split, side, random), gamma, random)
            length = min(self.blur_length / 1.3, speed * log_uniform((0.4, 3), random))
            own = layers.random_motion(side, length, log_uniform((0.1, 0.7), random), random)
            motion = None if not moving or way < 0.1 else layers.nearer(camera, random) if way < 0.45 else own
            scene.append(Layer(np.dstack([light * opacity, opacity]), motion))
        if motions := [layer.motion for layer in scene if layer.motion]:
            kernel = motions[random.integers(len(motions)) * (random.random() < 0.5)].kernel_at(
                *random.integers(side, size=2)
            )
        return scene, kernel


def _light(scene: Image, gamma: float, random: Random) -> Image:
    """The light of a scene in other colours, at times with little contrast, or with lamps far brighter than white."""
    scene = scene[..., random.permutation(3)] if random.random() < 0.5 else scene
    if random.random() < 0.25:
        contrast = log_uniform((0.15, 0.9), random)
        scene = contrast * scene + ((1 - contrast) * (random.uniform(0.1, 0.7) + random.uniform(-0.1, 0.25, 3))).astype(
            np.float32
        )
    light = np.ascontiguousarray(scene) ** np.float32(gamma)
    if random.random() < 0.15:
        light += np.float32(log_uniform((1, 15), random)) * (light - 0.85).clip(0, 0.3)
    if random.random() < 0.06:
        lamps = np.zeros_like(light)
        for place in random.integers(len(light), size=(random.integers(1, 20), 2)).tolist():
            colour = log_uniform((1, 12), random) * random.uniform(0.5, 1, 3)
            cv2.circle(lamps, place, int(random.integers(4)), colour.tolist(), -1)
        light += smoothed(lamps, 0.6)
    return light


def _deconvolution(shot: Shot, random: Random) -> tuple[Image, Image]:
    """What the steps before the network may make of a photo, and the sharp scene, moved to where that lies."""
    photo, kernel, way = shot.photo, shot.kernel, random.random()
    if shot.kind == "psf":
        return deconvolved_by_channel(photo, Blur(kernel), 0), shot.sharp
    if random.random() > _DECONVOLVED.get(shot.kind, 1):
        return photo, shot.sharp
    tone = DEVELOPED if (shot.gamma > 1) != (random.random() < 0.15) else LINEAR
    if way < 0.4 and shot.kind != "still":  # with the estimator's own errors
        start = Blur(np.pad(kernel, 2), tone)
        found = improved(np.ascontiguousarray(luma(photo)), start, log_uniform((2e-4, 2e-3), random), 0.03)
    else:
        found = misjudged(distorted(kernel, random, 0.5) if way > 0.9 else kernel, random)
    change = softened(deconvolved(photo, Blur(found, tone)), found) - photo
    if random.random() < 0.25:  # the judge trusts it only in part
        change *= (
            random.uniform(0.5, 1.2) + random.uniform(0, 0.8) * layers.smooth_noise(len(photo), 3, 1, random)
        ).clip(0, 1)
    elif shot.kind == "shake":
        return photo + change, _moved_onto(shot.sharp, photo + change)
    return photo + change, shot.sharp


def _moved_onto(sharp: Image, result: Image) -> Image:
    """Shift by up to a pixel. A kernel's errors move its result, and a network would blur to hedge against that."""
    fixed, moving = (cv2.GaussianBlur(luma(x.clip(0, 1)), (0, 0), 1) for x in (result, sharp))
    slopes = np.stack([x.ravel() for x in np.gradient(moving)[::-1]])
    shift = np.linalg.solve(slopes @ slopes.T + 1e-2 * np.eye(2), slopes @ (moving - fixed).ravel()).clip(-1, 1)
    moved = cv2.warpAffine(sharp, np.c_[np.eye(2), shift], fixed.shape, None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT)
    return moved.reshape(sharp.shape)
