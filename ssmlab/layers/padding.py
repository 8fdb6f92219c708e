"""Bring maps of any size to one that strided layers divide."""

import torch
import torch.nn.functional as F
from torch import Tensor


def padding_for(length: int, multiple: int) -> int:
    """``-length % multiple``, written so that an exporter can see that the padded length divides."""
    return (length + multiple - 1) // multiple * multiple - length


def pad_to(x: Tensor, multiple: int) -> Tensor:
    """``(B, C, H, W)`` with its right and bottom edges repeated, in channel-last memory."""
    padded = F.pad(x, (0, padding_for(x.shape[3], multiple), 0, padding_for(x.shape[2], multiple)), mode="replicate")
    return padded.contiguous(memory_format=torch.channels_last)
