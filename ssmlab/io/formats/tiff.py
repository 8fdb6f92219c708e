"""Read TIFF with tifffile, page by page in the file's order.

A stack's axes are in its description, which is passed on as it is. Only ``grids`` interprets them.
"""

import math
import os
import re
import struct
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from ssmlab.io.formats.base import Grid, Reader, UnsupportedError, inks_to_rgb, opaque, straight
from ssmlab.io.metadata import GEO_TAGS, described_pixel_size
from ssmlab.io.photo import INCH, Header, Metadata, Tag, TiffStorage

DESCRIPTION, MAX_SAMPLE_VALUE, XMP, NODATA = 270, 281, 700, 42113
EXIF_TEXT = (271, 272, 305, 306, 315, 33432)  # make, model, software, time, artist and copyright
EXIF_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
# These say how the old pixels were stored, point into the old file, or are held elsewhere in Metadata.
_NOT_PASSED_ON = {
    *tifffile.TIFF.TAG_FILTERED, *GEO_TAGS, *range(512, 533), *range(33628, 33632), *range(65420, 65460),
    254, 255, DESCRIPTION, 274, 282, 283, 288, 289, 292, 293, 296, 320, 332, 333, 334, 336, 347, XMP,
    33560, 34412, 34675, 37706, 37724, 50674, 50740,
}  # fmt: skip
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_COLOURS = (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR)
_JPEGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)

# tifffile warns of GDAL's usual no-data value for floats at every page. That tag is parsed here, not there.
tifffile.logger().addFilter(lambda record: "parsing GDAL_NODATA" not in record.getMessage())


@dataclass(frozen=True)
class _Index:
    planes: list[tuple[int, int]]  # each one's directory, and its place among the planes that share that directory
    masks: dict[int, int]  # from a plane's directory to that of its mask of valid pixels, which GDAL may add
    contiguous: bool
    truncated: bool
    bits: int | None  # as a microscope's software declares them


_indexes: OrderedDict[tuple[int, ...], _Index] = OrderedDict()  # so that reading one plane does not parse them all
_indexes_lock = threading.Lock()


def _cached_index(tiff: tifffile.TiffFile, file: BinaryIO) -> _Index:
    if not hasattr(file, "name") or not tiff.pages.is_multipage:
        return _index(tiff)
    status = os.fstat(file.fileno())
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    with _indexes_lock:
        _indexes[key] = _indexes.pop(key, None) or _index(tiff)  # type: ignore[arg-type]
        if len(_indexes) > 256:
            _indexes.popitem(last=False)
        return _indexes[key]


def _index(tiff: tifffile.TiffFile) -> _Index:
    handle, first = tiff.filehandle, tiff.pages.first
    planes, masks, shapes = list[tuple[int, int]](), {}, set()
    for top in tiff.pages:
        assert isinstance(top, TiffPage)
        for page in (top.pages or ()) if top.is_reduced else (top,):  # a preview may come first and own the image
            assert isinstance(page, TiffPage)
            if any(start + length > handle.size for start, length in zip(page.dataoffsets, page.databytecounts)):
                raise ValueError("it is cut short")
            if page.is_mask and not page.is_reduced and planes:
                masks[planes[-1][0]] = page.offset
            elif not page.is_reduced:
                planes += [(page.offset, depth) for depth in range(page.imagedepth)]
                shapes.add((page.shaped, page.dtype))
    handle.seek(tiff.pages.next_page_offset or 0)
    if handle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):  # tifffile only logs a lost page
        raise ValueError(f"it is cut short after page {len(tiff.pages)}")
    planes = planes or [(first.offset, 0)]  # a preview that was saved by itself
    images = (tiff.imagej_metadata or {}).get("images", 1)
    truncated = len(planes) == 1 and (images > 1 or first.is_stk or '"truncated": true' in first.description)
    if truncated:
        count = images if images > 1 else tiff.series[0].size // first.size
        if not first.is_final or first.dataoffsets[0] + count * first.nbytes > handle.size:
            raise ValueError(f"it is cut short, and holds fewer than its {count} planes")
        planes = [(first.offset, place) for place in range(count)]
    bits = re.findall(r"SignificantBits=[\"'](\d+)", first.description)
    if first.is_micromanager:
        bits.append(first.tags.valueof(51123).get("BitDepth", 0))
    contiguous = truncated or (images > 1 and len(shapes) == 1)
    return _Index(planes, masks, contiguous, truncated, max(map(int, bits), default=None))


class TiffReader(Reader):
    def __init__(self, file: BinaryIO, labels: bool = False) -> None:
        super().__init__(file, labels)
        self.tiff = tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False, _multifile=False)
        if not self.tiff.pages:
            raise ValueError("it is cut short before its first page")
        self.index, self.page = _cached_index(self.tiff, file), self.tiff.pages.first
        self.count = len(self.index.planes)
        self.measurements = self.tiff.is_imagej or self.tiff.is_ome  # there a palette only tints the display
        self.headers: dict[int, Header] = {}
        if labels and (colormap := self._page(0).colormap) is not None:
            self.palette = _eight_bits(colormap).T.ravel().tolist()

    def grids(self) -> list[Grid]:
        if self.count == 1:
            return super().grids()
        numbers = {place: number for number, place in enumerate(self.index.planes)}
        found, unnamed = list[Grid](), list[int]()
        for image in self.tiff.series:
            offsets = [page and page.offset for page in image.pages]  # None for a plane that another file holds
            depths = range(image.size // image.keyframe.size // len(offsets) * image.keyframe.imagedepth)
            planes = [numbers.get((offset or 0, depth), -1) for offset in offsets for depth in depths]
            lengths = [1 if axis in "YXS" else length for axis, length in zip(image.axes, image.shape)]
            if len(planes) == 1 and image.kind != "ome":  # frames that were appended one by one
                unnamed += [plane for plane in planes if plane >= 0]
            elif math.prod(lengths) == len(planes):
                found.append(Grid(image.axes.replace("I", "Q").replace("E", "C"), np.reshape(planes, lengths)))
        return [*found, Grid("Q", np.array(unnamed))] if unnamed else found

    def _page(self, plane: int) -> TiffPage:
        offset = self.index.planes[plane][0]
        if self.page.offset != offset:
            self.tiff.filehandle.seek(offset)
            self.page = TiffPage(self.tiff, plane)
        return self.page

    def _tag(self, tag: tifffile.TiffTag) -> Tag:
        self.tiff.filehandle.seek(tag.valueoffset)
        value: Any = self.tiff.filehandle.read(tag.valuebytecount)
        if tag.dtype not in (1, 2, 7):  # as numbers, which have no byte order
            value = [x for (x,) in struct.iter_unpack(self.tiff.byteorder + tag.dataformat[-1], value)]
        return Tag(tag.code, int(tag.dtype), tag.count, value)

    def _looks_up(self, page: TiffPage) -> bool:
        return page.photometric == PHOTOMETRIC.PALETTE and not (self.labels or self.measurements)

    def _inverts(self, page: TiffPage) -> bool:
        return page.photometric == PHOTOMETRIC.MINISWHITE and not self.labels

    def header(self, plane: int) -> Header:
        page = self._page(plane)
        if page.offset not in self.headers:
            self.headers = {page.offset: self._header(page)}
        return self.headers[page.offset]

    def _header(self, page: TiffPage) -> Header:
        if page.dtype is None or page.dtype.kind not in "buif":
            raise UnsupportedError("holds complex numbers or samples of an unusual size. Save it as 16-bit or float")
        if page.photometric not in _GREYS + _COLOURS:
            space = getattr(page.photometric, "name", page.photometric)
            raise UnsupportedError(f"is in the colour space {space}. Convert it to RGB or grey")
        alpha = _alpha(page)[0] is not None
        bands, dtype = page.samplesperpixel - alpha, np.dtype(np.uint8 if page.dtype.kind == "b" else page.dtype)
        converted = self._looks_up(page) or page.photometric == PHOTOMETRIC.SEPARATED
        if self._looks_up(page):
            bands, dtype = (3 if np.ptp(page.colormap, 0).any() else 1), np.dtype(np.uint8)
        elif converted:
            if bands != 4 or dtype.kind != "u":
                raise UnsupportedError("holds inks other than plain CMYK. Convert it to RGB")
            bands = 3
        storage = self._storage(page, converted)
        unit = {2: INCH, 3: 0.01, 4: 1e-3, 5: 1e-6}.get(storage.resolution[2]) if storage.resolution else None
        pixel_size = described_pixel_size(b"\n".join(storage.descriptions), storage.resolution)
        if storage.resolution and unit and not pixel_size:
            pixel_size = unit / storage.resolution[0], unit / storage.resolution[1]
        metadata = Metadata(
            declared=None if converted else self._declared(page, dtype, storage),
            nodata=self._nodata(page, dtype, storage),
            multiband=page.photometric in _GREYS and bands > 1,
            pixel_size=pixel_size,
            geo=tuple(self._tag(tag) for tag in page.tags if tag.code in GEO_TAGS),
            exif=self._exif(page),
            xmp=bytes(self._tag(page.tags[XMP]).value) if XMP in page.tags else None,
            tiff=storage,
            suffix=".tif",
        )
        orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
        alpha = alpha or page.offset in self.index.masks
        return Header(page.imagelength, page.imagewidth, bands, dtype, alpha, page.iccprofile, metadata, orientation)

    def _storage(self, page: TiffPage, converted: bool) -> TiffStorage:
        shallow = isinstance(page.bitspersample, tuple) or page.bitspersample < 8
        stale = _NOT_PASSED_ON | ({280, MAX_SAMPLE_VALUE, 340, 341} if converted or shallow else set())
        descriptions = [bytes(self._tag(tag).value).rstrip(b"\0") for tag in page.tags.getall(DESCRIPTION, [])]
        rationals = [page.tags.valueof(code, (0, 0)) for code in (282, 283)]
        across, down = rationals
        known = all(isinstance(pair, tuple) and min(pair) > 0 for pair in rationals)
        packed = page.dtype.kind == "u" and not shallow and page.bitspersample < 8 * page.dtype.itemsize
        return TiffStorage(
            tags=tuple(self._tag(tag) for tag in page.tags if tag.code not in stale and tag.dtype < 13),
            descriptions=tuple(text for text in descriptions if not (converted and text.startswith(b'{"shape":'))),
            resolution=(across[0] / across[1], down[0] / down[1], int(page.resolutionunit)) if known else None,
            colormap=page.colormap if page.photometric == PHOTOMETRIC.PALETTE and not converted else None,
            compression=page.compression,
            byteorder=self.tiff.byteorder if self.tiff.is_imagej else "<",  # ImageJ's own tags depend on it
            packed_bits=page.bitspersample if packed else None,
            planar=page.planarconfig == 2 and page.samplesperpixel > 1,
            min_is_white=self._inverts(page),
            premultiplied=_alpha(page)[0] == EXTRASAMPLE.ASSOCALPHA,
            after_alpha=_alpha(page)[1],
            contiguous=self.index.contiguous,
            truncated=self.index.truncated and not page.is_stk,
        )

    def _declared(self, page: TiffPage, dtype: np.dtype, storage: TiffStorage) -> tuple[float, float] | None:
        """Return the range that a page declares, unless it is the type's own, which most writers state regardless."""
        white = int(np.max(page.tags.valueof(MAX_SAMPLE_VALUE, 0)))  # some put the image's own maximum there
        tagged = white.bit_length() if not white & (white + 1) and not storage.min_is_white else None
        for bits in (storage.packed_bits, None if storage.min_is_white else self.index.bits, tagged):
            if bits and dtype.kind == "u" and 8 <= bits < 8 * dtype.itemsize:
                return 0, 2**bits - 1
        low, high = float(np.min(page.tags.valueof(340, 0))), float(np.max(page.tags.valueof(341, 0)))
        if dtype.kind == "f" and -1e38 < low < high < 1e38 and not storage.min_is_white:  # SMin- and SMaxSampleValue
            return low, high
        return None

    def _nodata(self, page: TiffPage, dtype: np.dtype, storage: TiffStorage) -> float | None:
        value = float(str(page.tags.valueof(NODATA, "nan")).replace(",", "."))
        if not math.isfinite(value) or self._looks_up(page):
            return None
        if dtype.kind == "f":
            value = float(np.clip(value, np.finfo(dtype).min, np.finfo(dtype).max, dtype=float))
        elif not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max or value % 1:
            return None
        stored = np.array(value, dtype)
        return (inverted(stored, storage.packed_bits) if storage.min_is_white else stored).item()

    def _exif(self, page: TiffPage) -> bytes | None:
        owners = (page, self.tiff.pages.first) if self.tiff.pages.first.is_reduced else (page,)
        for owner in (x for x in owners if any(code in x.tags for code in (*EXIF_DIRECTORIES, *EXIF_TEXT[:2]))):
            with suppress(Exception):  # damaged EXIF is common, and no reason to refuse the pixels
                stored, exif = Image.Exif(), Image.Exif()
                stored.endian, stored.bigtiff = self.tiff.byteorder, self.tiff.is_bigtiff
                stored.load_from_fp(self.file, owner.offset)
                exif.update({code: stored[code] for code in EXIF_TEXT if code in stored})
                exif.update({code: exif_directory(stored, code) for code in EXIF_DIRECTORIES if code in stored})
                return exif.tobytes().removeprefix(b"Exif\0\0")
        return None

    def samples(self, plane: int) -> np.ndarray:
        samples, header = self._decoded(plane), self.header(plane)
        if samples.shape[2] == header.bands + header.alpha:
            return samples
        self.tiff.filehandle.seek(self.index.masks[self.page.offset])
        valid = TiffPage(self.tiff, plane).asarray(maxworkers=1).reshape(header.height, header.width, 1) > 0
        return np.concatenate([samples, valid * samples.dtype.type(opaque(samples.dtype))], 2)

    def _decoded(self, plane: int) -> np.ndarray:
        page, place, storage = self._page(plane), self.index.planes[plane][1], self.header(plane).metadata.tiff
        assert storage is not None and page.dtype is not None
        if self.index.truncated:
            self.tiff.filehandle.seek(page.dataoffsets[0] + place * page.nbytes)
            stored, place = self.tiff.filehandle.read_array(self.tiff.byteorder + page.dtype.char, page.size), 0
        else:
            stored = page.asarray(squeeze=False, maxworkers=1)
        separate = stored.reshape(page.shaped)[:, place]  # planar samples, Y, X, interleaved samples
        samples = np.moveaxis(separate, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        samples = samples.view(np.uint8) if samples.dtype.kind == "b" else samples
        if storage.after_alpha:
            last = samples[..., -1 - storage.after_alpha :]
            last[:] = np.roll(last, -1, 2)
        if self._looks_up(page):
            colours = _eight_bits(page.colormap).T[:, : self.header(plane).bands]
            return np.concatenate([colours[samples[..., 0]], samples[..., 1:]], 2)
        names = page.photometric == PHOTOMETRIC.PALETTE or (self.labels and page.bitspersample != 1)
        if isinstance(page.bitspersample, int) and page.bitspersample < 8 and not names:
            samples = (samples * np.uint16(255) // (2**page.bitspersample - 1)).astype(np.uint8)
        return self._in_colour(page, straight(samples) if storage.premultiplied else samples, self.header(plane))

    def _in_colour(self, page: TiffPage, samples: np.ndarray, header: Header) -> np.ndarray:
        if page.photometric == PHOTOMETRIC.SEPARATED:
            return np.concatenate([inks_to_rgb(samples[..., :4], page.iccprofile), samples[..., 4:]], 2)
        if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEGS:
            return cv2.cvtColor(samples[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
        if header.metadata.tiff and header.metadata.tiff.min_is_white:
            bands = samples[..., : header.bands]
            bands[:] = inverted(bands, header.metadata.tiff.packed_bits)
        return samples


def _alpha(page: TiffPage) -> tuple[int | None, int]:
    """Return the kind of the page's alpha, if it has one, and the number of bands after it."""
    extras = page.extrasamples
    return next(((kind, len(extras) - 1 - place) for place, kind in enumerate(extras) if kind in _ALPHAS), (None, 0))


def _eight_bits(colormap: Any) -> np.ndarray:
    return (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)


def inverted(values: np.ndarray, packed_bits: int | None) -> np.ndarray:
    """Swap black and white. Doing it twice gives the values back exactly."""
    if values.dtype.kind == "f":
        return -values
    return values ^ values.dtype.type(2**packed_bits - 1) if packed_bits else ~values


def exif_directory(exif: Image.Exif, code: int) -> dict[int, Any]:
    """Return an EXIF directory without its pointer to a further one, which would be wrong in another file."""
    return {tag: value for tag, value in exif.get_ifd(code).items() if tag != ExifTags.IFD.Interop}


def with_colormap(metadata: Metadata, palette: list[int]) -> Metadata:
    colormap = np.zeros((3, 256), np.uint16)
    colormap[:, : len(palette) // 3] = 257 * np.reshape(palette, (-1, 3)).T
    return replace(metadata, tiff=replace(metadata.tiff or TiffStorage(), colormap=colormap))
