"""Find where two registered images still disagree: edges that would match clearly, if only they were shifted."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from ssmlab.alignment.blocks import find_overlap
from ssmlab.alignment.orientation import blur, orientations
from ssmlab.alignment.pair import Pair
from ssmlab.alignment.transform import Shape, Transform, lattice
from ssmlab.alignment.verdict import Verdict

CELL = 4  # samples; a window is three cells wide
_ACROSS = 224  # samples across the overlap
_FINEST = 0.5  # pixels between samples
_MOST_CELLS = 1536  # along the whole fixed image
_CLEAR, _BETTER = 0.85, 0.15  # a shifted window's correlation, and its lead over the window as it lies
_LEAST_CELLS, _LEAST_SHARE = 12, 0.01  # of a region, and of the contrast in it
_SLACK = 0.2  # added to what a correlation lacks, or trifles would count where it lacks little
_RADII, _THICKER_SHARE = (1, 2, 3, 4, 5, 7), 0.8  # samples of widening, and how much of the misfit one must mend
_MOST_REGIONS = 8
_DOUBTED_SHARE = 0.15
_PLACES = ("top left", "top", "top right"), ("left", "middle", "right"), ("bottom left", "bottom", "bottom right")


@dataclass(frozen=True)
class View:
    """A window of a grid that covers the fixed image as a resized copy would, with both images sampled on it."""

    pair: Pair
    transform: Transform
    cells: Shape
    window: tuple[slice, slice]
    zoom: float
    reach: int  # samples: how far a window's match is looked for

    @classmethod
    def of(cls, pair: Pair, transform: Transform, across: float = _ACROSS, reach: int = 7) -> "View | None":
        """Take what the images share, with about ``across`` samples across it. None if that is next to nothing."""
        if (overlap := find_overlap(pair.moving, pair.fixed, transform)) is None:
            return None
        extent, shape = overlap.box[2:] - overlap.box[:2], np.array(transform.fixed_shape)
        side = max(overlap.side, 0.8 * np.sqrt(extent.prod()))
        spacing = max(side / across, _FINEST * overlap.finest, shape.max() / _MOST_CELLS)
        cells = np.maximum(1, np.rint(shape / spacing)).astype(int)
        ends = np.rint((overlap.box.reshape(2, 2)[:, ::-1] + 0.5) * cells / shape).astype(int).clip(0, cells)
        if (ends[1] - ends[0]).min() < 3 * CELL:
            return None
        rows, columns = (slice(*pair) for pair in ends.T.tolist())
        return cls(pair, transform, (int(cells[0]), int(cells[1])), (rows, columns), overlap.zoom, reach)

    @property
    def spacing(self) -> np.ndarray:
        """Of the samples along x and y, in the fixed image's pixels."""
        return np.divide(self.transform.fixed_shape, self.cells)[::-1]

    @cached_property
    def images(self) -> tuple[np.ndarray, np.ndarray]:
        """The moving image under the transform, and the fixed one. Each is NaN where it shows nothing."""
        xs, ys = ((np.r_[part] + 0.5) * step - 0.5 for part, step in zip(self.window[::-1], self.spacing))
        step = float(self.spacing.mean())
        moving = self.pair.moving.sample(self.transform.lattice_to_moving(xs, ys), step / self.zoom)
        return moving, self.pair.fixed.sample(lattice(xs, ys), step)

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        return [orientations(image) for image in self._shared]

    @property
    def _shared(self) -> list[np.ndarray]:
        return [np.where(np.isfinite(sum(self.images)), image, np.float32(np.nan)) for image in self.images]

    @cached_property
    def weights(self) -> np.ndarray:
        """For each cell, its share of the contrast that both images have."""
        x, y = (_pooled(np.nan_to_num(np.square(np.gradient(blur(image, 1))).sum(0))) for image in self._shared)
        strength = np.sqrt(np.abs(x * y))
        return strength / (strength.sum() + 1e-12)

    @cached_property
    def correlation(self) -> np.ndarray:
        """For each cell, the correlation of the edges' directions as they lie."""
        return self._best_within(self._edges[0], 0)

    @cached_property
    def _best(self) -> np.ndarray:
        return self._best_within(self._edges[0], self.reach)

    def _best_within(self, moving: np.ndarray, reach: int) -> np.ndarray:
        """For each cell, the best correlation of the ``moving`` edges under any shift up to ``reach``."""
        fixed = self._edges[1]
        (height, width), best = fixed.shape[:2], np.array(-1, np.float32)
        moving = cv2.copyMakeBorder(moving, *[reach] * 4, cv2.BORDER_CONSTANT)
        energy, own = np.square(moving).sum(-1), _pooled(np.square(fixed).sum(-1)) + 0.01
        for y, x in np.ndindex(2 * reach + 1, 2 * reach + 1):
            shifted = np.s_[y : y + height, x : x + width]
            products = _pooled(fixed * moving[shifted])
            norms = np.sqrt(own * (_pooled(energy[shifted]) + 0.01))
            best = np.maximum(best, (products[..., 0] + products[..., 1]) / norms)
        return best

    @cached_property
    def displaced(self) -> np.ndarray:
        """The cells whose edges match clearly, but somewhere else."""
        return (self._best > _CLEAR) & (self._best > self.correlation + _BETTER)

    @property
    def only_thicker(self) -> bool:
        """Whether the displaced edges are those of things that stay in place, but are thicker in one image.

        So it is with a lesion that grew, a cell round its nucleus, or a hot body's glow. Widening all that is bright,
        or all that is dark, then mends them. Of a thing that moved it mends one side at most.
        """
        if not self.displaced.any():
            return False
        image, weights = self._shared[0], self.weights * self.displaced
        missing, mended = np.isnan(image), []
        for sign, radius in product((1, -1), _RADII):
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
            wider = cv2.dilate(np.nan_to_num(sign * image, nan=-np.inf), disc)
            found = self._best_within(orientations(np.where(missing, image, wider)), 0)
            mended.append((weights * (np.minimum(found, self._best) - self.correlation).clip(0)).sum())
        return bool(max(mended) > _THICKER_SHARE * (weights * (self._best - self.correlation)).sum())

    def gain(self, better: np.ndarray) -> float:
        """The share of what the correlation lacks that a ``better`` one would add."""
        return float(
            (self.weights * (better - self.correlation)).sum() / (1 + _SLACK - (self.weights * self.correlation).sum())
        )

    @property
    def promise(self) -> float:
        """The gain if each window with a clear match were shifted there."""
        return self.gain(np.where(self._best > _CLEAR, self._best, self.correlation))

    @property
    def disagreement(self) -> float:
        """The share of the contrast that lies in displaced cells."""
        return float(self.weights[self.displaced].sum())

    def regions(self) -> list[list[int]]:
        """The larger patches of displaced cells, largest first: left, top, right and bottom on the fixed image."""
        joined = cv2.morphologyEx(np.uint8(self.displaced), cv2.MORPH_CLOSE, np.ones((3, 3)))
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(joined)
        sizes, shares = (
            np.bincount(labels[self.displaced], x, len(boxes)) for x in (None, self.weights[self.displaced])
        )
        large = np.flatnonzero((sizes >= _LEAST_CELLS) & (shares >= _LEAST_SHARE))
        boxes = boxes[large[np.argsort(-shares[large], kind="stable")[:_MOST_REGIONS]]]
        corners = CELL * np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)
        corners = (corners + [part.start for part in self.window[::-1]]) * self.spacing
        return np.rint(corners).astype(int).reshape(-1, 4).tolist()

    def told(self, verdict: Verdict, free: bool) -> Verdict:
        """Add to a verdict where the images disagree. Too much is a doubt, if the transform was ``free``."""
        share, regions = self.disagreement, self.regions()
        verdict = replace(verdict, evidence=verdict.evidence | {"disagreement": round(share, 4)}, regions=regions)
        if not (regions and verdict.trusted):
            return verdict
        centre = np.reshape(regions[0], (2, 2)).mean(0) / self.transform.fixed_shape[::-1]
        column, row = (3 * centre).astype(int).clip(0, 2)
        left = f"{share:.0%} of the edges are still apart, most of all at the {_PLACES[row][column]}"
        if free and share >= _DOUBTED_SHARE:
            return replace(verdict, trusted=False, reason=left)
        return replace(verdict, reason=f"{verdict.reason}, but {left}")


def _pooled(values: np.ndarray) -> np.ndarray:
    """The mean over each cell's window."""
    rows, columns = (length // CELL for length in values.shape[:2])
    cells = cv2.resize(values[: rows * CELL, : columns * CELL], (columns, rows), interpolation=cv2.INTER_AREA)
    return cv2.blur(cells, (3, 3))
