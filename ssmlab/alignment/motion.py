"""The last step: follow parts that move on their own, by a network's field, where the evidence supports it."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from ssmlab.alignment.disagreement import View
from ssmlab.alignment.orientation import blur
from ssmlab.alignment.pair import Pair
from ssmlab.alignment.pipeline import Alignment
from ssmlab.alignment.refinement import Refiner
from ssmlab.alignment.transform import Transform, cell_centres
from ssmlab.alignment.verdict import MIRROR_REASON, PATTERN_REASON, Verdict, judge

# From a moving and a fixed ``(H, W)`` image: the ``(H, W, 2)`` field, and the ``(H, W)`` error expected of it.
Network = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_WORTH_A_LOOK, _WORTH_KEEPING = 0.02, 0.05  # the gain that is promised, and the gain that is reached
_COARSE = 128, 13  # the samples across a second view and its reach, for parts that moved far
_ACROSS = 208  # samples across what the network sees
_LONG = 8  # samples: a movement this long gets a second pass
_MARGIN = 12  # samples round the sure ones
_REDEEMING_AGREEMENT = 0.85


def finish(pair: Pair, result: Alignment, network: Network | None, free: bool) -> Alignment:
    """Improve a result by the ``network`` if the images still disagree, and say where they do in the end.

    The network is not called for a pair that agrees already, whose pose is no better than chance, or in which things
    are only thicker on one side. That is what the images show, and no fault of the transform.

    Args:
        free: Whether every part was meant to be followed, so that much disagreement is a doubt.
    """
    if pair.defect or not result.verdict.above_chance or not (view := View.of(pair, result.transform)):
        return result
    views = [view, *filter(None, [View.of(pair, result.transform, *_COARSE)])]
    apart = view.promise >= _WORTH_A_LOOK or any(one.regions() for one in views)
    moved = apart and not _telling(views).only_thicker
    if network and moved:
        transform = followed(pair, result.transform, network)
        after = [replace(one, transform=transform) for one in views]
        gain = view.gain(after[0].correlation)  # a part may be too small to raise it much, and still be plainly mended
        mended = (old.regions() and new.disagreement < old.disagreement / 3 for old, new in zip(views, after))
        if gain >= _WORTH_KEEPING or (gain > 0 and any(mended)):
            views, result = after, Alignment(transform, "deformable", _judged(after[0], result.verdict))
    return replace(result, verdict=_telling(views).told(result.verdict, free and moved))


def _telling(views: list[View]) -> View:
    return next((view for view in views if view.regions()), views[0])


def followed(pair: Pair, transform: Transform, network: Network) -> Transform:
    """Add the network's field round the places where it is longer than its expected error, and nowhere else."""
    for _ in range(2):
        if not (view := View.of(pair, transform, _ACROSS)):
            break
        field, error = network(*view.images)
        length = np.linalg.norm(field, axis=-1)
        sure = (length > np.maximum(1, error)) & np.isfinite(sum(view.images))
        sure = cv2.morphologyEx(np.uint8(sure), cv2.MORPH_OPEN, np.ones((3, 3)))
        if not sure.any():
            break
        near = cv2.dilate(sure, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _MARGIN + 1,) * 2))
        transform = _composed(view, field * blur(near.astype(np.float32), _MARGIN / 4)[..., None])
        if length[sure > 0].max() < _LONG:
            break
    return transform


def _composed(view: View, field: np.ndarray) -> Transform:
    """The view's transform, and then a field on its window. Beyond the window that field fades."""
    borders = [(part.start, length - part.stop) for part, length in zip(view.window, view.cells)]
    places = [np.arange(-before, length + after) for (before, after), length in zip(borders, field.shape)]
    down, across = ((1 - np.abs(x - x.clip(0, n - 1)) / _MARGIN).clip(0) for x, n in zip(places, field.shape))
    steps = np.pad(field, [*borders, (0, 0)], "edge") * np.outer(down, across)[..., None] * view.spacing
    points = cell_centres(view.transform.fixed_shape, view.cells)
    return replace(view.transform, deformation=steps + view.transform.displacement(points + steps))


def _judged(view: View, before: Verdict) -> Verdict:
    """So free a field could make much agree. It lifts a doubt only if nearly all does, and none about the pose."""
    measured = Refiner(view.pair.moving, view.pair.fixed).measure(view.transform, "deformable")
    after = judge(measured, before.evidence.get("rival_log_odds"))
    rivalled = before.evidence.get("rival_log_odds", 0) >= before.log_odds / 2
    redeemed = after.confidence >= _REDEEMING_AGREEMENT and before.reason not in (MIRROR_REASON, PATTERN_REASON)
    if after.trusted and (before.trusted or (redeemed and not rivalled)):
        return replace(after, evidence=before.evidence | after.evidence)
    return before
