"""The ``ssmlab`` command. A subcommand imports what it needs only when it runs, so that help is instant."""

import argparse
import atexit
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import ssmlab
from ssmlab.allocator import keep_freed_memory
from ssmlab.cli.common import in_flags
from ssmlab.errors import UserError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand, by default the command line's."""
    _run(arguments)


def program() -> None:
    """As ``main``, for a process that does nothing else, and so may end quickly."""
    all_written = False
    atexit.register(lambda: _leave() if all_written else None)  # the first to be registered is the last to run
    all_written = not getattr(_run(None), "network", None)  # a user's code may have files open


def _run(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ssmlab",
        description="Apply and score Mamba vision models.",
        epilog="To train: python -m ssmlab.run --help",
    )
    parser.add_argument("--version", action="version", version=ssmlab.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in (found.name for found in pkgutil.iter_modules(__path__) if found.name != "__main__"):
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, "add_arguments"):  # the other files hold what the subcommands share
            command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
            module.add_arguments(command)
            command.set_defaults(run=module.run, parser=command)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in no encoding at all
    sys.path.append(str(Path.cwd()))  # where `python -m ssmlab.run` found the user's own classes
    try:
        keep_freed_memory()
        options.run(options)
        return options
    except UserError as error:
        sys.exit(f"Error: {in_flags(error, options.parser)}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        sys.path.pop()


def _leave() -> None:
    """End the process without taking its modules apart, which takes a quarter of a second once torch is among them."""
    with suppress(OSError):  # Python then meets it again, and reports it
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)
