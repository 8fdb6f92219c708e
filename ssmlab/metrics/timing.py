"""The time and memory that a network takes, as measured. ``cost`` has what can be counted."""

import time
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

_MOST_PASSES = 5
_ENOUGH_SECONDS = 0.1


class Measured(NamedTuple):
    """The time of one forward pass, and the most bytes that its tensors held at once."""

    seconds: float
    peak_bytes: int


@torch.no_grad()
def measure_inference(network: nn.Module, *inputs: Tensor) -> Measured:
    """Time a forward pass on the inputs' device, as the shortest of a few after a warm-up, and measure its memory.

    On one CPU thread the time is CPU time, which other jobs on the machine hardly change.
    """
    device, times = inputs[0].device, list[float]()
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter

    def work() -> None:
        network(*inputs)
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    with _TensorMemory(*inputs, *network.parameters(), *network.buffers()) as memory:
        work()  # this is the warm-up too: kernels are compiled and tuned on their first call
    while len(times) < _MOST_PASSES and sum(times) < _ENOUGH_SECONDS:
        start = clock()
        work()
        times.append(clock() - start)
    return Measured(min(times), memory.peak)


class _TensorMemory(TorchDispatchMode):
    """The most bytes that the operators' results hold at once. An operator's own workspace is not seen."""

    def __init__(self, *already_held: Tensor) -> None:
        super().__init__()
        self.known = weakref.WeakSet(tensor.untyped_storage() for tensor in already_held)
        self.held = self.peak = 0

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        results = operator(*arguments, **keywords or {})
        for result in results if isinstance(results, tuple | list) else [results]:
            if isinstance(result, Tensor) and (storage := result.untyped_storage()) not in self.known:
                self.known.add(storage)
                self._change(storage.nbytes())
                weakref.finalize(storage, self._change, -storage.nbytes())
        return results

    def _change(self, count: int) -> None:
        self.held += count
        self.peak = max(self.peak, self.held)
