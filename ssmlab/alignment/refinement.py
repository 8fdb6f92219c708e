"""From a rough pose to the best transform: match blocks and fit, from coarse copies down to the images' own pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssmlab.alignment.blocks import Matches, Overlap, find_overlap, match_blocks
from ssmlab.alignment.deformation import PRIORS, fit_deformation
from ssmlab.alignment.fitting import LEAST_MATCHES, Fit, Kind, consensus, fit_matrix, noise_of, weigh
from ssmlab.alignment.pyramid import Pyramid
from ssmlab.alignment.transform import Transform, project

COARSE, USUAL = 112, 224  # samples across the overlap
# Pixels of exactly one size are common, so a rigid transform is favoured.
_PRIOR_COSTS = {"rigid": -3, "similarity": 0, "affine": 1, "projective": 3, "deformable": 10}
_AGREEING = 2.0  # samples: at the usual spacing, 0.6% of a square's diagonal


@dataclass(frozen=True)
class Estimate:
    """A transform, with the matches that speak for or against it."""

    kind: Kind
    transform: Transform
    matches: Matches
    overlap: Overlap
    cost: float = 0.0  # of the fit to those matches, if it came from one

    @cached_property
    def evidence(self) -> float:
        """The log of the odds that the matches come from this transform and not from chance."""
        return -weigh(self.matches, self.matches.misses(self.transform), noise=0.8, faith=0.4)[0]

    @cached_property
    def agreement(self) -> float:
        """The share of the blocks that match where the transform puts them. A clear match counts for more."""
        return float(np.average(self._agreeing, weights=self.matches.clarity**2))

    @cached_property
    def coverage(self) -> float:
        """The share of the blocks that lie near some that agree. Elsewhere the transform is only extrapolated."""
        centres = self.matches.fixed @ [1, 1j]
        near = np.abs(centres[:, None] - centres[self._agreeing]) < 0.2 * self.overlap.side
        return float(np.mean(near.sum(1) >= 3))

    @cached_property
    def _agreeing(self) -> np.ndarray:
        return self.matches.found & (np.linalg.norm(self.matches.misses(self.transform), axis=1) < _AGREEING)

    def distance(self, other: Transform) -> float:
        """How far the other transform puts the blocks from here, on average, as a share of the overlap's diagonal."""
        blocks = self.matches.fixed
        apart = np.linalg.norm(
            project(self.transform.matrix, other.to_moving(blocks)) - blocks - self.transform.displacement(blocks),
            axis=1,
        )
        return float(apart.mean() / (math.sqrt(2) * self.overlap.side))


@dataclass(frozen=True)
class Refiner:
    moving: Pyramid
    fixed: Pyramid

    def measure(self, transform: Transform, kind: Kind, across: float = USUAL, reach: int = 8) -> Estimate | None:
        """Match blocks under a transform, with ``across`` samples across the overlap. None if too few can be."""
        overlap = find_overlap(self.moving, self.fixed, transform)
        if overlap is None:
            return None
        spacing = max(overlap.side / across, 0.7 * overlap.finest)
        matches = match_blocks(self.moving, self.fixed, transform, overlap, spacing, reach)
        return Estimate(kind, transform, matches, overlap) if matches.found.sum() >= LEAST_MATCHES else None

    def improve(
        self, initial: Transform, kinds: Sequence[Kind], across: float = USUAL, supple: bool = False
    ) -> Estimate | None:
        """Match blocks once, and return the best fit to them.

        Args:
            initial: The transform under which they are matched.
            kinds: Those that may be fitted.
            across: How many samples there are across the overlap.
            supple: Give a deformation the loosest prior.
        """
        measured = self.measure(initial, kinds[0], across, reach=6 if across <= COARSE else 8)
        if measured is None:
            return None
        matches, overlap = measured.matches, measured.overlap
        matrices: list[Kind] = [kind for kind in kinds if kind != "deformable"] or ["affine"]
        lead: Kind = "affine" if "affine" in matrices else matrices[-1]
        if initial.deformation is None and tuple(kinds) != ("deformable",):
            guesses = initial, consensus(matches, initial, lead)
            rough = min((fit_matrix(matches, overlap, one, lead, 1.0) for one in guesses), key=_cost).transform
        else:
            rough = initial
        noise = min(noise_of(matches, one) for one in (initial, rough)) if across > COARSE else 0.8
        fits = {kind: fit_matrix(matches, overlap, rough, kind, noise, steps=kind in kinds) for kind in matrices}
        if "deformable" in kinds:
            priors = PRIORS[-1:] if supple else PRIORS
            fits["deformable"] = fit_deformation(matches, overlap, fits[lead], rough, noise, priors)
        best = min((fits[kind] for kind in kinds), key=_cost)
        if not np.isfinite(best.transform.matrix).all() or not find_overlap(self.moving, self.fixed, best.transform):
            return None
        return replace(measured, kind=best.kind, transform=best.transform, cost=_cost(best))

    def bend(self, initial: Transform) -> Estimate | None:
        """Let a deformation grow freely, as blocks match better once they are unbent; then fit what is supported."""
        for across in (160, USUAL, USUAL):
            if grown := self.improve(initial, ["deformable"], across, supple=True):
                initial = grown.transform
        return self.improve(initial, ["deformable"])

    def finish(self, estimate: Estimate, kinds: Sequence[Kind]) -> Estimate:
        """Halve the spacing until it is that of the pixels, or the images share no detail so fine."""
        least = 0.6 * estimate.agreement
        while estimate.matches.spacing > 1.2 * estimate.overlap.finest:
            across = estimate.overlap.side / max(estimate.matches.spacing / 2, estimate.overlap.finest)
            finer = self.improve(estimate.transform, ["deformable"] if estimate.kind == "deformable" else kinds, across)
            if finer is None or finer.agreement < max(least, 0.3):
                break
            estimate = finer
        return estimate


def _cost(fit: Fit) -> float:
    """Two sensors never see quite the same edges, and a deformation would follow that too. So it must gain a tenth."""
    return fit.cost + _PRIOR_COSTS[fit.kind] + (0.1 * abs(fit.cost) if fit.kind == "deformable" else 0)
