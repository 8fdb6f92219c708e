"""AG-Net, the guidance network of MambaReg's first stage (Wen et al., 2024, section 3.4)."""

import torch
from torch import Tensor

from ssmlab.layers.sparse_coding import Disentangler, MambaKind, Parts


class AGNet(Disentangler):
    """Splits two aligned grey images into MD and MI, and rebuilds both from one code of the two MIs.

    The arguments are those of ``MambaReg``'s extractors.
    """

    def __init__(
        self,
        code_channels: int = 64,
        blocks: int = 4,
        mdfe_mamba: MambaKind = "bi",
        mife_mamba: MambaKind = "bi",
        state_size: int = 16,
    ) -> None:
        super().__init__(2, code_channels, blocks, mdfe_mamba, mife_mamba, state_size)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Parts]:
        """The two rebuilt images, and the parts."""
        parts = self.split(x, y)
        r_x, r_y = self.mife(torch.cat([parts.mi_x, parts.mi_y], 1)).split(1, 1)
        return parts.md_x + r_x, parts.md_y + r_y, parts
