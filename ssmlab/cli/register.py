"""Warp images onto their partners, or take the drift out of a series. The model `multimodal` needs no training."""

import argparse
import sys
from pathlib import Path

from ssmlab.allocator import lasting_imports
from ssmlab.cli.common import Failures, add_model, keywords, progress_bar
from ssmlab.cli.pairs import METHOD_OPTIONS, add_method, add_warping

_DOUBTFUL = 3  # the exit status when every pair was written and some are doubted
_PAIR_HINT = "If a doubtful pair is wrong, give a few matching points with --start, or a mask."
_SERIES_HINT = "If frames are wrong, try --channel, a mask or a freer --transform; if they are channels, --no-series."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("moving", metavar="MOVING", type=Path, help="the image or stack to warp, or a folder of them")
    parser.add_argument(
        "fixed",
        metavar="FIXED",
        type=Path,
        nargs="?",
        help="the image to match, or a folder with the same names (default: the first frame of MOVING)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        required=True,
        help="gets the warped image, coverage.png, field.flo, overlay.png and registration.json",
    )
    parser.add_argument(
        "--field-format", choices=("mha", "npy"), action="append", default=[], help="also write the field so"
    )
    parser.add_argument(
        "--labels", metavar="PATH", type=Path, help="a label map of MOVING to carry along, or a folder of them"
    )
    parser.add_argument(
        "--points", metavar="PATH", type=Path, help="a table of x and y on MOVING to carry along, or a folder"
    )
    parser.add_argument(
        "--start",
        metavar=("ON_MOVING", "ON_FIXED"),
        type=Path,
        nargs=2,
        help="two tables of the same two or more points, to start from in place of the search; or two folders",
    )
    for side in ("moving", "fixed"):
        parser.add_argument(
            f"--{side}-mask",
            metavar="PATH",
            type=Path,
            help=f"an image that is black where {side.upper()} is to be ignored, or a folder of them",
        )
    parser.add_argument(
        "--series",
        action=argparse.BooleanOptionalAction,
        help="give each frame its own transform (default: if MOVING is a stack, not along z, and FIXED is one image)",
    )
    add_method(parser)
    add_warping(parser)


def run(options: argparse.Namespace) -> None:
    with lasting_imports():
        from ssmlab.inference.registration.batch import PAGE, SUMMARY, Method, find_pairs, register_pairs
        from ssmlab.inference.registration.result import DRIFT_TABLE, OVERLAY

    pairs = find_pairs(**keywords(options, *METHOD_OPTIONS, "output", "field_format", "overwrite"))
    method = Method(**{name: getattr(options, name) for name in METHOD_OPTIONS})
    if expected := method.registrar and method.registrar.inputs:
        print(f"This model expects MOVING to be {expected.moving} and FIXED to be {expected.fixed}.")
    outcomes = register_pairs(pairs, method, options.output, options.field_format, options.overwrite)
    failures, trusted, series = Failures(options.parser), 0, False
    with progress_bar() as progress:
        for moving, folder, result, error, note, skipped in progress.track(
            outcomes, len(pairs), description="Registering"
        ):
            if not (result and folder):
                failures.add(error)
                continue
            trusted += result.verdict.trusted
            kind = f"mirrored, {result.kind}" if result.transform.mirrored else result.kind
            kind += f", {len(result.frames)} frames" if result.frames else ""
            kind += f", {result.depth_shift:+d} planes in depth" if result.depth_shift else ""
            done = ", already registered" if skipped else ""
            print(f"{moving} -> {folder} ({kind}, confidence {result.verdict.confidence:.2f}{done})")
            if note:
                print(f"Note: {moving}: {note}.", file=sys.stderr)
            if result.verdict.trusted and result.verdict.regions:
                print(f"Note: {moving}: {result.verdict.reason}. See {folder / OVERLAY}.", file=sys.stderr)
            if not result.verdict.trusted:
                see, series = folder / (DRIFT_TABLE if result.frames else OVERLAY), series or bool(result.frames)
                print(f"Doubtful: {moving}: {result.verdict.reason}. See {see}.", file=sys.stderr)
    if "" not in pairs:
        print(
            f"{trusted} of {len(pairs)} pairs are trusted. See {options.output / SUMMARY} and {options.output / PAGE}."
        )
    failures.finish(len(pairs))
    if trusted < len(pairs):
        print(_SERIES_HINT if series else _PAIR_HINT, file=sys.stderr)
        sys.exit(_DOUBTFUL)
