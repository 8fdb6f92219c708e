"""What the commands that apply a model share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ssmlab.errors import UserError

if TYPE_CHECKING:
    from rich.progress import Progress
    from torch import nn

    from ssmlab.store.model import ModelCard


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run folder or a model.safetensors")
    parser.add_argument(
        "--network", metavar="CLASS", help="the dotted name of your own network's class, to allow its import"
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: cuda if there is one, else cpu)")


def open_model(options: argparse.Namespace, *tasks: str) -> tuple[nn.Module, ModelCard]:
    """The network on its device, which is left in ``options.device``."""
    import torch

    from ssmlab.store.model import read_model

    stored = read_model(options.model)
    stored.require(*tasks)
    sys.path.append(str(Path.cwd()))  # where `python -m ssmlab.run` found the user's own class
    try:
        network = stored.build(options.network)
    finally:
        sys.path.pop()
    options.device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return network.to(options.device), stored.card
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"Cannot use --device {options.device}: {str(error).splitlines()[0]}. Try --device cpu."
        ) from error


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Files are compared as the disk sees them, so that neither a link nor letter case hides an input."""

    def identify(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    protected = {identify(path) for path in inputs if path.exists()}
    for output in outputs:
        if output.exists() and identify(output) in protected:
            raise UserError(f"{output} is one of the inputs, and would be overwritten. Give another folder with -o.")


def progress_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty(), disable=not console.is_terminal
    )


class Failures:
    """Names each bad file as it is met and lets the others go on; ``finish`` then fails the command."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, error: object) -> None:
        self.count += 1
        print(f"Error: {error}", file=sys.stderr)

    def finish(self, total: int) -> None:
        if self.count:
            sys.exit(f"{self.count} of {total} could not be done." if total > 1 else 1)
