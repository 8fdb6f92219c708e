"""Score any method's results against their targets, by a benchmark's protocol."""

import argparse
import json
import sys
from pathlib import Path

from ssmlab.cli.common import progress_bar
from ssmlab.errors import UserError
from ssmlab.io.pairing import pair_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("restored", metavar="RESTORED", type=Path, help="an image, or a folder of them")
    parser.add_argument(
        "target", metavar="TARGET", type=Path, help="its target, or a folder of targets with the same names"
    )
    parser.add_argument("--protocol", required=True, choices=("sidd", "gopro", "realblur", "gaussian"))
    parser.add_argument("--json", action="store_true", help="print one object with psnr, ssim and count")


def run(options: argparse.Namespace) -> None:
    from ssmlab.io.images import read_photo, require_unit_range, to_tensor, with_channels
    from ssmlab.metrics.protocols import PROTOCOLS

    pairs, protocol = pair_paths(options.restored, options.target), PROTOCOLS[options.protocol]()
    with progress_bar() as progress:
        for _, restored, target in progress.track(pairs, description="Scoring"):
            images = [require_unit_range(read_photo(path).pixels, path) for path in (restored, target)]
            channels = max(image.shape[2] for image in images)
            try:
                protocol.update(*(to_tensor(with_channels(image, channels))[None] for image in images))
            except ValueError as error:
                raise UserError(
                    f"Cannot score {restored} against {target}: {error}. Check that they belong together."
                ) from error
    for note in protocol.notes():
        print(f"Note: {note}", file=sys.stderr)
    psnr, ssim = (float(value) for value in protocol.compute().values())
    if options.json:
        print(json.dumps({"psnr": psnr, "ssim": ssim, "count": len(pairs), "protocol": options.protocol}))
    else:
        scores = f"PSNR {psnr:.4f} dB  SSIM {ssim:.5f}"
        print(f"{scores}  images {len(pairs)}  protocol {options.protocol} ({protocol.summary})")
