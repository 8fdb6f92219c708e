"""Score registration against landmarks."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssmlab.alignment import Transform
from ssmlab.alignment.fitting import GENERATORS, Kind, from_points
from ssmlab.alignment.transform import lattice, project
from ssmlab.errors import memory_errors
from ssmlab.inference.registration.images import ImageSource
from ssmlab.inference.registration.inputs import PairSource
from ssmlab.inference.registration.method import Method
from ssmlab.io.images import read_size
from ssmlab.io.landmarks import LandmarkPair
from ssmlab.metrics.registration import landmark_scores

_PROJECTIVE_POINTS = 8
_AUC_PIXELS = 10


def score_pairs(pairs: Iterable[LandmarkPair], method: Method) -> dict[str, Any]:
    """Register each pair, and return what ``ssmlab landmarks --json`` prints.

    Args:
        pairs: As ``ssmlab.io.landmarks.landmark_pairs`` finds them.
        method: The model and its options.
    """
    rows, unregistered = [], []
    for pair in pairs:
        with memory_errors(pair.moving):
            result = method.register(PairSource(ImageSource(pair.moving), ImageSource(pair.fixed)))[0]
        verdict = {"transform": result.kind, "trusted": result.verdict.trusted}
        rows.append({"name": pair.name, **score_pair(pair, result.transform.to_fixed), **verdict})
        unregistered.append(score_pair(pair, None))
    return {**summarise(rows), "input": summarise(unregistered), "pairs": rows}


def score_pair(pair: LandmarkPair, to_fixed: Callable[[np.ndarray], np.ndarray] | None) -> dict[str, float]:
    """Score a function that takes the moving image's points to the fixed one. None lays corner on corner."""
    same_view = Transform.same_view(read_size(pair.moving), read_size(pair.fixed))
    moving, fixed = pair.points
    points = (to_fixed or same_view.to_fixed)(moving), same_view.to_fixed(moving), fixed
    found, unregistered, true = (torch.from_numpy(np.asarray(xy, float))[None] for xy in points)
    scores = {key: float(x) for key, x in landmark_scores(found, unregistered, true, same_view.fixed_shape).items()}
    if (matrix := true_matrix(moving, fixed)) is not None:
        corners = lattice(*(np.array([0, length - 1]) for length in same_view.moving_shape[::-1])).reshape(-1, 2)
        misses = (to_fixed or same_view.to_fixed)(corners) - project(matrix, corners)
        scores["corner_error"] = float(np.linalg.norm(misses, axis=1).mean())
    return scores


def true_matrix(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray | None:
    """Fit landmarks by an affine matrix, or by a projective one if BIC prefers it. None if they lie in a line."""
    if np.linalg.matrix_rank(moving - moving.mean(0)) < 2:
        return None

    def criterion(kind: Kind) -> float:
        squares = np.square(project(from_points(moving, fixed, kind), moving) - fixed).mean()
        return moving.size * math.log(squares + 1e-6) + len(GENERATORS[kind]) * math.log(moving.size)

    projective = len(moving) >= _PROJECTIVE_POINTS and criterion("projective") < criterion("affine")
    return from_points(moving, fixed, "projective" if projective else "affine")


def score_landmarks(item: Mapping[str, Tensor], field: Tensor | None) -> dict[str, Tensor]:
    """Score a field on a batch of one from ``ssmlab.data.Landmarks``. None scores the pair as it came."""
    size, (height, width) = item["fixed_size"][0].tolist(), item["fixed"].shape[2:]
    found = unregistered = item["unregistered_points"]
    if field is not None:
        bent = Transform(np.eye(3), (height, width), (height, width), field[0].float().permute(1, 2, 0).cpu().numpy())
        found = found.new_tensor(bent.to_fixed(item["moving_points"].cpu().numpy()))
    scale = found.new_tensor([size[1] / width, size[0] / height])
    return landmark_scores(found * scale, unregistered * scale, item["fixed_points"] * scale, size)


def summarise(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return means over the pairs, medians of their errors, and how often the verdict erred if there is one.

    ``corner_auc`` is the area under the curve of the share of pairs whose ``corner_error`` is below each threshold up
    to 10 px. That error is the mean distance of the moving image's corners from where ``true_matrix`` puts them.
    """
    scores = {key: statistics.fmean(row[key] for row in rows) for key in ("rtre", "done", "improved", "robustness")}
    scores |= {f"median_{key}": statistics.median(row[key] for row in rows) for key in ("rtre", "tre")}
    if all("corner_error" in row for row in rows):
        scores["corner_auc"] = statistics.fmean(max(0, 1 - row["corner_error"] / _AUC_PIXELS) for row in rows)
    if "trusted" in rows[0]:
        scores["failures_trusted"] = sum(row["trusted"] and not row["done"] for row in rows)
        scores["successes_doubted"] = sum(bool(row["done"]) and not row["trusted"] for row in rows)
    return {"count": len(rows), **scores}
