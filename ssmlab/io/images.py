"""Read and write images and stacks, plane by plane, with their own type, units and metadata."""

from __future__ import annotations

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import cv2
import numpy as np
from PIL import AvifImagePlugin, BmpImagePlugin, GifImagePlugin, WebPImagePlugin

from ssmlab.errors import UserError
from ssmlab.io.files import UNREAD_SUFFIXES, atomic_file, image_suffix
from ssmlab.io.formats.base import Grid, Reader, UnsupportedError
from ssmlab.io.formats.netpbm import open_netpbm, write_netpbm
from ssmlab.io.formats.photos import AvifReader, HeicReader, PillowReader, open_jpeg, write_jpeg
from ssmlab.io.formats.png import PngReader, write_png
from ssmlab.io.formats.tiff import TiffReader
from ssmlab.io.formats.tiff_writer import write_tiff
from ssmlab.io.metadata import TRANSPOSING, turned_upright
from ssmlab.io.photo import Header, Metadata, Photo, Stack, as_type
from ssmlab.io.ranges import REACH, Extent, ValueRange, measure, merge, type_range
from ssmlab.io.series import series_along
from ssmlab.io.tags import without_previews

if TYPE_CHECKING:
    from torch import Tensor

MAX_PIXELS = 250_000_000  # of one plane
_JPEG_SIDE = 65_500
_WRITTEN = {".tiff": ".tif", ".jpeg": ".jpg"} | {x: x for x in (".tif", ".png", ".jpg", ".ppm", ".pgm")}
_READERS: dict[bytes, Callable[[BinaryIO, bool], Reader]] = {  # by a file's first bytes, as its name may be wrong
    rb"\x89PNG": PngReader,
    rb"II[*+]\0|MM\0[*+]": TiffReader,
    rb"\xff\xd8\xff": open_jpeg,
    rb"RIFF....WEBP": partial(PillowReader, WebPImagePlugin.WebPImageFile),
    rb"BM": partial(PillowReader, BmpImagePlugin.BmpImageFile),
    rb"GIF8": partial(PillowReader, GifImagePlugin.GifImageFile),
    rb"P[1-6f]\s": open_netpbm,
    rb"....ftyp(....){0,7}avi[fs]": partial(AvifReader, AvifImagePlugin.AvifImageFile),
    rb"....ftyp(he|mif1|msf1)": HeicReader,
}


@contextmanager
def open_image(source: Path | bytes, name: object = None, labels: bool = False) -> Iterator[Reader]:
    """Open an image's reader. Any fault of the file inside this block becomes a ``UserError`` that names it."""
    name = name or source
    try:
        if isinstance(source, Path) and (suffix := image_suffix(source)) in UNREAD_SUFFIXES:
            raise UnsupportedError(f"is a {suffix} file, which cannot be read. Export it as TIFF, or move it away")
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            start = file.read(64)
            reader = next((reader for mark, reader in _READERS.items() if re.match(mark, start, re.DOTALL)), None)
            if reader is None:
                raise UnsupportedError("is not an image that can be read. Save it as TIFF, PNG or JPEG")
            file.seek(0)
            yield reader(file, labels)
    except UnsupportedError as error:
        raise UserError(f"{name} {error}.") from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # each decoder has its own exceptions for a damaged file
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise UserError(
            f"Cannot read {name}: {reason}. Check the path, or replace the file with a whole copy."
        ) from error


def _header(reader: Reader, plane: int) -> Header:
    header = reader.header(plane)
    if not 0 < header.height * header.width <= MAX_PIXELS:
        limit = f"over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it up first"
        raise UnsupportedError(
            f"is {header.width}x{header.height}, {limit if header.width * header.height else 'empty'}"
        )
    colour = header.bands >= 3 and not header.metadata.multiband
    if header.profile and header.profile[16:20] != (b"RGB " if colour else b"GRAY"):
        return replace(header, profile=None)  # a CMYK profile, say, does not describe the RGB result
    return header


def decode(reader: Reader, plane: int | None) -> Photo:
    """Decode one plane and turn it upright. If ``plane`` is None, the file must have only one."""
    if plane is None and reader.count > 1:
        raise UnsupportedError(f"holds {reader.count} planes, where one image is needed. Save the one that you mean")
    _header(reader, plane or 0)
    samples = reader.samples(plane or 0)
    header = _header(reader, plane or 0)  # a frame's duration is known only now
    samples = samples.swapaxes(0, 1) if header.orientation in TRANSPOSING else samples
    down, across = (-1 if header.orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    samples = np.require(samples[::down, ::across], header.dtype, ["C", "W"])
    alpha = samples[..., -1:] if header.alpha else None
    return Photo(samples[..., : header.bands], alpha, header.profile, turned_upright(header).metadata)


def read_headers(source: Path | bytes, name: object = None) -> list[Header]:
    """Return each plane's header, as it is once upright, without decoding any pixels."""
    with open_image(source, name) as reader:
        return [turned_upright(_header(reader, plane)) for plane in range(reader.count)]


def read_header(path: Path) -> Header:
    """Return the header of a file's first plane."""
    with open_image(path) as reader:
        return turned_upright(_header(reader, 0))


def read_size(path: Path) -> tuple[int, int]:
    header = read_header(path)
    return header.height, header.width


def read_photo(source: Path | bytes, name: object = None, plane: int | None = None) -> Photo:
    """Read a file's only image, or the ``plane`` of a stack. Messages call the file ``name``, if that is given."""
    with open_image(source, name) as reader:
        return decode(reader, plane)


def read_planes(source: Path | bytes, name: object = None, planes: Sequence[int] | None = None) -> Iterator[Photo]:
    """Yield each plane of a file, holding only one in memory at a time."""
    with open_image(source, name) as reader:
        for plane in range(reader.count) if planes is None else planes:
            yield decode(reader, plane)


def read_grids(path: Path) -> list[Grid]:
    """Return the arrangement of a file's planes along their axes."""
    with open_image(path) as reader:
        return reader.grids()


def read_series(path: Path, sure: bool = True) -> list[list[int]]:
    """The numbers of a file's planes that follow one another in time, or else in depth. Channels never do."""
    runs = (planes.flat[run] for axes, planes in read_grids(path) for run in series_along(axes, planes.shape, sure))
    return [run[run >= 0].tolist() for run in runs if run.max() >= 0]


def open_stack(path: Path) -> Stack:
    """Open a file as a stack of planes. A file with a single plane is decoded only once."""
    headers = read_headers(path)
    planes = partial(read_planes, path) if headers[1:] else cache(lambda: [read_photo(path)])
    return Stack(path, headers, planes, partial(read_series, path), partial(read_planes, path, None))


def survey(source: Path | bytes, name: object = None) -> Extent:
    """Decode all of a file, which proves it whole, and measure the values of its main type."""
    return next(iter(extents_by_type(read_planes(source, name)).values()))


def extents_by_type(planes: Iterable[Photo]) -> dict[np.dtype, Extent]:
    """Measure the planes of each type apart, as an 8-bit preview has other units. The commonest type comes first."""
    extents, sizes = defaultdict[np.dtype, list[Extent]](list), Counter[np.dtype]()
    for photo in planes:
        extents[photo.pixels.dtype].append(measure(photo.pixels, photo.missing(), photo.metadata.declared))
        sizes[photo.pixels.dtype] += photo.pixels.size
    return {dtype: merge(extents[dtype]) for dtype, _ in sizes.most_common()}


def suffix_for(planes: Photo | Sequence[Header], wanted: str | None = None) -> str:
    """Choose an extension: ``wanted`` or one that keeps the metadata, unless it loses planes, bands, depth or alpha."""
    headers = [planes.header] if isinstance(planes, Photo) else planes
    first = headers[0]
    wanted = wanted or first.metadata.suffix
    plain = first.dtype in (np.uint8, np.uint16) and first.bands in (1, 3) and not first.metadata.multiband
    alike = len({(header.height, header.width, header.bands, header.dtype, header.alpha) for header in headers}) == 1
    animation = alike and first.dtype == np.uint8 and not first.metadata.tiff
    if not plain or first.metadata.nodata is not None or (len(headers) > 1 and not animation):
        return ".tif"
    too_much = first.alpha or first.dtype != np.uint8 or len(headers) > 1 or max(first.height, first.width) > _JPEG_SIDE
    return ".png" if wanted == ".jpg" and too_much else wanted


def _holds(family: str, photo: Photo, count: int) -> bool:
    """Whether a format other than TIFF can hold the pixels of ``count`` such planes."""
    header = replace(photo.header, metadata=Metadata())
    return suffix_for([header] * min(count, 2), family) == family and (count == 1 or family == ".png")


def _encode(file: BinaryIO, planes: Iterable[Photo], count: int, suffix: str) -> None:
    def checked(photo: Photo) -> Photo:
        family = _WRITTEN.get(suffix)
        if family is None or (family != ".tif" and not _holds(family, photo, count)):
            raise UserError(f"This image cannot be written as a {suffix} file. Give a name that ends in .tif.")
        return replace(photo, metadata=without_previews(photo.metadata))

    planes = map(checked, planes)
    if suffix in (".tif", ".tiff"):
        write_tiff(file, planes, count)
    elif suffix == ".png":
        write_png(file, planes, count)
    else:
        (photo,) = planes
        (write_netpbm if suffix in (".ppm", ".pgm") else write_jpeg)(file, photo)


def write_planes(path: Path, planes: Iterable[Photo], count: int) -> None:
    """Write each of ``count`` planes as it comes. ``suffix_for`` gives an extension that can hold them."""
    with atomic_file(path) as file:
        _encode(file, planes, count, path.suffix.lower())


def write_photo(path: Path, photo: Photo) -> None:
    """Write one image in the format that the extension names: TIFF, PNG, JPEG, PPM or PGM."""
    write_planes(path, [photo], 1)


def encode_photo(photo: Photo, suffix: str = ".png") -> bytes:
    file = io.BytesIO()
    _encode(file, [photo], 1, suffix)
    return file.getvalue()


def to_float(pixels: np.ndarray, value_range: Sequence[Any] | None = None) -> np.ndarray:
    """Return a new float32 array in which ``value_range``, by default the type's whole range, has become 0..1."""
    low, high = (value_range or type_range(pixels.dtype))[:2]
    precision = np.float32 if pixels.itemsize <= 2 else np.float64
    with np.errstate(over="ignore"):
        shifted = np.subtract(pixels, low, dtype=precision) if low else pixels
        return np.divide(shifted, high - low, out=np.empty(pixels.shape, np.float32), dtype=precision)


def scaled(pixels: np.ndarray, value_range: ValueRange, nodata: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Scale ``value_range`` to 0..1. Also return a mask of the values that are missing or far out of range."""
    values = to_float(pixels, value_range)
    unusable = ~((values > REACH[0]) & (values < REACH[1]))
    return values, unusable if nodata is None else unusable | (pixels == nodata)


def to_tensor(pixels: np.ndarray, value_range: Sequence[Any] | None = None) -> Tensor:
    """Convert stored ``(H, W, C)`` pixels to a ``(C, H, W)`` tensor, in which ``value_range`` has become 0..1."""
    import torch  # only here, so that work with no network starts without it

    return torch.from_numpy(to_float(pixels.transpose(2, 0, 1), value_range))


def to_pixels(image: Tensor, dtype: Any = np.uint8, value_range: ValueRange | None = None) -> np.ndarray:
    """Convert a ``(C, H, W)`` tensor in 0..1 to ``(H, W, C)`` in ``value_range``. Integers are rounded and clamped."""
    low, high = (value_range or type_range(dtype))[:2]
    values = image.detach().float().cpu().numpy()
    values = np.multiply(values, high - low, dtype=np.float32 if np.dtype(dtype).itemsize <= 2 else float)
    values += low
    return np.stack(list(as_type(values, dtype)), 2)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Convert ``(H, W, C)`` to RGB or grey. Colour turns grey by the BT.601 weights, and other bands by their mean."""
    bands = pixels.shape[2]
    if bands == channels:
        return pixels
    if bands == 3 and pixels.dtype in (np.uint8, np.uint16, np.float32):
        pixels = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)[..., None]
    elif bands > 1:
        weights = np.array([0.299, 0.587, 0.114]) if bands == 3 else np.full(bands, 1 / bands)
        pixels = as_type(pixels @ weights, pixels.dtype)[..., None]
    return pixels.repeat(channels, 2)
