"""Take label maps and points from arrays or from files, and make a pair ready to align."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssmlab.alignment.pair import Pair, checked_points
from ssmlab.alignment.warping import Fill
from ssmlab.errors import UserError
from ssmlab.inference.registration.images import ArrayOrPath, ImageSource, path_of
from ssmlab.io.labels import LabelMap, read_labels
from ssmlab.io.points import Points, read_points

_MOST_CHANNELS = 8  # that are tried one by one


def labels_of(labels: ArrayOrPath) -> LabelMap:
    return read_labels(path) if (path := path_of(labels)) else LabelMap(np.asarray(labels))


class WarpOptions(NamedTuple):
    """How things are read and warped. The fields are as for ``ssmlab.register``."""

    fill: Fill = None
    columns: Sequence[str] | None = None
    units: str | None = None
    strip_metadata: bool = False

    def points(self, points: ArrayOrPath, image: ImageSource | None) -> Points:
        """Read a table of points on ``image``, or take an ``(n, 2)`` array of (x, y)."""
        header = image.headers[0] if image else None
        return read_points(path, header, self.columns, self.units) if (path := path_of(points)) else Points.of(points)

    def require_tables(self, given: bool) -> None:
        refuse_idle({"`columns`": self.columns and not given, "`units`": self.units and not given}, "no table is given")


def refuse_idle(options: Mapping[str, object], reason: str) -> None:
    """Refuse the first of the named ``options`` that is set, as it would have no effect for this ``reason``."""
    if given := [name for name, value in options.items() if value]:
        raise UserError(f"{given[0]} would do nothing, as {reason}. Leave it out.")


@dataclass
class PairSource:
    """Two images, and all else that the user gives about them. The fields are as for ``ssmlab.register``.

    A series with no reference is its own ``fixed``.
    """

    moving: ImageSource
    fixed: ImageSource
    labels: ArrayOrPath | None = None
    points: ArrayOrPath | None = None
    moving_mask: ArrayOrPath | None = None
    fixed_mask: ArrayOrPath | None = None
    start: tuple[ArrayOrPath, ArrayOrPath] | None = None
    options: WarpOptions = field(default_factory=WarpOptions)
    series: bool | None = None

    @property
    def alone(self) -> bool:
        return self.fixed is self.moving

    def files(self) -> list[Path]:
        """Return the images' files, to which the results belong."""
        return self.moving.files() + ([] if self.alone else self.fixed.files())

    def paths(self) -> list[Path]:
        """Return every file that is read."""
        given = [*self.files(), *vars(self).values(), *(() if self.start is None else self.start)]
        return [path for path in map(path_of, given) if path]

    def greys(
        self, channels: Sequence[int | None], known: Sequence[np.ndarray | None] = (None, None)
    ) -> list[np.ndarray]:
        """Decode the two images, or one of each one's ``channels``, except those that are ``known``."""
        images = self.moving, self.fixed
        _ = [image.shape for image in images]  # an image past the limits is refused before it is decoded
        return [one.grey(i) if grey is None else grey for one, i, grey in zip(images, channels, known)]

    def read(
        self, channels: Sequence[int | None] = (None, None), greys: Sequence[np.ndarray | None] = (None, None)
    ) -> Pair:
        """Check the masks and points, and make a pair of them and the images. The arguments are those of ``greys``."""
        images, start = (self.moving, self.fixed), None
        if self.start is not None:
            names = " and ".join(dict.fromkeys(str(path_of(points) or "`start`") for points in self.start))
            start = checked_points([self.options.points(*side).xy for side in zip(self.start, images)], names)
        masks = self.moving.mask(self.moving_mask, "moving_mask"), self.fixed.mask(self.fixed_mask, "fixed_mask")
        x, y = self.greys(channels, greys)
        return Pair.of(x, y, *masks, start)

    def single_channels(self) -> Iterator[Sequence[int | None]]:
        """Yield each channel to try alone: in both images, or else against the other image's mean."""
        counts = self.moving.channels.count, self.fixed.channels.count
        for index in range(min(max(counts), _MOST_CHANNELS) if max(counts) > 1 else 0):
            yield [index if index < count > 1 else None for count in counts]
