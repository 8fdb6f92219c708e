"""Means over images, as torchmetrics metrics: the registration scores, and LPIPS."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric

from ssmlab.metrics import registration


class ImageMean(Metric):
    """The mean of a score that gives one value for each image of a batch.

    >>> metric = EndPointError()
    >>> metric.update(torch.zeros(3, 2, 4, 4), torch.zeros(3, 2, 4, 4))
    >>> metric.update(torch.tensor([3.0, 4.0]).view(1, 2, 1, 1), torch.zeros(1, 2, 1, 1))
    >>> float(metric.compute())
    1.25
    """

    per_image: ClassVar[Callable[..., Tensor]]
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **metric_options: Any) -> None:
        super().__init__(**metric_options)
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, *inputs: Tensor) -> None:
        values = self.per_image(*inputs)
        self.total, self.count = self.total + values.sum(), self.count + len(values)

    def compute(self) -> Tensor:
        return self.total / self.count


class WeightedDice(ImageMean):
    """``update(warped_labels, fixed_labels)``: each label's Dice, weighted by its size."""

    per_image, higher_is_better = staticmethod(registration.weighted_dice), True


class EndPointError(ImageMean):
    """``update(field, true_field)``: the mean distance in pixels."""

    per_image, higher_is_better = staticmethod(registration.end_point_error), False


class FoldedShare(ImageMean):
    """``update(field)``: the share of pixels whose Jacobian determinant is not positive."""

    per_image, higher_is_better = staticmethod(registration.folded_share), False


class SDLogJacobian(ImageMean):
    """``update(field)``: SDlogJ, the standard deviation of the logarithm of the Jacobian determinant."""

    per_image, higher_is_better = staticmethod(registration.sd_log_jacobian), False


class HD95(ImageMean):
    """``update(warped_labels, fixed_labels)``: the labels' mean 95th-percentile Hausdorff distance, in pixels."""

    per_image, higher_is_better = staticmethod(registration.hd95), False


class CrossCorrelation(ImageMean):
    """``update(warped, target)``: Pearson's correlation over each whole image."""

    per_image, higher_is_better = staticmethod(registration.ncc), True


class LPIPS(ImageMean):
    """torchmetrics' LPIPS (Zhang et al., 2018) for our images: in 0..1, and grey as well as colour.

    It needs torchvision, which downloads the backbone's weights on first use.
    """

    higher_is_better = False

    def __init__(self, backbone: str = "alex", **metric_options: Any) -> None:
        from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

        super().__init__(**metric_options)
        self.network = LearnedPerceptualImagePatchSimilarity(backbone).net  # type: ignore[arg-type]

    def per_image(self, result: Tensor, target: Tensor) -> Tensor:
        result, target = (image.clamp(0, 1).expand(-1, 3, -1, -1) for image in (result, target))
        return self.network(result, target, normalize=True).flatten()
