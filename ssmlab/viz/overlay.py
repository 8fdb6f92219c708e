"""Show a pair before and after registration, and a folder of such pictures on one page."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import jinja2
import numpy as np

from ssmlab.io.photo import as_type

_GRID_CELLS = 16


def overlay_panels(
    moving: np.ndarray,
    fixed: np.ndarray,
    warped: np.ndarray,
    positions: np.ndarray,
    *,
    regions: Sequence[Sequence[int]] = (),
) -> dict[str, np.ndarray]:
    """Draw the moving image in magenta over the fixed one in green, before and after, and the deformed grid.

    Args:
        moving, fixed, warped: ``(H, W)`` in 0..1. The moving image may have a size of its own.
        positions: ``(H, W, 2)``: the (x, y) on the moving image of each pixel of the fixed one.
        regions: Boxes to frame in the picture after: left, top, right and bottom.
    """
    before, step = cv2.resize(moving, fixed.shape[::-1]), max(8, max(fixed.shape) // _GRID_CELLS)
    bands = [before, fixed, before], [warped, fixed, warped], [0.6 * moving] * 3
    pictures = [as_type(255 * np.dstack(three), np.uint8) for three in bands]
    places = np.rint(16 * positions).astype(np.int32)
    lines = [line.copy() for grid in (places, places.swapaxes(0, 1)) for line in grid[step // 2 :: step]]
    cv2.polylines(pictures[2], lines, False, (255, 220, 60), 1, cv2.LINE_AA, 4)
    for left, top, right, bottom in regions:
        cv2.rectangle(pictures[1], (left, top), (right, bottom), (255, 140, 0), 2)
    return dict(zip(("before (fixed in green)", "after", "the fixed grid on the moving image"), pictures))


def overlay_page(rows: Sequence[Mapping[str, Any]], picture: str) -> str:
    """Return the HTML for the summary table's ``rows``. Each pair's ``picture`` lies in the subfolder of its name."""
    template = jinja2.Template(Path(__file__).with_name("overlays.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(rows=rows, links=[quote(os.fsencode(f"{row['name']}/{picture}")) for row in rows])
