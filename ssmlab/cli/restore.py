"""Denoise, deblur or enlarge photos and stacks with a trained model."""

import argparse
import sys
from functools import partial
from pathlib import Path

from ssmlab.allocator import keep_freed_memory, lasting_imports
from ssmlab.cli.common import (
    Failures,
    add_device,
    add_model,
    add_overwrite,
    add_range,
    add_strip_metadata,
    in_flags,
    keywords,
    progress_bar,
)
from ssmlab.io.files import abbreviate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("inputs", metavar="INPUT", type=Path, nargs="+", help="image files or folders")
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help="gets <stem>.png, or <stem>.tif for a TIFF"
    )
    parser.add_argument(
        "--format",
        choices=("png", "tiff", "jpeg"),
        help="another is used where this would lose planes, bands, depth or alpha",
    )
    parser.add_argument(
        "--strength", metavar="S", type=float, default=1.0, help="blend from 0, the input, to 1, the result (default)"
    )
    parser.add_argument(
        "--series",
        action=argparse.BooleanOptionalAction,
        help="take a folder's files as the frames of a film or a burst, or restore every plane alone "
        "(default: only the planes of a stack help each other)",
    )
    parser.add_argument(
        "--psf", metavar="FILE", type=Path, help="for deblur: a known point-spread function, in place of the estimate"
    )
    parser.add_argument("--save-kernel", action="store_true", help="for deblur: draw the blur as <stem>_kernel.png")
    add_range(parser)
    parser.add_argument(
        "--dtype",
        metavar="TYPE",
        help="of the results, which keep their units: input, uint8, uint16, float32 ... "
        "(default: the input's, but float32 for a few counts a pixel)",
    )
    add_strip_metadata(parser)
    add_overwrite(parser)
    parser.add_argument(
        "--tile", metavar="PX", type=int, help="tile size, or 0 for none (default: 512 over a megapixel)"
    )
    parser.add_argument(
        "--overlap", metavar="PX", type=int, help="that tiles share (default: 32, but 16 for denoise without --tile)"
    )
    parser.add_argument("--self-ensemble", action="store_true", help="average over the eight flips and turns")
    add_device(parser)


def run(options: argparse.Namespace) -> None:
    keep_freed_memory(one_heap=True)
    with lasting_imports():
        from ssmlab.inference.restoration_files import Outcome, restore_files

    failures = Failures(options.parser)

    def show(outcome: Outcome) -> None:
        if outcome.error:
            failures.add(outcome.error)
        elif not outcome.skipped:
            print(f"{outcome.source} -> {outcome.result}  range {outcome.value_range}")
            for note in outcome.notes:
                print(f"Note: {outcome.source}: {in_flags(note, options.parser)}.", file=sys.stderr)

    with progress_bar() as progress:
        advance = partial(progress.advance, progress.add_task("Restoring", total=1))
        outcomes = restore_files(**keywords(options), report=show, progress=advance)
    for reason in dict.fromkeys(outcome.skipped for outcome in outcomes if outcome.skipped):
        files = [outcome.source for outcome in outcomes if outcome.skipped == reason]
        print(f"Skipped, as they are {reason}: {abbreviate(files)}", file=sys.stderr)
    failures.finish(sum(bool(outcome.result or outcome.error) for outcome in outcomes))
