"""`ssmlab register` on RoadScene's real visible and thermal images, under synthetic warps whose truth is known.

    python -m experiments.benchmarks.alignment ROADSCENE TRIAL... [--model MODEL] [--split train]

posed        Any turn, a scale of 0.5 to 2, and a shift of up to a tenth, on a canvas of the same size.
inside       Any turn, and a scale of 3: the moving image shows a ninth of the fixed one.
overlapping  Any turn, with a third of each image in the other.
mirrored     As `posed`, with left and right swapped.
symmetric    As `mirrored`, of a scene that is made symmetric but for a square of up to a tenth of it.
deformed     The small deformations of `data=roadscene`'s own test.
unrelated    The visible image of one scene and the thermal image of another.
"""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
import torch

from experiments.benchmarks.timing import describe_machine
from ssmlab.alignment import Transform
from ssmlab.alignment.pair import Pair
from ssmlab.allocator import keep_freed_memory
from ssmlab.data import RoadScene
from ssmlab.data.sampling import seeded
from ssmlab.inference.registration import Method
from ssmlab.inference.registration.motion import estimate_motion
from ssmlab.metrics.registration import DONE_SHARE

Size = tuple[int, ...]
_UNRELATED_PAIRS = 50


class Case(NamedTuple):
    name: str
    moving: np.ndarray
    fixed: np.ndarray
    field: np.ndarray | None = None  # the true one; NaN where the moving image does not reach
    scale: float = 1.0  # moving pixels to a fixed one

    def error(self, transform: Transform) -> float:
        """The mean, in the fixed image's pixels."""
        if self.field is None:
            return np.inf
        return float(np.nanmean(np.linalg.norm(transform.field() - self.field, axis=-1))) / self.scale


def _pairs(data: RoadScene, split: str) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.random.Generator]]:
    for pair in data.splits[split]:
        visible, thermal = (image[0, 0].numpy() for image in data.whole_images(pair))
        yield pair.name, visible, thermal, seeded("pose", pair.name)


def _view(
    name: str, visible: np.ndarray, thermal: np.ndarray, centre: np.ndarray, degrees: float, scale: float, size: Size
) -> Case:
    """The moving image is a canvas of this width and height, whose middle shows ``centre``."""
    matrix = cv2.getRotationMatrix2D(tuple(centre), degrees, scale)
    matrix[:, 2] += np.divide(size, 2) - centre
    moving = cv2.warpAffine(cv2.GaussianBlur(visible, (0, 0), 0.4 / scale), matrix, size)
    true = Transform(np.linalg.inv(np.vstack([matrix, [0, 0, 1]])), moving.shape, thermal.shape)
    seen = true.warp(cv2.warpAffine(np.ones_like(visible), matrix, size).astype(np.float32)) > 0.5
    return Case(name, moving, thermal, np.where(seen[..., None], true.field(), np.nan), scale)


def posed(data: RoadScene, split: str) -> Iterator[Case]:
    for name, visible, thermal, random in _pairs(data, split):
        size, scale, degrees = visible.shape[::-1], 2 ** random.uniform(-1, 1), random.uniform(0, 360)
        yield _view(name, visible, thermal, random.uniform(0.4, 0.6, 2) * size, degrees, scale, size)


def inside(data: RoadScene, split: str) -> Iterator[Case]:
    for name, visible, thermal, random in _pairs(data, split):
        size, degrees = visible.shape[::-1], random.uniform(0, 360)
        yield _view(name, visible, thermal, random.uniform(0.35, 0.65, 2) * size, degrees, 3, size)


def overlapping(data: RoadScene, split: str) -> Iterator[Case]:
    for name, visible, thermal, random in _pairs(data, split):
        height, fifth = visible.shape[0], visible.shape[1] // 5
        visible[:, : 2 * fifth] = 0
        side, centre = round(np.hypot(height, 3 * fifth)), np.array([3.5 * fifth, height / 2])
        yield _view(name, visible, thermal[:, : 3 * fifth], centre, random.uniform(0, 360), 1, (side, side))


def _mirror(case: Case) -> Case:
    assert case.field is not None
    field, xs = case.field.copy(), np.arange(case.fixed.shape[1])
    field[..., 0] = case.moving.shape[1] - 1 - 2 * xs - field[..., 0]
    return case._replace(moving=case.moving[:, ::-1], field=field)


def mirrored(data: RoadScene, split: str) -> Iterator[Case]:
    return map(_mirror, posed(data, split))


def symmetric(data: RoadScene, split: str) -> Iterator[Case]:
    for name, visible, thermal, random in _pairs(data, split):
        (height, width), side = visible.shape, round(np.sqrt(random.uniform(0, 0.1) * visible.size))
        kept = np.broadcast_to(np.arange(width) < width / 2, visible.shape).copy()
        kept[height // 4 :, ::-1][:side, :side] = True
        images = [np.where(kept, image, image[:, ::-1]) for image in (visible, thermal)]
        centre, degrees = random.uniform(0.48, 0.52, 2) * (width, height), random.uniform(-10, 10)
        yield _mirror(_view(name, images[0], images[1], centre, degrees, 1, (width, height)))


def deformed(data: RoadScene, split: str) -> Iterator[Case]:
    for pair in data.splits[split]:
        item = data.evaluation_item(pair, split)
        moving, fixed = item["moving"][0].numpy(), item["fixed"][0].numpy()
        yield Case(pair.name, moving, fixed, item["field"].permute(1, 2, 0).numpy())


def unrelated(data: RoadScene, split: str) -> Iterator[Case]:
    """Roads look alike, with a horizon and lanes that meet on it, so these are harder to tell than random pictures."""
    pairs, random = data.splits[split], seeded("unrelated", split)
    others = [(first, second) for first in pairs for second in pairs if first.scene != second.scene]
    for index in random.permutation(len(others))[:_UNRELATED_PAIRS]:
        first, second = others[index]
        moving, fixed = data.whole_images(first)[0], data.whole_images(second)[1]
        yield Case(f"{first.name} on {second.name}", moving[0, 0].numpy(), fixed[0, 0].numpy())


def measure(method: Method, cases: Iterator[Case]) -> str:
    """Prints a line for each pair, and returns the cells of the table's row."""
    errors, earlier, seconds, kinds, outcomes = [], [], [], Counter[str](), Counter[tuple[bool, bool]]()
    for case in cases:
        start = time.process_time()
        smooth = method.aligned(pair := Pair.of(case.moving, case.fixed))
        result = method.finished(pair, smooth)
        seconds.append(time.process_time() - start)
        errors.append(error := case.error(result.transform))
        earlier.append(case.error(smooth.transform))
        outcomes[bool(error < DONE_SHARE * np.hypot(*case.fixed.shape)), result.verdict.trusted] += 1
        kinds.update([result.kind] + ["network"] * (result.transform is not smooth.transform))
        print(f"{case.name}: {earlier[-1]:.2f}, then {error:.2f} px, {result.kind}, {result.verdict}", flush=True)
    spreads = [f"{mean(errors):.2f} ({mean(earlier):.2f})" for mean in (statistics.fmean, statistics.median)]
    return (
        f"{len(errors)} | {outcomes[True, True] + outcomes[True, False]} "
        f"| {' | '.join(spreads) if np.isfinite(errors).all() else '|'} | {outcomes[False, True]} "
        f"| {outcomes[True, False]} | {kinds['deformable']} | {kinds['network']} "
        f"| {statistics.fmean(seconds):.2f} (at most {max(seconds):.2f})"
    )


def main() -> None:
    trials = {trial.__name__: trial for trial in (posed, inside, overlapping, mirrored, symmetric, deformed, unrelated)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("roadscene")
    parser.add_argument("trials", nargs="+", choices=trials)
    parser.add_argument("--model", default="multimodal", help="a trained model, in place of `multimodal`")
    parser.add_argument("--no-align", action="store_true", help="skip the global alignment")
    parser.add_argument("--split", choices=("train", "val", "test"), default="test")
    parser.add_argument("--pairs", type=int, help="stop after so many")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_memory()  # as the command does
    data = RoadScene(root=options.roadscene)
    data.discover()
    method = Method(options.model, align=not options.no_align)
    estimate_motion(*np.zeros((2, 32, 32), np.float32))  # loads the network
    rows = {name: measure(method, islice(trials[name](data, options.split), options.pairs)) for name in options.trials}
    print(f"\nThe {options.split} scenes, on {describe_machine()}. In brackets: errors before the last step.\n")
    print(
        "| Trial | Pairs | Done | Mean error (px) | Median (px) | Failures trusted | Successes doubted | Deformable "
        "| Last step kept | CPU seconds a pair |\n|:--|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    for name, cells in rows.items():
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
