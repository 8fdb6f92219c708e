"""The pictures of one test image in each row: the whole results if all rows saved them, or else the runs' samples."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssmlab.io.fields import read_field
from ssmlab.io.images import read_headers, read_photo, survey, to_float, to_tensor
from ssmlab.io.photo import as_type
from ssmlab.io.ranges import choose_range, partner_range
from ssmlab.reporting.results import Comparison, Row, Run
from ssmlab.store.run_folder import Sample, result_name


class Panel(NamedTuple):
    title: str
    score: str
    pixels: np.ndarray  # (H, W, C) uint8


def before_and_after(task: str) -> tuple[int, int]:
    """Which of a sample's panels those are."""
    return (3, 4) if task == "registration" else (0, 1)


def pictured_by_all(comparison: Comparison) -> list[str]:
    """The names of the images that every row with pictures has pictured."""
    pictured = [[sample.name for sample in row.record.samples] for row in comparison.rows if row.record.samples]
    return [name for name in (pictured or [[]])[0] if all(name in names for names in pictured)]


def shown_by_all(comparison: Comparison) -> list[str]:
    """The names of the images that can be shown for every row, as samples or whole."""
    names = comparison.rows[0].runs[0].by_name
    return list(dict.fromkeys([*pictured_by_all(comparison), *(x for x in names if _savers(comparison, x))]))


def panels_of(comparison: Comparison, name: str) -> list[Panel]:
    """Return the input, each row's result, and last the target if there is one."""
    if savers := _savers(comparison, name):
        return _whole(savers, name)
    found = _samples(comparison, name)
    panels = [_sample(found[0][0].runs[0], found[0][1], 0)]
    panels += [_sample(row.runs[0], sample, 1, row.label) for row, sample in found if len(sample.captions) > 1]
    if len(found[0][1].captions) > 2:
        panels.append(_sample(found[0][0].runs[0], found[0][1], len(found[0][1].captions) - 1))
    return panels


def pair_pictures(comparison: Comparison, name: str) -> list[tuple[str, Run, dict[str, np.ndarray]]]:
    """Return each row's label, its run, and that run's ``pair_panels`` of one pair."""
    if name in pictured_by_all(comparison):
        return [
            (row.label, run := row.runs[0], {c: _sample(run, sample, n).pixels for n, c in enumerate(sample.captions)})
            for row, sample in _samples(comparison, name)
        ]
    from ssmlab.viz.registration import pair_panels  # it imports torch, which most reports do without

    found = []
    for row, run in _savers(comparison, name):
        moving, fixed, field = (
            run.folder.results / role / f"{result_name(name)}.{suffix}"
            for role, suffix in (("moving", "png"), ("fixed", "png"), ("field", "flo"))
        )
        images = (to_tensor(read_photo(path).pixels)[None] for path in (moving, fixed))
        names = next((sample.captions for sample in run.record.samples), ["moving", "fixed"])[:2]
        panels = pair_panels(next(images), next(images), to_tensor(read_field(field), (0, 1))[None], names=names)
        found.append((row.label, run, panels))
    return found


def _samples(comparison: Comparison, name: str) -> list[tuple[Row, Sample]]:
    return [(row, sample) for row in comparison.rows for sample in row.record.samples if sample.name == name]


def _sample(run: Run, sample: Sample, number: int, label: str | None = None) -> Panel:
    """A stored caption is a title, and perhaps a score after a comma."""
    number = min(number, len(sample.captions) - 1)
    title, _, score = sample.captions[number].partition(", ")
    return Panel(label or title, score, read_photo(run.folder.panel(sample, number)).pixels)


def _savers(comparison: Comparison, name: str) -> list[tuple[Row, Run]]:
    """Return each row's first run that saved this image, or nothing if a row with pictures has none."""
    savers, role = [], "warped" if comparison.rows[0].record.task == "registration" else "restored"
    for row in comparison.rows if comparison.split == "test" else ():
        if run := next((run for run in row.runs if run.folder.saved(role, name)), None):
            savers.append((row, run))
        elif row.record.samples:
            return []
    return savers


def _whole(savers: list[tuple[Row, Run]], name: str) -> list[Panel]:
    first = savers[0][1]
    files = [("input", _psnr(first, name, "input_psnr"), first.folder.saved("input", name))]
    files += [(row.label, _psnr(run, name, "psnr"), run.folder.saved("restored", name)) for row, run in savers]
    files += [("target", "", first.folder.saved("target", name))]
    found = [(title, score, path) for title, score, path in files if path]
    return [Panel(title, score, _in_eight_bits(path, found[-1][2])) for title, score, path in found]


def _psnr(run: Run, name: str, key: str) -> str:
    score = run.by_name.get(name, {}).get(key)
    return f"{float(score):.2f} dB" if score else ""


def _in_eight_bits(path: Path, reference: Path) -> np.ndarray:
    """Read a file's middle plane, with the black and white of the reference."""
    pixels = read_photo(path, plane=len(read_headers(path)) // 2).pixels
    if pixels.dtype == np.uint8:
        return pixels
    others = [survey(reference)]
    return as_type(255 * to_float(pixels, partner_range([survey(path)], others, choose_range(others))), np.uint8)
