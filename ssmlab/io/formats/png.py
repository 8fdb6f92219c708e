"""PNG. libpng, through imagecodecs, decodes the pixels at every depth; the metadata is in the chunks around them."""

import io
import itertools
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from ssmlab.io.formats.base import Reader, UnsupportedError
from ssmlab.io.formats.photos import PillowReader
from ssmlab.io.metadata import exif_orientation
from ssmlab.io.photo import Header, Metadata, Photo

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PASSED_ON = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"sCAL", b"tEXt", b"zTXt", b"iTXt", b"tIME")
_XMP = b"XML:com.adobe.xmp\0\0\0\0\0"
_EMBEDDED = re.compile(rb"(?:XML:com.adobe.|Raw profile type )(xmp|exif|APP1|8bim)\0")
_MAX_PROFILE_BYTES = 2**24
_CHUNK_BYTES, _LARGE_BYTES = 2**20, 2**24
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of samples in a pixel
_FILTER_UP = 2


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's kind and length, with the file positioned at its content."""
    size, position = file.seek(0, io.SEEK_END), len(SIGNATURE)
    while position < size:
        file.seek(position)
        length, kind = struct.unpack(">I4s", file.read(8).ljust(8))
        position += length + 12
        if position > size:
            raise ValueError("it is cut short")
        if kind == b"IEND":
            return
        yield kind, length


def _embedded(chunks: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    """Yield XMP and EXIF from text chunks, by name. GIMP and ImageMagick write them as hexadecimal "raw profiles"."""
    for kind, content in chunks:
        if name := _EMBEDDED.match(content):
            with suppress(ValueError, IndexError, zlib.error):
                text = content[name.end() :]
                packed = kind == b"zTXt" or (kind == b"iTXt" and text[0])
                text = text[2:].split(b"\0", 2)[2] if kind == b"iTXt" else text[kind == b"zTXt" :]
                text = zlib.decompressobj().decompress(text, _MAX_PROFILE_BYTES) if packed else text
                text = bytes.fromhex(text.split(None, 2)[2].decode()) if content.startswith(b"Raw") else text
                yield b"exif" if text.startswith(b"Exif") else name[1], text


class PngReader(Reader):
    def __init__(self, file: BinaryIO, labels: bool = False) -> None:
        super().__init__(file, labels)
        self.chunks = [(kind, file.read(length)) for kind, length in _chunks(file) if kind not in (b"IDAT", b"fdAT")]
        self.embedded = dict(_embedded(self.chunks))
        self.named = named = dict(self.chunks)
        self.width, self.height, self.bits, self.colour_type = struct.unpack_from(">IIBB", named[b"IHDR"])
        indexed = self.colour_type == 3
        self.grey = not self.colour_type & 2 or (
            indexed and not np.ptp(np.frombuffer(named[b"PLTE"], np.uint8).reshape(-1, 3), 1).any()
        )
        interlaced = named[b"IHDR"][12] and self.bits == 8
        self.pillow = None  # it composes an animation, gives a palette's indices, and prints no warning on interlacing
        if b"acTL" in named or (indexed and labels) or interlaced:
            if self.bits > 8:
                raise UnsupportedError("is a 16-bit animation. Save it as a TIFF stack")
            file.seek(0)
            self.pillow = PillowReader(PngImageFile, file, labels)
            self.count, self.palette = self.pillow.count, self.pillow.palette

    def header(self, plane: int) -> Header:
        across, down, in_metres = struct.unpack(">IIB", self.named.get(b"pHYs", bytes(9)))
        kept = _PASSED_ON if in_metres else (*_PASSED_ON, b"pHYs")
        metadata = Metadata(
            pixel_size=(1 / across, 1 / down) if in_metres and across and down else None,
            exif=self.named.get(b"eXIf", self.embedded.get(b"exif", b"")).removeprefix(b"Exif\0\0") or None,
            xmp=self.embedded.get(b"xmp"),
            png_chunks=tuple(chunk for chunk in self.chunks if chunk[0] in kept and not _EMBEDDED.match(chunk[1])),
        )
        orientation = exif_orientation(metadata.exif)
        if self.pillow:
            frame = self.pillow.header(plane)
            metadata = replace(metadata, duration=frame.metadata.duration, loops=frame.metadata.loops)
            return replace(frame, metadata=metadata, orientation=orientation)
        packed = self.named.get(b"iCCP", b"").partition(b"\0")[2][1:]
        return Header(
            self.height,
            self.width,
            1 if self.grey else 3,
            np.dtype(np.uint16 if self.bits > 8 else np.uint8),
            bool(self.colour_type & 4) or b"tRNS" in self.named,
            zlib.decompressobj().decompress(packed, _MAX_PROFILE_BYTES) or None,
            metadata,
            orientation,
        )

    def samples(self, plane: int) -> np.ndarray:
        if self.pillow:
            return self.pillow.samples(plane)
        needed = [SIGNATURE]  # libpng would print its doubts about the other chunks
        for kind, length in _chunks(self.file):
            if kind in (b"IHDR", b"PLTE", b"tRNS", b"IDAT"):
                needed += (struct.pack(">I4s", length, kind), self.file.read(length + 4))
        samples = np.atleast_3d(imagecodecs.png_decode(b"".join([*needed, _chunk(b"IEND", b"")])))
        if self.labels and self.bits in (2, 4):
            return samples // (255 // (2**self.bits - 1))
        return samples[..., ::3] if self.grey and self.colour_type == 3 else samples


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", len(content), kind) + content + struct.pack(">I", zlib.crc32(content, zlib.crc32(kind)))


def _described(photo: Photo) -> Iterator[tuple[bytes, bytes]]:
    metadata = photo.metadata
    if photo.profile:
        yield b"iCCP", b"ICC Profile\0\0" + zlib.compress(photo.profile)
    per_metre = [round(1 / size) for size in metadata.pixel_size or ()]
    if per_metre and max(per_metre) < 2**31:
        yield b"pHYs", struct.pack(">IIB", *per_metre, 1)
    if metadata.exif:
        yield b"eXIf", metadata.exif
    if metadata.xmp:
        yield b"iTXt", _XMP + metadata.xmp
    yield from (chunk for chunk in metadata.png_chunks if not (per_metre and chunk[0] == b"pHYs"))


def _compressed(samples: np.ndarray) -> bytes | bytearray:
    """Deflate each row's difference from the one above. That is about as small as libpng's, in a fifth of its time."""
    rows = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">")).reshape(len(samples), -1).view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    return imagecodecs.deflate_encode(filtered, level=1 if filtered.size > _LARGE_BYTES else 2)  # type: ignore[arg-type]


def write_png(file: BinaryIO, planes: Iterable[Photo], count: int) -> None:
    """Write a PNG, or an animation of several planes. Pillow's writer would hold them all, and merge equal ones."""
    sequence = itertools.count()
    for number, photo in enumerate(planes):
        samples = photo.samples()
        if number == 0:
            height, width, bands = samples.shape
            header = struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, _COLOUR_TYPES[bands])
            file.write(SIGNATURE + _chunk(b"IHDR", header))
            file.writelines(_chunk(*chunk) for chunk in _described(photo))
            if count > 1:
                file.write(_chunk(b"acTL", struct.pack(">II", count, photo.metadata.loops)))
        if count > 1:
            delay = min(round(photo.metadata.duration), 2**16 - 1)
            control = struct.pack(">III8xHH2x", next(sequence), *photo.pixels.shape[1::-1], delay, 1000)
            file.write(_chunk(b"fcTL", control))
        for content in iter(partial(io.BytesIO(_compressed(samples)).read, _CHUNK_BYTES), b""):
            file.write(
                _chunk(b"fdAT", struct.pack(">I", next(sequence)) + content) if number else _chunk(b"IDAT", content)
            )
    file.write(_chunk(b"IEND", b""))
