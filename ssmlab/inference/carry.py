"""Carry a photo, a label map or points from the moving image to the fixed one. A field is ``(H, W, 2)`` here."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from ssmlab.io.images import Photo

MAX_SIDE = 32766  # OpenCV's limit


def _positions(field: np.ndarray) -> np.ndarray:
    ys, xs = (np.arange(length, dtype=np.float32) for length in field.shape[:2])
    return np.stack([field[..., 0] + xs, field[..., 1] + ys[:, None]], -1)


def carry_photo(photo: Photo, field: np.ndarray) -> Photo:
    """Bilinear, in the photo's own type, and zero where the moving image does not reach."""
    positions = _positions(field)

    def remap(pixels: np.ndarray) -> np.ndarray:
        return np.atleast_3d(cv2.remap(np.ascontiguousarray(pixels), positions, None, cv2.INTER_LINEAR))

    return replace(photo, pixels=remap(photo.pixels), alpha=None if photo.alpha is None else remap(photo.alpha))


def carry_labels(labels: np.ndarray, field: np.ndarray) -> np.ndarray:
    """By nearest neighbour, so that no new label appears. Outside the moving image lies the lowest label."""
    x, y = np.moveaxis(np.rint(_positions(field)).astype(np.int32), -1, 0)
    inside = (x >= 0) & (x < labels.shape[1]) & (y >= 0) & (y < labels.shape[0])
    carried = np.full(field.shape[:2] + labels.shape[2:], labels.min((0, 1)))
    carried[inside] = labels[y[inside], x[inside]]
    return carried


def carry_points(points: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Where ``(n, 2)`` points (x, y) of the moving image land: the p with p + field(p) at each, by Newton's method.

    Beyond the fixed image the field is taken to go on as at its edge.
    """

    def lands_on(p: np.ndarray) -> np.ndarray:
        return p + np.stack(
            [map_coordinates(field[..., i], p.T[::-1], float, order=1, mode="nearest") for i in (0, 1)], -1
        )

    step = max(1, max(field.shape) // 256)
    starts = np.mgrid[: field.shape[0] : step, : field.shape[1] : step][::-1].reshape(2, -1).T.astype(float)
    found = starts[KDTree(lands_on(starts)).query(points)[1]]
    for _ in range(20):
        slopes = np.stack([lands_on(found + d) - lands_on(found - d) for d in np.eye(2) / 2], -1)
        tried = found + (np.linalg.pinv(slopes) @ (points - lands_on(found))[..., None])[..., 0]
        closer = np.hypot(*(points - lands_on(tried)).T) < np.hypot(*(points - lands_on(found)).T)
        found[closer] = tried[closer]
    return found
