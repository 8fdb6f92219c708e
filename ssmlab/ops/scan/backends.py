"""Which code runs the scan on a device, and for a shape."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ssmlab.errors import UserError
from ssmlab.ops.compiling import assume_constant_result
from ssmlab.ops.installation import missing_build_tools, triton_install_advice
from ssmlab.ops.scan import mamba_ssm_adapter
from ssmlab.ops.scan.inputs import ScanInputs
from ssmlab.ops.scan.operator import fused_scan
from ssmlab.ops.scan.reference import chunked_scan, reference_scan
from ssmlab.ops.scan.trial import Variant, failure_reason, relative_error, tolerance_for, variant_of
from ssmlab.ops.second_order import needs_plain_torch

BACKENDS = ("cpu", "triton", "mamba_ssm", "chunked", "reference")  # in order of preference

_forced: list[str] = []


class BackendError(UserError):
    """A back end was asked for that cannot run here."""


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force one of ``BACKENDS`` inside the block. ``"auto"`` leaves the choice as it is."""
    _forced.append(requested_backend() if name == "auto" else name)
    try:
        yield
    finally:
        _forced.pop()


def requested_backend() -> str:
    """The back end that ``use_backend`` or ``SSMLAB_SCAN`` forces, or ``"auto"``."""
    return _forced[-1] if _forced else os.environ.get("SSMLAB_SCAN") or "auto"


@assume_constant_result
def scan_backend(device: torch.device) -> str:
    """The back end for tensors on ``device``: the forced one, or else the first that works."""
    return _choose(requested_backend(), device, torch.are_deterministic_algorithms_enabled())


def backend_for(inputs: ScanInputs, softplus: bool, reverse: bool, keep_last: bool) -> str:
    """The back end for one scan. On a GPU that depends on a trial of the kernels that it needs."""
    name = scan_backend(inputs.u.device)
    suits_kernels = inputs.selective and inputs.u.dtype != torch.float64 and inputs.u.shape[0] > 0
    if name != "reference" and (not suits_kernels or needs_plain_torch()):
        return "chunked"
    if name not in ("mamba_ssm", "triton"):
        return name
    order: tuple[str, ...] = ("triton",)
    allowed = name == "mamba_ssm" or not torch.are_deterministic_algorithms_enabled()
    if allowed and not keep_last and mamba_ssm_adapter.takes_scan(inputs):
        order += ("mamba_ssm",)
    return _first_that_passes(order, inputs.u.device, variant_of(inputs, softplus, reverse, keep_last))


@assume_constant_result
def _first_that_passes(order: tuple[str, ...], device: torch.device, variant: tuple[Any, ...]) -> str:
    if (forced := requested_backend()) in order:
        if reason := _variant_failure(forced, device, variant):
            raise BackendError(f"The scan back end {forced!r} cannot run this scan: it {reason}. Choose auto instead.")
        return forced
    return next((name for name in order if not _variant_failure(name, device, variant)), "chunked")


@cache
def _variant_failure(name: str, device: torch.device, fields: tuple[Any, ...]) -> str | None:
    variant = Variant._make(fields)
    title = f"For {variant.dtypes[0]} scans with d = {variant.width} and N = {variant.state_size}, {name}"
    return unavailable_reason(name, device) or failure_reason(
        title, lambda: scan_error(name, device, variant), tolerance_for(variant.dtypes)
    )


@cache
def _choose(requested: str, device: torch.device, deterministic: bool) -> str:
    if requested == "auto":
        usable = (name for name in BACKENDS if not (deterministic and name == "mamba_ssm"))  # it adds atomically
        name = next(name for name in usable if unavailable_reason(name, device) is None)
        if name == "chunked" and device.type == "cuda":
            message = "Scans on %s will use the far slower back end 'chunked', because Triton %s."
            logging.getLogger(__name__).warning(message, device, unavailable_reason("triton", device))
        return name
    if requested not in BACKENDS:
        raise BackendError(f"There is no scan back end {requested!r}. Choose auto, {', '.join(BACKENDS)}.")
    if reason := unavailable_reason(requested, device):
        raise BackendError(f"The scan back end {requested!r} cannot run on {device}: it {reason}. Choose auto instead.")
    return requested


def is_installed(package: str) -> bool:
    """Whether the real package is there. ``ssmlab.compat``'s stand-in for it would only call back here."""
    spec = find_spec(package)
    return bool(spec) and getattr(spec, "origin", None) != "ssmlab.compat"


def triton_runs_on(device: torch.device) -> bool:
    """Whether the device is a CUDA one, or Triton's interpreter stands in for that."""
    return device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"


@cache
def unavailable_reason(name: str, device: torch.device) -> str | None:
    """Why a back end cannot run on ``device``, or ``None`` if it can. GPU kernels must first match the reference."""
    if name == "cpu" and device.type != "cpu":
        return "runs only on a CPU"
    if name == "cpu":
        return None if find_spec("numba") else "needs numba (pip install numba)"
    if name in ("chunked", "reference"):
        return None
    if not (triton_runs_on(device) if name == "triton" else device.type == "cuda"):
        return "needs a CUDA device"
    if name == "mamba_ssm" and not (is_installed("selective_scan_cuda") and is_installed("mamba_ssm")):
        return "is not built (MAMBA_KEEP_CUDA_BUILD=TRUE pip install --no-build-isolation mamba-ssm causal-conv1d)"
    if name == "triton" and not find_spec("triton"):
        return triton_install_advice()
    reason = failure_reason(name, lambda: scan_error(name, device))
    return (missing_build_tools() or reason) if reason and name == "triton" else reason


def run_backend(name: str, inputs: ScanInputs, softplus: bool, reverse: bool, keep_last: bool) -> tuple[Tensor, Tensor]:
    """Scan on the named back end. Returns y and the last state, which may be empty unless ``keep_last``."""
    if name == "mamba_ssm":
        return mamba_ssm_adapter.scan(inputs, softplus, reverse), inputs.u.new_empty(0)
    if name in ("cpu", "triton"):
        return fused_scan(inputs, softplus, reverse, name, keep_last)
    return (chunked_scan if name == "chunked" else reference_scan)(inputs, softplus, reverse)


def scan_error(name: str, device: torch.device, variant: Variant | None = None) -> float:
    """How far a back end lies from plain PyTorch in float64, by default on a small scan."""
    trial = variant or Variant()

    def run(backend: str, *values: Tensor) -> Tensor:
        y, last = run_backend(backend, ScanInputs(*values), trial.softplus, trial.reverse, trial.keep_last)
        return torch.cat([y.flatten(), last.flatten()]) if trial.keep_last else y

    exact = "chunked" if variant else "reference"  # the loop would take seconds over a long one
    return relative_error(partial(run, name), partial(run, exact), trial.inputs, device)
