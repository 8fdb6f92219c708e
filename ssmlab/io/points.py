"""Landmark points in a CSV file."""

import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssmlab.errors import UserError
from ssmlab.io.files import csv_text, write_file

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Points:
    """A table with the columns x and y, in pixels. Its other columns are kept as they are."""

    rows: list[dict[str, str]]
    axes: tuple[str, str]  # as the file spells them
    xy: np.ndarray


def read_points(path: Path) -> Points:
    """Columns are named x and y in a header, or are the only two. Semicolons or tabs allow decimal commas."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        first = next((line for line in text.splitlines() if line.strip()), "")
        separator = next((mark for mark in "\t;," if mark in first), " ")
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        table = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise UserError(
            f"Cannot read {path} as a table of points. Check the path, and save it as CSV in UTF-8."
        ) from error

    def number(cell: str) -> float:
        cell = cell if separator == "," else cell.replace(",", ".")
        return float(cell) if _NUMBER.fullmatch(cell) else math.nan

    header = ["x", "y"]
    if table and not (len(table[0][1]) == 2 and math.isfinite(sum(map(number, table[0][1])))):
        header = table.pop(0)[1]
    axes = [[name for name in header if name.lower() == axis] for axis in "xy"]
    named = [name for name in header if name]
    if not table or [len(found) for found in axes] != [1, 1] or len(set(named)) < len(named):
        raise UserError(
            f"{path} needs a first line that names the columns once each, x and y among them, then a line a point."
        )
    rows, xy = [], []
    for line, cells in table:
        rows.append(dict(zip(header, cells)))
        xy.append([number(rows[-1].get(name, "")) for (name,) in axes])
        if any(cells[len(header) :]) or not math.isfinite(sum(xy[-1])):
            raise UserError(
                f"Line {line} of {path} reads {separator.join(cells)!r}. It needs one number under x and one under y."
            )
    return Points(rows, (axes[0][0], axes[1][0]), np.array(xy))


def write_points(path: Path, points: Points, xy: np.ndarray) -> None:
    """The table again, with new coordinates."""
    write_file(
        path, csv_text([row | dict(zip(points.axes, place)) for row, place in zip(points.rows, xy.round(3).tolist())])
    )
