"""The error, time and memory of `ssmlab register multimodal` on large pairs.

    python -m experiments.benchmarks.large_pairs PHOTOS [MEGAPIXELS...]

The fixed image is a mosaic of the photos in a folder, each at its own resolution. The moving one is synthetic: the same
under another tone curve that rises and falls, turned by 7 degrees, scaled by 1.05 and shifted. Both are colour JPEGs.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from experiments.benchmarks.processes import run_ssmlab
from experiments.benchmarks.timing import describe_machine
from ssmlab.alignment import load
from ssmlab.alignment.transform import cell_centres, project
from ssmlab.io.files import find_images

_TILE = 500


def write_pair(photos: Path, side: int, folder: str) -> np.ndarray:
    """Returns the matrix from the fixed image to the moving one."""
    random, count = np.random.default_rng(0), -(-side // _TILE)
    sources = [image for path in find_images(photos) if min((image := cv2.imread(str(path))).shape[:2]) >= _TILE]

    def tile() -> np.ndarray:
        source = np.rot90(sources[random.integers(len(sources))], int(random.integers(4)))
        top, left = (random.integers(length - _TILE + 1) for length in source.shape[:2])
        return source[top : top + _TILE, left : left + _TILE]

    fixed = np.vstack([np.hstack([tile() for _ in range(count)]) for _ in range(count)])[:side, :side]
    matrix = cv2.getRotationMatrix2D((0.45 * side, 0.55 * side), 7, 1.05)
    curve = np.uint8(127.5 + 120 * np.cos(np.linspace(0, 1.6 * np.pi, 256)))
    cv2.imwrite(f"{folder}/fixed.jpg", fixed)
    cv2.imwrite(f"{folder}/moving.jpg", cv2.warpAffine(cv2.LUT(fixed, curve), matrix, (side, side)))
    return np.vstack([matrix, [0, 0, 1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("megapixels", type=float, nargs="*", default=[20, 100])
    options = parser.parse_args()
    print(describe_machine())
    for megapixels in options.megapixels:
        side = round(1000 * megapixels**0.5)
        with tempfile.TemporaryDirectory() as scratch:
            matrix = write_pair(options.photos, side, scratch)
            usage = run_ssmlab("register", "multimodal", "moving.jpg", "fixed.jpg", "-o", "out", folder=Path(scratch))
            result, points = load(f"{scratch}/out"), cell_centres((side, side), (20, 20))
        error = np.linalg.norm(result.transform.to_moving(points) - project(matrix, points), axis=-1).mean()
        print(
            f"{megapixels:g} MP: {result.kind}, {error:.3f} px, {usage.cpu_seconds:.1f} CPU seconds, "
            f"{usage.peak_bytes / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
