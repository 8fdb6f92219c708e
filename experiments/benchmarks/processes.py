"""Run a Python command as a process of its own, and measure it. This needs Linux or macOS."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[2]
# A child's peak memory starts at its parent's, so this small program stands between them.
_GO_BETWEEN = """
import json, os, resource, sys, time
report, cap, *command = sys.argv[1:]
if int(cap):
    resource.setrlimit(resource.RLIMIT_AS, (int(cap), int(cap)))
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(report, "w") as file:
    json.dump([status, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak], file)
"""


class Usage(NamedTuple):
    """What a process took, from its start to its exit, and what it printed."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


def run_python(*arguments: object, folder: Path | None = None, checkout: Path = CHECKOUT, cap: int = 0) -> Usage:
    """Run ``python ARGUMENTS``, and end the benchmark if it fails.

    Args:
        folder: Its working folder.
        checkout: The version of this repository that it imports.
        cap: The most bytes of address space that it may take, if any.
    """
    command = [sys.executable, *map(str, arguments)]
    with tempfile.NamedTemporaryFile() as report:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _GO_BETWEEN, report.name, str(cap), *command],
            cwd=folder or checkout,
            env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
            capture_output=True,
            text=True,
            check=True,
        )
        status, seconds, cpu_seconds, peak = json.load(report)
    if status:
        sys.exit(f"{done.stdout}{done.stderr}{' '.join(command)} failed.")
    return Usage(seconds, cpu_seconds, peak, done.stdout)


def run_ssmlab(*arguments: object, folder: Path | None = None, checkout: Path = CHECKOUT, cap: int = 0) -> Usage:
    """Run ``ssmlab ARGUMENTS``, as ``run_python`` does."""
    return run_python("-m", "ssmlab.cli", *arguments, folder=folder, checkout=checkout, cap=cap)
