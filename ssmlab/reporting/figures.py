"""A comparison's figures, from the pictures and the costs that its runs stored."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ssmlab.errors import UserError
from ssmlab.reporting.columns import format_score, title_of
from ssmlab.reporting.pictures import pair_pictures, panels_of, pictured_by_all, shown_by_all
from ssmlab.reporting.results import Comparison, Run
from ssmlab.viz.comparison import Strip, Window, cropped, most_detailed, panel_grid, quality_against_time, zoomed_crops
from ssmlab.viz.fields import FIELD, FULL_COLOUR, field_colours
from ssmlab.viz.receptive_field import receptive_fields

_MOST_IMAGES = 4
_PAIR_SCORES = ("dice", "epe", "tre", "ncc")  # the first that a pair has stands under its picture
_MOVING, _FIXED, _WARPED, _BEFORE, _AFTER, _GRID = range(6)  # the order of a pair's panels


def crops_figure(comparison: Comparison, windows: Mapping[str, Window]) -> Figure | None:
    """The chosen images, or else the first few. Each row shows its first seed.

    Without a chosen window the crop follows the target's detail, so it favours no row.
    """
    shown = shown_by_all(comparison) if windows else []
    names = [name for name in windows if name in shown] or pictured_by_all(comparison)[:_MOST_IMAGES]
    if names and comparison.rows[0].record.task == "registration":
        return panel_grid([line for name in names for line in _pair_lines(comparison, name, windows.get(name))])
    strips = [_strip(comparison, name, windows.get(name)) for name in names]
    return zoomed_crops(strips) if strips else None


def _strip(comparison: Comparison, name: str, window: Window | None) -> Strip:
    panels = [(f"{_wrapped(x.title)}\n{x.score}".strip(), x.pixels) for x in panels_of(comparison, name)]
    _check_window(window, panels[-1][1], name)
    return Strip(_wrapped(name), panels, window or most_detailed(panels[-1][1]))


def _pair_lines(comparison: Comparison, name: str, window: Window | None) -> list[list[tuple[str, np.ndarray] | None]]:
    """Return the pair and each row's result with its score, and below them the fields, as in MambaReg's Fig. 5.

    Where no labels are outlined, the results are laid over the fixed image. A run from before the fields were drawn
    shows its deformed grid.
    """
    rows = pair_pictures(comparison, name)
    _, first, own = max(rows, key=lambda row: FIELD in row[2])
    captions, pair = list(own), list(own.values())
    _check_window(window, pair[_FIXED], name)
    outlined = pair[_WARPED].shape[2] == 3

    def panel(caption: str, image: np.ndarray) -> tuple[str, np.ndarray]:
        return caption.strip(), cropped(image, window, pair[_FIXED]) if window else image

    before = f"unregistered\n{_pair_score(first, name, 'input_')}"
    results: list[tuple[str, np.ndarray] | None] = [
        panel(f"{_wrapped(captions[_FIXED])}\n{_wrapped(name, 20)}", pair[_FIXED]),
        panel(before, pair[_MOVING if outlined else _BEFORE]),
    ]
    wheel = np.dstack(np.meshgrid(*[np.linspace(-1, 1, 129)] * 2))
    key = (
        f"full colour: a shift of\n{FULL_COLOUR:.1%} of the longer side",
        field_colours(wheel * (np.hypot(*wheel.T) <= 1)[..., None]),
    )
    fields = [
        panel(_wrapped(captions[_MOVING]), pair[_MOVING]) if not outlined else None,
        key if FIELD in own else None,
    ]
    for label, run, panels in rows:
        images = list(panels.values())
        results.append(panel(f"{_wrapped(label)}\n{_pair_score(run, name)}", images[_WARPED if outlined else _AFTER]))
        field = panels.get(FIELD, images[_GRID]) if len(images) > _GRID else None
        fields.append(None if field is None else panel(_pair_score(run, name, keys=["folded"]), field))
    return [results, fields]


def _pair_score(run: Run, name: str, prefix: str = "", keys: Sequence[str] = _PAIR_SCORES) -> str:
    scores = run.by_name.get(name, {})
    key = next((key for key in keys if scores.get(prefix + key)), None)
    return _wrapped(f"{title_of(key)}: {format_score(key, float(scores[prefix + key]))}", 22) if key else ""


def _check_window(window: Window | None, image: np.ndarray, name: str) -> None:
    height, width = image.shape[:2]
    if window and not (min(window) >= 0 and 0 < window.side <= min(width - window.left, height - window.top)):
        raise UserError(f"--crop does not fit in the picture of {name}, which is {width}x{height}. Give another.")


def _wrapped(text: str, width: int = 26) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def receptive_field_figure(comparison: Comparison) -> Figure | None:
    """Of each row's first seed."""
    stored = {row.label: row.runs[0].folder.read_receptive_field() for row in comparison.rows}
    fields = {label: field for label, field in stored.items() if field is not None}
    return receptive_fields(fields) if len(fields) > 1 else None


def time_figure(comparison: Comparison) -> Figure | None:
    """The table's first score against the measured time, if two rows have both."""
    key = next(iter(comparison.keys), "")
    points = {
        _wrapped(row.label): (1000 * row.inference_seconds, score[0])
        for row in comparison.rows
        if row.inference_seconds and (score := row.score(key))
    }
    if len(points) < 2:
        return None
    time_title = f"Time for an image of {comparison.cost_size} px (ms)"
    return quality_against_time(points, time_title, title_of(key, comparison.titles))
