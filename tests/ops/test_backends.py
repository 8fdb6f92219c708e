"""Choosing a back end, and what we hand to mamba-ssm and causal-conv1d.

The packages' kernels need CUDA, so stand-ins that enforce their demands take their place. Where the packages,
or their unpacked source archives, are on the path, their own reference functions do too.
"""

import ast
import functools
import os
import re
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import einops
import pytest
import torch
import torch.nn.functional as F

from ssmlab.ops import ScanInputs, installation, scan_backend, selective_scan_fn, use_backend
from ssmlab.ops.conv import causal_conv1d_adapter, causal_conv_silu
from ssmlab.ops.cpu import launch, program
from ssmlab.ops.scan import backends, trial
from ssmlab.training.muon import orthogonalise
from tests.scans import (
    assert_matches_reference,
    assert_near,
    assert_second_derivatives_match,
    random_inputs,
    results,
    threads,
)

CPU = torch.device("cpu")


def strict_scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    assert all(x.dtype == u.dtype and x.stride(-1) == 1 for x in (u, delta, B, C, z) if x is not None)
    assert all(x.dtype == torch.float32 for x in (A, D, delta_bias) if x is not None)
    assert B.ndim == C.ndim == 4 and delta.shape == u.shape
    with use_backend("reference"):
        return selective_scan_fn(u, delta, A, B, C, D, z, delta_bias, delta_softplus)


def strict_convolution(x, weight, bias=None, activation=None):
    assert activation == "silu" and x.stride(2) == 1 and 2 <= weight.shape[1] <= 4
    return F.silu(F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)), weight[:, None], bias, groups=len(weight)))


@pytest.fixture
def stand_ins(monkeypatch):
    scan = SimpleNamespace(selective_scan_fn=strict_scan)
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", scan)
    monkeypatch.setitem(sys.modules, "causal_conv1d", SimpleNamespace(causal_conv1d_fn=strict_convolution))
    return scan


def own_reference(package, file, name):
    """The function alone, as its module imports the CUDA kernel."""
    found = PathFinder.find_spec(package)
    if found is None:
        pytest.skip(f"{package} is not on the path")
    tree = ast.parse((Path(found.origin).parent / file).read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", None) == name]
    scope = {"torch": torch, "F": F, "rearrange": einops.rearrange, "repeat": einops.repeat}
    exec(compile(tree, file, "exec"), scope)
    return scope[name]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("judge", ["stand-ins", "their own references"])
def test_what_the_cuda_packages_are_given(stand_ins, judge, reverse):
    if judge != "stand-ins":
        stand_ins.selective_scan_fn = own_reference(
            "mamba_ssm", "ops/selective_scan_interface.py", "selective_scan_ref"
        )
        convolution = own_reference("causal_conv1d", "causal_conv1d_interface.py", "causal_conv1d_ref")
        sys.modules["causal_conv1d"].causal_conv1d_fn = convolution
    inputs = random_inputs(2, 20, 8, 4, groups=2, rank=3)
    assert_matches_reference("mamba_ssm", inputs, reverse=reverse, keep_last=False)
    assert_matches_reference(
        "mamba_ssm", inputs._replace(u=inputs.u.bfloat16()), 5e-2, reverse=reverse, keep_last=False
    )
    x, weight, bias = torch.randn(2, 9, 5), torch.randn(5, 4), torch.randn(5)
    assert_near(
        causal_conv1d_adapter.causal_conv_silu(x, weight, bias, reverse), causal_conv_silu(x, weight, bias, reverse)
    )


def test_second_derivatives_through_the_cuda_packages(stand_ins):
    def layer(x, weight, A, B):
        exact = x.dtype == torch.float64
        u = (causal_conv_silu if exact else causal_conv1d_adapter.causal_conv_silu)(x, weight, None, True)
        return backends.run_backend(
            "reference" if exact else "mamba_ssm", ScanInputs(u, x, A, B, B), True, True, False
        )[0]

    def opaque(function):
        """As a kernel does, it gives gradients that have no graph."""

        def call(*arguments, **named):
            views = [x.view_as(x) if torch.is_tensor(x) else x for x in arguments]
            for view in filter(torch.is_tensor, views):
                view.register_hook(lambda gradient: None if gradient is None else gradient.detach())
            return function(*views, **named)

        return call

    stand_ins.selective_scan_fn = opaque(strict_scan)
    sys.modules["causal_conv1d"].causal_conv1d_fn = opaque(strict_convolution)
    x, _, A, B, *_ = random_inputs(2, 6, 3, 2)
    assert_second_derivatives_match(layer, x, torch.linspace(-1, 1, 12).view(3, 4), A, B)


@pytest.mark.parametrize("length", [1, 2])
def test_causal_conv1d_is_never_given_channel_last_strides(stand_ins, monkeypatch, length):
    x, weight = torch.randn(2, length, 5), torch.randn(5, 4)
    want = causal_conv_silu(x, weight, None)
    monkeypatch.setattr(causal_conv1d_adapter, "uses_causal_conv1d", lambda *_: True)
    assert_near(causal_conv_silu(x, weight, None), want)


def test_the_first_use_check_tells_right_from_wrong(stand_ins):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert backends.scan_error("mamba_ssm", CPU) < 1e-5
    assert torch.equal(torch.get_rng_state(), state)
    stand_ins.selective_scan_fn = lambda u, delta, A, *rest, **named: strict_scan(
        u, delta, A.detach() + 0 * A, *rest, **named
    )
    assert backends.scan_error("mamba_ssm", CPU) > 0.5  # the output is right, and one gradient is not


def test_a_gpu_back_end_that_is_wrong_is_passed_over(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: True)
    monkeypatch.setattr(backends, "scan_error", lambda name, device: {"mamba_ssm": 1e-6, "triton": float("nan")}[name])
    device = torch.device("cuda", 101)
    assert scan_backend(device) == "mamba_ssm"
    with use_backend("triton"), pytest.raises(backends.BackendError, match="differs from the reference"):
        scan_backend(device)


@pytest.fixture
def gpu_back_ends(stand_ins, monkeypatch):
    """As if both had passed their first trial, with our CPU kernels in Triton's place."""
    run = backends.run_backend
    monkeypatch.setattr(backends, "unavailable_reason", lambda name, device: "is absent" if name == "cpu" else None)
    monkeypatch.setattr(backends, "run_backend", lambda name, *rest: run(name.replace("triton", "cpu"), *rest))
    for cached in ("_choose", "_variant_failure"):
        monkeypatch.setattr(backends, cached, functools.cache(getattr(backends, cached).__wrapped__))


@pytest.mark.parametrize(
    ("shape", "keep_last", "forced"),
    [((8, 16384, 64), False, "mamba_ssm"), ((8, 16384, 64), True, "triton"), ((8, 2**22, 64), False, "triton")],
)
def test_triton_comes_first_and_takes_what_mamba_ssm_cannot(gpu_back_ends, monkeypatch, shape, keep_last, forced):
    monkeypatch.setattr(backends, "scan_error", lambda *_: 0.0)
    inputs = random_inputs(1, 1, shape[2], 2).map(lambda x: x.expand(*shape[:2], *x.shape[2:]) if x.ndim > 2 else x)
    assert backends.backend_for(inputs, True, False, keep_last) == "triton"
    with use_backend("mamba_ssm"):
        assert backends.backend_for(inputs, True, False, keep_last) == forced


@pytest.fixture
def triton_fails_in_half(gpu_back_ends, monkeypatch):
    def run(name, inputs, *rest, run=backends.run_backend):
        y, last = run(name, inputs, *rest)
        return y * (1 + (name == "triton" and inputs.u.dtype == torch.half)), last

    monkeypatch.setattr(backends, "run_backend", run)


def test_a_kernel_that_is_wrong_in_one_variant_is_passed_over_for_that_one(triton_fails_in_half, request):
    inputs = random_inputs(1, 66, 4, 3, rank=2)
    halves = {dtype: inputs._replace(u=inputs.u.to(dtype)) for dtype in (torch.float32, torch.bfloat16, torch.half)}
    assert [backends.backend_for(x, True, False, False) for x in halves.values()] == ["triton"] * 2 + ["mamba_ssm"]
    assert backends.backend_for(random_inputs(1, 1, 6, 1, groups=2, extras=False), False, True, True) == "triton"
    with use_backend("triton"), pytest.raises(backends.BackendError, match="differs from the reference"):
        backends.backend_for(halves[torch.half], True, False, False)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert backends.backend_for(halves[torch.half], True, False, False) == "chunked"


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")])
def test_a_trial_that_runs_out_of_memory_is_made_again(gpu_back_ends, monkeypatch, error):
    monkeypatch.setattr(backends, "scan_error", Mock(side_effect=[error, 0.0]))
    with pytest.raises(torch.OutOfMemoryError):
        backends.backend_for(random_inputs(1, 5, 4, 3), True, False, False)
    assert backends.backend_for(random_inputs(1, 5, 4, 3), True, False, False) == "triton"


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_a_trial_runs_in_full_precision_and_leaves_the_settings_as_they_were(precision, request):
    def settings():
        switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul
        return torch.get_float32_matmul_precision(), *(switch.fp32_precision for switch in switches)

    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)
    before, seen = settings(), []
    trial.relative_error(lambda x: seen.append(settings()) or x.sin(), torch.sin, lambda random: [random(3)], CPU)
    assert seen == [("highest", "ieee", "ieee", "ieee")]
    assert settings() == before and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("platform", "absent", "device", "advice"),
    [
        ("win32", "triton", "cuda", r"pip install .?triton-windows"),
        ("linux", "triton", "cuda", r"pip install .?triton(?!-)"),
        ("linux", "compiler", "cuda", r"needs a C compiler \(sudo apt install gcc,"),
        ("linux", "headers", "cuda", r"needs Python's headers \(sudo apt install python3\.\d+-dev,"),
        ("linux", "nothing", "cuda", "failed its first use"),
        ("darwin", "triton", "mps", "^needs a CUDA device$"),
    ],
)
def test_the_advice_for_triton_fits_the_machine(monkeypatch, tmp_path, platform, absent, device, advice):
    (tmp_path / ("other.h" if absent == "headers" else "Python.h")).touch()
    monkeypatch.setattr(installation, "sys", SimpleNamespace(platform=platform, version_info=sys.version_info))
    monkeypatch.setattr(installation.shutil, "which", lambda name: absent != "compiler")
    monkeypatch.setattr(installation.sysconfig, "get_path", lambda *_: tmp_path)
    monkeypatch.setattr(backends, "find_spec", lambda name: absent != "triton")
    monkeypatch.setattr(backends, "scan_error", Mock(side_effect=RuntimeError("no launcher")))
    assert re.search(advice, backends.unavailable_reason.__wrapped__("triton", torch.device(device)))


def test_a_gpu_does_not_fall_to_chunked_in_silence(monkeypatch, caplog):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    assert scan_backend(torch.device("cuda", 102)) == "chunked"
    assert "far slower" in caplog.text and "pip install" in caplog.text


def test_the_choice_is_made_while_compiling(triton_fails_in_half):
    def scan(inputs):
        return inputs.u + len(backends.backend_for(inputs, True, False, False))

    compiled = torch.compile(scan, fullgraph=True, dynamic=True, backend="eager")
    for length, dtype, name in ((20, torch.float32, "triton"), (70, torch.half, "mamba_ssm")):
        inputs = random_inputs(2, length, 4, 3)
        inputs = inputs._replace(u=inputs.u.to(dtype))
        assert torch.equal(compiled(inputs), inputs.u + len(name))


def test_defaults_and_forcing(monkeypatch):
    assert (scan_backend(CPU), scan_backend(torch.device("mps"))) == ("cpu", "chunked")
    monkeypatch.setenv("SSMLAB_SCAN", "reference")
    with use_backend("auto"):
        assert scan_backend(CPU) == "reference"
    for name, message in (("mamba_ssm", "needs a CUDA device"), ("quick", "no scan back end")):
        with use_backend(name), pytest.raises(backends.BackendError, match=message):
            scan_backend(CPU)


def test_the_library_is_light_and_works_with_nowhere_to_cache():
    script = """
import sys, torch, ssmlab.models
from ssmlab.ops.cpu.sums import add_up
assert add_up(torch.ones(3, 2)).tolist() == [3, 3]
assert not {"lightning", "hydra", "omegaconf", "wandb", "cv2", "torch._dynamo"} & set(sys.modules)
"""
    only_a_dead_end = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": f"{os.devnull}/cache",
    }
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | only_a_dead_end)


def test_kernels_keep_to_one_thread_where_torch_lends_none(monkeypatch, caplog):
    inputs = random_inputs(4, 50, 32, 4)
    want, matrices = results("cpu", inputs), inputs.u[:, :9]
    recorded = orthogonalise(matrices)
    monkeypatch.setattr(launch.ctypes, "CDLL", lambda path: SimpleNamespace())
    monkeypatch.setattr(launch, "parallel_for", functools.cache(launch.parallel_for.__wrapped__))
    monkeypatch.setattr(program, "parallel_for", launch.parallel_for)
    with threads(2):
        assert torch.equal(orthogonalise(matrices), recorded)
        assert all(torch.equal(got, want[name]) for name, got in results("cpu", inputs).items())
    assert caplog.text.count("will use one thread") == 1


def test_without_numba_a_cpu_uses_plain_torch(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    for cached in ("_choose", "unavailable_reason"):
        monkeypatch.setattr(backends, cached, getattr(backends, cached).__wrapped__)
    assert scan_backend(CPU) == "chunked"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kernels_run_in_forked_workers():
    inputs = random_inputs(4, 50, 32, 4)
    want = backends.run_backend("cpu", inputs, True, False, False)[0]
    loader = torch.utils.data.DataLoader(
        [0],
        num_workers=1,
        timeout=60,
        multiprocessing_context="fork",
        collate_fn=lambda _: backends.run_backend("cpu", inputs, True, False, False)[0],
    )
    assert torch.equal(next(iter(loader)), want)
