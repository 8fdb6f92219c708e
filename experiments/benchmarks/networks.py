"""Both papers' networks at full size, beside Restormer and beside the floor.

    python -m experiments.benchmarks.networks

The floor is the time that the arithmetic alone would take, at the best rates that this machine shows: that of its
quickest matrix product or convolution, and that of our scan with no step-size projection or gate.

Restormer comes from ``pip install --no-deps spandrel-extra-arches``, if that is there.
"""

import copy
import runpy
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from experiments.benchmarks import kernels, timing
from experiments.benchmarks.timing import DEVICE, compare, forward, forward_and_backward
from ssmlab.layers import BiMamba, Mamba
from ssmlab.metrics.cost import count_parameters, multiply_accumulates
from ssmlab.models import CUMamba, MambaReg
from ssmlab.ops import keep_freed_memory, scan_backend, use_backend


def restormer() -> nn.Module | None:
    """Only its one file is loaded, as the package's imports need torchvision."""
    package = find_spec("spandrel_extra_arches")
    if package is None or package.origin is None:
        return None
    source = next(Path(package.origin).parent.rglob("restormer_arch.py"))
    helper = SimpleNamespace(store_hyperparameters=lambda: lambda kind: kind)
    with mock.patch.dict(sys.modules, {"spandrel.util": helper}):
        return runpy.run_path(str(source))["Restormer"]().to(DEVICE).eval()


def state_updates(network: nn.Module, *inputs: Tensor) -> int:
    counts = []

    def count(layer: Any, arguments: tuple[Tensor], _output: Tensor) -> None:
        directions = 2 if isinstance(layer, BiMamba) else 1
        counts.append(directions * arguments[0].shape[:2].numel() * layer.d_inner * layer.d_state)

    hooks = [layer.register_forward_hook(count) for layer in network.modules() if isinstance(layer, Mamba)]
    forward(partial(network, *inputs))()
    for hook in hooks:
        hook.remove()
    return sum(counts)


def check(network: nn.Module, *inputs: Tensor) -> None:
    """The fast paths against the plain ones, with weights that are not the identity's."""
    network = timing.disturbed(copy.deepcopy(network))
    small = [image[..., :32, :32] for image in inputs]
    fast = forward(partial(network, *small))()
    with use_backend("chunked"):
        timing.require_close(type(network).__name__, fast, forward(partial(network, *small))(), 1e-2)


def best_matrix_rate(dtype: torch.dtype) -> float:
    """Print the multiply-accumulates a second of each way to multiply, and return the highest."""
    side = 1024 if DEVICE.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=DEVICE, dtype=dtype)
    ways: dict[str, tuple[timing.Work, int]] = {"torch.mm": (partial(torch.mm, matrix, matrix), side**3)}
    if DEVICE.type == "cpu":  # on a GPU a convolution may round to TF32, which the networks' products do not
        maps, filters = (
            torch.randn(shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
            for shape in ((max(2, torch.get_num_threads()), 128, 64, 64), (128, 128, 3, 3))
        )
        ways["conv2d"] = partial(F.conv2d, maps, filters, padding=1), maps.numel() * filters[0].numel()
        multiply, floats = import_module("ssmlab.ops.cpu.product").multiply, matrix.float()
        ways["ssmlab"] = partial(multiply, floats, floats, bfloat16=dtype == torch.bfloat16), side**3
    times = timing.best_times({name: work for name, (work, _) in ways.items()})
    rates = {name: count / times[name] for name, (_, count) in ways.items()}
    print(f"- G multiply-accumulates a second in {dtype}:", ", ".join(f"{k} {x / 1e9:.0f}" for k, x in rates.items()))
    return max(rates.values())


def best_update_rate() -> float:
    scans = [kernels.scan_inputs(*shape) for shape in ((2, 4096, 64), (512, 32, 32), (8, 16384, 64))]
    times = timing.best_times({i: forward(partial(kernels.scan, scan)) for i, scan in enumerate(scans)})
    rate = max(scan.u.numel() * kernels.STATE / times[i] for i, scan in enumerate(scans))
    print(f"- G state updates a second: {rate / 1e9:.1f}")
    return rate


def measure(
    network: nn.Module,
    inputs: list[Tensor],
    peer: nn.Module | None,
    matrix_rates: dict[torch.dtype, float],
    update_rate: float,
) -> str:
    name, size = type(network).__name__, inputs[0].shape[-1]
    operations, scan_flops = multiply_accumulates(network, *inputs)
    network, inputs = network.to(DEVICE), [image.to(DEVICE) for image in inputs]
    check(network, *inputs)
    entrants = {"ssmlab": (network, inputs)}
    for layout in () if peer is None else (torch.contiguous_format, torch.channels_last):
        laid_out = copy.deepcopy(peer).to(memory_format=layout)  # type: ignore[union-attr, call-overload]
        entrants[f"Restormer, {layout}"] = laid_out, [inputs[0].contiguous(memory_format=layout)]
    contenders = {key: forward(partial(module, *images)) for key, (module, images) in entrants.items()}
    if torch.bfloat16 in matrix_rates:
        contenders["ssmlab, bfloat16"] = torch.autocast(DEVICE.type, torch.bfloat16)(contenders["ssmlab"])
    times = compare(f"{name} at {size} px, inference", contenders, 3, 0.5 if peer is None else 2)
    steps = {
        key: forward_and_backward(partial(module, *(x[..., :128, :128] for x in images)), list(module.parameters()))
        for key, (module, images) in entrants.items()
    }
    compare(f"{name} at 128 px, forward + backward", steps, 3, 2 if peer else 0.1)

    scanning = state_updates(network, *inputs) / update_rate
    over_floor = [
        f"{times[key] / (operations / rate + scanning):.2f} times the floor in {dtype}"
        for key, (dtype, rate) in zip(("ssmlab", "ssmlab, bfloat16"), matrix_rates.items())
    ]
    return (
        f"- {name}: {count_parameters(network) / 1e6:.2f} M parameters; {operations / 1e9:.1f} G multiply-accumulates "
        f"outside the scans, whose own count is {scan_flops / 1e9:.1f} G. Inference takes {' and '.join(over_floor)}."
    )


def main() -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    print("\n### The machine's best rates\n")
    rounds = DEVICE.type == "cuda" or torch.backends.cpu.get_cpu_capability() == "AVX512"  # AVX2 only emulates bfloat16
    dtypes = [torch.float32, torch.bfloat16] if rounds else [torch.float32]
    rates = {dtype: best_matrix_rate(dtype) for dtype in dtypes}, best_update_rate()
    timing.heading(f"The networks at batch 1, on the {scan_backend(DEVICE)} back end")
    lines = [
        measure(CUMamba(), [torch.rand(1, 3, 256, 256)], restormer(), *rates),
        measure(MambaReg(), list(torch.rand(2, 1, 1, 128, 128)), None, *rates),
    ]
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
