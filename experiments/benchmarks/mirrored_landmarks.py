"""`ssmlab landmarks multimodal` on a folder of pairs as they are, and with each moving image mirrored.

python -m experiments.benchmarks.mirrored_landmarks LANDMARKS
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import torch

from experiments.benchmarks.timing import describe_machine
from ssmlab.alignment.transform import mirroring, project
from ssmlab.allocator import keep_freed_memory
from ssmlab.inference.registration.landmarks import Method, score_pairs
from ssmlab.io.images import read_photo, write_photo
from ssmlab.io.landmarks import LandmarkPair, landmark_pairs


def mirrored(pair: LandmarkPair, path: Path) -> LandmarkPair:
    """Save the moving image at ``path`` with left and right swapped, and move its landmarks with it."""
    photo = read_photo(pair.moving)
    write_photo(path, replace(photo, pixels=photo.pixels[:, ::-1].copy(), alpha=None))
    points = project(mirroring(photo.pixels.shape[1]), pair.points[0])
    return pair._replace(moving=path, points=(points, pair.points[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landmarks", type=Path)
    pairs = landmark_pairs(parser.parse_args().landmarks)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_memory()  # as the command does
    print(f"{len(pairs)} pairs, on {describe_machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        mirrors = [mirrored(pair, Path(scratch, f"{number}.png")) for number, pair in enumerate(pairs)]
        for title, these in (("As they are", pairs), ("Mirrored", mirrors)):
            began, scores = time.process_time(), score_pairs(these, Method())
            print(
                f"{title}: {scores['done'] * len(pairs):.0f} done, {scores['failures_trusted']} failures trusted, "
                f"{scores['successes_doubted']} successes doubted, median rTRE {scores['median_rtre']:.2%}, "
                f"{(time.process_time() - began) / len(pairs):.2f} CPU seconds a pair"
            )
            for row in scores["pairs"]:
                if not (row["done"] and row["trusted"]):
                    print(f"  {row['name']}: {row['mean_rtre']:.2%}, {'trusted' if row['trusted'] else 'doubted'}")


if __name__ == "__main__":
    main()
