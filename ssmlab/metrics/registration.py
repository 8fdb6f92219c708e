"""Scores of a registration, and of a split into MD and MI. Each returns ``(B,)``, and is finite on a flat image."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ssmlab.layers.sparse_coding import Parts
from ssmlab.ops.warp import jacobian_determinant

DONE_SHARE = 0.01
_TINY = 1e-12
_LEAST_DETERMINANT = 1e-9
_ROUNDING = 1e-3  # pixels


def weighted_dice(warped: Tensor, fixed: Tensor) -> Tensor:
    """Each label's Dice, weighted by its pixels in the fixed image: MambaReg's Eq. 9, with the 2 that it omits.

    0 is the background. With no label in the fixed image, the score is 1 if the warped one has none either.

    >>> weighted_dice(torch.tensor([[1, 1, 0, 2]]), torch.tensor([[1, 1, 1, 2]]))  # 3/4 * 4/5 + 1/4 * 1
    tensor([0.8500])
    """
    scores = []
    for found, true in zip(warped.flatten(1), fixed.flatten(1)):
        labels = true[true != 0].unique()[:, None]
        in_true, in_found = true == labels, found == labels
        dice = 2 * (in_true & in_found).sum(1) / (in_true.sum(1) + in_found.sum(1))
        scores.append((dice * in_true.sum(1)).sum() / in_true.sum() if len(labels) else (found == 0).all().float())
    return torch.stack(scores)


def hd95(warped: Tensor, fixed: Tensor) -> Tensor:
    """The 95th-percentile Hausdorff distance in pixels between ``(B, 1, H, W)`` label images, as a mean over labels.

    For each label of the fixed image but 0, it is the larger of the two directions' percentiles of the distance from
    one outline to the other. A label that the warped image has lost counts as the image's diagonal, and so does a
    pair with labels in the warped image alone.

    >>> hd95(torch.tensor([[[[1, 0, 0, 0, 2]]]]), torch.tensor([[[[0, 0, 0, 1, 2]]]]))
    tensor([1.5000])
    """
    diagonal = math.hypot(*fixed.shape[2:])

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        if not len(a):
            return diagonal
        return max(float(np.percentile(KDTree(to).query(start)[0], 95)) for start, to in ((a, b), (b, a)))

    scores = []
    for pair in zip(warped[:, 0].cpu().numpy(), fixed[:, 0].cpu().numpy()):
        found, true = map(outlines, pair)
        each = [distance(np.argwhere(found == x), np.argwhere(true == x)) for x in np.unique(true[true != 0])]
        scores.append(sum(each) / len(each) if each else diagonal * bool(found.any()))
    return torch.tensor(scores, device=fixed.device)


def outlines(labels: np.ndarray) -> np.ndarray:
    """Set to 0 each pixel whose four neighbours have its label."""
    around = np.pad(labels, 1)
    neighbours = np.stack([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]])
    return np.where((neighbours == labels).all(0), 0, labels)


def mse(a: Tensor, b: Tensor) -> Tensor:
    """The mean squared difference of each pair of images."""
    return (a.float() - b).square().flatten(1).mean(1)


def _variance(x: Tensor) -> Tensor:
    return x.float().flatten(1).var(1, correction=0)


def ncc(a: Tensor, b: Tensor) -> Tensor:
    """Pearson's correlation over the whole image; 0 if either is flat."""
    a, b = (x.float().flatten(1) - x.float().flatten(1).mean(1, keepdim=True) for x in (a, b))
    return (a * b).mean(1) / ((_variance(a) + _TINY) * (_variance(b) + _TINY)).sqrt()


def folded_share(field: Tensor) -> Tensor:
    """The share of pixels whose Jacobian determinant is not positive."""
    folded = (jacobian_determinant(field) <= 0).flatten(1)
    return folded.sum(1) / max(1, folded.shape[1])


def sd_log_jacobian(field: Tensor) -> Tensor:
    """SDlogJ: the standard deviation of the logarithm of the Jacobian determinant. It is 0 for an affine field.

    Where the field folds, the determinant counts as 1e-9. Learn2Reg's script adds 3 to it first, and we do not.
    """
    return _variance(jacobian_determinant(field.float()).clamp(min=_LEAST_DETERMINANT).log()).sqrt()


def end_point_error(field: Tensor, true: Tensor) -> Tensor:
    """The mean distance between two fields' vectors, in pixels, over the whole image."""
    return (field - true).square().sum(1).sqrt().flatten(1).mean(1)


def interior(x: Tensor) -> Tensor:
    """Crop an eighth of the height and the width from each side.

    Padding leaves the same frame in any two filtered images, which is no agreement.
    """
    down, across = x.shape[2] // 8, x.shape[3] // 8
    return x[..., down : x.shape[2] - down, across : x.shape[3] - across]


def disentanglement(x: Tensor, y: Tensor, parts: Parts) -> dict[str, Tensor]:
    """Score how an aligned pair was split into modality-dependent (MD) and modality-invariant (MI) parts.

    It returns each part's share of its image's variance, and the correlations of the two MI parts and of the two
    images. A share near 0 means that nothing was split. The MI parts should correlate more than the images.
    """
    x, y, parts = interior(x), interior(y), Parts(*map(interior, parts))
    images = {"x": x, "y": y}
    shares = {
        f"{name[:2]}_share_{name[-1]}": _variance(part) / _variance(images[name[-1]]).clamp(min=1e-6)
        for name, part in parts._asdict().items()
    }
    return {**shares, "mi_correlation": ncc(parts.mi_x, parts.mi_y), "image_correlation": ncc(x, y)}


def landmark_scores(found: Tensor, unregistered: Tensor, true: Tensor, size: Sequence[int]) -> dict[str, Tensor]:
    """Score ``(B, n, 2)`` landmarks by their positions after registration, before it, and in the fixed image.

    ``rtre`` is the relative target registration error of ANHIR (Borovec et al., 2020): a landmark's distance from its
    place, over the diagonal of the fixed image. Each pair gives the median over its landmarks, as there, and the mean.
    A pair is ``done`` if that mean is under 1%, and ``improved`` if it is less than before. ``robustness`` is
    ANHIR's too: the share of the landmarks that came closer.

    >>> true = torch.zeros(1, 3, 2)
    >>> scores = landmark_scores(torch.tensor([[[0.0, 1], [0, 2], [0, 9]]]), true + 3, true, (300, 400))
    >>> {name: round(float(score), 3) for name, score in scores.items()}
    {'tre': 4.0, 'rtre': 0.004, 'mean_rtre': 0.008, 'done': 1.0, 'improved': 1.0, 'robustness': 0.667}
    """
    after, before = ((points - true).norm(dim=2) for points in (found, unregistered))
    relative = after / math.hypot(*size)
    return {
        "tre": after.mean(1),
        "rtre": relative.quantile(0.5, dim=1),
        "mean_rtre": relative.mean(1),
        "done": (relative.mean(1) < DONE_SHARE).float(),
        "improved": (after.mean(1) < before.mean(1) - _ROUNDING).float(),
        "robustness": (after < before - _ROUNDING).float().mean(1),
    }
