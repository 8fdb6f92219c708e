"""Put captioned images side by side."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ssmlab.io.images import with_channels

_GAP, _CAPTION, _LEAST_SIDE = 6, 24, 256


def contact_sheet(panels: Mapping[str, np.ndarray]) -> np.ndarray:
    """One RGB picture from ``(H, W, C)`` uint8 panels and their captions. Small panels are enlarged, unsmoothed."""
    height, width = (max(panel.shape[axis] for panel in panels.values()) for axis in (0, 1))
    zoom = max(1, -(-_LEAST_SIDE // max(height, width)))
    columns = len(panels) if len(panels) <= 4 else -(-len(panels) // 2)
    across, down = zoom * width + _GAP, zoom * height + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, -(-len(panels) // columns) * down), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for index, (caption, panel) in enumerate(panels.items()):
        left, top = _GAP + index % columns * across, index // columns * down
        draw.text((left, top + 4), caption, "black", font)
        sheet.paste(Image.fromarray(with_channels(panel, 3).repeat(zoom, 0).repeat(zoom, 1)), (left, top + _CAPTION))
    return np.array(sheet)
