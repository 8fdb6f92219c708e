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


def describe_start(device: torch.device, ranks: int) -> dict[str, Any]:
    cpu = f"{torch.cpu.get_capabilities()['cpu_name'].strip()}, {torch.get_num_threads()} threads"
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else cpu
        if device.type == "cpu"
        else device.type,
        "ranks": ranks,
        "scan": scan_backend(device),
        "code": code_digest(),
        "versions": {"ssmlab": ssmlab.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
        | {n: version(n) for n in _PACKAGES},
    }
