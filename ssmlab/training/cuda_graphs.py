"""Record a step's kernels once and replay them, so that a GPU does not wait for Python to launch each one."""

import logging
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

Terms = dict[str, Tensor]
Shapes = tuple[tuple[str, torch.Size, torch.dtype], ...]
_PLAIN_STEPS = 2  # after each new shape of batch; they compile, check and tune the kernels
_MOST_SHAPES = 16  # with more, recording would cost more than it saves


class CudaGraphs(Callback):
    """Runs an ssmlab task's ``loss_terms`` and their backward pass as CUDA graphs. The results are the same.

    A replay runs no Python. So the loss must depend only on the batch's tensors, the weights and the GPU's random
    numbers, and not on an attribute or a hook that changes as the training goes on. A loss that waits for the GPU or
    draws random numbers on the CPU is noticed, and runs as usual.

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
            self._recorded_from = self._task.global_step + _PLAIN_STEPS
        if self._task.global_step >= self._recorded_from and shapes not in self._graphs:
            self._record(shapes, batch)
        if shapes not in self._graphs:
            return self._plain(batch)
        self.replays += 1
        return self._graphs[shapes].replay(batch)

    def _record(self, shapes: Shapes, batch: dict[str, Any]) -> None:
        pool = next((recorded.forward.pool() for recorded in self._graphs.values()), None)
        try:
            if len(self._seen) > _MOST_SHAPES:
                raise RuntimeError("its batches have too many shapes")
            self._graphs[shapes] = _Graph(self._task, self._plain, batch, pool)
        except RuntimeError as error:
            logging.getLogger(__name__).warning("This training uses no CUDA graphs: %s", str(error).splitlines()[0])
            self._stop(self._task)


class _Graph:
    """One recorded step, with the tensors that it reads and writes.

    ``torch.cuda.make_graphed_callables`` would run extra steps, and hands out gradients that its next replay changes.
    """

    def __init__(self, task: nn.Module, loss_terms: Callable[[Any], Terms], batch: dict[str, Any], pool: Any) -> None:
        self.inputs = {key: x.clone() for key, x in batch.items() if isinstance(x, Tensor)}
        self.forward, self.backward, step = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), _Step(task, loss_terms)
        weights = {name: weight for name, weight in step.named_parameters() if weight.requires_grad}
        # The weights' own autograd nodes may belong to the default stream, which a recording must not touch.
        aliases: Terms = {name: nn.Parameter(weight.detach()) for name, weight in weights.items()}
        with _recording(self.forward, pool):
            terms = torch.func.functional_call(step, aliases, batch | self.inputs)
        self.terms, self.seed = {key: term.detach() for key, term in terms.items()}, torch.empty_like(terms["loss"])
        with _recording(self.backward, self.forward.pool()), torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(terms["loss"], list(aliases.values()), self.seed, allow_unused=True)
            self.gradients = [gradient.contiguous() for gradient in gradients if gradient is not None]
        self.weights = [weight for weight, gradient in zip(weights.values(), gradients) if gradient is not None]

    def replay(self, batch: dict[str, Any]) -> Terms:
        for key, tensor in self.inputs.items():
            tensor.copy_(batch[key])
        self.forward.replay()
        return {key: term.clone() for key, term in self.terms.items()} | {"loss": _Loss.apply(self, *self.weights)}


@contextmanager
def _recording(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Record the block's kernels, or raise ``RuntimeError`` if a replay could not do what the block does."""
    mode = torch.cuda.get_sync_debug_mode()
    with torch.random.fork_rng(devices=[]), torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        random_state = torch.get_rng_state()
        with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
            torch.cuda.set_sync_debug_mode("error")  # so torch raises before CUDA does, and the stream stays usable
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        if not torch.equal(random_state, torch.get_rng_state()):
            raise RuntimeError("its loss draws random numbers on the CPU")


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
