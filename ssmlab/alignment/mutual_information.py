"""Mutual information, a second opinion on pairs with few edges in common, such as PET or SPECT against MRI or CT."""

import math
from dataclasses import replace

import cv2
import numpy as np
import scipy

from ssmlab.alignment.pyramid import Pyramid
from ssmlab.alignment.transform import Transform, cell_centres, project

_SIDE = 112
_BINS = 32
_LEAST_OVERLAP = 0.3  # of the smaller view


class MutualInformation:
    """Scores a matrix, normalised as by Studholme et al. (1999) to change little with the overlap: from 1 to 2."""

    def __init__(self, moving: Pyramid, fixed: Pyramid) -> None:
        self.moving, self.fixed, self.spacing = moving, fixed, math.sqrt(np.prod(fixed.box[2:] - fixed.box[:2])) / _SIDE
        extent = (fixed.box[2:] - fixed.box[:2])[::-1]
        self.points = cell_centres(extent, np.maximum(1, np.rint(extent / self.spacing))) + fixed.box[:2] + 0.5
        self.values = fixed.sample(self.points, self.spacing)

    def __call__(self, matrix: np.ndarray) -> float:
        zoom = math.sqrt(abs(np.linalg.det(matrix[:2, :2])))
        values = self.moving.sample(project(np.linalg.inv(matrix), self.points), self.spacing / zoom)
        both = np.isfinite(values + self.values)
        if both.sum() * self.spacing**2 < _LEAST_OVERLAP * min(self.fixed.side, zoom * self.moving.side) ** 2:
            return 1.0
        above, below = np.modf(values[both] * (_BINS - 1.001))  # shared between two bins, so that it varies smoothly
        cell = (np.rint(self.values[both] * (_BINS - 1)) * _BINS + below).astype(int)
        joint = np.bincount(cell, 1 - above, _BINS**2) + np.bincount(cell + 1, above, _BINS**2)
        joint = cv2.GaussianBlur(joint.reshape(_BINS, _BINS), (0, 0), 1, borderType=cv2.BORDER_REFLECT) / both.sum()
        return float(
            (scipy.special.entr(joint.sum(0)).sum() + scipy.special.entr(joint.sum(1)).sum() + 1e-9)
            / (scipy.special.entr(joint).sum() + 1e-9)
        )

    def maximise(self, initial: Transform) -> Transform:
        """Find the best turn and shift near ``initial``. Its scale stays, or a brain would grow to fill the skull."""
        centre = tuple(self.points.mean((0, 1)))

        def moved(step: np.ndarray) -> np.ndarray:
            turn = cv2.getRotationMatrix2D(centre, step[2], 1)
            turn[:, 2] += step[:2] * self.spacing
            return np.vstack([turn, [0, 0, 1]]) @ initial.matrix

        best = np.zeros(3)
        for size in (6, -2):  # a simplex can shrink too early, so it starts once more
            options = {"initial_simplex": best + size * np.eye(4, 3), "xatol": 0.05, "fatol": 1e-3, "maxfev": 150}
            best = scipy.optimize.minimize(
                lambda step: -self(moved(step)), best, method="Nelder-Mead", options=options
            ).x
        return replace(initial, matrix=moved(best))
