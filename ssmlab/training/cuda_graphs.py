"""Record a step's kernels once and replay them, so that a GPU does not wait for Python to launch each one."""

import logging
import pickle
import random
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

Terms = dict[str, Tensor]
Shapes = tuple[tuple[str, torch.Size, torch.dtype], ...]
PLAIN_STEPS = 2  # after each new shape of batch; they compile, check and tune the kernels
_MOST_SHAPES = 16  # with more, recording would cost more than it saves


class CudaGraphs(Callback):
    """Runs an ssmlab task's ``loss_terms`` and their backward pass as CUDA graphs. The results are the same.

    A replay runs no Python. So the loss must depend only on the batch's tensors, the weights and the GPU's random
    numbers, and not on an attribute or a hook that changes as the training goes on. A training step must call
    ``loss_terms`` once, and only ``loss`` has a gradient. The training goes on as usual, with a warning, if the loss
    waits for the GPU or draws from a global generator on the CPU, or if the weights move to other memory.

    Each shape of batch has its graphs. They share their memory, and give it back for each validation. Under DDP the
    gradients are exchanged after the replay. It does nothing on other devices.

    Attributes:
        replays: How many batches were replayed.
    """

    affects_training = False

    def __init__(self) -> None:
        self.replays = 0
        self._graphs: dict[Shapes, _Graph] = {}

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.device.type == "cuda":
            self._task, self._plain = pl_module, pl_module.loss_terms
            self._seen: set[Shapes] = set()
            vars(pl_module)["loss_terms"] = self._loss_terms

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._graphs.clear()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop(pl_module)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop(pl_module)

    def _stop(self, task: LightningModule) -> None:
        self._graphs.clear()
        if vars(task).get("loss_terms") == self._loss_terms:
            vars(task)["loss_terms"] = self._plain

    def _loss_terms(self, batch: dict[str, Any]) -> Terms:
        if not self._task.training:
            return self._plain(batch)
        shapes = tuple((key, x.shape, x.dtype) for key, x in batch.items() if isinstance(x, Tensor))
        if shapes not in self._seen:
            self._graphs.clear()  # a plain step cannot use their memory
            self._seen.add(shapes)
            self._recorded_from = self._task.global_step + PLAIN_STEPS
        if self._task.global_step >= self._recorded_from and shapes not in self._graphs:
            self._record(shapes, batch)
        if shapes in self._graphs and self._graphs[shapes].is_stale():
            self._give_up("its weights do not stay in place")
        if shapes not in self._graphs:
            return self._watched(batch)
        self.replays += 1
        return self._graphs[shapes].replay(batch)

    def _watched(self, batch: dict[str, Any]) -> Terms:
        """Run the loss as usual. Only the last step before a recording is judged, as the first also compiles."""
        before, terms = _random_states(), self._plain(batch)
        if self._task.global_step + 1 == self._recorded_from and _random_states() != before:
            self._give_up("its loss draws random numbers on the CPU")
        return terms

    def _record(self, shapes: Shapes, batch: dict[str, Any]) -> None:
        pool = next((recorded.forward.pool() for recorded in self._graphs.values()), None)
        try:
            if len(self._seen) > _MOST_SHAPES:
                raise RuntimeError("its batches have too many shapes")
            self._graphs[shapes] = _Graph(self._task, self._plain, batch, pool)
        except RuntimeError as error:
            self._give_up(str(error).partition("\n")[0])

    def _give_up(self, reason: str) -> None:
        logging.getLogger(__name__).warning("This training uses no CUDA graphs: %s", reason)
        self._stop(self._task)


def _random_states() -> tuple[Any, ...]:
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), pickle.dumps(np.random.get_state())


class _Graph:
    """One recorded step, with the tensors that it reads and writes.

    ``torch.cuda.make_graphed_callables`` would run extra steps, and hands out gradients that its next replay changes.
    """

    def __init__(self, task: nn.Module, loss_terms: Callable[[Any], Terms], batch: dict[str, Any], pool: Any) -> None:
        self.inputs = {key: x.clone() for key, x in batch.items() if isinstance(x, Tensor)}
        self.forward, self.backward, step = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), _Step(task, loss_terms)
        # The weights' own autograd nodes may belong to the default stream, which a recording must not touch.
        aliases = {weight: nn.Parameter(weight.detach()) for weight in step.parameters() if weight.requires_grad}
        places: Terms = {  # each module once: torch would leave the aliases in one that has two names
            name: aliases[weight]
            for prefix, module in step.named_modules()
            for name, weight in module.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if weight.requires_grad
        }
        with _recording(self.forward, pool):
            terms = torch.func.functional_call(step, places, batch | self.inputs, tie_weights=False)
        self.terms, self.seed = {key: term.detach() for key, term in terms.items()}, torch.empty_like(terms["loss"])
        with _recording(self.backward, self.forward.pool()), torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(terms["loss"], list(aliases.values()), self.seed, allow_unused=True)
            self.gradients = [gradient.contiguous() for gradient in gradients if gradient is not None]
        self.weights = [weight for weight, gradient in zip(aliases, gradients) if gradient is not None]
        self.addresses = [weight.data_ptr() for weight in self.weights]

    def is_stale(self) -> bool:
        """Whether a weight has left the memory that a replay reads, as it does when an optimiser sets its ``data``."""
        return [weight.data_ptr() for weight in self.weights] != self.addresses

    def replay(self, batch: dict[str, Any]) -> Terms:
        for key, tensor in self.inputs.items():
            tensor.copy_(batch[key])
        self.forward.replay()
        return {key: term.clone() for key, term in self.terms.items()} | {"loss": _Loss.apply(self, *self.weights)}


@contextmanager
def _recording(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Record the block's kernels, or raise ``RuntimeError`` if it waits for the GPU."""
    mode = torch.cuda.get_sync_debug_mode()
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
            torch.cuda.set_sync_debug_mode("error")  # so torch raises before CUDA does, and the stream stays usable
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


class _Step(nn.Module):
    """A task with ``loss_terms`` as its forward pass."""

    def __init__(self, task: nn.Module, loss_terms: Callable[[Any], Terms]) -> None:
        super().__init__()
        self.task, self.forward = task, loss_terms


class _Loss(torch.autograd.Function):
    """Joins a replayed loss to the weights. The gradients are copied, as the next replay overwrites them."""

    @staticmethod
    def forward(ctx: Any, graph: _Graph, *weights: Tensor) -> Tensor:
        ctx.graph = weakref.proxy(graph)  # a loss that someone keeps must not hold the graph's memory
        return graph.terms["loss"].clone()

    @staticmethod
    def backward(ctx: Any, *seed: Tensor) -> tuple[Tensor | None, ...]:
        ctx.graph.seed.copy_(seed[0])
        ctx.graph.backward.replay()
        return None, *torch._foreach_mul(ctx.graph.gradients, 1)
