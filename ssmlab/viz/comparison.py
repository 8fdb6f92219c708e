"""The figures of a paper: zoomed crops side by side, and quality against time."""

import io
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy import ndimage

_INCHES = 1.5  # a panel's side


class Window(NamedTuple):
    left: int
    top: int
    side: int


class Strip(NamedTuple):
    """One image: its ``(H, W, C)`` uint8 panels with their captions, of which the last is also shown whole."""

    name: str
    panels: Sequence[tuple[str, np.ndarray]]
    window: Window


def most_detailed(image: np.ndarray) -> Window:
    """The square of a quarter of the shorter side that has the strongest edges."""
    grey = image.mean(2)
    side = max(min(*grey.shape, 16), min(grey.shape) // 4)
    detail = ndimage.uniform_filter(ndimage.gaussian_gradient_magnitude(grey, 1), side, origin=-(side // 2))
    top, left = np.unravel_index(detail[: 1 - side or None, : 1 - side or None].argmax(), np.add(grey.shape, 1 - side))
    return Window(int(left), int(top), side)


def zoomed_crops(strips: Sequence[Strip]) -> Figure:
    """A line for each image. Pixels are enlarged unsmoothed, and a smaller panel is cropped at the same place."""
    columns = 1 + max(len(strip.panels) for strip in strips)
    figure = Figure(figsize=(_INCHES * columns, (_INCHES + 0.4) * len(strips)), layout="constrained")
    for line, (name, panels, window) in enumerate(strips):
        whole = panels[-1][1]
        for column, (caption, image) in enumerate([(name, whole), *panels]):
            axes = figure.add_subplot(len(strips), columns, line * columns + column + 1)
            _show(axes, caption, cropped(image, window, whole) if column else image, "none" if column else "auto")
            if not column:
                corner = window.left - 0.5, window.top - 0.5
                axes.add_patch(Rectangle(corner, window.side, window.side, fill=False, color="red", linewidth=1))
    return figure


def cropped(image: np.ndarray, window: Window, whole: np.ndarray) -> np.ndarray:
    """Cut out of an image the place that ``window`` has in ``whole``, which may be of another size."""
    left, top, side = (round(value * image.shape[0] / whole.shape[0]) for value in window)
    return image[top : top + side, left : left + side]


def panel_grid(lines: Sequence[Sequence[tuple[str, np.ndarray] | None]]) -> Figure:
    """Lines of whole panels with their captions. None leaves a gap."""
    columns = max(map(len, lines))
    tallest = max(panel[1].shape[0] / panel[1].shape[1] for line in lines for panel in line if panel)
    figure = Figure(figsize=(_INCHES * columns, (_INCHES * min(tallest, 2) + 0.3) * len(lines)), layout="constrained")
    for number, line in enumerate(lines):
        for column, panel in enumerate(line):
            if panel:
                _show(figure.add_subplot(len(lines), columns, number * columns + column + 1), *panel, "auto")
    return figure


def _show(axes: Axes, caption: str, image: np.ndarray, smoothing: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(caption, fontsize=8, parse_math=False)
    axes.imshow(image[..., 0] if image.shape[2] == 1 else image, "gray", vmin=0, vmax=255, interpolation=smoothing)


def quality_against_time(points: Mapping[str, tuple[float, float]], time_title: str, score_title: str) -> Figure:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    times = [time for time, _ in points.values()]
    axes = figure.add_subplot(xscale="log" if max(times) > 30 * min(times) else "linear", xlabel=time_title)
    axes.set_ylabel(score_title, parse_math=False)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    marks = [axes.plot(*point, "osD^v"[number // 10 % 5])[0] for number, point in enumerate(points.values())]
    for text in figure.legend(marks, points, loc="outside right upper", fontsize=8).get_texts():
        text.set_parse_math(False)
    return figure


def encode_figure(figure: Figure, kind: str, dpi: int = 300) -> bytes:
    """A PDF embeds TrueType fonts, as publishers ask."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it logs each step, and a sweep prints all that is logged
    file = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=kind, dpi=dpi)
    return file.getvalue()
