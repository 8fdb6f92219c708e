"""Where the time goes on a CPU: each of our kernels' share of it, and that of torch's operators and Python.

    python -m experiments.benchmarks.shares

Each launch is timed from Python, which adds a few microseconds to the last column.
"""

import gc
import time
from collections import defaultdict
from functools import partial
from unittest import mock

import torch

from experiments.benchmarks import small_model, timing
from ssmlab.layers import Mamba
from ssmlab.models import CUMamba, MambaReg
from ssmlab.ops import keep_freed_memory
from ssmlab.ops.cpu import launch, program

_COLUMNS = {
    "Scans": ("scan_forward", "scan_backward"),
    "Products": ("product", "product_of_pairs", "make_pairs"),
    "Depthwise": ("depthwise_forward", "depthwise_backward"),
    "Chains in tiles": ("replay",),
    "Norms, windows, sums": ("norm_forward", "norm_backward", "move_windows", "add_shares"),
}


def shares(work: timing.Work) -> tuple[float, dict[str, float]]:
    """The seconds in all, and in each kernel."""
    spent: dict[int, float] = defaultdict(float)
    parallel_for = launch.parallel_for()

    @launch.ParallelFor
    def timed(begin: int, end: int, grain: int, kernel: int, job: int) -> int:
        start = time.perf_counter()
        status = parallel_for(begin, end, grain, kernel, job)
        spent[kernel] += time.perf_counter() - start
        return status

    with (
        mock.patch.object(launch, "parallel_for", lambda: timed),
        mock.patch.object(program, "parallel_for", lambda: timed),
    ):
        total = timing.seconds(work)
    used = [x for x in gc.get_objects() if type(x) is launch.Kernel and "_compiled" in vars(x)]
    by_name: dict[str, float] = defaultdict(float)
    for kernel in used:
        by_name[kernel.function.__name__] += spent[kernel.address]
    return total, by_name


def main() -> None:
    if timing.DEVICE.type != "cpu":
        return
    keep_freed_memory()
    large, layer, photo = CUMamba(), Mamba(32), torch.rand(1, 3, 512, 512)
    works = {
        "The small model, a training step": small_model.training_step(),
        "The residual U-Net, a training step": small_model.training_step("residual"),
        "The small model at 512 px, inference": timing.forward(partial(small_model.network(), photo)),
        "`Mamba(32)` at (2, 16384), with backward": timing.forward_and_backward(
            partial(layer, torch.randn(2, 16384, 32)), list(layer.parameters())
        ),
        "CU-Mamba at 256 px, inference": timing.forward(partial(large, photo[..., :256, :256])),
        "CU-Mamba at 128 px, with backward": timing.forward_and_backward(
            partial(large, photo[..., :128, :128]), list(large.parameters())
        ),
        "MambaReg at 128 px, inference": timing.forward(partial(MambaReg(), *torch.rand(2, 1, 1, 128, 128))),
    }
    print(f"\n### Shares of the time\n\n| Work | ms | {' | '.join(_COLUMNS)} | torch and Python |\n|:--{'|--:' * 7}|")
    for title, work in works.items():
        total, spent = min((shares(work) for _ in range(3)), key=lambda result: result[0])
        parts = [sum(spent.get(name, 0) for name in names) / total for names in _COLUMNS.values()]
        print(f"| {title} | {1e3 * total:.0f} |", *(f"{part:.0%} |" for part in (*parts, 1 - sum(parts))), flush=True)


if __name__ == "__main__":
    main()
