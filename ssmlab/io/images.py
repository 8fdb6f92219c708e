"""Read and write photos with their bit depth, alpha and colour profile.

Pillow does the work, but for colour deeper than 8 bits, which it would cut short and OpenCV keeps.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms
from torch import Tensor

from ssmlab.errors import UserError
from ssmlab.io.files import write_file

MAX_PIXELS = 250_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")


@dataclass(frozen=True)
class Photo:
    """An upright image as it was stored."""

    pixels: np.ndarray  # (H, W, 1 or 3); uint8, uint16 or float32
    alpha: np.ndarray | None = None  # (H, W, 1), of the same type
    profile: bytes | None = None


@contextmanager
def open_image(source: Path | bytes, name: object) -> Iterator[Any]:
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # ours is higher
    try:
        with (
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
            Image.open(file, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                size = f"{image.width}x{image.height}"
                raise UserError(
                    f"{name} is {size}, over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it up first."
                )
            yield image
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"{name} is not an image that can be read. Save it as PNG, JPEG, or 8- or 16-bit TIFF."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, cv2.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read {name}: {reason}. Check the path, or replace the file with a whole copy."
        ) from error
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def orientation_of(image: Any) -> int:
    """The turn that is still to be made. TIFF decoders make it themselves."""
    # The base class reads the header alone, where PNG's own method decodes the file.
    return 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::down, ::across])


def read_size(path: Path) -> tuple[int, int]:
    """The upright height and width, from the header."""
    with open_image(path, path) as image:
        return image.size if orientation_of(image) in (5, 6, 7, 8) else image.size[::-1]


def read_photo(source: Path | bytes, name: object = None) -> Photo:
    with open_image(source, name or source) as image:
        if image.format == "TIFF" and image.n_frames > 1:
            image.seek(1)
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:  # a preview is no second page
                raise UserError(f"{name or source!s} holds {image.n_frames} pages. Save each as a file of its own.")
            image.seek(0)
        profile = image.info.get("icc_profile")
        stored_as = str(image.tile[0].args) if image.tile else ""
        bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (8,))) if image.format == "TIFF" else 8
        orientation = orientation_of(image)
        if image.mode in ("RGB", "RGBA") and (bits > 8 or ";16B" in stored_as or "65535" in stored_as):
            pixels = _deep_colour(source)
            pixels = pixels[..., [0, 3]] if "LA;" in stored_as else pixels[..., : len(image.mode)]
        else:
            pixels = _plain(image)
    pixels = upright(pixels, orientation)
    if profile and profile[16:20] != (b"GRAY" if pixels.shape[2] < 3 else b"RGB "):
        profile = None  # a CMYK profile, say, does not describe the RGB result
    if pixels.dtype.kind == "i" and pixels.min() >= 0 and pixels.max() < 2**16:
        pixels = pixels.astype(np.uint16)
    if pixels.dtype.kind == "i" or (pixels.dtype.kind == "f" and not np.isfinite(pixels).all()):
        raise UserError(f"{name or source!s} holds values outside 16 bits, or not finite. Save it as 16-bit or float.")
    if pixels.shape[2] in (2, 4):
        return Photo(pixels[..., :-1], pixels[..., -1:], profile)
    return Photo(pixels, None, profile)


def _plain(image: Any) -> np.ndarray:
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if inks.profile.xcolor_space == "CMYK":
            image = ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB")
    if image.mode[0] not in "IF":
        grey = image.mode in _GREY_MODES or (
            image.mode == "P" and not np.ptp(np.reshape(image.getpalette(), (-1, 3)), 1).any()
        )
        mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
        image = image if image.mode == mode else image.convert(mode)
    pixels = np.array(image)
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def _deep_colour(source: Path | bytes) -> np.ndarray:
    content = source if isinstance(source, bytes) else source.read_bytes()
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is cut short or damaged")
    return _swap_red_and_blue(pixels)


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def encode_photo(photo: Photo, suffix: str = ".png") -> bytes:
    """The content of a ``.png``, ``.tif`` or ``.jpg`` file."""
    pixels = photo.pixels if photo.alpha is None else np.concatenate([photo.pixels, photo.alpha], 2)
    grey, file = photo.pixels.shape[2] == 1, io.BytesIO()
    samples = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if suffix == ".tif":
        tifffile.imwrite(
            file,
            samples,
            photometric="minisblack" if grey else "rgb",
            planarconfig="contig" if samples.ndim == 3 else None,
            extrasamples=None if photo.alpha is None else ["unassalpha"],
            iccprofile=photo.profile,
            compression="zlib",
        )
    elif pixels.dtype == np.uint8 or samples.ndim == 2:
        options: dict[str, Any] = {"quality": 95, "subsampling": 0} if suffix == ".jpg" else {"compress_level": 3}
        Image.fromarray(samples).save(file, "JPEG" if suffix == ".jpg" else "PNG", icc_profile=photo.profile, **options)
    else:  # OpenCV has no grey with alpha, so that becomes RGBA, which a grey profile does not fit
        profiles = [np.frombuffer(photo.profile, np.uint8)] if photo.profile and not grey else []
        pixels = pixels[..., [0, 0, 0, 1]] if grey else _swap_red_and_blue(pixels)
        file.write(cv2.imencodeWithMetadata(suffix, pixels, [cv2.IMAGE_METADATA_ICCP] * len(profiles), profiles)[1])
    return file.getvalue()


def suffix_for(photo: Photo, wanted: str) -> str:
    """The wanted extension, or the nearest one that loses neither depth nor alpha."""
    if photo.pixels.dtype == np.float32:
        return ".tif"
    return ".png" if wanted == ".jpg" and (photo.alpha is not None or photo.pixels.dtype != np.uint8) else wanted


def write_photo(path: Path, photo: Photo) -> None:
    write_file(path, encode_photo(photo, path.suffix))


def to_float(pixels: np.ndarray) -> np.ndarray:
    """Integers scaled to 0..1, as a new float32 array."""
    scale = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    return np.divide(pixels, scale, dtype=np.float32)


def require_unit_range(pixels: np.ndarray, name: object) -> np.ndarray:
    """A float file has no scale of its own. Noise may take it somewhat past 0..1, but not to 255."""
    if pixels.dtype.kind == "f" and not -2 < pixels.min() <= pixels.max() < 3:
        raise UserError(
            f"{name} holds floats from {pixels.min():g} to {pixels.max():g}. Scale them to 0..1, or save it as 16-bit."
        )
    return pixels


def to_tensor(pixels: np.ndarray) -> Tensor:
    """``(H, W, C)`` as stored, to ``(C, H, W)`` in 0..1."""
    return torch.from_numpy(np.ascontiguousarray(to_float(pixels).transpose(2, 0, 1)))


def to_pixels(image: Tensor, dtype: Any = np.uint8) -> np.ndarray:
    """``(C, H, W)`` in 0..1, to ``(H, W, C)``. Integers are clamped and rounded."""
    image = image.detach().float().permute(1, 2, 0)
    if np.dtype(dtype).kind != "f":
        image = image.clamp(0, 1).mul_(np.iinfo(dtype).max).round_()
    return image.cpu().numpy().astype(dtype, order="C")


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """``(H, W, C)`` as RGB, or as grey by the BT.601 weights."""
    if pixels.shape[2] == channels:
        return pixels
    return (
        pixels.repeat(3, 2)
        if channels == 3
        else cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)[..., None]
    )
