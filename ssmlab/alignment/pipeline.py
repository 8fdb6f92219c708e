"""Register two images with no training: search for the pose, refine it, choose the kind of transform, and judge it."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from ssmlab.alignment.candidates import MATRICES, ROUNDS, Candidate, Candidates
from ssmlab.alignment.fitting import KINDS, Kind, from_points
from ssmlab.alignment.mutual_information import MutualInformation
from ssmlab.alignment.orientation import blur
from ssmlab.alignment.pair import Pair
from ssmlab.alignment.pyramid import Pyramid
from ssmlab.alignment.refinement import Estimate, Refiner
from ssmlab.alignment.search import Pose
from ssmlab.alignment.sensor import differing_parts
from ssmlab.alignment.transform import Transform, cell_centres, lattice, mirroring, project
from ssmlab.alignment.verdict import (
    CHANCE_EVIDENCE,
    METHODS_APART,
    MIRROR_REASON,
    PATTERN_REASON,
    Verdict,
    convincing,
    judge,
)
from ssmlab.errors import UserError

_ANOTHER_POSE = 0.04  # of the diagonal
# The lead in evidence that tells a pose from its mirror image, and the share of that evidence to add to it. Chance
# gives a scene that is symmetric in all that the two images share up to half as much.
_LEAST_LEAD, _LEAD_SHARE = 6.0, 0.04


@dataclass(frozen=True)
class Alignment:
    """A result. ``transform`` warps images and moves points; ``verdict`` says whether to trust it.

    Attributes:
        frames: For a series, each frame's own result. ``transform`` is then the first one's.
        depth_shift: For two z-stacks, the moving one's plane z shows the fixed one's plane z + ``depth_shift``.
    """

    transform: Transform
    kind: Kind
    verdict: Verdict
    _: KW_ONLY
    frames: Sequence["Alignment"] = ()
    depth_shift: int = 0


def register(
    moving: np.ndarray,
    fixed: np.ndarray,
    kind: Kind | None = None,
    *,
    moving_mask: np.ndarray | None = None,
    fixed_mask: np.ndarray | None = None,
    start: tuple[np.ndarray, np.ndarray] | None = None,
    search: bool = True,
) -> Alignment:
    """Register two images of one scene, which may come from different sensors.

    This is ``ssmlab.register`` without its last step, so it neither follows nor reports parts that move on their own.

    Args:
        moving, fixed: ``(H, W)`` or ``(H, W, bands)``, of any size, type and range. NaN marks missing pixels.
        kind: Of the transform. By default it is the simplest that the evidence allows.
        moving_mask, fixed_mask: ``(H, W)``, zero where that image is to be left out.
        start: Two or more points (x, y) on the moving image and the same ones on the fixed image, to start from.
        search: If false, start from the images as they lie, corner on corner.
    """
    return align(
        Pair.of(np.asarray(moving), np.asarray(fixed), moving_mask, fixed_mask, start), allowed_kinds(kind), search
    )


def allowed_kinds(kind: str | None) -> Sequence[Kind]:
    """Return the kinds of transform that the user's choice leaves. None and ``"auto"`` leave all."""
    if kind not in (None, "auto", *KINDS):
        raise UserError(f"There is no kind of transform called {kind!r}. Choose from {', '.join(KINDS)}.")
    return [one for one in KINDS if one == kind] or KINDS


def align(pair: Pair, kinds: Sequence[Kind] = MATRICES, search: bool = True) -> Alignment:
    """Find and judge the best transform of any of these ``kinds``. Without ``search``, only improve the given pose."""
    as_given, candidates = _as_given(pair, kinds), Candidates(Refiner(pair.moving, pair.fixed), kinds)
    if pair.defect:
        return replace(as_given, verdict=Verdict(False, 0.0, pair.defect))
    if pair.start is not None or not search:
        candidates.add([Pose(0, as_given.transform.matrix)], 1, keep_poses=True)
        return _decide(pair, candidates, as_given.transform.mirrored, search)
    candidates.search()
    result = _in_either_hand(pair, candidates)
    suspect = not result.verdict.trusted or _apart(result.transform, as_given.transform) < 1.5
    if suspect and (cleaned := pair.without_shared_detail()) and not cleaned.defect:
        candidates = Candidates(Refiner(cleaned.moving, cleaned.fixed), kinds)
        if candidates.search(ROUNDS[:2]) and _apart(candidates.found[0].settled.transform, result.transform) > 1:
            return _in_either_hand(cleaned, candidates)  # what did not move was the sensor's own pattern
    if result.verdict.trusted and hides_a_movement(pair, result.transform):
        return replace(result, verdict=replace(result.verdict, trusted=False, reason=PATTERN_REASON))
    return result


def hides_a_movement(pair: Pair, transform: Transform) -> bool:
    """Whether the transform lays pixel on pixel, as dust and hot pixels would have it, while all the rest has moved."""
    points = cell_centres(transform.fixed_shape, (5, 5)).reshape(-1, 2)
    steps = points - transform.to_moving(points)
    shift = np.rint(np.median(steps, 0)).astype(int)
    if np.median(np.abs(steps - shift).max(1)) > 0.1:
        return False
    greys = [grey if mask is None else np.where(mask, grey, np.nan) for grey, mask in zip(pair.greys, pair.masks)]
    if not (parts := differing_parts(greys, shift.tolist())) or (rest := Pair(parts, (None, None))).defect:
        return False
    candidates, in_place = Candidates(Refiner(rest.moving, rest.fixed), MATRICES), _as_given(rest, MATRICES).transform
    return candidates.search(ROUNDS[:2]) and _apart(candidates.found[0].settled.transform, in_place) > 2


def promise(pair: Pair) -> float:
    """Return the evidence for the best plain pose of a quick search, to choose between ways of looking at a pair."""
    candidates = Candidates(Refiner(pair.moving, pair.fixed), MATRICES)
    return candidates.found[0].fine.evidence if not pair.defect and candidates.search(ROUNDS[:2]) else 0.0


def _apart(first: Transform, second: Transform) -> float:
    """Return how far apart two transforms put most points, in pixels."""
    points = cell_centres(first.fixed_shape, (5, 5))
    return float(np.median(np.linalg.norm(first.to_moving(points) - second.to_moving(points), axis=-1)))


def _in_either_hand(pair: Pair, candidates: Candidates) -> Alignment:
    """Choose between the plain and the mirrored pose. If neither leads, take the plain one and doubt it."""
    candidates.add_mirror_images()
    if not (candidates.of_hand(False) and candidates.of_hand(True)):
        return _decide(pair, candidates, any(map(convincing, (x.settled for x in candidates.of_hand(True)[:1]))))
    plain, mirror = candidates.compared()
    margin = _LEAST_LEAD + _LEAD_SHARE * max(plain.evidence, mirror.evidence)
    mirrored = mirror.evidence > max(plain.evidence + 2 / 3 * margin, 1.5 * CHANCE_EVIDENCE)
    chosen, other = (mirror, plain) if mirrored else (plain, mirror)
    result = _decide(pair, candidates, mirrored)
    verdict = replace(result.verdict, evidence=result.verdict.evidence | {"mirror_log_odds": round(other.evidence, 4)})
    undecided = chosen.evidence < other.evidence + margin and (verdict.trusted or other.evidence > CHANCE_EVIDENCE)
    if undecided and not _look_alike(pair.moving, chosen, other.transform):
        verdict = replace(verdict, trusted=False, reason=MIRROR_REASON)
    return replace(result, verdict=verdict)


def _look_alike(moving: Pyramid, first: Estimate, second: Transform) -> bool:
    """Whether two transforms give the same picture, as they do for an image that is exactly symmetric."""
    spacing, box = first.matches.spacing, first.overlap.box
    axes = np.arange(box[0], box[2], spacing), np.arange(box[1], box[3], spacing)
    x, y = (
        moving.sample(one.lattice_to_moving(*axes), spacing / first.overlap.zoom) for one in (first.transform, second)
    )
    difference = np.abs(blur(x - y, 1.5))
    return bool(np.isfinite(difference).sum() > np.isfinite(x).sum() / 2 and np.nanmax(difference) < 0.05)


def _decide(pair: Pair, candidates: Candidates, mirrored: bool, search: bool = True) -> Alignment:
    """Finish the best of the candidates of one hand, and judge it."""
    refiner, kinds, found = candidates.refiner, candidates.kinds, candidates.of_hand(mirrored)
    by_hand, as_given, best = pair.start is not None, _as_given(pair, kinds), found[0].settled if found else None
    if best is not None and convincing(best):
        rivals = [other.fine.evidence for other in found[1:] if best.distance(other.fine.transform) > _ANOTHER_POSE]
        finest = refiner.finish(best, kinds)
        if finest.kind == "deformable" != best.kind:
            best = refiner.measure(finest.transform, finest.kind)
        return Alignment(finest.transform, finest.kind, judge(best, max(rivals, default=None)))
    if not by_hand and (second := _by_mutual_information(refiner, found, best, kinds)):
        return second
    if best is None or by_hand or (not search and best.evidence < CHANCE_EVIDENCE):
        verdict = judge(refiner.measure(as_given.transform, as_given.kind))
        if by_hand and not verdict.trusted:
            verdict = replace(verdict, reason=f"it rests on the start points alone: {verdict.reason}")
        return replace(as_given, verdict=verdict)
    return Alignment(best.transform, best.kind, judge(best))


def _as_given(pair: Pair, kinds: Sequence[Kind]) -> Alignment:
    """Fit the freest allowed transform that the start points fix, or else lay corner on corner."""
    shapes = pair.moving.shape, pair.fixed.shape
    corners = lattice(np.array([0, shapes[0][1]]), np.array([0, shapes[0][0]])).reshape(-1, 2)
    moving, fixed = pair.start or (corners, project(Transform.same_view(*shapes).matrix, corners))
    spreads = [np.linalg.svd(points - points.mean(0), compute_uv=False) for points in (moving, fixed)]
    in_line = pair.start is not None and any(least < 0.05 * most for most, least in spreads)
    needed = 4 if tuple(kinds) == ("projective",) else 6  # with none to spare, its far corners are wild
    freest: Kind = "similarity" if in_line else "projective" if len(moving) >= needed else "affine"
    kind: Kind = min(freest, kinds[-1], key=KINDS.index)
    matrix = from_points(moving, fixed, kind, not in_line and np.linalg.det(from_points(moving, fixed, "affine")) < 0)
    if pair.start is not None and not np.linalg.cond(matrix[:2, :2]) < 100:
        raise UserError("The start points contradict each other. Give the same points in the same order on each image.")
    return Alignment(Transform(matrix, *shapes), kind if kind in kinds else kinds[0], judge(None))


def _by_mutual_information(
    refiner: Refiner, found: list[Candidate], best: Estimate | None, kinds: Sequence[Kind]
) -> Alignment | None:
    """Get a second opinion when the blocks are not enough. It begins centre on centre, and knows nothing of edges."""
    moving, fixed = refiner.moving.shape, refiner.fixed.shape
    information, same_view = (
        MutualInformation(refiner.moving, refiner.fixed),
        math.sqrt(math.prod(fixed) / math.prod(moving)),
    )
    zooms = {1.0} if tuple(kinds) == ("rigid",) else {1.0, same_view}
    hand = mirroring(moving[1]) if found and found[0].rough.mirrored else np.eye(3)
    centred = [Transform.centred(moving, fixed, zoom) for zoom in sorted(zooms)]
    tried = [information.maximise(replace(one, matrix=one.matrix @ hand)) for one in centred]
    pose = max(tried, key=lambda transform: information(transform.matrix))
    kind: Kind = "rigid" if math.isclose(pose.zoom, 1) else "similarity"
    kind = kind if kind in kinds else kinds[0]
    nearest = min((candidate.fine for candidate in found), key=lambda fine: fine.distance(pose), default=None)
    if nearest is not None and nearest.distance(pose) < 3 * METHODS_APART:
        nearest = refiner.improve(nearest.transform, [kind]) or nearest
        if (distance := nearest.distance(pose)) <= METHODS_APART:
            return Alignment(nearest.transform, nearest.kind, judge(nearest, apart=distance))
    if best is not None and (
        best.evidence >= CHANCE_EVIDENCE or information(best.transform.matrix) >= information(pose.matrix)
    ):
        return None
    verdict = judge(refiner.measure(pose, kind))
    if not verdict.trusted:
        verdict = replace(verdict, reason=f"it rests on mutual information alone: {verdict.reason}")
    return Alignment(pose, kind, verdict)
