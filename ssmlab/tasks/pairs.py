"""The base class of the two registration stages."""

import torch
from torch import Tensor

from ssmlab.data.loading import Item
from ssmlab.inference.register import Registrar
from ssmlab.io.pair_inputs import PairInputs, plain_inputs
from ssmlab.store.provenance import note_training
from ssmlab.tasks.base import Task


class PairTask(Task):
    """A task on grey ``(B, 1, H, W)`` pairs. Without a data module, the network works at the images' own size."""

    def registrar(self, fixed: Tensor) -> Registrar:
        own = plain_inputs(max(fixed.shape[2:]))
        return Registrar(self.network, PairInputs.model_validate(self.inputs or own))

    def captions(self, fixed: Tensor) -> tuple[str, str]:
        """Name the moving and the fixed image with their modalities."""
        inputs = self.registrar(fixed).inputs
        return f"moving ({inputs.moving})", f"fixed ({inputs.fixed})"

    def training_step(self, batch: Item, batch_idx: int) -> Tensor:
        if not self.inputs and batch_idx == 0:
            note_training(self.network, inputs=plain_inputs(max(batch["fixed"].shape[2:])))
        return super().training_step(batch, batch_idx)

    def example_inputs(self) -> tuple[Tensor, ...]:
        return tuple(torch.zeros(2, 1, 1, 128, 128))
