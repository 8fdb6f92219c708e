"""The scoring protocols of the restoration benchmarks, as torchmetrics metrics. docs/scoring.md describes them."""

from typing import ClassVar, Literal

import cv2
import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ssmlab.metrics.similarity import MAX_PSNR, WINDOW, as_arrays, gaussian_ssim, psnr, ssim_map, volume_ssim

ProtocolName = Literal["sidd", "gopro", "realblur", "gaussian"]


class Protocol(Metric):
    """The means of per-image PSNR and SSIM, on RGB with no border crop."""

    summary: ClassVar[str]
    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    psnr: list[Tensor]
    ssim: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("psnr", [], dist_reduce_fx="cat")
        self.add_state("ssim", [], dist_reduce_fx="cat")

    def per_image(self, result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """PSNR and SSIM of each ``(C, H, W)`` in a batch."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """What a reader of the scores must know."""
        return []

    def update(self, result: Tensor, target: Tensor) -> None:
        if result.shape != target.shape:
            raise ValueError(f"the result is {tuple(result.shape)} and its target is {tuple(target.shape)}")
        for values, new in zip((self.psnr, self.ssim), self.per_image(result.float(), target.float())):
            values.append(new.to(self.device))

    def compute(self) -> dict[str, Tensor]:
        return {"psnr": dim_zero_cat(self.psnr).mean(), "ssim": dim_zero_cat(self.ssim).mean()}


def as_saved(image: Tensor) -> Tensor:
    """The values that an 8-bit file would hold."""
    return image.clamp(0, 1).mul(255).round() / 255


class SIDDProtocol(Protocol):
    summary = "clamped, not rounded; volume SSIM"

    def per_image(self, result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        result = result.clamp(0, 1)
        return psnr(result, target), volume_ssim(result, target)


class GoProProtocol(SIDDProtocol):
    summary = "rounded to 8 bits; volume SSIM"

    def per_image(self, result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return super().per_image(as_saved(result), as_saved(target))


class GaussianProtocol(Protocol):
    summary = "per-channel SSIM"

    def per_image(self, result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return psnr(result, target), gaussian_ssim(result, target)


class RealBlurProtocol(Protocol):
    """Rim et al.'s protocol: match the result's brightness and geometry to the target, and score where they overlap."""

    summary = "rounded to 8 bits, then aligned; per-channel SSIM"

    def __init__(self) -> None:
        super().__init__()
        self.unaligned = 0

    def per_image(self, result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if min(result.shape[2:]) < WINDOW:
            raise ValueError(f"SSIM needs at least {WINDOW}x{WINDOW} pixels")
        scores = torch.tensor([self._score(*pair) for pair in as_arrays(as_saved(result), target)], dtype=torch.float64)
        return scores[:, 0], scores[:, 1]

    def notes(self) -> list[str]:
        return (
            [f"the alignment did not converge on {self.unaligned} images, scored unaligned"] if self.unaligned else []
        )

    def _score(self, result: np.ndarray, target: np.ndarray) -> tuple[float, float]:
        result = result * np.float32(np.sum(target * result, dtype=float) / (np.sum(result**2, dtype=float) or 1))
        homography, size = self._homography(result, target), target.shape[1::-1]

        def warp(image: np.ndarray, interpolation: int, border: int) -> np.ndarray:
            flags = interpolation | cv2.WARP_INVERSE_MAP
            return np.atleast_3d(cv2.warpPerspective(image, homography, size, flags=flags, borderMode=border))

        mask = warp(np.ones_like(result), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        result, target = warp(result, cv2.INTER_CUBIC, cv2.BORDER_REFLECT) * mask, target * mask
        error = np.sum((result - target) ** 2, dtype=float) / mask.sum(dtype=float)
        inner = np.s_[WINDOW // 2 : -(WINDOW // 2), WINDOW // 2 : -(WINDOW // 2)]
        ssim = (ssim_map(result, target) * mask)[inner].sum() / mask[inner].sum(dtype=float)
        return -10 * np.log10(max(error, 10 ** (-MAX_PSNR / 10))), ssim

    def _homography(self, result: np.ndarray, target: np.ndarray) -> np.ndarray:
        greys = [
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image for image in (target, result)
        ]
        criteria = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 100, 0)
        try:
            start = np.eye(3, dtype=np.float32)
            return cv2.findTransformECC(*greys, start, cv2.MOTION_HOMOGRAPHY, criteria, None, 5)[1]
        except cv2.error as error:
            if error.code != cv2.Error.StsNoConv:
                raise
            self.unaligned += 1
            return np.eye(3, dtype=np.float32)


PROTOCOLS: dict[str, type[Protocol]] = {
    "sidd": SIDDProtocol,
    "gopro": GoProProtocol,
    "realblur": RealBlurProtocol,
    "gaussian": GaussianProtocol,
}
