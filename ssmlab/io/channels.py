"""Tell the axes of a stack, and its channels, whether those are stored as bands or as the pages of a TIFF."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from ssmlab.errors import UserError
from ssmlab.io.formats.base import Grid
from ssmlab.io.images import read_grids
from ssmlab.io.photo import Header

Axes = dict[str, np.ndarray]
_MOST_PAGES = 16  # up to here the pages of a TIFF that does not name its axes may be channels


@dataclass(frozen=True)
class Channels:
    """Where an image's channels lie.

    Args:
        count: How many there are.
        names: As far as the file gives them.
        pages: The channel of each plane in turn, or None if the channels are the bands.
    """

    count: int
    names: Sequence[str] = ()
    pages: Sequence[int] | None = None

    @classmethod
    def of(cls, headers: Sequence[Header], axes: Axes, path: Path | None) -> "Channels":
        """Find them from the ``headers`` and ``axes`` of an image's planes, and from its file if it has one."""
        first = headers[0]
        if path and "C" in axes:
            count = int(axes["C"].max()) + 1
            return cls(count, _names(path)[:count], axes["C"].tolist())
        if path and first.metadata.tiff and first.bands == 1 and set(axes) == {"Q"} and len(headers) <= _MOST_PAGES:
            return cls(len(headers), (), range(len(headers)))
        return cls(first.bands, ("red", "green", "blue") if first.bands >= 3 and not first.metadata.multiband else ())

    def index(self, channel: int | str, image: str) -> int:
        """Return the index from 0 of a channel's name, or of its number from 1. ``image`` is for the message."""
        wanted, names = str(channel).casefold(), [name.casefold() for name in self.names]
        if wanted.isdecimal() and 1 <= int(wanted) <= self.count:
            return int(wanted) - 1
        if wanted in names and not wanted.isdecimal():
            return names.index(wanted)
        choices = f", or one of {', '.join(filter(None, self.names))}" if any(self.names) else ""
        raise UserError(f"{image} has no channel {channel}. Give a number from 1 to {self.count}{choices}.")


def read_axes(path: Path, headers: Sequence[Header]) -> Axes:
    """Return each plane's place along T, Z, C and Q, as far as the file has those. Q is an axis with no name."""
    numbers = np.arange(len(headers))
    whole = (grid for grid in read_grids(path) if np.array_equal(np.sort(grid.planes, None), numbers))
    letters, planes = next(whole, Grid("Q", numbers))  # unless the file holds several images, or part of one
    places = np.unravel_index(np.argsort(planes, None), planes.shape)
    axes = sorted(zip(planes.shape, letters, places), key=lambda axis: axis[0])  # the longest of a name counts
    return {letter: along for length, letter, along in axes if length > 1}


def _names(path: Path) -> list[str]:
    with tifffile.TiffFile(path, _multifile=False) as tiff:
        if tiff.is_ome and tiff.series[0].kind == "ome":  # or else tifffile could not parse it
            return [x.get("Name", "") for x in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Channel")]
        return [str(label).split("\n")[0] for label in np.atleast_1d((tiff.imagej_metadata or {}).get("Labels", []))]
