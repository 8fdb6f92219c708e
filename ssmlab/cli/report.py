"""Compare finished runs: tables in Markdown, CSV and LaTeX, figures in PNG and PDF, and one HTML page."""

import argparse
from pathlib import Path

from ssmlab.allocator import lasting_imports
from ssmlab.cli.common import keywords
from ssmlab.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="runs, folders of runs, or sweeps")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path("report"), help="(default: report)")
    parser.add_argument(
        "--split", choices=("test", "val"), default="test", help="val shows nothing of the test images, for tuning"
    )
    parser.add_argument(
        "--baseline", metavar="ROW", help="the row that the others are compared with (default: the first)"
    )
    parser.add_argument(
        "--crop",
        nargs=4,
        action="append",
        default=[],
        metavar=("IMAGE", "LEFT", "TOP", "SIDE"),
        help="show this part of a pictured or saved test image in the figure; give it once for each image",
    )
    parser.add_argument(
        "--size",
        metavar="PIXELS",
        type=int,
        nargs="+",
        default=(),
        help="count multiply-accumulates at SIDE, or WIDTH HEIGHT",
    )
    parser.add_argument("--network", metavar="CLASS", help="your own classes, between commas, for --size to build")
    table = parser.add_argument_group("the paper's table, with methods down and test sets across")
    table.add_argument(
        "--columns",
        metavar="KEY",
        nargs="+",
        default=(),
        help="scores such as psnr, or mae:min to rank your own, and seeds, parameters, macs, macs_with_scans, time, "
        "memory, training or cpu_time (default: the scores)",
    )
    table.add_argument("--rows", metavar="ROW", nargs="+", default=(), help="only these rows, in this order")
    table.add_argument(
        "--rename", metavar=("OLD", "NEW"), nargs=2, action="append", default=[], help="a row or a test set; repeatable"
    )
    table.add_argument(
        "--published",
        metavar="CSV",
        nargs="+",
        action="extend",
        default=[],
        help="quote the figures in these files of method,data,psnr,ssim,source, or those of cu_mamba or mambareg",
    )


def run(options: argparse.Namespace) -> None:
    with lasting_imports():
        from ssmlab.reporting.report import report
        from ssmlab.reporting.summary import Layout
        from ssmlab.viz.comparison import Window

    try:
        windows = {name: Window(*map(int, numbers)) for name, *numbers in options.crop}
    except ValueError:
        raise UserError("--crop takes an image's name and three whole numbers of pixels: LEFT TOP SIDE.") from None
    layout = Layout(options.columns, options.rows, dict(options.rename))
    chosen = keywords(options, "folders", "crop", *Layout._fields)
    report(options.folders, windows=windows, layout=layout, **chosen)
