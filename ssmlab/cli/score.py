"""Score any method's results against their targets, by a benchmark's protocol."""

import argparse
import json
import sys
from pathlib import Path

from ssmlab.allocator import lasting_imports
from ssmlab.cli.common import add_range, keywords, progress_bar

_PROTOCOLS = ("sidd", "gopro", "realblur", "gaussian", "sr", "derain", "lol", "linear_fit", "best_shift")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("restored", metavar="RESTORED", type=Path, help="an image or a stack, or a folder of them")
    parser.add_argument(
        "target", metavar="TARGET", type=Path, help="its target, or a folder of targets with the same names"
    )
    parser.add_argument("--protocol", required=True, choices=_PROTOCOLS)
    parser.add_argument("--border", metavar="PX", type=int, help="leave out this much at each edge; sr needs it")
    add_range(parser)
    parser.add_argument("--json", action="store_true", help="print one object with psnr, ssim, count and peak")


def run(options: argparse.Namespace) -> None:
    with lasting_imports():
        from ssmlab.scoring import score_files

    with progress_bar() as progress:
        scores = score_files(**keywords(options, "json"), track=progress.track)
    for note in scores.notes:
        print(f"Note: {note}", file=sys.stderr)
    peaks = {target.peak: target for target in scores.ranges}
    if options.json:
        figures = {"psnr": scores.psnr, "ssim": scores.ssim, "count": scores.planes, "protocol": options.protocol}
        print(json.dumps(figures | {"peak": list(peaks) if len(peaks) > 1 else next(iter(peaks))}))
    else:
        stated = "; ".join(f"{peak:.7g}, range {target}" for peak, target in peaks.items())
        print(f"PSNR {scores.psnr:.4f} dB  SSIM {scores.ssim:.5f}  images {scores.planes}", end="  ")
        print(f"protocol {options.protocol} ({scores.summary})  peak {stated}")
