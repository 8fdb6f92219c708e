"""Run the built-in ``multimodal`` method's network on arrays. torch is imported only when a pair needs it."""

from functools import cache
from typing import Any

import numpy as np

from ssmlab.inference.model import open_model
from ssmlab.store.built_in import WEIGHTS_FOLDER

WEIGHTS = WEIGHTS_FOLDER / "multimodal.safetensors"


@cache
def _network() -> Any:
    return open_model(WEIGHTS, "layered_motion", device="cpu").network


def estimate_motion(moving: np.ndarray, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``(H, W, 2)`` field between two ``(H, W)`` images, and the ``(H, W)`` error expected of it.

    Both are means over the pair as it is and turned by half.
    """
    import torch

    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        motion = _network().estimate(
            *(torch.from_numpy(np.stack([x, x[::-1, ::-1]]))[:, None] for x in (moving, fixed))
        )
    (field, turned), (error, other) = motion.field.permute(0, 2, 3, 1).numpy(), motion.error[:, 0].numpy()
    return (field - turned[::-1, ::-1]) / 2, (error + other[::-1, ::-1]) / 2
