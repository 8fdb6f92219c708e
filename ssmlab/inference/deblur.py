"""Deconvolve a whole image before a network that was trained on deconvolved ones sees it."""

import itertools
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ssmlab.deconvolution import kernels
from ssmlab.deconvolution.pipeline import SMALL, Deconvolution, deconvolve
from ssmlab.errors import UserError
from ssmlab.inference.deblur_review import applied, as_trained, reviewed
from ssmlab.io.images import read_planes

NO_KERNEL = "its blur is lessened at best, because no shake or defocus was found that could be undone"
LARGEST_PSF = 512  # pixels a side
_LIGHT_WINDOW = 25  # pixels
_PSF_REMEDY = "Give a bright spot or path on a dark ground."


def read_psf(psf: Any) -> np.ndarray:
    """Make a kernel of a two-dimensional array, or of an image file."""
    name, values = "`psf`", psf
    if isinstance(psf, str | PathLike):
        name, planes = str(psf), list(itertools.islice(read_planes(Path(psf).expanduser()), 2))
        if len(planes) > 1:
            raise UserError(f"{name} is a stack, and each plane is deconvolved alone. Give `psf` the plane in focus.")
        values = planes[0].pixels.mean(2)
    values = np.asarray(values)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif" or max(values.shape) > LARGEST_PSF:
        raise UserError(
            f"{name} holds {values.dtype} of shape {values.shape}. "
            f"Give a two-dimensional point-spread function of up to {LARGEST_PSF} pixels a side."
        )
    if not np.isfinite(values).all() or values.max() <= 0:
        raise UserError(f"{name} is black or has missing values. {_PSF_REMEDY}")
    try:
        return kernels.from_psf(values)
    except ValueError as error:
        raise UserError(f"In {name}, {error}. {_PSF_REMEDY}") from error


class Deblurring:
    """Deblurs images one after another, and remembers what it found in them.

    Args:
        network: One from ``ssmlab.load`` that was trained on deconvolved images.

    Attributes:
        takes_photo: Whether it is a ``DeblurNet``, which sees the photo too.
        maps_blur: Whether its map of the blur was trained too. Only then may it overrule the deconvolution.
        psf: A kernel from ``read_psf``, to use in place of the estimate. Channels are then kept apart.
    """

    def __init__(self, network: Any) -> None:
        self.takes_photo = getattr(network, "takes_photo", False)
        self.maps_blur = self.takes_photo and bool(network.ssmlab_card.task_settings.get("blur_weight"))
        self.psf: np.ndarray | None = None
        self.start([])

    def start(self, notes: list[str]) -> None:
        """Begin a new file. ``notes`` will get the remarks on it, as its planes are restored."""
        self.notes, self.kernels = notes, list[list[np.ndarray]]()
        self._remarks, self._note = list[str](), ""

    def __call__(self, network: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        """Restore ``(1, 1 or 3, H, W)``. The network gets values in 0..1, as in training; the rest is added again."""
        photo = np.ascontiguousarray(image[0].permute(1, 2, 0).float().cpu().numpy())
        found = deconvolve(photo, self.psf)

        def on_device(images: Tensor) -> Tensor:
            return network(images.to(image.device))

        if self.maps_blur and self.psf is None and found.reason != SMALL:
            found = reviewed(on_device, photo, found)
        elif not found.reason:
            found = self._cleaned(on_device, photo, found)
        self.kernels = found.kernels if not self._remarks else self.kernels
        if found.reason:
            self._remark(f"left as it is, because {found.reason}")
            return image
        self._remark("; ".join(self._shortfalls(found)))
        return torch.from_numpy(found.image).permute(2, 0, 1)[None].to(image.device)

    def _shortfalls(self, found: Deconvolution) -> Iterator[str]:
        if (left := float((found.trust < 0.25).mean())) > 0.1:
            yield f"about {min(0.9, round(left, 1)):.0%} is left as it is, because it is sharp or cannot be helped"
        if self.psf is None and all(len(kernel) == 1 for row in found.kernels for kernel in row):
            yield NO_KERNEL

    def _cleaned(self, network: Callable[[Tensor], Tensor], photo: np.ndarray, found: Deconvolution) -> Deconvolution:
        """With the network's change wherever the deconvolution is trusted."""
        shown = as_trained(photo, found) if self.takes_photo else photo

        def change(channels: slice) -> np.ndarray:
            bounded = found.image[..., channels].clip(0, 1)
            if self.takes_photo:
                return applied(network, bounded, shown[..., channels])[0] - bounded
            return network(torch.from_numpy(bounded).permute(2, 0, 1)[None])[0].permute(1, 2, 0).cpu().numpy() - bounded

        groups = [slice(None)] if self.psf is None else [slice(x, x + 1) for x in range(photo.shape[2])]
        changes = np.dstack([change(group) for group in groups])
        if self.psf is not None:  # so that measured light is moved, and not added or lost
            changes -= cv2.blur(changes, (_LIGHT_WINDOW,) * 2, borderType=cv2.BORDER_REFLECT).reshape(changes.shape)
        return found._replace(image=found.image + found.trust * changes)

    def picture(self) -> np.ndarray:
        """The kernels of the file's first plane, as ``(H, W, 1)`` of 8 bits."""
        return kernels.picture(self.kernels)[..., None]

    def _remark(self, note: str) -> None:
        """Keep one note for the file: that of its only image, or else a count, with the first one's reason."""
        self._remarks.append(note)
        if self._note in self.notes:
            self.notes.remove(self._note)
        if made := [note for note in self._remarks if note]:
            count = f"{len(made)} of {len(self._remarks)} planes or bands are not wholly deblurred. The first of them: "
            self._note = made[0] if len(self._remarks) == 1 else count + made[0]
            self.notes.append(self._note)
