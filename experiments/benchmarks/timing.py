"""Time contenders in turn, so that a change in the machine's speed falls on all of them, and measure their memory."""

import itertools
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ssmlab.runtime.environment import describe_device

Work = Callable[[], Any]
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def describe_machine() -> str:
    return f"{describe_device(DEVICE)}; torch {torch.__version__}"


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def best_times(contenders: Mapping[Any, Work], rounds: int = 4, turn: float = 0.1) -> dict[Any, float]:
    """Each one's shortest time. In every round a quick contender runs again and again for ``turn`` seconds."""
    best = dict.fromkeys(contenders, math.inf)
    for _, (name, work) in itertools.product(range(rounds), contenders.items()):
        spent = 0.0
        while spent < turn:
            spent += (taken := seconds(work))
            best[name] = min(best[name], taken)
    return best


def peak_bytes(work: Work) -> int:
    """The most tensor memory that the work holds at once, beyond its inputs. Our kernels allocate nothing else."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler prints a line as it starts and as it stops
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    results: Any = profile.kineto_results
    changes = sorted((event.start_ns(), event.nbytes()) for event in results.events() if event.name() == "[memory]")
    return max(itertools.accumulate(change for _, change in changes), default=0)


def disturbed(network: nn.Module) -> nn.Module:
    """With noise in its weights, as a new network is often the identity."""
    for parameter in network.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    return network


def forward(function: Callable[[], Tensor]) -> Work:
    return torch.no_grad()(function)


def forward_and_backward(function: Callable[[], Tensor], leaves: Sequence[Tensor]) -> Work:
    seed = torch.ones_like(forward(function)())
    return lambda: torch.autograd.grad(function(), leaves, seed, allow_unused=True)


def require_close(name: str, got: Tensor, want: Tensor, tolerance: float = 2e-3) -> None:
    error = float((got.detach() - want.detach()).abs().max() / want.detach().abs().max())
    if not error < tolerance:
        raise SystemExit(f"{name} differs from its peer or reference by {error:.1e}, so nothing was timed.")


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Work | Contender | Time (ms) | Times ours | Peak (MB) |\n|:--|:--|--:|--:|--:|")


def compare(title: str, contenders: Mapping[str, Work], rounds: int = 4, turn: float = 0.1) -> dict[str, float]:
    """Print a row for each contender. Ours comes first."""
    times = best_times(contenders, rounds, turn)
    for name, work in contenders.items():
        ratio = times[name] / next(iter(times.values()))
        print(
            f"| {title} | {name} | {1e3 * times[name]:.2f} | {ratio:.2f} | {peak_bytes(work) / 1e6:.0f} |", flush=True
        )
    return times
