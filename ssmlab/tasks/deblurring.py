"""Train the network of the built-in ``deblur`` method."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.losses.restoration import fourier_l1, log_error
from ssmlab.tasks.evaluation import Evaluation
from ssmlab.tasks.restoration import Restoration

_PARTS = ("degraded", "photo", "clean", "blur")


def _parts(batch: Item) -> list[Tensor]:
    if "blur" not in batch:
        raise UserError(
            "This task needs the maps of the blur that data=moving_scenes has. "
            "To train on pairs, give model=pretrained checkpoint=deblur data.deconvolve=true."
        )
    return [batch[key] for key in _PARTS]


class SceneDeblurring(Restoration):
    """Trains a ``DeblurNet`` on ``MovingScenes`` to restore each scene, and to say how it was blurred.

    A scene takes far longer to make than to learn from. So the latest ones stay on the device, and each step takes
    crops of them at random: the data echoing of Choi et al. (2019). A resumed run begins with none.

    Args:
        crop: The side of those crops.
        crops: How many are in a step.
        kept: How many scenes stay.
        blur_weight: Of the squared error of the blur's map.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        crop: PositiveInt = 160,
        crops: PositiveInt = 48,
        kept: PositiveInt = 3000,
        blur_weight: NonNegativeFloat = 2.0,
        **settings: Any,
    ) -> None:
        super().__init__(network, **settings)
        self.crop, self.crops, self.kept, self.blur_weight = crop, crops, kept, blur_weight
        self._scenes: list[Tensor] = []

    def training_step(self, batch: Item, batch_idx: int) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            crops = self._echoed(batch)
        return super().training_step(crops, batch_idx)

    def _echoed(self, batch: Item) -> Item:
        """A step's crops, all flipped alike. The blur's last two channels are a direction, which flips too."""
        self._scenes = [*self._scenes, *torch.cat(_parts(batch), 1).half()][-self.kept :]
        numbers = torch.randint(len(self._scenes), (self.crops,)).tolist()
        corners = torch.randint(max(1, batch["clean"].shape[-1] - self.crop + 1), (self.crops, 2)).tolist()
        crops = torch.stack(
            [self._scenes[n][:, y : y + self.crop, x : x + self.crop] for n, (y, x) in zip(numbers, corners)]
        )
        down, across, transposed = torch.randint(2, (3,)).tolist()
        crops = crops.flip([2] * down + [3] * across)
        crops = (crops.mT if transposed else crops).contiguous().float()
        crops[:, -2] *= (-1) ** transposed
        crops[:, -1] *= (-1) ** (down + across)
        return dict(zip(_PARTS, crops.split(3, 1)))

    def loss_terms(self, batch: Item) -> dict[str, Tensor]:
        clean, blur = _parts(batch)[2:]
        result, estimate = self.network(self.network_input(batch)).split(3, 1)
        terms = {
            "log_error": (self.psnr_weight, log_error(result, clean, self.epsilon)),
            "fourier": (self.fourier_weight, fourier_l1(result, clean)),
            "blur": (self.blur_weight, F.mse_loss(estimate, blur)),
        }
        return self.weighted(terms, result, clean)

    def notes(self) -> list[str]:
        steps = f"each training step took {self.crops} crops of {self.crop} px from the latest {self.kept} scenes"
        return [*super().notes(), steps, "on such scenes PSNR stops at 50 dB"]

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        """On synthetic scenes PSNR stops at 50 dB, or those that were sharp already would decide the mean."""
        found = super().evaluate(item, testing)
        if "blur" not in item:
            return found
        capped = {key: -10 * math.log10(10 ** (-found.scores[key] / 10) + 1e-5) for key in ("psnr", "input_psnr")}
        return found._replace(scores=found.scores | capped)
