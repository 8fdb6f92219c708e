"""The networks, as plain modules. Their default arguments give the papers' sizes."""

from ssmlab.models.cu_mamba import CUMamba

__all__ = ["CUMamba"]
