"""Describe the machine and the code that a run used."""

import hashlib
import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import ssmlab
from ssmlab.ops import scan_backend

_PACKAGES = ("lightning", "hydra-core", "numba", "numpy", "torchmetrics", "kornia", "albumentations")


@cache
def code_digest() -> str:
    sources = sorted(Path(ssmlab.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def describe_device(device: torch.device) -> str:
    if device.type != "cpu":
        return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.replace("mps", "Apple GPU")
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    name, threads = str(capabilities.get("cpu_name") or platform.machine()).strip(), torch.get_num_threads()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {threads} thread{'s' * (threads > 1)}"


def describe_start(device: torch.device, ranks: int) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),  # it orders the rows of a report
        "device": describe_device(device),
        "ranks": ranks,
        "scan": scan_backend(device),
        "code": code_digest(),
        "versions": {"ssmlab": ssmlab.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
        | {n: version(n) for n in _PACKAGES},
    }
