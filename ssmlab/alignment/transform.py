"""Where the points of one image lie on the other.

Points are ``(..., 2)`` of (x, y), with pixel centres at whole numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import scipy  # its parts are imported on first use

from ssmlab.alignment.warping import Fill, Warp
from ssmlab.errors import UserError
from ssmlab.io.photo import Photo

Shape = tuple[int, int]  # height and width
_ENDS = ("prepend", 0), ("append", -1)
_STRIP_PIXELS = 2**17
_FAR = 1e7  # pixels: outside every image, and still exact enough in single precision


def project(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 3x3 matrix to points. One that lies beyond a projective map's horizon goes far outside any image."""
    flat = np.asarray(points, float).reshape(1, -1, 2)
    if not flat.size or not matrix[2, :2].any():
        return (cv2.transform(flat, matrix[:2] / matrix[2, 2]) if flat.size else flat).reshape(np.shape(points))
    mapped = cv2.perspectiveTransform(flat, matrix).clip(-_FAR, _FAR)
    mapped[flat @ matrix[2, :2] + matrix[2, 2] <= 0] = -_FAR
    return mapped.reshape(np.shape(points))


def resizing(source: Sequence[int], target: Sequence[int]) -> np.ndarray:
    """The matrix from an image's pixels to those of its copy at another ``(height, width)``."""
    x, y = target[1] / source[1], target[0] / source[0]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def mirroring(width: int) -> np.ndarray:
    """Return the matrix that swaps left and right in an image of this width."""
    return np.array([[-1.0, 0, width - 1], [0, 1, 0], [0, 0, 1]])


def lattice(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """``(len(ys), len(xs), 2)``: every point with one of these x and one of these y."""
    points = np.empty((len(ys), len(xs), 2))
    points[..., 0], points[..., 1] = xs, np.asarray(ys)[:, None]
    return points


def cell_centres(shape: Sequence[int], cells: Sequence[int]) -> np.ndarray:
    """The centres of an image's cells, when it is cut into ``(rows, columns)`` of them."""
    return project(resizing(cells, shape), lattice(np.arange(cells[1]), np.arange(cells[0])))


@dataclass(frozen=True, eq=False)
class Transform:
    """The moving image's point m shows the same as the fixed image's point p, where ``matrix(m) = p + deformation(p)``.

    Attributes:
        matrix: 3x3, from the moving image's pixels to the fixed one's, as ``cv2.warpPerspective`` takes it.
        deformation: ``(h, w, 2)`` of (dx, dy) in the fixed image's pixels, on a grid that covers that image as a
            resized copy of it would. It is bilinear in between, and goes on beyond the image as at its edge.
            It may tear and fold where layers hide each other.
    """

    matrix: np.ndarray
    moving_shape: Shape
    fixed_shape: Shape
    deformation: np.ndarray | None = None

    @classmethod
    def same_view(cls, moving_shape: Shape, fixed_shape: Shape) -> "Transform":
        """The transform that lays corner on corner."""
        return cls(resizing(moving_shape, fixed_shape), moving_shape, fixed_shape)

    @classmethod
    def centred(cls, moving_shape: Shape, fixed_shape: Shape, zoom: float) -> "Transform":
        """The transform that lays centre on centre, with a moving pixel ``zoom`` fixed pixels wide."""
        x, y = ((fixed_shape[axis] - 1 - zoom * (moving_shape[axis] - 1)) / 2 for axis in (1, 0))
        return cls(np.array([[zoom, 0, x], [0, zoom, y], [0, 0, 1]]), moving_shape, fixed_shape)

    @property
    def mirrored(self) -> bool:
        """Whether one image is a mirror image of the other."""
        return bool(np.linalg.det(self.matrix) < 0)

    @property
    def zoom(self) -> float:
        """The size of a moving pixel in fixed pixels, at the moving image's centre."""
        depth = self.matrix[2] @ [self.moving_shape[1] / 2, self.moving_shape[0] / 2, 1]
        return float(abs(np.linalg.det(self.matrix) / depth**3) ** 0.5)

    def displacement(self, points: np.ndarray) -> np.ndarray:
        """The deformation at points of the fixed image."""
        if self.deformation is None:
            return np.zeros(points.shape)
        x, y = project(resizing(self.fixed_shape, self.deformation.shape), points).reshape(-1, 2).T
        parts = [scipy.ndimage.map_coordinates(self.deformation[..., i], (y, x), float, 1, "nearest") for i in (0, 1)]
        return np.stack(parts, -1).reshape(points.shape)

    def to_moving(self, points: np.ndarray) -> np.ndarray:
        """Where points of the fixed image lie on the moving one."""
        bent = points if self.deformation is None else points + self.displacement(points)
        return project(np.linalg.inv(self.matrix), bent)

    def lattice_to_moving(self, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        """``to_moving(lattice(xs, ys))``, many times quicker."""
        points = lattice(xs, ys)
        if self.deformation is not None:
            points += _on_lattice(self.deformation, self.fixed_shape, xs, ys)
        return project(np.linalg.inv(self.matrix), points)

    def to_fixed(self, points: np.ndarray) -> np.ndarray:
        """Where points of the moving image lie on the fixed one. The deformation is inverted by Newton's method.

        Where layers hide each other, several places can read one point, and the least strained of them is taken.
        A point that is hidden in the fixed image goes to the edge of what hides it.
        """
        landed = project(self.matrix, np.asarray(points, float))
        if self.deformation is None:
            return landed
        found = landed.reshape(-1, 2).copy()
        left = np.flatnonzero(np.isfinite(found).all(1))
        target, damping = found[left], np.ones((len(left), 1))
        found[left] -= self._displacement_onto(target)
        miss = target - found[left] - self.displacement(found[left])
        for _ in range(40):
            unsettled = np.abs(miss).max(1) >= 1e-3
            left, target, miss, damping = (x[unsettled] for x in (left, target, miss, damping))
            if not len(left):
                break
            at = found[left]
            slopes = np.stack([self.displacement(at + d) - self.displacement(at - d) for d in np.eye(2) / 8], -1)
            slopes = 4 * slopes + np.eye(2)
            squares = slopes.swapaxes(1, 2) @ slopes + 1e-3 * np.eye(2)
            tried = at + damping * np.linalg.solve(squares, slopes.swapaxes(1, 2) @ miss[..., None])[..., 0]
            rest = target - tried - self.displacement(tried)
            closer = np.linalg.norm(rest, axis=-1, keepdims=True) <= np.linalg.norm(miss, axis=-1, keepdims=True)
            found[left], miss = np.where(closer, tried, at), np.where(closer, rest, miss)
            damping = np.where(closer, 1, damping / 2)
        return found.reshape(landed.shape)

    def _displacement_onto(self, targets: np.ndarray) -> np.ndarray:
        """The displacement of the cell that lands nearest to each of ``(n, 2)`` targets, with its strain as a cost."""
        grid: Any = self.deformation
        steps = (np.diff(grid, axis=axis, **{end: grid.take([at], axis)}) for axis in (0, 1) for end, at in _ENDS)
        cell = max(np.divide(self.fixed_shape, grid.shape[:2]))
        strain = np.max([np.linalg.norm(step, axis=-1) for step in steps], 0).clip(0, 2 * cell)
        landed = np.dstack([cell_centres(self.fixed_shape, grid.shape[:2]) + grid, 2 * strain])
        tree = scipy.spatial.KDTree(landed.reshape(-1, 3), balanced_tree=False)
        return grid.reshape(-1, 2)[tree.query(np.c_[targets, np.zeros(len(targets))])[1]]

    def field(self) -> np.ndarray:
        """``(H, W, 2)`` of (dx, dy) on the fixed grid: ``warped(x, y) = moving(x + dx, y + dy)``."""
        return _dense(self.lattice_to_moving, self.fixed_shape)

    def inverse_field(self) -> np.ndarray:
        """The field on the moving grid that brings the fixed image there."""
        if self.deformation is None:
            return _dense(lambda xs, ys: project(self.matrix, lattice(xs, ys)), self.moving_shape)
        cells = [min(length, 512) for length in self.moving_shape]  # as Newton's method is slow
        centres = cell_centres(self.moving_shape, cells)
        bend = self.to_fixed(centres) - project(self.matrix, centres)
        return _dense(
            lambda xs, ys: project(self.matrix, lattice(xs, ys)) + _on_lattice(bend, self.moving_shape, xs, ys),
            self.moving_shape,
        )

    def warp(self, moving: np.ndarray, fill: Fill = None) -> np.ndarray:
        """Warp an ``(H, W)`` or ``(H, W, C)`` array from the moving image to the fixed one.

        Pixels that it does not reach get ``fill``, or else its background.
        """
        if moving.shape[:2] != self.moving_shape:
            raise UserError(f"The array is {moving.shape}. Give one of the moving image's size, {self.moving_shape}.")
        pixels = np.atleast_3d(moving.astype(float) if moving.dtype == bool else moving)
        warped = Warp(self.field(), self.moving_shape).photo(Photo(pixels), fill).pixels
        return warped.reshape(*self.fixed_shape, *moving.shape[2:])

    def resized(self, moving_shape: Shape, fixed_shape: Shape) -> "Transform":
        """The same transform between copies of the two images at other sizes."""
        onto = resizing(self.fixed_shape, fixed_shape)
        matrix = onto @ self.matrix @ resizing(moving_shape, self.moving_shape)
        deformation = None if self.deformation is None else self.deformation * onto.diagonal()[:2]
        return Transform(matrix, moving_shape, fixed_shape, deformation)


def _on_lattice(values: np.ndarray, shape: Shape, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Bilinear interpolation of a grid that covers an image of this shape, one axis after the other."""
    for axis, places in enumerate((ys, xs)):
        last = values.shape[axis] - 1
        index = ((np.asarray(places) + 0.5) * (last + 1) / shape[axis] - 0.5).clip(0, last)
        below = index.astype(int)
        low, high = values.take(below, axis), values.take(np.minimum(below + 1, last), axis)
        values = low + (high - low) * (index - below).reshape(-1, *[1] * (2 - axis))
    return values


def _dense(locate: Callable[[np.ndarray, np.ndarray], np.ndarray], shape: Shape) -> np.ndarray:
    """Strip by strip, so that the field itself is all the memory that it takes."""
    field, rows = np.empty((*shape, 2), np.float32), max(1, _STRIP_PIXELS // shape[1])
    for top in range(0, shape[0], rows):
        axes = np.arange(shape[1]), np.arange(top, min(top + rows, shape[0]))
        field[top : top + rows] = locate(*axes) - lattice(*axes)
    return field
