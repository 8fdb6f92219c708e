"""Record a step's kernels once and replay them, so that a GPU does not wait for Python to launch each one."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

Terms = dict[str, Tensor]
_PLAIN_STEPS = 2  # on batches of one shape before recording; they compile, check and tune the kernels


class CudaGraphs(Callback):
    """Runs an ssmlab task's ``loss_terms`` and their backward pass as one CUDA graph. The results are the same.

    A replay runs no Python. So the loss must depend only on the batch's tensors, the weights and the GPU's random
    numbers, and not on an attribute or a hook that changes as the training goes on. A loss that waits for the GPU or
    draws random numbers on the CPU is noticed, and runs as usual.

    It does nothing on other devices, under a gradient scaler, or when a step has several micro-batches, since those
    fill the GPU anyway. The graph gives its memory back for each validation.

    Attributes:
        replays: How many steps were replayed.
    """

    affects_training = False

    def __init__(self) -> None:
        self.replays = 0
        self._graph: _Graph | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
        if pl_module.device.type == "cuda" and trainer.accumulate_grad_batches == 1 and not scaled:
            self._task, self._plain = pl_module, pl_module.loss_terms
            self._shapes: object = None
            vars(pl_module)["loss_terms"] = self._loss_terms

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._graph = None

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop(pl_module)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stop(pl_module)

    def _stop(self, task: LightningModule) -> None:
        self._graph = None
        if vars(task).get("loss_terms") == self._loss_terms:
            vars(task)["loss_terms"] = self._plain

    def _loss_terms(self, batch: dict[str, Any]) -> Terms:
        if not self._task.training:
            return self._plain(batch)
        shapes = {key: (x.shape, x.dtype) for key, x in batch.items() if isinstance(x, Tensor)}
        if shapes != self._shapes:
            self._graph, self._shapes, self._plain_steps = None, shapes, 0
        if self._plain_steps < _PLAIN_STEPS:
            self._plain_steps += 1
            return self._plain(batch)
        if self._graph is None:
            try:
                self._graph = _Graph(self._task, self._plain, batch)
            except RuntimeError as error:
                reason = str(error).splitlines()[0]
                logging.getLogger(__name__).warning("This training runs without CUDA graphs: %s", reason)
        if self._graph is None:
            self._stop(self._task)
            return self._plain(batch)
        self.replays += 1
        return self._graph.replay(batch)


class _Graph:
    """One recorded step, with the tensors that it reads and writes."""

    def __init__(self, task: nn.Module, loss_terms: Callable[[Any], Terms], batch: dict[str, Any]) -> None:
        self.inputs = {key: x.clone() for key, x in batch.items() if isinstance(x, Tensor)}
        self.graph, step = torch.cuda.CUDAGraph(), _Step(task, loss_terms)
        weights = {name: weight for name, weight in step.named_parameters() if weight.requires_grad}
        # The weights' own autograd nodes may belong to the default stream, which a recording must not touch.
        aliases = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        random_state, mode = torch.get_rng_state(), torch.cuda.get_sync_debug_mode()
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):  # the loader's thread goes on pinning
            with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
                torch.cuda.set_sync_debug_mode("error")  # so torch raises before CUDA does, and the stream stays usable
            try:
                self.terms, gradients = torch.func.functional_call(step, aliases, (batch | self.inputs, aliases))
            except RuntimeError:
                torch.set_rng_state(random_state)
                raise
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if not torch.equal(random_state, torch.get_rng_state()):
            torch.set_rng_state(random_state)
            raise RuntimeError("the loss draws random numbers on the CPU")
        self.weights, self.gradients = [weights[name] for name in gradients], list(gradients.values())

    def replay(self, batch: dict[str, Any]) -> Terms:
        for key, tensor in self.inputs.items():
            tensor.copy_(batch[key])
        self.graph.replay()
        terms = {key: term.clone() for key, term in self.terms.items()}
        return terms | {"loss": _WithGradients.apply(terms["loss"], self.gradients, *self.weights)}


class _Step(nn.Module):
    """A task's loss terms, and the loss's gradient for each weight that it uses."""

    def __init__(self, task: nn.Module, loss_terms: Callable[[Any], Terms]) -> None:
        super().__init__()
        self.task, self.loss_terms = task, loss_terms

    def forward(self, batch: dict[str, Any], weights: Terms) -> tuple[Terms, Terms]:
        terms = self.loss_terms(batch)
        with torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(terms["loss"], list(weights.values()), allow_unused=True)
        used = {name: gradient.contiguous() for name, gradient in zip(weights, gradients) if gradient is not None}
        return {key: term.detach() for key, term in terms.items()}, used


class _WithGradients(torch.autograd.Function):
    """A loss whose gradients are known already. Its backward pass hands out copies, as a replay overwrites them."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Sequence[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, scale[0])
