"""Follow a time-lapse from frame to frame, which gives a field between distant frames without any label."""

import cv2
import torch
from torch import Tensor

from ssmlab.io.pair_inputs import resize, stretch
from ssmlab.ops.warp import resize_field

_SIDE = 256  # a seedling's leaf must be larger than a patch
_PATCH = 6
_SMOOTHNESS = 5  # a quarter of OpenCV's own, as neighbouring leaves move apart


def optical_flow(moving: Tensor, fixed: Tensor, side: int) -> Tensor:
    """Return the ``(1, 2, side, side)`` field between two ``(1, H, W)`` frames of one modality that differ little.

    The method is OpenCV's dense inverse search (Kroeger et al., 2016).
    """
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchSize(_PATCH)
    search.setPatchStride(_PATCH // 2)
    search.setVariationalRefinementAlpha(_SMOOTHNESS)
    both = stretch(resize(torch.cat([fixed, moving])[None], (_SIDE, _SIDE)))  # as one, so a leaf keeps its brightness
    first, second = (255 * both[0]).round().byte().numpy()
    flow = search.calc(first, second, None)
    return resize_field(torch.from_numpy(flow).permute(2, 0, 1)[None], (side, side))
