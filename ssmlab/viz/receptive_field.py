"""Effective receptive fields side by side."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_COLUMNS = 4
_FAINTEST = 1e-6
_INCHES = 2.0  # a panel's side


def reach(field: ArrayLike, share: float = 0.95) -> float:
    """Return the radius in pixels, about the centre, that holds ``share`` of an effective receptive field."""
    values = np.asarray(field)
    distances = np.hypot(*(places - side // 2 for places, side in zip(np.indices(values.shape), values.shape))).ravel()
    order = distances.argsort()
    held = values.ravel()[order].cumsum(dtype=float)
    return float(distances[order][(held < share * held[-1]).sum()])


def receptive_fields(fields: Mapping[str, ArrayLike]) -> Figure:
    """A panel for each ``(H, W)`` field, all on one logarithmic scale."""
    columns = min(len(fields), _COLUMNS)
    rows = -(-len(fields) // columns)
    figure = Figure(figsize=(_INCHES * columns + 1, (_INCHES + 0.4) * rows), layout="constrained")
    for number, (label, field) in enumerate(fields.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xticks=[], yticks=[])
        shown = axes.imshow(np.asarray(field).clip(_FAINTEST), "magma", LogNorm(_FAINTEST, 1), interpolation="none")
        title = textwrap.fill(label, 30, max_lines=2, placeholder="…")
        axes.set_xlabel(f"{title}\n95% within {reach(field):.0f} px", fontsize=8, parse_math=False)
    scale = figure.colorbar(shown, ax=figure.axes, shrink=0.8)
    scale.set_label("Effect on the centre pixel", fontsize=8)
    scale.ax.tick_params(labelsize=8)
    return figure
