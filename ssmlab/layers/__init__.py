"""Layers that the networks share."""

from ssmlab.layers.mamba import BiMamba, Mamba

__all__ = ["BiMamba", "Mamba"]
