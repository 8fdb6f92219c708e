"""The scan and the Mamba layer beside each installed peer. Needs only torch, einops, and numba or triton.

python -m experiments.benchmarks.kernels
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from experiments.benchmarks import timing
from experiments.benchmarks.timing import DEVICE, compare, forward, forward_and_backward, require_close
from ssmlab.layers import Mamba
from ssmlab.ops import ScanInputs, keep_freed_memory, selective_scan, use_backend
from ssmlab.ops.scan.backends import scan_error, unavailable_reason

STATE = 16
OURS = "triton" if DEVICE.type == "cuda" else "cpu"
_SHAPES = {
    "cpu": [(2, 16384, 64), (4096, 32, 32)],
    "cuda": [(32, 16384, 64), (32768, 32, 32), (1, 2**19, 64), (16, 2048, 1536), (32, 256, 512)],
}


def scan_inputs(batch: int, length: int, width: int) -> ScanInputs:
    torch.manual_seed(0)
    u, delta = torch.randn(batch, length, width), torch.rand(batch, length, width) / 10
    B, C = (torch.randn(batch, length, 1, STATE) for _ in range(2))
    A = -torch.arange(1.0, STATE + 1).repeat(width, 1)
    return ScanInputs(u, delta, A, B, C, torch.ones(width)).map(lambda x: x.to(DEVICE).requires_grad_())


def leaves_of(inputs: ScanInputs) -> list[Tensor]:
    return [tensor for tensor in inputs if tensor is not None]


def scan(inputs: ScanInputs) -> Tensor:
    return selective_scan(inputs, softplus=False)


def _mambapy_block(d_model: int) -> Any:
    peer = import_module("mambapy.mamba")
    return peer.MambaBlock(peer.MambaConfig(d_model=d_model, n_layers=1)).to(DEVICE)


def _race(title: str, entries: dict[str, tuple[Callable[[], Tensor], list[Tensor]]]) -> None:
    ours = forward(entries["ssmlab"][0])()
    for name, (function, _) in entries.items():
        require_close(f"{title}, {name}", forward(function)(), ours)
    compare(f"{title} forward", {name: forward(function) for name, (function, _) in entries.items()}, 3)
    compare(f"{title} + backward", {name: forward_and_backward(*entry) for name, entry in entries.items()}, 3)


def scans() -> None:
    """Each gets the inputs in the memory layout that it likes best."""
    timing.heading(f"The scan at (b, L, d), N = {STATE}")
    for shape in _SHAPES[DEVICE.type]:
        inputs = scan_inputs(*shape)
        u, delta, A, B, C, D = leaves = leaves_of(inputs)
        entries: dict[str, tuple[Callable[[], Tensor], list[Tensor]]] = {"ssmlab": (partial(scan, inputs), leaves)}
        if find_spec("mambapy"):
            arguments = [x.detach().requires_grad_() for x in (u, delta, A, B[:, :, 0], C[:, :, 0], D)]
            entries["mambapy"] = partial(_mambapy_block(shape[2] // 2).selective_scan, *arguments), arguments
        if unavailable_reason("mamba_ssm", DEVICE) is None:
            theirs = import_module("mamba_ssm.ops.selective_scan_interface").selective_scan_fn
            arguments = [(x.movedim(1, -1) if x.ndim > 2 else x).detach().contiguous().requires_grad_() for x in leaves]
            entries["mamba-ssm"] = partial(lambda function, values: function(*values).mT, theirs, arguments), arguments
        _race(str(shape), entries)


def layers() -> None:
    timing.heading("`Mamba(32)` at (b, L, 32)")
    for length in (16384, 512):
        x, ours = torch.randn(2, length, 32, device=DEVICE, requires_grad=True), Mamba(32).to(DEVICE)
        layers: dict[str, nn.Module] = {"ssmlab": ours}
        if find_spec("mambapy"):
            layers["mambapy"] = _mambapy_block(32)
        if find_spec("transformers") and length <= 512:  # its loop takes minutes on the long one
            peer = import_module("transformers.models.mamba.modeling_mamba")
            layers["transformers"] = peer.MambaMixer(peer.MambaConfig(hidden_size=32), 0).to(DEVICE)
        if unavailable_reason("mamba_ssm", DEVICE) is None:
            layers["mamba-ssm"] = import_module("mamba_ssm").Mamba(32).to(DEVICE)
        for layer in layers.values():
            layer.load_state_dict(ours.state_dict())
        _race(f"(2, {length})", {name: (partial(layer, x), [x, *layer.parameters()]) for name, layer in layers.items()})


def scaling() -> None:
    print("\n### Scaling, at batch 1 and d = 64\n")
    short, long = scan_inputs(1, 16384, 64), scan_inputs(1, 163840, 64)
    for title, wrap in (("forward", lambda f, _: forward(f)), ("forward + backward", forward_and_backward)):
        works = {
            "short": wrap(partial(scan, short), leaves_of(short)),
            "long": wrap(partial(scan, long), leaves_of(long)),
        }
        threads = torch.get_num_threads()
        if DEVICE.type == "cpu":
            works["alone"] = partial(_on_one_thread, works["short"], threads)
        times = timing.best_times(works, 20)
        gain = (
            f"; {threads} threads are {times['alone'] / times['short']:.2f} times as fast as one"
            if "alone" in times
            else ""
        )
        print(f"- {title}: L = 163840 takes {times['long'] / times['short']:.1f} times as long as 16384{gain}")
    huge = scan_inputs(1, 2**20, 64)
    held = sum(x.nbytes for x in leaves_of(huge)) + huge.u.nbytes
    peak = held + timing.peak_bytes(forward_and_backward(partial(scan, huge), leaves_of(huge)))
    print(f"- L = 2^20, forward + backward: {peak / 1e9:.2f} GB at the peak, inputs included")


def _on_one_thread(work: timing.Work, threads: int) -> None:
    torch.set_num_threads(1)
    work()
    torch.set_num_threads(threads)


def main() -> None:
    keep_freed_memory()
    error = scan_error(OURS, DEVICE)
    if not error < 1e-4:
        raise SystemExit(f"The {OURS} back end is {error:.1e} from the reference, so nothing was timed.")
    print(f"{timing.describe_machine()}. The {OURS} back end is {error:.1e} from the float64 reference.")
    with use_backend(OURS):
        scans()
        layers()
        scaling()


if __name__ == "__main__":
    main()
