"""The options of the commands that register pairs."""

import argparse

from ssmlab.cli.common import add_device, add_overwrite, add_strip_metadata

METHOD_OPTIONS = ("model", "transform", "channel", "fixed_channel", "align", "refine", "network", "device")


def add_method(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--transform",
        choices=("auto", "rigid", "similarity", "affine", "projective", "deformable"),
        default="auto",
        help="the kind of transform (default: the simplest that the evidence allows)",
    )
    parser.add_argument(
        "--channel", help="align by this channel: a name, or a number from 1 (default: their mean, else the best one)"
    )
    parser.add_argument("--fixed-channel", metavar="CHANNEL", help="the fixed image's channel, if that is another")
    skipped = {
        "align": "the global alignment, and begin with the images as they lie",
        "refine": "multimodal's network for parts that move on their own, or refining a trained model's field",
    }
    for step, what in skipped.items():
        parser.add_argument(f"--no-{step}", dest=step, action="store_false", help=f"skip {what}")
    add_device(parser)


def add_warping(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fill",
        metavar="VALUE",
        type=numbers,
        help="for pixels that an image does not reach: 0, nan or 255,255,255 (default: no data, else the background)",
    )
    parser.add_argument("--columns", metavar=("X", "Y"), nargs=2, help="the names of the tables' columns of x and y")
    parser.add_argument(
        "--units",
        choices=("px", "nm", "um", "mm", "cm", "inch"),
        help="of the tables' x and y (default: as their names or ImageJ's scale say, else px)",
    )
    add_strip_metadata(parser)
    add_overwrite(parser)


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
