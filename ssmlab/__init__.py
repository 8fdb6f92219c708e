"""Selective state-space (Mamba) vision models.

Everywhere in the package an image is float, RGB or grey, ``(B, C, H, W)``, in 0..1.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from torch import nn

__version__ = "0.1.0"


def load(model: str | PathLike[str], network: str | None = None) -> nn.Module:
    """Return a trained network, on the CPU and in eval mode.

    Args:
        model: A run folder, a ``model.safetensors`` or a run's ``.ckpt``.
        network: The dotted name of the class, for a network that is not one of ssmlab's own.
    """
    return import_module("ssmlab.store.model").read_model(model).build(network)
