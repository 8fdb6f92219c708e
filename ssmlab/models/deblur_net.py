"""The network of the built-in ``deblur`` method: a U-Net that sees a photo beside its deconvolution."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.layers.padding import pad_to
from ssmlab.models.cu_mamba import CUMamba
from ssmlab.models.cu_mamba_plus import CUMambaPlus
from ssmlab.models.unet import UNet

_GAIN = 4.0  # a backbone's residuals are small, and the mixture and the blur are near 1
_WINDOW, _STRIDE = 32, 16  # pixels
_HINTS = 6


class LocalSpectra(nn.Module):
    """Maps a photo to ``_HINTS`` smooth maps of its blur, from the log spectra of windows at full and at half size.

    Motion leaves stripes in a spectrum. Convolutions alone take far longer to learn to see a blur's length.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(2 * _WINDOW * (_WINDOW // 2 + 1), width, 1), nn.SiLU()),
            *(nn.Conv2d(width, width, 3, padding=1), nn.SiLU()),
            *(nn.Conv2d(width, width, 3, padding=2, dilation=2), nn.SiLU()),
            nn.Conv2d(width, _HINTS, 1),
        )

    def forward(self, photo: Tensor) -> Tensor:
        grey = pad_to(photo.mean(1, keepdim=True).float(), _STRIDE)
        spectra = torch.cat([_log_spectra(grey, _STRIDE), _log_spectra(F.avg_pool2d(grey, 2), _STRIDE // 2)], 3)
        hints = self.layers(spectra.permute(0, 3, 1, 2)).float()
        return F.interpolate(hints, scale_factor=_STRIDE, mode="bilinear")[..., : photo.shape[2], : photo.shape[3]]


def _log_spectra(grey: Tensor, stride: int) -> Tensor:
    """``(B, H / stride, W / stride, frequencies)``, of the finest detail, and nearly free of its contrast."""
    detail = F.pad(grey - F.avg_pool2d(F.pad(grey, [1] * 4, "replicate"), 3, 1), [(_WINDOW - stride) // 2] * 4)
    taper = torch.hann_window(_WINDOW, device=grey.device).sqrt()
    windows = detail[:, 0].unfold(1, _WINDOW, stride).unfold(2, _WINDOW, stride) * (taper[:, None] * taper)
    logs = (torch.view_as_real(torch.fft.rfft2(windows)).square().sum(-1).flatten(3) + 1e-4).log()
    return (logs - 0.9 * logs.mean(3, keepdim=True)) / 2


class DeblurNet(UNet):
    """Deblurs ``(B, 3, H, W)`` of any size. It starts as the identity.

    Given six channels, it takes them as a deconvolution and then its photo. It goes back to the photo where the
    kernel was wrong, as on something that moved by itself, and removes the blur and the noise that are left. It
    then returns six too: the sharp image, and the photo's blur at each pixel. That is a size, log(1 + r) / 2 for a
    kernel whose root-mean-square radius is r, and that size times the cosine and the sine of twice its direction.

    Args:
        block: ``plus`` makes the U-Net a ``CUMambaPlus`` that starts at half resolution. The others make it a
            ``CUMamba`` with that block, which takes only the first of the ``widths`` and no ``scans``.
        widths, depths, scans, recurrence: The U-Net's.

    >>> DeblurNet(widths=(8, 8), depths=(1, 1))(torch.rand(1, 6, 5, 7)).shape
    torch.Size([1, 6, 5, 7])
    """

    channels = 3
    takes_photo = True

    def __init__(
        self,
        block: Literal["plus", "both", "residual"] = "plus",
        widths: Sequence[int] = (48, 64, 96, 96),
        depths: Sequence[int] = (2, 3, 2, 2),
        scans: int = 2,
        recurrence: bool = True,
    ) -> None:
        super().__init__()
        self.spectra, planes = LocalSpectra(), 6 + _HINTS
        self.backbone = (
            CUMambaPlus(planes, widths, depths, scans, patch=2, recurrence=recurrence, linear_path=False)
            if block == "plus"
            else CUMamba(planes, widths[0], depths, block, 8, 4, 2, "identity", "edges", recurrence)
        )

    def forward(self, images: Tensor) -> Tensor:
        deconvolution, photo = images[:, :3], images[:, -3:]
        undone, hints = photo - deconvolution, self.spectra(photo)
        inputs = torch.cat([deconvolution, 0.5 + undone, 0.5 + hints / 2], 1)
        residual, mixture, blur = (self.backbone(inputs)[:, :7] - inputs[:, :7]).split([3, 1, 3], 1)
        sharp = deconvolution + _GAIN * mixture * undone + residual
        return sharp if images.shape[1] == 3 else torch.cat([sharp, hints[:, :3] + _GAIN * blur], 1)
