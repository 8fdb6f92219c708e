"""Show a field in colour."""

import numpy as np
from matplotlib.colors import hsv_to_rgb

from ssmlab.io.photo import as_type

FIELD = "field"  # the caption of a field's panel
FULL_COLOUR = 1 / 8  # the shift, as a share of the longer side; it is fixed so that any two runs can be compared


def field_colours(shifts: np.ndarray) -> np.ndarray:
    """Colour ``(H, W, 2)`` shifts: the hue is the direction, and the colour grows from white until the length is 1.

    >>> field_colours(np.array([[[0, 0], [1, 0], [-2, 0]]])).tolist()
    [[[255, 255, 255], [255, 0, 0], [0, 255, 255]]]
    """
    dx, dy = np.moveaxis(np.nan_to_num(shifts), 2, 0)
    hue, length = np.arctan2(dy, dx) / (2 * np.pi) % 1, np.hypot(dx, dy).clip(0, 1)
    return as_type(255 * hsv_to_rgb(np.dstack([hue, length, np.ones_like(hue)])), np.uint8)
