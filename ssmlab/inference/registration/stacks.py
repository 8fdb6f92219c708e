"""Register the frames of a series, and check in time and depth two stacks that were registered as wholes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from ssmlab.alignment import Alignment, Transform
from ssmlab.alignment.depth import depth_shift, shrunk
from ssmlab.alignment.fixed_pattern import find_pattern
from ssmlab.alignment.series import align_series, as_series, shifts
from ssmlab.alignment.tracking import Tracker
from ssmlab.alignment.transform import project
from ssmlab.errors import UserError
from ssmlab.inference.registration.images import FolderSource, ImageSource
from ssmlab.inference.registration.inputs import PairSource, refuse_idle
from ssmlab.inference.registration.method import Method

_MOST_DRIFT = 1.0  # pixels that one transform for all frames may leave
_MOST_ZOOM = 0.5  # pixels at a frame's corners. The template follows a zoom part of the way, so more is really left
_LEAST_SLICES = 3
_PATTERN_DOUBT = "dust or a pattern of the sensor may hide its drift; mask that, or correct the flat field"
_LEAST_UNNAMED_DEPTH = 5  # fewer pages are more likely channels


def is_series(source: PairSource, method: Method, field_format: Sequence[str] = ()) -> bool:
    """Decide whether each frame gets a transform of its own, and refuse options that do not go with that."""
    moving = source.moving
    of_one = {"`labels`": source.labels is not None, "`points`": source.points is not None}
    of_one["`field_format`"] = bool(field_format)
    needed = source.alone or isinstance(moving, FolderSource)
    if source.series is False:
        refuse_idle({"`series=False`": needed}, "there is no pair of images")
        return False
    pages = method.channel is not None and moving.channels.pages is not None and "C" not in moving.axes
    if not (needed or source.series):
        return bool(moving.axis("TQ") and not (source.fixed.axis("TZQ") or pages or any(of_one.values())))
    if not moving.axis("TZQ"):
        raise UserError(f"{moving.name} is one frame, not a series. Give a stack or a folder, or a pair of images.")
    if given := [name for name, value in of_one.items() if value]:
        raise UserError(f"{given[0]} is for one pair. Leave it out; `ssmlab apply` carries labels and points later.")
    refuse_idle({"`channel`": pages and not isinstance(moving, FolderSource)}, "the pages are frames")
    refuse_idle({"`refine=False`": not method.refine and method.model.network is None}, "a series needs no network")
    if source.alone:
        idle = {"`fixed_mask`": source.fixed_mask is not None, "`start`": source.start is not None}
        idle |= {"`fixed_channel`": method.fixed_channel is not None, "`align=False`": not method.align}
        idle |= {"A trained model": method.model.network is not None}
        refuse_idle(idle | {"`transform='deformable'`": method.kinds == ["deformable"]}, "there is no fixed image")
    return True


def register_series(source: PairSource, method: Method) -> tuple[Alignment, Transform, Sequence[np.ndarray]]:
    """Return the result, and for the overlay the transform of the frame that moved most, that frame and the fixed."""
    channels, axis = method.channels(source), source.moving.axis("TZQ")
    mask = source.moving.mask(source.moving_mask, "moving_mask")
    reference = None if source.alone else source.fixed.grey(channels[1])
    masked = replace(source, moving_mask=mask, fixed_mask=source.fixed.mask(source.fixed_mask, "fixed_mask"))
    sources = chain([masked], repeat(replace(masked, start=None)))  # the start points lie on the first frame

    def frames(places: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        for grey in source.moving.greys(axis, channels[0], places):
            if mask is not None and mask.shape != grey.shape:
                raise UserError(f"The frames of {source.moving.name} differ in size. Leave out `moving_mask`.")
            yield grey if mask is None else np.where(mask, grey, np.float32(np.nan))

    def search(grey: np.ndarray) -> Alignment:
        return method.aligned(next(sources).read(channels, [grey, reference]))

    kind = method.kinds[0] if method.kinds != ["deformable"] else "affine"
    pattern = find_pattern(frames, source.moving.length(axis))
    result = align_series(
        map(pattern.removed, frames()) if pattern else frames(), None if source.alone else search, kind
    )
    doubts = _depth_doubts(result.frames, source, channels) if axis == "T" else {}
    if len(method.kinds) > 1:  # otherwise the user chose what is left in
        doubts |= _zoom_doubts(result.frames)
    if pattern and not pattern.certain:
        doubts = dict.fromkeys(range(len(result.frames)), _PATTERN_DOUBT)
    result = as_series(
        [_doubted(x, doubts[n]) if n in doubts and x.verdict.trusted else x for n, x in enumerate(result.frames)]
    )
    moved = shifts(result.frames)
    furthest = int(np.linalg.norm(moved - moved[0], axis=1).argmax())
    first = next((number for number, frame in enumerate(result.frames) if frame.verdict.trusted), 0)
    (shown,) = source.moving.greys(axis, channels[0], [furthest])
    (fixed,) = source.moving.greys(axis, channels[0], [first]) if reference is None else [reference]
    return result, result.frames[furthest].transform, (shown, fixed)


def _zoom_doubts(frames: Sequence[Alignment]) -> dict[int, str]:
    """Give a reason for each frame, by its number, whose corners are off because its scale has changed."""
    remedy = "choose the transform: similarity undoes that, and rigid keeps it"
    return {
        number: f"it has {'grown' if zoom > 0 else 'shrunk'} by at least {abs(zoom):.1%}; {remedy}"
        for number, frame in enumerate(frames)
        if abs(zoom := frame.verdict.evidence.get("zoom_left", 0)) * math.hypot(*frame.transform.moving_shape) / 2
        > _MOST_ZOOM
    }


def _depth_doubts(frames: Sequence[Alignment], source: PairSource, channels: Sequence[int | None]) -> dict[int, str]:
    """Give a reason for each frame whose slices lie whole planes from the fixed z-stack's, or the first frame's."""
    trusted = {number: frame.transform for number, frame in enumerate(frames) if frame.verdict.trusted}
    if source.alone or not source.fixed.axis("Z"):
        depths = _depths(source.moving, channels[0], trusted)
    else:
        depths = _depths(source.moving, channels[0], trusted, source.fixed.greys("Z", channels[1]))
    return {n: f"it is off in depth by {abs(x)} of its slices, which is not corrected" for n, x in depths.items() if x}


def _depths(
    image: ImageSource, channel: int | None, frames: Mapping[int, Transform], fixed: Iterable[np.ndarray] | None = None
) -> dict[int, int]:
    """Return each frame's shift in depth against the ``fixed`` slices that its transform leads to, or the first's."""
    if frames and fixed is None:
        fixed, start = image.slices(min(frames), channel), frames[min(frames)]
        back = np.linalg.inv(start.matrix)
        frames = {n: Transform(back @ x.matrix, x.moving_shape, start.moving_shape) for n, x in frames.items()}
    if len(targets := [*map(shrunk, fixed or ())]) < _LEAST_SLICES:
        return {}
    stacks = ((number, [*map(shrunk, image.slices(number, channel))]) for number in frames)
    return {n: depth_shift(slices, targets, frames[n])[0] for n, slices in stacks if len(slices) >= _LEAST_SLICES}


def checked_stacks(result: Alignment, source: PairSource, method: Method) -> Alignment:
    """Shift the planes of a trusted pair of z-stacks, and doubt a pair that one transform cannot bring together."""
    images = source.moving, source.fixed
    if not (result.verdict.trusted and any(image.axes for image in images)):
        return result
    channels = method.channels(source)
    unnamed = "Q" * (channels == [None, None])  # with a channel chosen, such pages are channels
    if all(axes := [image.axis("Z" + unnamed) for image in images]):
        planes = (image.greys(axis, channel) for image, axis, channel in zip(images, axes, channels))
        shift, correspond = depth_shift(next(planes), next(planes), result.transform)
        counts = [image.length(axis) for image, axis in zip(images, axes)]
        if axes[0] == "Z" and not correspond:
            return _doubted(result, "no shift in depth makes the planes correspond, as if their spacing differs")
        if shift and axes[0] == "Z":
            shared = np.arange(max(0, -shift), min(counts[0], counts[1] - shift))
            greys = [
                image.grey(channel, np.flatnonzero(np.isin(image.axes[axis], shared + offset)).tolist())
                for image, channel, axis, offset in zip(images, channels, axes, (0, shift))
            ]
            again = method(source.read(channels, greys))  # the planes that only one stack has would mislead
            result = replace(again if again.verdict.trusted else result, depth_shift=shift)
        elif shift and min(counts) >= _LEAST_UNNAMED_DEPTH:
            remedy = "if they are slices, save them with a Z axis"
            return _doubted(result, f"the stacks' pages are {abs(shift)} apart, which is not corrected; {remedy}")
    left, planes_left = _drift_left(result, images, channels, "T" + unnamed) if source.series is None else (0, 0)
    if left > _MOST_DRIFT or planes_left:
        drift = f"by {left:.1f} px" if left > _MOST_DRIFT else "in depth"
        remedy = "register each series by itself, or to one image"
        return _doubted(result, f"the frames drift {drift}, and all got one transform; {remedy}")
    return result


def _doubted(result: Alignment, reason: str) -> Alignment:
    return replace(result, verdict=replace(result.verdict, trusted=False, reason=reason))


def _drift_left(
    result: Alignment, images: Sequence[ImageSource], channels: Sequence[int | None], axes: str
) -> tuple[float, int]:
    """Return how far the frames move, in the fixed image's pixels and in slices, less what two series move together."""
    paths = []
    for side, (image, channel) in enumerate(zip(images, channels)):
        if axis := image.axis(axes):
            frames, centre = image.greys(axis, channel), np.array([image.shape[::-1]]) / 2
            if pattern := find_pattern(partial(image.greys, axis, channel), image.length(axis)):
                frames = map(pattern.removed, frames)
            steps = enumerate(map(Tracker(next(frames)).follow, frames), 1)
            trusted = {0: Transform.same_view(image.shape, image.shape)}
            trusted |= {number: step.transform for number, step in steps if step.verdict.trusted}
            depths, path = _depths(image, channel, trusted), np.full((image.length(axis), 3), np.nan)
            for number, transform in trusted.items():
                place = transform.to_moving(centre)
                path[number] = *(place if side else project(result.transform.matrix, place))[0], depths.get(number, 0)
            paths.append(path)
    if len(paths) == 2 and len(paths[0]) == len(paths[1]):
        paths = [paths[0] - paths[1]]
    x, y, z = np.max([np.zeros(3), *(np.nanmax(path, 0) - np.nanmin(path, 0) for path in paths)], 0)
    return math.hypot(x, y), int(z)


def drift_rows(result: Alignment, moving: ImageSource) -> list[dict[str, Any]]:
    """Return the rows of ``drift.csv``: what was done to each frame, and its verdict."""
    rows = []
    for number, (frame, (x, y)) in enumerate(zip(result.frames, shifts(result.frames).round(3) + 0.0)):
        matrix, verdict = frame.transform.matrix, frame.verdict
        row: dict[str, Any] = {"frame": number + 1}
        if isinstance(moving, FolderSource):
            row["file"] = moving.frames[number][0].relative_to(moving.folder).as_posix()
        degrees = round(math.degrees(math.atan2(-matrix[0, 1], matrix[1, 1])), 4) + 0.0
        row |= {"shift_x": x, "shift_y": y, "degrees": degrees, "scale": round(frame.transform.zoom, 5)}
        rows.append(row | {"trusted": verdict.trusted, "confidence": verdict.confidence, "reason": verdict.reason})
    return rows
