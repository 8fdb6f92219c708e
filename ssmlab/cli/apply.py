"""Carry more images, label maps or points through a stored registration, in either direction."""

import argparse
import sys
from pathlib import Path

from ssmlab.allocator import lasting_imports
from ssmlab.cli.common import Failures, keywords
from ssmlab.cli.pairs import add_warping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "result", metavar="RESULT", type=Path, help="the folder that `ssmlab register` wrote for a pair or a series"
    )
    parser.add_argument(
        "images", metavar="IMAGE", type=Path, nargs="*", help="images of the moving image's size, or folders of them"
    )
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="gets each under its own name")
    for kind, what in (("labels", "label maps, to be warped by nearest neighbour"), ("points", "tables of x and y")):
        parser.add_argument(f"--{kind}", metavar="PATH", type=Path, nargs="+", action="extend", default=[], help=what)
    parser.add_argument("--inverse", action="store_true", help="carry from the fixed image to the moving one")
    parser.add_argument("--frame", metavar="N", type=int, help="the frame of a series that they lie on, from 1")
    parser.add_argument(
        "--like",
        metavar="IMAGE",
        type=Path,
        help="whose pixel size and geo-reference the results take (default: the image that they now lie on)",
    )
    parser.add_argument("--coverage", action="store_true", help="also write a mask of the pixels that images reach")
    add_warping(parser)


def run(options: argparse.Namespace) -> None:
    with lasting_imports():
        from ssmlab.inference.registration import apply_files

    failures, written, verdict = Failures(options.parser), 0, None
    for outcome in apply_files(**keywords(options)):
        if outcome.result is None:
            failures.add(outcome.error)
        else:
            written, verdict = written + 1, outcome.result.verdict
            print(f"{outcome.source} -> {outcome.written}{' (already done)' if outcome.skipped else ''}")
            if outcome.note:
                print(f"Note: {outcome.source}: {outcome.note}.", file=sys.stderr)
    if verdict and not verdict.trusted:
        print(f"Note: this registration is doubtful: {verdict.reason}.", file=sys.stderr)
    failures.finish(written + failures.count)
