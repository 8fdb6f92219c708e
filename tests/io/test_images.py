import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from ssmlab.errors import UserError
from ssmlab.io.images import Photo, read_photo, read_size, write_photo
from tests.layouts import picture, save

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def raw_png(path, pixels, extra=b"", size=None):
    """A 16-bit PNG, which Pillow cannot write in colour."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", *(size or (width, height)), 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + extra + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    return path


def deep(channels):
    return np.random.default_rng(0).integers(0, 2**16, (5, 7, channels), np.uint16)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("with_alpha", [False, True])
def test_round_trip(suffix, dtype, channels, with_alpha, tmp_path):
    values = deep(4).astype(dtype)
    photo = Photo(values[..., :channels], values[..., 3:] if with_alpha else None, PROFILE if channels == 3 else None)
    write_photo(tmp_path / f"é 写真{suffix}", photo)
    if (suffix, dtype, channels, with_alpha) == (".tif", np.uint16, 1, True):  # written, though Pillow cannot open it
        assert np.array_equal(tifffile.imread(tmp_path / "é 写真.tif"), values[..., [0, 3]])
        return
    again = read_photo(tmp_path / f"é 写真{suffix}")
    if (dtype, channels, with_alpha) == (np.uint16, 1, True):  # as a PNG it comes back in three equal channels
        photo = Photo(photo.pixels.repeat(3, 2), photo.alpha)
        assert read_photo(raw_png(tmp_path / "grey.png", values[..., [0, 3]])).pixels.shape[2] == 1
    assert again.pixels.dtype == dtype and np.array_equal(again.pixels, photo.pixels)
    assert np.array_equal(again.alpha, photo.alpha) and again.profile == photo.profile


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright(orientation, tmp_path):
    exif, stored = Image.Exif(), picture(0, 8, 16)
    exif[0x0112] = orientation
    want = np.array(ImageOps.exif_transpose(Image.open(save(tmp_path / "a.png", stored, exif=exif))))
    tag = [(0x0112, "H", 1, orientation, True)]
    tifffile.imwrite(tmp_path / "b.tif", stored, photometric="rgb", extratags=tag)
    tifffile.imwrite(tmp_path / "c.tif", stored * np.uint16(257), photometric="rgb", extratags=tag, compression="zlib")
    raw_png(tmp_path / "d.png", stored * np.uint16(257), chunk(b"eXIf", exif.tobytes()[6:]))
    save(tmp_path / "e.JPG", stored, exif=exif, quality=100, subsampling=0)
    for path in tmp_path.iterdir():
        pixels = read_photo(path).pixels
        assert read_size(path) == want.shape[:2], path
        assert np.abs(pixels // (257 if pixels.dtype == np.uint16 else 1) - want.astype(int)).max() <= 4, path


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.png"), ("CMYK", "a.tif"), ("CMYK", "a.jpg"), ("1", "a.png"), ("RGB", "a.webp")]
)
def test_other_modes_look_as_they_do_in_pillow(mode, name, tmp_path):
    Image.fromarray(picture(0)).convert(mode).save(tmp_path / name)
    assert np.array_equal(
        read_photo(tmp_path / name).pixels,
        np.atleast_3d(Image.open(tmp_path / name).convert("L" if mode == "1" else "RGB")),
    )


def test_palette_transparency_and_float(tmp_path):
    image = Image.fromarray(picture(0)).quantize(4)
    image.save(tmp_path / "a.png", transparency=2)
    assert np.array_equal(read_photo(tmp_path / "a.png").alpha[..., 0] == 0, np.array(image) == 2)
    values = (deep(1) / 7e4).astype(np.float32)
    write_photo(tmp_path / "b.tif", Photo(values))
    assert np.array_equal(read_photo(tmp_path / "b.tif").pixels, values)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "deep.png"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_file_cut_short_is_named(name, kept, tmp_path):
    path = raw_png(tmp_path / name, deep(3)) if name == "deep.png" else save(tmp_path / name, picture(0, 200, 200))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=name):
        read_photo(path)


def test_limits(tmp_path):
    assert read_size(raw_png(tmp_path / "a.png", deep(3), size=(20000, 10000))) == (10000, 20000)
    with pytest.raises(UserError, match="over the limit of 250 megapixels"):
        read_photo(raw_png(tmp_path / "a.png", deep(3), size=(20000, 13000)))
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 8, 8), np.uint8))
    with pytest.raises(UserError, match="5 pages"):
        read_photo(tmp_path / "stack.tif")
