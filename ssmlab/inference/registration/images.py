"""Images to register or warp, from an array, a file or a folder of frames."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ssmlab.alignment.grey import as_grey
from ssmlab.alignment.pair import MAX_SIDE
from ssmlab.errors import UserError
from ssmlab.io.arrays import Rebuild, as_array, as_stack
from ssmlab.io.channels import Axes, Channels, read_axes
from ssmlab.io.files import find_images
from ssmlab.io.images import read_headers, read_planes
from ssmlab.io.photo import Header, Photo
from ssmlab.io.results import earlier_results
from ssmlab.io.series import series_of_files

ArrayOrPath: TypeAlias = np.ndarray | str | PathLike[str]
MAX_PIXELS = 100_000_000


def path_of(given: object) -> Path | None:
    return Path(given).expanduser() if isinstance(given, str | PathLike) else None


class ImageSource:
    """An array, or a file whose planes are read when they are needed.

    Args:
        image: A path, or anything else that ``ssmlab.restore`` takes.
        argument: The name that messages give to an array.
        channel_axis: As for ``ssmlab.restore``.
    """

    planes: Callable[[], Iterable[Photo]]
    select: Callable[[Sequence[int]], Iterable[Photo]]  # goes through the planes with these numbers
    rebuild: Rebuild  # puts planes together in the form in which the image was given

    def __init__(self, image: Any, argument: str = "image", channel_axis: int | str | None = "auto") -> None:
        self.path = path_of(image)
        self.name = str(self.path or f"`{argument}`")
        if self.path:
            self.planes, self.rebuild = partial(read_planes, self.path), partial(as_array, name=self.name)
            self.select = partial(read_planes, self.path, None)
        else:
            stack, self.rebuild = as_stack(image, channel_axis)
            assert stack.select
            self.planes, self.select, self._series = stack.planes, stack.select, stack.series

    def files(self) -> list[Path]:
        return [self.path] if self.path else []

    @cached_property
    def headers(self) -> list[Header]:
        headers = read_headers(self.path) if self.path else [photo.header for photo in self.planes()]
        (height, width), *others = {(header.height, header.width) for header in headers}
        if others:
            raise UserError(
                f"The planes of {self.name} differ in size, so no one field fits. Save each size by itself."
            )
        if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
            limit = f"{MAX_PIXELS // 10**6} megapixels or {MAX_SIDE} a side"
            raise UserError(f"{self.name} is over the limit of {limit}. Shrink it first.")
        return headers

    @property
    def shape(self) -> tuple[int, int]:
        return self.headers[0].height, self.headers[0].width

    @cached_property
    def channels(self) -> Channels:
        return Channels.of(self.headers, self.axes, self.path)

    @cached_property
    def axes(self) -> Axes:
        """Each plane's place along each axis, as ``read_axes`` gives them. An array's axes have no names."""
        if self.path:
            return read_axes(self.path, self.headers)
        runs = np.array(self._series(True))
        return {"Q": np.argsort(runs, None) % runs.shape[1]} if runs.shape[1] > 1 else {}

    def axis(self, letters: str) -> str:
        """Return the first of these axes that the image has, or an empty string."""
        return next((letter for letter in letters if letter in self.axes), "")

    def length(self, axis: str) -> int:
        return int(self.axes[axis].max()) + 1 if axis in self.axes else 1

    def grey(self, channel: int | None = None, numbers: Sequence[int] | None = None) -> np.ndarray:
        """Average all planes, or those with these ``numbers``, over all channels or the one with this index."""
        return next(self._means([range(len(self.headers)) if numbers is None else numbers], channel))

    def greys(self, axis: str, channel: int | None, places: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """Yield such an average for each place along an axis, or for the given ``places``."""
        groups = np.argsort(self.axes[axis], kind="stable").reshape(self.length(axis), -1)
        return self._means((groups if places is None else groups[list(places)]).tolist(), channel)

    def slices(self, frame: int, channel: int | None) -> Iterator[np.ndarray]:
        """Yield such an average for each slice of one frame of a time series, if it has slices."""
        now = self.axes.get("T", 0) == frame
        depths = range(self.length("Z")) if "Z" in self.axes else ()
        return self._means([np.flatnonzero(now & (self.axes["Z"] == z)).tolist() for z in depths], channel)

    def _means(self, groups: Sequence[Sequence[int]], channel: int | None) -> Iterator[np.ndarray]:
        pages = None if channel is None else self.channels.pages
        groups = [[number for number in group if pages is None or pages[number] == channel] for group in groups]
        planes = iter(self.select([number for group in groups for number in group]))
        if channel is not None and pages is None:
            planes = (replace(photo, pixels=photo.pixels[..., channel : channel + 1]) for photo in planes)
        return (as_grey(islice(planes, len(group))) for group in groups)

    def mask(self, mask: ArrayOrPath | None, argument: str) -> np.ndarray | None:
        """Read a mask of this image. It is true where the mask is neither black nor transparent."""
        if mask is None:
            return None
        source, used = ImageSource(mask, argument), np.zeros(self.shape, bool)
        if source.shape != self.shape:
            raise UserError(f"{source.name} is not the size of {self.name}. Give a mask drawn on that image.")
        lossy = source.name.lower().endswith((".jpg", ".jpeg"))
        for photo in source.planes():
            drawn = (photo.pixels > (photo.pixels.max() / 8 if lossy else 0)) & (photo.pixels != photo.metadata.nodata)
            used |= (drawn if photo.alpha is None else drawn & (photo.alpha != 0)).any(2)
        if not used.any():
            raise UserError(f"{source.name} leaves out all of {self.name}. Make it black only where that is ignored.")
        return used


class FolderSource(ImageSource):
    """A folder whose files are the frames of a series. Its headers are those of its first file.

    Attributes:
        frames: The files of each frame: one, or one for each channel if their names differ only in its number.
    """

    def __init__(self, folder: Path) -> None:
        runs = series_of_files(input_images(folder))
        kinds = {(len(run), re.sub(r"\d+", "#", str(run[0]).casefold()), run[0].parent) for run in runs}
        self.frames = list(zip(*runs)) if len(kinds) == 1 else [(path,) for run in runs for path in run]
        super().__init__(self.frames[0][0])
        self.folder, self.name = folder, str(folder)
        self.rebuild = partial(as_array, name=self.name)

    def files(self) -> list[Path]:
        return [path for frame in self.frames for path in frame]

    @cached_property
    def axes(self) -> Axes:
        return {"T": np.arange(len(self.frames))} if self.frames[1:] else {}

    @cached_property
    def channels(self) -> Channels:
        first, *others = self.frames[0]
        return Channels(1 + len(others)) if others else ImageSource(first).channels

    def greys(self, axis: str, channel: int | None, places: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        for files in self.frames if places is None else (self.frames[place] for place in places):
            images = [ImageSource(path) for path in files]
            if len({image.shape for image in images}) > 1:
                raise UserError(f"{files[0]} and its other channels differ in size. Put each size in its own folder.")
            if images[1:]:
                chosen = images if channel is None else [images[channel]]
                yield as_grey(photo for image in chosen for photo in image.planes())
            elif channel is not None and channel >= images[0].channels.count:
                raise UserError(f"{files[0]} has no channel {channel + 1}. Give frames that all have it.")
            else:
                yield images[0].grey(channel)

    def slices(self, frame: int, channel: int | None) -> Iterator[np.ndarray]:
        files = self.frames[frame]
        image = ImageSource(files[channel or 0] if files[1:] else files[0])
        return image.greys("Z", None if files[1:] else channel) if "Z" in image.axes else iter(())


def input_images(folder: Path) -> list[Path]:
    """Return the images under a folder, less the results that ssmlab made from others of them."""
    results = earlier_results(images := find_images(folder), folder)
    return [image for image in images if image not in results]


def open_source(image: Any, argument: str = "image", channel_axis: int | str | None = "auto") -> ImageSource:
    """Open a folder of frames, or anything that ``ImageSource`` takes."""
    path = path_of(image)
    return FolderSource(path) if path and path.is_dir() else ImageSource(image, argument, channel_axis)
