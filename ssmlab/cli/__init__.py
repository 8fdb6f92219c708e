"""The ``ssmlab`` command. A subcommand imports what it needs only when it runs, so that help is instant."""

import argparse
import io
import sys
from collections.abc import Sequence

import ssmlab
from ssmlab.cli import doctor, export, register, report, restore, score
from ssmlab.errors import UserError


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="ssmlab",
        description="Apply and score Mamba vision models.",
        epilog="To train: python -m ssmlab.run --help",
    )
    parser.add_argument("--version", action="version", version=ssmlab.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (restore, register, score, report, export, doctor):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in no encoding at all
    try:
        options.run(options)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
