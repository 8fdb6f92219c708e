"""Compare finished runs: a table in the terminal, Markdown, CSV and LaTeX, and one HTML page."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="runs, folders of runs, or sweeps")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path("report"), help="(default: report)")
    parser.add_argument(
        "--split", choices=("test", "val"), default="test", help="val shows nothing of the test images, for tuning"
    )


def run(options: argparse.Namespace) -> None:
    from ssmlab.reporting.report import report

    report(options.folders, options.output, options.split)
