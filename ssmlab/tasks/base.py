"""The base class of the tasks, which pairs a network with its loss and its scores."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, ClassVar, NotRequired, TypedDict

import torch
from lightning.pytorch.utilities.parsing import collect_init_args
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DistributedSampler
from torchmetrics import Metric

from ssmlab.data.base import DataModule
from ssmlab.data.loading import Item, default_workers
from ssmlab.errors import UserError
from ssmlab.store.provenance import note_training, provenance_of, restore_provenance
from ssmlab.tasks.evaluation import Evaluation, ScoreTable, Testing, without_cudnn_tuning
from ssmlab.tasks.optimisation import TrainedModule
from ssmlab.training.schedule import Schedule

Comparison = Callable[..., Any]  # of a result with its target, or of the tensors that its ``inputs`` name


class Term(TypedDict):
    """An entry of ``losses``: a function of the result and the target, and its weight, which is 1 by default."""

    loss: Comparison
    weight: NotRequired[float]
    inputs: NotRequired[Sequence[str]]


class Score(TypedDict):
    """An entry of ``scores`` that takes other tensors than the result and the target."""

    score: Comparison
    inputs: Sequence[str]


class TaskSettings(TypedDict, total=False):
    """``Task``'s keyword arguments, for a subclass to pass on."""

    optimizer: Callable[..., Optimizer]
    lr: float | None
    schedule: Callable[..., LRScheduler] | None
    losses: Mapping[str, Term] | None
    scores: Mapping[str, Comparison | Score] | None
    testing: Testing | None


class Task(TrainedModule):
    """A LightningModule for any Trainer. A subclass gives ``loss_terms`` and ``evaluate``.

    Batches are dicts. Each image's scores are averaged and logged as ``val/<name>`` and ``test/<name>``, and the
    latest evaluation's scores stay in ``table``.

    Args:
        optimizer: Called with the parameter groups, and with ``lr`` if that is given.
        schedule: Called with the optimiser, and with ``total_steps`` if it takes that. It is stepped at each step.
        losses: More terms by name, each a ``loss(result, target)`` and its ``weight``.
        scores: More scores by name, each a torchmetrics ``Metric`` or a function of ``(result, target)``. Neither
            these nor the losses are trained or saved, so they may hold networks of their own. A loss, or
            a ``score`` in a dict, with ``inputs`` beside it is called with those of the task's ``tensors``.
    """

    kind: ClassVar[str]  # stored with the model
    data_kind: ClassVar[str | None] = None  # the kind of data that it takes, if that is not its own
    monitor: ClassVar[str]  # the validation mean that chooses the best checkpoint
    higher_is_better: ClassVar[bool]
    titles: ClassVar[Mapping[str, str]] = {}  # the scores that tables show, beside those that ssmlab knows
    tensors: ClassVar[tuple[str, ...]] = ()  # what the ``inputs`` of a loss or a score may name
    input_title: ClassVar[str] = "input"  # the row of the ``input_`` scores

    def __init__(
        self,
        network: nn.Module,
        *,
        optimizer: Callable[..., Optimizer] = torch.optim.AdamW,
        lr: float | None = None,
        schedule: Callable[..., LRScheduler] | None = Schedule,
        losses: Mapping[str, Term] | None = None,
        scores: Mapping[str, Comparison | Score] | None = None,
        testing: Testing | None = None,
    ) -> None:
        super().__init__(optimizer, lr, schedule)
        frame: Any = inspect.currentframe()
        given = {key: x for arguments in collect_init_args(frame, [], classes=(Task,)) for key, x in arguments.items()}
        self.save_hyperparameters({key: x for key, x in given.items() if isinstance(x, bool | int | float | str)})
        self.network, self.testing = network, testing or Testing()
        self.losses = dict(losses or {})
        self.scores: dict[str, Comparison] = {}
        self.score_inputs: dict[str, Sequence[str]] = {}
        for name, score in (scores or {}).items():
            if isinstance(score, Mapping):
                if score.keys() != {"score", "inputs"}:
                    raise ValueError(f"scores.{name} needs a `_target_`, or else a `score` and its `inputs`")
                self.score_inputs[name] = self._checked_inputs(score["inputs"], f"scores.{name}")
            self.scores[name] = score["score"] if isinstance(score, Mapping) else score
        for name, term in self.losses.items():
            if name == "loss" or not isinstance(term, Mapping) or term.keys() - {"weight", "inputs"} != {"loss"}:
                raise ValueError(
                    f"losses.{name} needs a name of its own, a `loss`, and at most a `weight` and `inputs`"
                )
            if "inputs" in term:
                self._checked_inputs(term["inputs"], f"losses.{name}")
            if not isinstance(term.get("weight", 1.0), int | float):
                raise ValueError(f"losses.{name}.weight is {term['weight']!r}. Give a number, with no quotes")
        self.inputs: dict[str, Any] = {}  # what the network expects, as the data that trained it says
        self.scoring: dict[str, Any] = {}  # how the data at hand is scored
        self.tables: dict[int, ScoreTable] = {}  # one for each loader
        self.validation_pictures = 1  # how many of the first images a validation draws
        self._evaluated: dict[int, int] = {}

    def _checked_inputs(self, names: Sequence[str], where: str) -> Sequence[str]:
        if not isinstance(names, list | tuple) or not names or any(name not in self.tensors for name in names):
            remedy = f"Give a list from {', '.join(self.tensors)}" if self.tensors else "This task has none: remove it"
            raise ValueError(f"{where}.inputs is {names!r}. {remedy}")
        return names

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        """Score one image.

        Args:
            item: A batch of one.
            testing: Whether this is the test, and not a validation.
        """
        raise NotImplementedError

    def start_evaluation(self, item: Item, testing: bool) -> Evaluation | Future[Evaluation]:
        """Call ``evaluate``. A task with slow scores may return a future, so that the device can go on meanwhile."""
        return self.evaluate(item, testing)

    def use_data(self, inputs: Mapping[str, Any], scoring: Mapping[str, Any]) -> None:
        """Take a data module's ``model_inputs()`` and ``scoring()``. ``setup`` does so under a Trainer."""
        self.inputs, self.scoring = dict(inputs), dict(scoring)

    def example_inputs(self) -> tuple[Tensor, ...]:
        """Return inputs on which to count the network's cost, or an empty tuple to leave the cost out."""
        return ()

    def scored_as(self) -> str:
        """Name the way of scoring. Reports compare two runs on one test set only if their names are equal."""
        return self.kind

    def protocol_summary(self) -> str:
        return ""

    def notes(self) -> list[str]:
        """Return the remarks to show beside the test scores."""
        return []

    def weighted(
        self, terms: Mapping[str, tuple[float, Tensor]], result: Tensor, target: Tensor, **tensors: Tensor
    ) -> dict[str, Tensor]:
        """Sum the task's own terms and the user's ``losses``.

        Args:
            terms: Each of the task's terms by name, as its weight and its value.
            result, target: What the user's ``losses`` compare.
            tensors: What their ``inputs`` may name.

        Returns:
            The weighted sum as ``loss``, and each term's unweighted value.
        """
        if taken := terms.keys() & self.losses.keys():
            raise ValueError(f"The task has its own term {taken.pop()!r}. Give the one in `losses` another name.")
        every = dict(terms)
        for name, term in self.losses.items():
            if absent := [key for key in term.get("inputs", ()) if key not in tensors]:
                raise UserError(
                    f"The loss {name} takes {absent[0]}, which this data does not give in training. Remove one."
                )
            given = [tensors[key] for key in term.get("inputs", ())] or [result, target]
            every[name] = term.get("weight", 1.0), term["loss"](*(x.float() for x in given)).mean()
        if not every:
            raise ValueError("The loss has no term. Give one a weight above 0.")
        total = torch.stack([weight * value for weight, value in every.values()]).sum()
        return {"loss": total} | {name: value for name, (_, value) in every.items()}

    def more_scores(self, result: Tensor, target: Tensor, prefix: str = "", **tensors: Tensor) -> dict[str, float]:
        """Compute the user's ``scores`` of one image. One that returns a dict gives ``<name>_<key>`` for each key.

        A score is left out where its ``inputs`` are not among the ``tensors``, as labels are not in a validation.
        """
        found: dict[str, float] = {}
        for name, score in self.scores.items():
            if not tensors.keys() >= set(keys := self.score_inputs.get(name, ())):
                continue
            value = score(*(x.float() for x in [tensors[key] for key in keys] or [result, target]))
            if isinstance(score, Metric):
                score.reset()
            parts = {f"{name}_{k}": x for k, x in value.items()} if isinstance(value, Mapping) else {name: value}
            found |= {prefix + key: float(torch.as_tensor(x).float().mean()) for key, x in parts.items()}
        return found

    def frozen_modules(self) -> list[nn.Module]:
        """Return the modules that go to the task's device, but stay out of its checkpoints, optimiser and DDP."""
        held = [*(term["loss"] for term in self.losses.values()), *self.scores.values()]
        return [module for module in held if isinstance(module, nn.Module)]

    @property
    def table(self) -> ScoreTable:
        return self.tables.get(0, ScoreTable())

    def forward(self, *inputs: Tensor) -> Any:
        return self.network(*inputs)

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, DataModule):
            self.use_data(self.inputs if self.inputs and stage != "fit" else data.model_inputs(), data.scoring())
        for module in self.frozen_modules():
            module.requires_grad_(False).eval().to(self.trainer.strategy.root_device)

    def on_fit_start(self) -> None:
        """Leave on the network what ``ssmlab.save`` stores of its training."""
        data, kind = getattr(self.trainer, "datamodule", None), type(self)
        own = {"_target_": f"ssmlab.tasks.{kind.__name__}"} if kind.__module__.startswith("ssmlab.") else {}
        facts: dict[str, Any] = {"task": self.kind, "task_settings": own | dict(self.hparams)}
        facts |= {"inputs": self.inputs} if self.inputs else {}
        if isinstance(data, DataModule):
            note_training(self.network, data.seen(), data=type(data).__name__, **facts)
        else:
            note_training(self.network, unknown_data=True, data="", **facts)

    def on_train_end(self) -> None:
        note_training(self.network, step=self.global_step)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["inputs"] = self.inputs
        if "card" not in checkpoint:  # a run's card says all of it
            checkpoint["provenance"] = provenance_of(self.network)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.inputs = checkpoint.get("inputs") or self.inputs
        if known := checkpoint.get("provenance") or checkpoint.get("card"):
            restore_provenance(self.network, known | {"step": checkpoint.get("global_step", 0)})

    def on_validation_epoch_start(self) -> None:
        self.tables, self._evaluated = {}, {}

    def validation_step(self, batch: Item, batch_idx: int, dataloader_idx: int = 0) -> None:
        table = self.tables.setdefault(dataloader_idx, self._new_table(dataloader_idx))
        for number in range(len(next(value for value in batch.values() if isinstance(value, Tensor)))):
            item: Item = {key: x[number : number + 1] for key, x in batch.items() if isinstance(x, Tensor | list)}
            index = int(item["index"]) if "index" in item else self._next_index(dataloader_idx)
            with without_cudnn_tuning():
                evaluation = self.start_evaluation(item, self.trainer.testing)
            table.add(index, str(item.get("name", [index])[0]), evaluation)
            table.wait(default_workers(self.trainer.num_devices))

    def _new_table(self, number: int) -> ScoreTable:
        return ScoreTable(self.testing.pictures if self.trainer.testing else self.validation_pictures)

    def _next_index(self, number: int) -> int:
        """Number an image whose loader does not. A distributed sampler deals images out in turn, and wraps."""
        self._evaluated[number] = self._evaluated.get(number, -1) + 1
        place = self._evaluated[number] * self.trainer.world_size + self.global_rank
        loaders = self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
        sampler: Any = getattr(loaders[number] if isinstance(loaders, list | tuple) else loaders, "sampler", None)
        return place % len(sampler.dataset) if isinstance(sampler, DistributedSampler) else place  # type: ignore[arg-type]

    def on_validation_epoch_end(self) -> None:
        for number, table in sorted(self.tables.items()):
            table.wait()
            table.gather()
            suffix = f"/dataloader_idx_{number}" if len(self.tables) > 1 else ""
            for key, mean in table.means("test" if self.trainer.testing else "val").items():
                self.log(
                    key + suffix,
                    mean,
                    prog_bar=key == self.monitor,
                    sync_dist=True,
                    reduce_fx="max",
                    add_dataloader_idx=False,
                )

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end
