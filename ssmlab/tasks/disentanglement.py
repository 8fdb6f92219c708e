"""MambaReg's first stage: AG-Net learns to split aligned pairs into what the modalities share and what they do not."""

from typing import Any, Unpack

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ssmlab.data.loading import Item
from ssmlab.io.images import to_pixels
from ssmlab.io.pair_inputs import stretch
from ssmlab.metrics.registration import disentanglement, interior, mse, ncc
from ssmlab.tasks.base import TaskSettings
from ssmlab.tasks.evaluation import Evaluation, Panels, as_floats
from ssmlab.tasks.pairs import PairTask
from ssmlab.viz.registration import split_panels


class Disentanglement(PairTask):
    """Trains AG-Net to split a pair into modality-dependent (MD) and modality-invariant (MI) images.

    It minimises MambaReg's Eq. 4. MI = 0 or MD = 0 also does that, so two terms that the paper lacks can be added.

    A batch has ``aligned`` and ``fixed`` images, one of each modality. More ``losses`` and ``scores`` compare the
    rebuilt images with these. ``Task`` has the other arguments.

    Args:
        agreement_weight: Weighs 1 - the correlation of the two MI images, which drives what differs into MD.
        md_weight: Weighs the MD images' mean square, which keeps what is shared in MI.
    """

    kind = "disentanglement"
    monitor = "val/loss"
    higher_is_better = False

    def __init__(
        self,
        network: nn.Module,
        *,
        agreement_weight: NonNegativeFloat = 0.0,
        md_weight: NonNegativeFloat = 0.0,
        **settings: Unpack[TaskSettings],
    ) -> None:
        super().__init__(network, **settings)
        self.agreement_weight, self.md_weight = agreement_weight, md_weight

    def _terms(self, x: Tensor, y: Tensor) -> tuple[dict[str, Tensor], Any, Tensor]:
        rebuilt_x, rebuilt_y, parts = self.network(x, y)
        terms = {"reconstruction": (1.0, (mse(rebuilt_x, x) + mse(rebuilt_y, y)).mean())}
        if self.agreement_weight:
            terms["disagreement"] = self.agreement_weight, 1 - ncc(interior(parts.mi_x), interior(parts.mi_y)).mean()
        if self.md_weight:
            terms["md_energy"] = self.md_weight, parts.md_x.float().square().mean() + parts.md_y.float().square().mean()
        rebuilt = torch.cat([rebuilt_x, rebuilt_y])
        return self.weighted(terms, rebuilt, torch.cat([x, y])), parts, rebuilt

    def loss_terms(self, batch: Item) -> dict[str, Tensor]:
        return self._terms(stretch(batch["aligned"]), stretch(batch["fixed"]))[0]

    def predict_step(self, batch: Item, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        """Return the parts ``md_x``, ``mi_x``, ``md_y`` and ``mi_y``, at the size that the network works at."""
        return self.network(*self.registrar(batch["fixed"]).prepare(batch["aligned"], batch["fixed"]))[2]._asdict()

    def evaluate(self, item: Item, testing: bool) -> Evaluation:
        x, y = self.registrar(item["fixed"]).prepare(item["aligned"], item["fixed"])
        terms, parts, rebuilt = self._terms(x, y)
        scores = as_floats(terms | disentanglement(x, y, parts)) | self.more_scores(rebuilt, torch.cat([x, y]))

        def draw() -> Panels:
            return dict(zip(self.captions(y), (to_pixels(x[0]), to_pixels(y[0])))) | split_panels(parts)

        return Evaluation(scores, scores["mi_correlation"], draw)
