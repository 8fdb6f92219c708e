"""Say whether a transform is to be trusted, and on what grounds."""

from dataclasses import dataclass, field

from ssmlab.alignment.refinement import Estimate

CHANCE_EVIDENCE = 13.0  # the best of all poses reaches up to about this between unrelated images
_LEAST_EVIDENCE = 30.0
_LEAST_AGREEMENT = 0.35
_LEAST_COVERAGE = 0.5
_DEFORMABLE_DEMAND = 1.6  # a deformation can bend towards chance matches, so it must show this much more of both
_RIVAL_SHARE = 0.75
METHODS_APART = 0.008  # of the diagonal: edges and mutual information agree if they end this near each other
MIRROR_REASON = "its mirror image fits about as well, so left and right may be swapped"
PATTERN_REASON = "what agrees may be dust or hot pixels, as the rest of the picture has moved"


@dataclass(frozen=True)
class Verdict:
    """Whether a registration is to be trusted.

    Attributes:
        confidence: From 0 to 1: the share of the blocks that match where the transform puts them.
        reason: Why it is trusted or doubted, as a phrase for the user.
        evidence: The measurements that it rests on, by name.
        regions: Where the images still disagree, largest first: left, top, right and bottom on the fixed image.
    """

    trusted: bool
    confidence: float
    reason: str
    evidence: dict[str, float] = field(default_factory=dict)
    regions: list[list[int]] = field(default_factory=list)

    @property
    def log_odds(self) -> float:
        return self.evidence.get("log_odds", 0.0)

    @property
    def above_chance(self) -> bool:
        return self.trusted or self.log_odds >= CHANCE_EVIDENCE


def convincing(estimate: Estimate) -> bool:
    """Whether the blocks alone are enough."""
    demand = _DEFORMABLE_DEMAND if estimate.kind == "deformable" else 1
    return (
        estimate.evidence >= demand * _LEAST_EVIDENCE
        and estimate.agreement >= demand * _LEAST_AGREEMENT
        and estimate.coverage >= _LEAST_COVERAGE
    )


def judge(estimate: Estimate | None, rival: float | None = None, apart: float | None = None) -> Verdict:
    """Judge blocks that were matched at the usual spacing.

    Args:
        estimate: The transform and its matches, or None if too few blocks could be matched.
        rival: The evidence for the best pose that is another one altogether.
        apart: How far apart the edges and mutual information put the image, each on its own.
    """
    if estimate is None:
        return Verdict(False, 0.0, "the images have too little detail in common to compare")
    measured = {
        "blocks": len(estimate.matches),
        "agreement": estimate.agreement,
        "coverage": estimate.coverage,
        "log_odds": estimate.evidence,
        "overlap": estimate.overlap.share,
        "rival_log_odds": rival,
        "witness_distance": apart,
    }
    share, trusted = f"{estimate.agreement:.0%} of {len(estimate.matches)} blocks agree", False
    if convincing(estimate) and rival is not None and rival >= _RIVAL_SHARE * estimate.evidence:
        reason = "another pose fits about as well, as with a repeating or symmetric pattern"
    elif convincing(estimate):
        reason, trusted = share, True
    elif apart is not None and apart <= METHODS_APART:
        reason, trusted = "the edges and mutual information, each on its own, give the same pose", True
    elif estimate.evidence < CHANCE_EVIDENCE:
        reason = "the edges agree no better than those of unrelated images"
    elif estimate.agreement < 0.7:
        reason = f"only {share}"
    elif estimate.coverage < _LEAST_COVERAGE:
        reason = "the images agree in one part only"
    else:
        reason = f"{share}, but so few could do that by chance"
    rounded = {name: round(value, 4) for name, value in measured.items() if value is not None}
    return Verdict(trusted, round(estimate.agreement, 4), reason, rounded)
