"""Train a network to turn a degraded image into its clean one."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Unpack

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.inference.restore import Restorer
from ssmlab.inference.series import takes_series
from ssmlab.io.images import to_pixels
from ssmlab.losses.restoration import charbonnier, fourier_l1, log_error
from ssmlab.metrics.protocols import PROTOCOLS, Protocol
from ssmlab.ops.resize import upscale
from ssmlab.scoring.protocols import ProtocolName
from ssmlab.tasks.base import Task, TaskSettings
from ssmlab.tasks.evaluation import Evaluation, Panels, without_cudnn_tuning

_PICTURE_SIDE = 512
_PREFIXES = {"restored": "", "input": "input_"}  # of each image's scores


class Restoration(Task):
    """Minimises CU-Mamba's Eq. 1, Charbonnier + ``fourier_weight`` x Fourier L1, for any image-to-image network.

    A batch has ``degraded`` and ``clean`` images; the clean ones may be a whole number of times as large.
    They may be ``(B, T, C, H, W)`` clips, which a network gets whole if its ``takes_series`` is true.
    ``Task`` has the other arguments.

    Args:
        epsilon: Charbonnier is the squared error for errors well below this, and the absolute error well above it.
        psnr_weight: Of a term that raises each image's PSNR alike, however noisy it is, down to errors of ``epsilon``.
        protocol: How PSNR and SSIM are taken; by default as the data module says, or else ``gaussian``.
    """

    kind = "restoration"
    monitor = "val/psnr"
    higher_is_better = True
    on_test_result: Callable[[Item, Tensor], None] | None = None  # gets each test item and its whole result

    def __init__(
        self,
        network: nn.Module,
        *,
        charbonnier_weight: NonNegativeFloat = 1.0,
        fourier_weight: NonNegativeFloat = 0.1,
        epsilon: PositiveFloat = 1e-3,
        psnr_weight: NonNegativeFloat = 0.0,
        protocol: ProtocolName | None = None,
        **settings: Unpack[TaskSettings],
    ) -> None:
        super().__init__(network, **settings)
        self.charbonnier_weight, self.fourier_weight, self.epsilon = charbonnier_weight, fourier_weight, epsilon
        self.psnr_weight = psnr_weight
        if protocol not in (None, *PROTOCOLS):
            raise ValueError(f"protocol must be one of {', '.join(PROTOCOLS)}, not {protocol!r}")
        self._protocol = protocol

    def use_data(self, inputs: Mapping[str, Any], scoring: Mapping[str, Any]) -> None:
        super().use_data(inputs, scoring)
        if getattr(self.network, "channels", inputs["channels"]) != inputs["channels"]:
            raise UserError(
                f"The model takes {self.network.channels} channels and the data has {inputs['channels']}. "
                "Make their `channels` agree."
            )
        if (own := inputs.get("scale", 1)) != (wanted := scoring.get("scale", 1)):
            raise UserError(
                f"The model's scale is {own} and the data's is {wanted}. Give `scale={own}`, or another model."
            )

    @property
    def protocol_name(self) -> str:
        return self._protocol or self.scoring.get("protocol", "gaussian")

    def protocol(self, testing: bool = True, scale: int | None = None) -> Protocol:
        """Build the scoring protocol. Super-resolution leaves out a border as wide as the scale."""
        scale = scale or self.scoring.get("scale", 1)
        slow = self.protocol_name == "realblur"  # its alignment takes seconds an image
        return PROTOCOLS["gaussian" if slow and not testing else self.protocol_name](scale if scale > 1 else 0)

    def network_input(self, item: Item) -> Tensor:
        """Return the degraded images. A network whose ``takes_photo`` is true also gets a deconvolution's ``photo``."""
        both = "photo" in item and getattr(self.network, "takes_photo", False)
        return torch.cat([item["degraded"], item["photo"]], -3) if both else item["degraded"]

    def _from_item(self, item: Item, apply: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply the network, and leave out the further channels that it returns for a ``photo``."""
        inputs = self.network_input(item)
        return apply(inputs) if inputs is item["degraded"] else apply(inputs).chunk(2, -3)[0]

    def apply_network(self, images: Tensor) -> Tensor:
        """Return the network's result as a batch of images, also for a batch of clips."""
        if images.ndim == 5 and takes_series(self.network):
            return self.network(images).flatten(0, 1)
        return self.network(images.flatten(0, -4))

    def loss_terms(self, batch: Item) -> dict[str, Tensor]:
        clean = batch["clean"].flatten(0, -4)
        result = _shaped(self._from_item(batch, self.apply_network), clean.shape)
        terms = {}
        if self.charbonnier_weight:
            terms["charbonnier"] = self.charbonnier_weight, charbonnier(result, clean, self.epsilon)
        if self.fourier_weight:
            terms["fourier"] = self.fourier_weight, fourier_l1(result, clean)
        if self.psnr_weight:
            terms["log_error"] = self.psnr_weight, log_error(result, clean, self.epsilon)
        return self.weighted(terms, result, clean)

    def restore(self, images: Tensor, testing: bool = True, scale: int | None = None) -> Tensor:
        """Restore ``(B, C, H, W)`` images or ``(B, T, C, H, W)`` clips, in tiles if large, and clamp them to 0..1.

        Args:
            images: Of any height and width.
            testing: Whether to use the self-ensemble, if the task's ``testing`` asks for it.
            scale: The factor of enlargement; by default the model's.
        """
        channels = self.inputs.get("channels") or getattr(self.network, "channels", images.shape[-3])
        channels = max(channels, images.shape[-3]) if getattr(self.network, "takes_photo", False) else channels
        factor = scale or (self.inputs.get("scale", 1) if self.inputs else getattr(self.network, "scale", 1))

        def network(tile: Tensor) -> Tensor:
            result = self.apply_network(tile.unflatten(0, images.shape[:-3]))
            return _shaped(result, (*tile.shape[:2], *(factor * side for side in tile.shape[2:])))

        restorer = Restorer(network, channels, testing and self.testing.self_ensemble, scale=factor)
        return restorer(images.flatten(0, -4)).unflatten(0, images.shape[:-3])

    def predict_step(self, batch: Item | Tensor, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        with without_cudnn_tuning():
            return self.restore(batch) if isinstance(batch, Tensor) else self._from_item(batch, self.restore)

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        """Restore and score one image. An input smaller than its target is scored after bicubic enlargement."""
        return _scored(*self._restore_and_report(item, testing))

    def _restore_and_report(self, item: Item, testing: bool) -> Any:
        images, *rest = self._restore_item(item, testing)
        if testing and self.on_test_result:
            self.on_test_result(item, images["restored"])
        return images, *rest

    def start_evaluation(self, item: Item, testing: bool) -> Evaluation | Future[Evaluation]:
        """Leave RealBlur's alignment, which takes seconds of a CPU core for each image, to a thread."""
        if not (testing and self.protocol_name == "realblur" and type(self).evaluate is Restoration.evaluate):
            return self.evaluate(item, testing)
        images, protocols, more = self._restore_and_report(item, testing)
        thread = ThreadPoolExecutor(1)
        future = thread.submit(_scored, {role: image.cpu() for role, image in images.items()}, protocols, more)
        thread.shutdown(wait=False)
        return future

    def _restore_item(
        self, item: Item, testing: bool
    ) -> tuple[dict[str, Tensor], dict[str, Protocol], dict[str, dict[str, float]]]:
        """Do the device's part of an evaluation. Returns the images, the protocols and the user's scores, by role."""
        wanted = item["clean"].shape[-1] // item["degraded"].shape[-1] if "clean" in item else None
        restored = self._from_item(item, lambda images: self.restore(images, testing, wanted)).flatten(0, -4)
        item = {key: item[key].flatten(0, -4) for key in ("degraded", "clean") if key in item}  # a clip's frames
        degraded = item["degraded"]
        scale = restored.shape[3] // degraded.shape[3]
        images = {"input": upscale(degraded, scale), "restored": restored}
        if "clean" not in item:
            return images, {}, {}
        protocols = {role: self.protocol(testing, scale) for role in _PREFIXES}
        more = {role: self.more_scores(images[role].clamp(0, 1), item["clean"], _PREFIXES[role]) for role in _PREFIXES}
        return images | {"target": item["clean"]}, protocols, more

    def example_inputs(self) -> tuple[Tensor, ...]:
        return (torch.zeros(1, self.inputs.get("channels", 3), 256, 256),)

    def scored_as(self) -> str:
        return self.kind if self.protocol_name == self.scoring.get("protocol") else f"{self.kind} {self.protocol_name}"

    def protocol_summary(self) -> str:
        protocol = self.protocol()
        border = f"; without a border of {protocol.border} px" if protocol.border else ""
        return f"{self.protocol_name} ({protocol.summary}{border})"

    def notes(self) -> list[str]:
        scale = self.scoring.get("scale", 1)
        enlarged = [f"x{scale}: the input is scored after bicubic enlargement"] if scale > 1 else []
        return enlarged + (["x8 self-ensemble"] if self.testing.self_ensemble else [])


def _scored(images: dict[str, Tensor], protocols: dict[str, Protocol], more: dict[str, dict[str, float]]) -> Evaluation:
    scores: dict[str, float] = {}
    captions, caveat = {}, ""
    for role, protocol in protocols.items():
        psnr, ssim = (float(x.mean()) for x in protocol.per_image(images[role], images["target"]))
        scores |= {f"{_PREFIXES[role]}psnr": psnr, f"{_PREFIXES[role]}ssim": ssim} | more[role]
        captions[role] = f"{role}, {psnr:.2f} dB"
        if role == "restored" and not protocol.comparable:
            caveat = "scored unaligned, as the alignment did not converge"

    def draw() -> Panels:
        top, left = (max(0, length - _PICTURE_SIDE) // 2 for length in images["restored"].shape[2:])
        centre = np.s_[len(images["restored"]) // 2, :, top : top + _PICTURE_SIDE, left : left + _PICTURE_SIDE]
        return {captions.get(role, role): to_pixels(image[centre].float()) for role, image in images.items()}

    return Evaluation(scores, scores.get("psnr", 0) - scores.get("input_psnr", 0), draw, caveat)


def _shaped(result: Any, shape: Sequence[int]) -> Tensor:
    if getattr(result, "shape", None) != tuple(shape):
        found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise UserError(
            f"The model must return one tensor shaped like its target, {tuple(shape)}, and it returned {found}. "
            "See that its channels and its scale are the data's."
        )
    return result
