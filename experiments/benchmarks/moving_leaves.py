"""`ssmlab register` on real plants whose leaves have moved and grown, scored by their authors' leaf labels.

    python -m experiments.benchmarks.moving_leaves KOMATSUNA [--split val] [--hours 12] [--pairs N]

Each pair is one plant in colour, and some hours earlier or later in `data=komatsuna`'s synthetic infrared. It is
scored twice: cropped to the plant as `data=komatsuna` has it, and as the camera's whole frames.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch

from experiments.benchmarks.timing import describe_machine
from ssmlab.alignment import Transform
from ssmlab.alignment.pair import Pair
from ssmlab.alignment.warping import Warp
from ssmlab.allocator import keep_freed_memory
from ssmlab.data import Komatsuna
from ssmlab.data.splits import evenly_spaced
from ssmlab.inference.registration import Method
from ssmlab.inference.registration.motion import estimate_motion
from ssmlab.metrics.registration import weighted_dice


class Case(NamedTuple):
    moving: np.ndarray
    fixed: np.ndarray
    moving_labels: np.ndarray
    fixed_labels: np.ndarray

    def dice(self, transform: Transform) -> float:
        warped = Warp(transform.field(), self.moving_labels.shape).labels(self.moving_labels, 0)
        return 100 * float(weighted_dice(*(torch.from_numpy(x / 1)[None] for x in (warped, self.fixed_labels))))


def cases(data: Komatsuna, split: str, hours: int, count: int, cropped: bool) -> Iterator[Case]:
    for pair in evenly_spaced([pair for pair in data.splits[split] if pair.hours_apart == hours], count):
        if cropped:
            item = data.evaluation_item(pair, "test")
            yield Case(*(item[key][0].numpy() for key in Case._fields))
        else:
            labels = [frame.labels.read() for frame in (pair.moving, pair.fixed) if frame.labels]
            yield Case(pair.moving.image.read(), pair.fixed.image.read(), *labels)


def all_pairs(root: str) -> Komatsuna:
    data = Komatsuna(root=root, train_pairs=10**6, val_images=10**6, test_pairs=10**6)
    data.splits = data.find_splits(training=True)
    return data


def measure(title: str, these: list[Case]) -> None:
    """Print the rows of one framing. The last step's time is added to that of the steps before it."""
    method, rows = Method(), list[tuple[float, ...]]()
    estimate_motion(*np.zeros((2, 32, 32), np.float32))  # loads the network
    for case in these:
        start, pair = time.process_time(), Pair.of(case.moving, case.fixed)
        smooth, middle = method.aligned(pair), time.process_time()
        result, end = method.finished(pair, smooth), time.process_time()
        transforms = Transform.same_view(pair.moving.shape, pair.fixed.shape), smooth.transform, result.transform
        rows.append(
            (*map(case.dice, transforms), smooth.verdict.trusted, result.verdict.trusted, middle - start, end - start)
        )
    before, *columns = np.array(rows).T
    print(f"| {title} | Unregistered | {len(rows)} | {statistics.fmean(before):.1f} | | | | | |")
    for name, dice, trusted, seconds in zip(("`--no-refine`", "`multimodal`"), columns[:2], columns[2:4], columns[4:]):
        closed = (dice - before).sum() / (100 - before).sum()
        print(
            f"| {title} | {name} | {len(rows)} | {dice.mean():.1f} | {closed:.1%} "
            f"| {(dice < before - 1).sum()} | {trusted.sum():.0f} | {((dice < 70) & (trusted > 0)).sum()} "
            f"| {seconds.mean():.2f} (at most {seconds.max():.2f}) |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("komatsuna")
    parser.add_argument("--split", choices=("train", "val", "test"), default="test")
    parser.add_argument("--hours", type=int, default=12, help="between the two images")
    parser.add_argument("--pairs", type=int, default=61, help="how many to take, evenly spaced")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_memory()  # as the command does
    data = all_pairs(options.komatsuna)
    print(f"The {options.split} plants, {options.hours} hours apart, on {describe_machine()}\n")
    print(
        "| Images | Method | Pairs | Dice (%) | Gap closed | Made worse | Trusted | Trusted under 70% "
        "| CPU seconds a pair |\n|:--|:--|--:|--:|--:|--:|--:|--:|--:|"
    )
    for title, cropped in (("Cropped", True), ("Whole", False)):
        measure(title, list(cases(data, options.split, options.hours, options.pairs, cropped)))


if __name__ == "__main__":
    main()
