"""JPEG, WebP, AVIF, BMP and GIF through Pillow, and HEIC through libheif.

Pillow's classes are used directly, since ``Image.open`` applies a limit on size that only a global can change.
"""

import io
import struct
from dataclasses import replace
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pi_heif
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from ssmlab.io.formats.base import Reader, inks_to_rgb, straight
from ssmlab.io.metadata import exif_orientation, upright_xmp, without_geometry
from ssmlab.io.photo import INCH, Header, Metadata, Photo, as_type

_SEGMENT_BYTES = 65_000  # the most that a JPEG holds of EXIF or XMP
_USUAL_SEGMENTS = (b"JFIF", b"JFXX", b"Exif", b"http:", b"urn:", b"ICC_PROFILE", b"MPF", b"Adobe", b"Photoshop")
_STRIP = 32  # rows
_JPEG_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2, 0xFFC3)  # the markers of the segment that begins with the depth


def _metadata(info: dict[Any, Any]) -> Metadata:
    dpi = info.get("dpi") or (0, 0)
    return Metadata(
        pixel_size=(INCH / float(dpi[0]), INCH / float(dpi[1])) if min(dpi) > 0 else None,
        exif=(info.get("exif") or b"").removeprefix(b"Exif\0\0") or None,
        xmp=info.get("xmp"),
        duration=info.get("duration", Metadata.duration),
        loops=info.get("loop", 1),
    )


def _thermal_segments(segments: list[tuple[str, bytes]]) -> bytes:
    """Return the raw JPEG segments in which a thermal camera stores its readings, if there are any."""
    own = [(name, data) for name, data in segments if name.startswith("APP") and not data.startswith(_USUAL_SEGMENTS)]
    dji = any(data.startswith(b"Exif") and b"DJI\0" in data[:1024] for _, data in segments)
    if not any(data.startswith(b"FLIR\0") or b"IJPEG\0" in data[:16] or (dji and name == "APP3") for name, data in own):
        return b""
    return b"".join(struct.pack(">HH", 0xFFE0 + int(name[3:]), len(data) + 2) + data for name, data in own)


def _deepened(samples: np.ndarray, bits: int) -> np.ndarray:
    """Scale a 10- or 12-bit photo to 16 bits, which a PNG can hold."""
    return as_type(samples * np.float32(65535 / (2**bits - 1)), np.uint16)


class PillowReader(Reader):
    def __init__(self, kind: type, file: BinaryIO, labels: bool = False) -> None:
        super().__init__(file, labels)
        self.image = image = kind(file)
        self.count = getattr(image, "n_frames", 1)
        grey = image.mode in ("1", "L", "LA")
        if image.mode == "P" and self.count == 1:
            order, colours = image.palette.getdata()  # getpalette would decode the pixels
            grey = not np.ptp(np.frombuffer(colours, np.uint8).reshape(-1, len(order))[:, :3], 1).any()
        self.mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
        if image.mode == "F" or (labels and image.mode == "P"):
            self.mode, self.palette = image.mode, image.getpalette()

    def header(self, plane: int) -> Header:
        metadata = _metadata(self.image.info)
        if thermal := _thermal_segments(getattr(self.image, "applist", [])):
            metadata = replace(metadata, thermal=thermal, suffix=".jpg")
        return Header(
            self.image.height,
            self.image.width,
            3 if self.mode.startswith("RGB") else 1,
            np.dtype(np.float32 if self.mode == "F" else np.uint8),
            self.mode.endswith("A"),
            self.image.info.get("icc_profile"),
            metadata,
            exif_orientation(metadata.exif),
        )

    def samples(self, plane: int) -> np.ndarray:
        image = self.image
        image.seek(plane)
        if image.mode == "CMYK":
            return inks_to_rgb(np.asarray(image), image.info.get("icc_profile"))
        return _as_array(image if image.mode == self.mode else image.convert(self.mode))


def _as_array(image: Image.Image) -> np.ndarray:
    """Copy strip by strip. On the whole image ``np.array`` holds two more copies, and is as slow as decoding."""
    strip = Image.new(image.mode, (image.width, min(_STRIP, image.height)))
    like = np.atleast_3d(np.asarray(strip))
    samples = np.empty((image.height, *like.shape[1:]), like.dtype)
    for top in range(0, image.height, _STRIP):
        strip.paste(image, (0, -top))  # a crop would be held to Pillow's limit on size
        samples[top : top + _STRIP] = np.atleast_3d(np.asarray(strip))[: image.height - top]
    return samples


def open_jpeg(file: BinaryIO, labels: bool = False) -> Reader:
    start, marker, length, bits = 0, 0xFFD8, 0, 8
    while marker > 0xFF00 and marker not in _JPEG_FRAMES:
        start = file.seek(start + 2 + length)
        marker, length, bits = struct.unpack(">HHB", file.read(5).ljust(5, b"\0"))
    file.seek(0)
    deep = marker in _JPEG_FRAMES and bits > 8
    return _DeepJpegReader(file, start + 4) if deep else PillowReader(JpegImageFile, file, labels)


class _DeepJpegReader(PillowReader):
    """Reads JPEGs of over 8 bits. Pillow gets the metadata from a copy marked as 8-bit; imagecodecs, the pixels."""

    def __init__(self, file: BinaryIO, place: int) -> None:
        self.content = file.read()
        self.bits = self.content[place]
        super().__init__(JpegImageFile, io.BytesIO(self.content[:place] + b"\x08" + self.content[place + 1 :]))

    def header(self, plane: int) -> Header:
        header = super().header(plane)
        metadata = replace(header.metadata, declared=(0, 2**self.bits - 1) if self.bits < 16 else None, suffix=".tif")
        return replace(header, dtype=np.dtype(np.uint16), metadata=metadata)

    def samples(self, plane: int) -> np.ndarray:
        if b"\xff\xd9" not in self.content[self.content.rindex(b"\xff\xda") :]:  # libjpeg would fill in grey
            raise ValueError("it is cut short")
        return np.atleast_3d(imagecodecs.jpeg8_decode(self.content))


class AvifReader(PillowReader):
    """Reads AVIF. Pillow would cut 10 and 12 bits to 8, so imagecodecs decodes those."""

    def __init__(self, kind: type, file: BinaryIO, labels: bool = False) -> None:
        self.content = file.read()
        file.seek(0)
        super().__init__(kind, file, labels)
        (flags,) = struct.unpack_from("6xB", self.content, self.content.index(b"av1C"))
        self.bits = 8 if not flags & 0x40 else 12 if flags & 0x20 else 10

    def header(self, plane: int) -> Header:
        header = super().header(plane)
        if self.bits == 8:
            return header
        return replace(header, dtype=np.dtype(np.uint16), metadata=replace(header.metadata, declared=(0, 65535)))

    def samples(self, plane: int) -> np.ndarray:
        if self.bits == 8:
            return super().samples(plane)
        samples = np.atleast_3d(imagecodecs.avif_decode(self.content, plane))
        if samples.shape[2] < len(self.mode):  # Pillow gives grey as three channels
            samples = samples[..., [0, 0, 0, -1][: len(self.mode)]]
        return _deepened(samples, self.bits)


class HeicReader(Reader):
    """Reads HEIC. libheif turns the pixels upright itself, so the orientation in their EXIF no longer applies."""

    def __init__(self, file: BinaryIO, labels: bool = False) -> None:
        super().__init__(file, labels)
        self.images = pi_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        self.count = len(self.images)

    def header(self, plane: int) -> Header:
        image = self.images[plane]
        metadata, deep = _metadata(image.info), image.info["bit_depth"] > 8
        metadata = replace(metadata, xmp=metadata.xmp and upright_xmp(metadata.xmp))
        if exif_orientation(metadata.exif) != 1:
            metadata = without_geometry(metadata)
        return Header(
            image.size[1],
            image.size[0],
            3 if image.mode.startswith("RGB") else 1,
            np.dtype(np.uint16 if deep else np.uint8),
            image.has_alpha,
            image.info.get("icc_profile"),
            replace(metadata, declared=(0, 65535) if deep else None),
        )

    def samples(self, plane: int) -> np.ndarray:
        image = self.images[plane]
        samples, bits = np.atleast_3d(np.array(image)), image.info["bit_depth"]
        samples = _deepened(samples, bits) if bits > 8 else samples
        return straight(samples) if image.premultiplied_alpha else samples


def write_jpeg(file: BinaryIO, photo: Photo) -> None:
    metadata = photo.metadata
    options: dict[str, Any] = {
        "quality": 95,
        "subsampling": 0,
        "icc_profile": photo.profile,
        "extra": metadata.thermal or b"",
    }
    if metadata.pixel_size and all(1 <= INCH / size < 2**16 for size in metadata.pixel_size):
        options["dpi"] = tuple(INCH / size for size in metadata.pixel_size)
    for name, content in (("exif", metadata.exif and b"Exif\0\0" + metadata.exif), ("xmp", metadata.xmp)):
        if content and len(content) <= _SEGMENT_BYTES:
            options[name] = content
    Image.fromarray(photo.pixels if photo.colour else photo.pixels[..., 0]).save(file, "JPEG", **options)
