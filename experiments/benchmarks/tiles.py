"""Tiles beside the whole image on a real pair.

    python -m experiments.benchmarks.tiles MODEL NOISY CLEAN -o DIR

DIR gets the amplified residual, and its amplified difference from the whole image's, to look for seams in.
"""

import argparse
from pathlib import Path

import ssmlab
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
    pixels = read_photo(options.noisy).pixels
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
