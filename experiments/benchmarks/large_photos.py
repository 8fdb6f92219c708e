"""Tiles beside the whole image on a real pair, then the time and memory of ``ssmlab restore`` as photos grow.

    python -m experiments.benchmarks.large_photos MODEL NOISY CLEAN -o DIR

DIR gets the amplified residual, and its amplified difference from the whole image's, to look for seams in.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ssmlab
from experiments.benchmarks.timing import describe_machine
from ssmlab.inference.restore import Restorer
from ssmlab.inference.tiling import Tiling
from ssmlab.io.images import Photo, read_photo, to_pixels, to_tensor, write_photo
from ssmlab.metrics.similarity import psnr

_COMPARED_SIDE = 1856  # four tiles each way


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "noisy", "clean"):
        parser.add_argument(name, type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    print(describe_machine())
    pixels = read_photo(options.noisy).pixels
    with tempfile.TemporaryDirectory() as scratch:  # first, since a child's peak memory starts at its parent's
        for megapixels in (0, 5, 50):
            side = max(1, round(1000 * megapixels**0.5))
            mirrored = np.pad(
                pixels, [(0, max(0, side - length)) for length in pixels.shape[:2]] + [(0, 0)], "symmetric"
            )
            write_photo(Path(scratch, "photo.jpg"), Photo(mirrored[:side, :side]))
            command = [
                sys.executable,
                "-m",
                "ssmlab.cli",
                "restore",
                options.model,
                f"{scratch}/photo.jpg",
                "-o",
                scratch,
            ]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit("ssmlab restore failed.")
            print(f"{megapixels} MP: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)

    noisy, clean = (
        to_tensor(x[:_COMPARED_SIDE, :_COMPARED_SIDE])[None] for x in (pixels, read_photo(options.clean).pixels)
    )
    network = ssmlab.load(options.model)
    tiled, whole = Restorer(network, tiling=Tiling())(noisy), Restorer(network, tiling=Tiling(0))(noisy)
    scores = (
        f"{name} {float(psnr(x, clean)):.3f} dB" for name, x in (("input", noisy), ("tiles", tiled), ("whole", whole))
    )
    print(f"The top left {noisy.shape[3]}x{noisy.shape[2]}:", ", ".join(scores))
    write_photo(options.output / "residual_x10.png", Photo(to_pixels(0.5 + 10 * (tiled - noisy)[0])))
    write_photo(options.output / "tiles_minus_whole_x100.png", Photo(to_pixels(0.5 + 100 * (tiled - whole)[0])))


if __name__ == "__main__":
    main()
