"""MambaReg's second stage: learn the field, under the guidance of a frozen AG-Net."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, Unpack

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.errors import UserError
from ssmlab.inference.registration.landmarks import score_landmarks
from ssmlab.io.pair_inputs import stretch
from ssmlab.layers.sparse_coding import Parts
from ssmlab.losses.registration import (
    bending_energy,
    field_error,
    matching_error,
    mind_distance,
    negative_mutual_information,
    roi_mean,
    roi_weighted_mse,
    smoothness,
    tracking_error,
)
from ssmlab.metrics.registration import (
    disentanglement,
    end_point_error,
    folded_share,
    hd95,
    mse,
    ncc,
    sd_log_jacobian,
    weighted_dice,
)
from ssmlab.metrics.similarity import gaussian_ssim
from ssmlab.models.mambareg import analyse
from ssmlab.ops.warp import resize_field, warp
from ssmlab.tasks.base import TaskSettings
from ssmlab.tasks.evaluation import Evaluation, Panels, ScoreTable, as_floats
from ssmlab.tasks.pairs import PairTask
from ssmlab.viz.registration import pair_panels

PROTOCOL = "registration (against the aligned image; per-channel SSIM; Dice weighted by leaf size)"
_GIVEN = ("moving", "fixed", "aligned", "mask", "moving_labels", "fixed_labels")
_MUTUAL_INFORMATION_SCALE = 0.1  # brings its gradients near those of the other similarities, so one weight serves


class Registration(PairTask):
    """Trains a network to predict the field that warps a moving image onto a fixed one, by MambaReg's Eq. 8.

    Image similarity chooses the best checkpoint. Labels are used only to score the test set.

    A batch has ``moving`` and ``fixed`` images, and may have ``aligned``, ``mask`` and ``field``. More ``losses`` and
    ``scores`` compare the warped image with ``aligned``, or else with ``fixed``. With ``inputs`` they take any of
    ``tensors`` instead. A loss sees the network's size, and a score the data's. ``Task`` has the other arguments.

    Args:
        teacher: A trained AG-Net, which guides the extractors. It stays frozen, and is not saved.
        similarity_weight, smoothness_weight, guidance_weight, reconstruction_weight: Eq. 8's alpha to delta.
        field_weight: Not in the paper. Weighs the error against the field that the data itself drew, if it drew one.
        matching_weight: Likewise, for the logits of a head that matches features. The recipe of ``MambaRegPlus``
            sets these two to 10 and 20.
        tracking_weight: Not in the paper. Weighs the error against a time-lapse's ``tracked_field``, under the mask.
        bending_weight: Not in the paper. Weighs the field's bending energy.
        guidance: What the teacher guides. ``mi`` is the two MI images. ``decoded`` is InMIR's: the warped R_x and MI_y
            follow the teacher's R_x and R_y, and the gradient also reaches the field through the teacher.
        similarity: ``mse`` is Eq. 5, and needs an aligned copy. ``auto`` is that where there is one, and else ``mind``.
        roi_mask: Whether Eq. 5 uses the data's mask.
        roi_only: Eq. 5 is a mean over each pair's mask, so that small objects count as much as large ones.
            A pixel outside the mask counts a hundredth.
        mask_borders: Eq. 5 leaves out the pixels that the warp brings in from outside the moving image, and the false
            borders that the data drew on it. No field can match either.
    """

    kind = "registration"
    monitor = "val/dissimilarity"
    higher_is_better = False
    input_title = "unregistered"
    tensors = (*_GIVEN, "warped", "field", "true_field", "warped_labels")
    on_test_result: Callable[[Item, Tensor], None] | None = None  # is given each test pair and its field

    def __init__(
        self,
        network: nn.Module,
        *,
        teacher: nn.Module | None = None,
        similarity_weight: NonNegativeFloat = 100.0,
        smoothness_weight: NonNegativeFloat = 10.0,
        guidance_weight: NonNegativeFloat = 25.0,
        reconstruction_weight: NonNegativeFloat = 10.0,
        field_weight: NonNegativeFloat = 0.0,
        matching_weight: NonNegativeFloat = 0.0,
        tracking_weight: NonNegativeFloat = 0.0,
        bending_weight: NonNegativeFloat = 0.0,
        guidance: Literal["mi", "decoded"] = "mi",
        similarity: Literal["auto", "mse", "mind", "mutual_information"] = "auto",
        roi_mask: bool = True,
        roi_only: bool = False,
        mask_borders: bool = False,
        **settings: Unpack[TaskSettings],
    ) -> None:
        super().__init__(network, **settings)
        self.similarity, self.roi_mask, self.mask_borders = similarity, roi_mask, mask_borders
        self.similarity_weight, self.smoothness_weight = similarity_weight, smoothness_weight
        self.guidance_weight, self.reconstruction_weight = guidance_weight, reconstruction_weight
        self.field_weight, self.matching_weight = field_weight, matching_weight
        self.bending_weight, self.guidance = bending_weight, guidance
        self.tracking_weight, self.roi_only = tracking_weight, roi_only
        self._teachers: list[Any] = []  # a list hides it from nn.Module
        if teacher is not None:
            self.set_teacher(teacher)

    def set_teacher(self, teacher: nn.Module) -> None:
        self._teachers = [teacher.requires_grad_(False).eval()]

    def frozen_modules(self) -> list[nn.Module]:
        return super().frozen_modules() + self._teachers

    def use_data(self, inputs: Mapping[str, Any], scoring: Mapping[str, Any]) -> None:
        super().use_data(inputs, scoring)
        if self.similarity == "mse" and not scoring["aligned"]:
            raise UserError(
                "`similarity='mse'` needs aligned pairs, and this data has none. Use mind or mutual_information."
            )

    def _dissimilarity(
        self, warped: Tensor, fixed: Tensor, aligned: Tensor | None, mask: Tensor | None = None
    ) -> Tensor:
        if self.similarity == "mutual_information":
            return _MUTUAL_INFORMATION_SCALE * negative_mutual_information(warped, fixed)
        if self.similarity == "mind" or aligned is None:
            return mind_distance(warped, fixed)
        if mask is not None and self.roi_mask and self.roi_only:
            return roi_mean((warped - aligned).square(), mask)
        return roi_weighted_mse(warped, aligned, mask if mask is not None and self.roi_mask else None)

    def _guidance_error(self, parts: Parts, rebuilt: Any, field: Tensor, warped: Tensor, fixed: Tensor) -> Tensor:
        if self.guidance == "decoded":
            rebuilt_x, rebuilt_y, guide = self._teachers[0](warped, fixed)
            own_x, guide_x, guide_y = rebuilt[0] - parts.md_x, rebuilt_x - guide.md_x, rebuilt_y - guide.md_y
        else:
            with torch.no_grad():
                guide = self._teachers[0].split(warped, fixed)
            own_x, guide_x, guide_y = parts.mi_x, guide.mi_x, guide.mi_y
        return (mse(warp(own_x, field), guide_x) + mse(parts.mi_y, guide_y)).mean()

    def loss_terms(self, batch: Item) -> dict[str, Tensor]:
        x, y, aligned = (
            stretch(batch["moving"]),
            stretch(batch["fixed"]),
            stretch(batch["aligned"]) if "aligned" in batch else None,
        )
        field, earlier, matches, parts, rebuilt = analyse(self.network, x, y, rebuild=True)
        warped = compared = warp(x, field)
        if aligned is not None and self.similarity in ("auto", "mse") and self.mask_borders:
            intact = warp(stretch(batch["moving_intact"]), field) if "moving_intact" in batch else warped
            compared = torch.where(warp(torch.ones_like(x), field.detach(), padding="zeros") > 0.99, intact, aligned)
        terms = {
            "similarity": self._dissimilarity(compared, y, aligned, batch.get("mask")),
            "smoothness": smoothness(field),
        }
        if parts is not None and self._teachers:
            terms["guidance"] = self._guidance_error(parts, rebuilt, field, warped, y)
        if self.bending_weight:
            terms["bending"] = bending_energy(field)
        if rebuilt is not None:
            terms["reconstruction"] = (mse(rebuilt[0], x) + mse(rebuilt[1], y)).mean()
        if "field" in batch and self.field_weight:
            errors = [field_error(estimate, batch["field"]) for estimate in (field, *reversed(earlier))]
            terms["field"] = torch.stack([error / 2**age for age, error in enumerate(errors)]).sum()
        if "tracked_field" in batch and self.tracking_weight:
            errors = [tracking_error(x, batch["tracked_field"], batch["mask"]) for x in (field, *reversed(earlier))]
            terms["tracking"] = torch.stack([error / 4**age for age, error in enumerate(errors)]).sum()
        if matches and "field" in batch and self.matching_weight:
            terms["matching"] = torch.stack([matching_error(match, batch["field"]) for match in matches]).sum()
        weighted = {key: (getattr(self, f"{key}_weight"), term) for key, term in terms.items()}
        seen = batch | {"moving": x, "fixed": y} | ({} if aligned is None else {"aligned": aligned})
        tensors = _tensors(seen, field, warped) if self.losses else {}
        return self.weighted(weighted, warped, y if aligned is None else aligned, **tensors)

    def predict_step(self, batch: Item, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        """Return the ``field`` and the ``warped`` image, on the fixed image's grid."""
        with torch.inference_mode(False):  # refinement needs gradients
            moving, fixed = batch["moving"].clone(), batch["fixed"].clone()
            field = self.registrar(fixed)(moving, fixed, self.testing.refine)
        return {"field": field, "warped": warp(moving, field)}

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        registrar = self.registrar(item["fixed"])
        x, y = registrar.prepare(item["moving"], item["fixed"])
        field, _, _, parts, _ = analyse(self.network, x, y, rebuild=False)
        fields = {"": field}
        if testing and self.testing.refine:
            with torch.inference_mode(False):
                fields["refined_"] = registrar.refined(x.clone(), y.clone(), field.clone())
        evaluation = self.evaluate_fields(item, fields, testing, parts)
        if testing and parts is not None and "aligned" in item:
            extractors: Any = self.network.extractors
            aligned = registrar.prepare(item["aligned"], item["fixed"])[0]
            evaluation.scores.update(as_floats(disentanglement(aligned, y, extractors.split(aligned, y))))
        return evaluation

    def evaluate_fields(
        self, item: Item, fields: Mapping[str, Tensor], testing: bool, parts: Parts | None = None
    ) -> Evaluation:
        """Score a pair as it came, and under fields of any size by their scores' prefix. The result's is ``""``."""
        registrar, size = self.registrar(item["fixed"]), item["fixed"].shape[2:]
        x, y = registrar.prepare(item["moving"], item["fixed"])
        aligned = registrar.prepare(item["aligned"], item["fixed"])[0] if "aligned" in item else None
        scores: dict[str, float] = {}
        for prefix, estimate in {"": fields[""], "input_": torch.zeros_like(fields[""]), **fields}.items():
            small = estimate if estimate.shape[2:] == y.shape[2:] else resize_field(estimate, y.shape[2:])
            whole, warped = resize_field(estimate, size), warp(x, small)
            scores |= as_floats(score_field(item, whole), prefix)
            if "fixed_points" in item:  # the input is the pair as it came, before global alignment
                scores |= as_floats(score_landmarks(item, None if prefix == "input_" else whole), prefix)
            scores[f"{prefix}dissimilarity"] = float(self._dissimilarity(warped, y, aligned))
            if self.scores:
                tensors = _tensors(item, whole, warp(item["moving"], whole))
                target = item["fixed" if aligned is None else "aligned"]
                scores |= self.more_scores(tensors["warped"], target, prefix, **tensors)
        field = resize_field(fields[""], size)
        if testing and self.on_test_result:
            self.on_test_result(item, field)
        draw = partial(self.draw, item, field, parts)
        return Evaluation(scores, scores["input_dissimilarity"] - scores["dissimilarity"], draw)

    def draw(self, item: Item, result: Tensor, parts: Parts | None = None) -> Panels:
        """Draw a pair with its field, or with its warped image if the field is not known."""
        images = item["moving"], item["fixed"], result, item.get("fixed_labels")
        return pair_panels(*images, parts=parts, names=self.captions(item["fixed"]))

    def _new_table(self, number: int) -> ScoreTable:
        """Spread a test's pictures out, as neighbouring pairs are often of one scene."""
        table = super()._new_table(number)
        if self.trainer.testing and table.pictured and (batches := self.trainer.num_test_batches[number]) < math.inf:
            table.spacing = max(1, int(batches) * self.trainer.world_size // table.pictured)
        return table

    @property
    def _scored_by(self) -> str:
        return "mutual information" if self.similarity == "mutual_information" else "MIND"

    def scored_as(self) -> str:
        """Name the similarity too where it is the only score, as its two kinds cannot share a column."""
        own_kind = not self.scoring.get("aligned", True) and self.similarity == "mutual_information"
        return f"{self.kind} by {self._scored_by}" if own_kind else self.kind

    def protocol_summary(self) -> str:
        return PROTOCOL if self.scoring.get("aligned", True) else f"registration (dissimilarity by {self._scored_by})"


def _tensors(item: Item, field: Tensor, warped: Tensor) -> dict[str, Tensor]:
    """Return those of ``Registration.tensors`` that this item allows."""
    tensors = {key: item[key] for key in _GIVEN if key in item} | {"field": field, "warped": warped}
    if "moving_labels" in item:
        tensors["warped_labels"] = warp(item["moving_labels"], field, "nearest")
    return tensors | ({"true_field": item["field"]} if "field" in item else {})


def score_warped(warped: Tensor, aligned: Tensor) -> dict[str, Tensor]:
    """Compute the scores that need no field."""
    return {"mse": mse(warped, aligned), "ncc": ncc(warped, aligned), "ssim": gaussian_ssim(warped, aligned)}


def score_field(item: Item, field: Tensor) -> dict[str, Tensor]:
    """Compute every score for which the item has a ground truth. The field is at the item's own size."""
    scores = {}
    if "fixed_labels" in item:
        moving, fixed = item["moving_labels"], item["fixed_labels"]
        warped = warp(moving, field, "nearest")
        scores["dice"] = weighted_dice(warped, fixed)
        shared = fixed * torch.isin(fixed, moving)  # no field can bring in a new leaf
        scores["hd95"] = hd95(warped, shared if shared.any() else fixed)
    if "field" in item:
        scores["epe"] = end_point_error(field, item["field"])
    if "aligned" in item:
        scores |= score_warped(warp(item["moving"], field), item["aligned"])
    return scores | {"folded": folded_share(field), "sdlogj": sd_log_jacobian(field)}
