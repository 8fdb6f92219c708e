"""Metadata that must not reach a result, and the result's type."""

import io
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, PngImagePlugin

import ssmlab
from ssmlab.io.images import read_header
from ssmlab.io.metadata import on_grid
from ssmlab.store.card import ModelCard
from ssmlab.store.model import write_model
from tests.commands import refusal
from tests.commands import ssmlab as command
from tests.layouts import picture, save

PHOTO = Image.fromarray(picture(0))
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description xmlns:xmp="p" xmlns:Camera="c"
 xmlns:gm="http://ns.adobe.com/hdr-gain-map/1.0/" xmlns:Container="http://ns.google.com/photos/1.0/container/"
 gm:Version="1.0" Camera:MotionPhoto="1" Camera:BandName="NIR" xmp:Rating="5">
 <Container:Directory><rdf:Seq><rdf:li>GainMap</rdf:li></rdf:Seq></Container:Directory>
 <xmp:Thumbnails><rdf:Alt>base64</rdf:Alt></xmp:Thumbnails><Camera:PrincipalPoint>2.4,1.8</Camera:PrincipalPoint>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


class Blur(torch.nn.Module):
    channels = 1

    def forward(self, images):
        return F.avg_pool2d(F.pad(images, (3,) * 4, "reflect"), 7, 1)


def restore(*arguments):
    card = ModelCard(network=f"{__name__}.Blur", arguments={}, task="restoration", inputs={"channels": 1})
    write_model(Path("blur.safetensors"), card, {})
    command("restore", "blur.safetensors", "--network", card.network, *arguments, "-o", "out")


def thumbnail():
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def exif_with(hidden, tags=(513, 514)):
    """A camera's make, and a second directory that points to a thumbnail."""
    first = struct.pack("<HHHI4sI", 1, 271, 2, 4, b"Cam", 26)
    second = struct.pack("<HHHIIHHIII", 2, tags[0], 4, 1, 56, tags[1], 4, 1, len(hidden), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + first + second + hidden


@pytest.mark.parametrize("format", ["png", "tiff", "jpeg"])
@pytest.mark.parametrize("source", ["a.jpg", "strips.jpg", "a.webp", "a.png", "gimp.png"])
def test_no_thumbnail_or_mention_of_a_lost_attachment_is_passed_on(source, format):
    hidden = b"plain red pixels" if source == "strips.jpg" else thumbnail()
    exif, info = exif_with(hidden, (273, 279) if source == "strips.jpg" else (513, 514)), PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=source == "gimp.png")
    if source == "gimp.png":
        info.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n", zip=True)
    PHOTO.save(source, exif=b"" if source == "gimp.png" else exif, xmp=XMP, pnginfo=info)
    (outcome,) = ssmlab.restore_files(source, "out", Blur(), format=format)
    content, result = outcome.result.read_bytes(), Image.open(outcome.result)
    assert hidden not in content and not result.getexif().get_ifd(ExifTags.IFD.IFD1) and result.getexif()[271] == "Cam"
    assert not any(x in content for x in (b"gm:", b"gain-map", b"GainMap", b"MotionPhoto", b"base64", b"Raw profile"))
    assert all(x in content for x in (b'xmp:Rating="5"', b"BandName", b"PrincipalPoint"))


def test_a_tiffs_thumbnail_and_statistics_go():
    def resource(code, content):
        return b"8BIM" + struct.pack(">H2xI", code, len(content)) + content + bytes(len(content) % 2)

    gdal = '<GDALMetadata><Item name="STATISTICS_MEAN" sample="0">7</Item><Item name="UNIT">K</Item></GDALMetadata>'
    resources = resource(1036, thumbnail()) + resource(1035, b"link")
    tifffile.imwrite("a.tif", picture(0), extratags=[(34377, 1, len(resources), resources), (42112, 2, 0, gdal)])
    restore("a.tif")
    tags = tifffile.TiffFile("out/a.tif").pages.first.tags
    assert tags[34377].value == resource(1035, b"link") and "STATISTICS" not in tags[42112].value
    assert "UNIT" in tags[42112].value


def test_places_on_the_sensor_go_when_the_pixels_move():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base.SubjectLocation: (3, 4), ExifTags.Base.LensModel: "Lens"})
    PHOTO.save("a.jpg", exif=exif, xmp=XMP)
    header = read_header(Path("a.jpg"))
    command("restore", "bicubic_x2", "a.jpg", "-o", "out")
    for metadata in (on_grid(header, replace(header, width=9)), read_header(Path("out/a.png")).metadata):
        exif.load(metadata.exif)
        assert b"PrincipalPoint" not in metadata.xmp and b"BandName" in metadata.xmp
        assert exif.get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.LensModel: "Lens"}


@pytest.mark.parametrize(("marker", "data"), [(0xFFE1, b"FLIR\0\1\0\0FFF\0readings"), (0xFFE3, b"readings")])
def test_a_radiometric_jpeg_keeps_its_temperatures_or_says_so(marker, data, capsys):
    exif, segment = Image.Exif(), struct.pack(">HH", marker, len(data) + 2) + data
    exif[271] = "DJI" if marker == 0xFFE3 else "FLIR"
    PHOTO.save("a.jpg", exif=exif, extra=segment)
    restore("a.jpg")
    assert segment in Path("out/a.jpg").read_bytes() and "temperatures are passed on" in capsys.readouterr().err
    command("restore", "bicubic_x2", "a.jpg", "-o", "larger")
    assert Path("larger/a.png").exists() and "temperatures are not in the result" in capsys.readouterr().err
    restore("a.jpg", "--strip-metadata", "--format", "jpeg")
    assert b"readings" not in Path("out/a.jpg").read_bytes()


@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
def test_stripping_leaves_a_stack_its_axes_and_nothing_private(kind):
    stack, names = np.tile(picture(0)[..., 0], (3, 2, 1, 1)), {"axes": "TCYX", "Name": "secret", "Info": "secret"}
    tags = [(315, 2, 0, "secret"), (34737, 2, 0, "secret"), (700, 1, 6, b"secret"), (42113, 2, 0, "7")]
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", stack, metadata=names, extratags=tags, **{kind: True})
    exif, info = Image.Exif(), PngImagePlugin.PngInfo()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
    info.add_text("Author", "secret")
    PHOTO.save("in/b.png", exif=exif, pnginfo=info, dpi=(254, 254))
    restore("in", "--strip-metadata")
    assert b"secret" not in Path("out/a.tif").read_bytes() + Path("out/b.png").read_bytes()
    series = tifffile.TiffFile("out/a.tif").series[0]
    assert (series.kind, series.axes, series.shape) == (kind, "TCYX", stack.shape)
    assert read_header(Path("out/a.tif")).metadata.nodata == 7 and Image.open("out/b.png").info == {"dpi": (254, 254)}


@pytest.mark.parametrize(
    ("name", "dtype", "offset"),
    [("a.tif", "u2", 0), ("a.tif", "u2", 100), ("a.tif", "i4", 2**24), ("a.png", "u1", 0), ("a.png", "u1", 100)],
)
def test_photon_counts_keep_their_mean(name, dtype, offset, capsys):
    counts = (np.random.default_rng(0).poisson(0.28, (64, 64)) + offset).astype(dtype)
    tifffile.imwrite(name, counts) if name == "a.tif" else save(Path(name), counts)
    restore(name)
    result = tifffile.imread("out/a.tif")
    assert result.dtype.kind == "f" and result.mean(dtype=float) == pytest.approx(counts.mean(), abs=0.005)
    assert len(np.unique(result)) > 10 and "--dtype input keeps" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="few counts"):
        assert np.array_equal(ssmlab.restore(counts, Blur()), result)
    restore(name, "--dtype", "input")
    assert [(path.name, read_header(path).dtype) for path in Path("out").glob("a.*")] == [(name, dtype)]


def test_a_dim_background_beside_bright_cells_keeps_its_mean_in_8_bits():
    counts = np.random.default_rng(0).poisson(np.where(np.arange(96) < 64, 0.28, 150), (64, 96)).astype(np.uint8)
    with pytest.warns(UserWarning, match="few counts"):
        assert ssmlab.restore(counts, Blur())[:, :56].mean() == pytest.approx(counts[:, :56].mean(), abs=0.01)


def test_a_faint_signal_under_read_noise_keeps_its_mean():
    random = np.random.default_rng(0)
    counts = (random.poisson(0.28, (64, 64)) + random.normal(100, 2.5, (64, 64))).round().astype(np.uint16)
    with pytest.warns(UserWarning, match="few counts"):
        assert ssmlab.restore(counts, Blur()).mean() == pytest.approx(counts.mean(), abs=0.02)
    assert ssmlab.restore(counts, Blur(), dtype=float).dtype == np.float64


def test_one_dim_channel_makes_a_stack_float_and_its_description_says_so():
    stack = np.random.default_rng(0).poisson([[[900]], [[0.5]]], (2, 32, 32)).astype(np.uint16)
    tifffile.imwrite("a.ome.tif", stack, metadata={"axes": "CYX", "SignificantBits": 12})
    restore("a.ome.tif")
    with tifffile.TiffFile("out/a.ome.tif") as result:
        assert 'Type="float"' in result.ome_metadata and "SignificantBits" not in result.ome_metadata
        assert result.asarray()[1].mean() == pytest.approx(stack[1].mean(), abs=0.02)


def test_pictures_keep_their_type():
    random = np.random.default_rng(0)
    lit = np.where(np.arange(64) < 40, 0, 150) + random.normal(0, 5, (64, 64))
    for pixels in (random.normal(128, 3, (64, 64)), random.normal(0, 20, (64, 64, 3)), np.eye(64) * 255, lit):
        assert ssmlab.restore(pixels.clip(0, 255).astype(np.uint8), Blur()).dtype == np.uint8


def test_dark_photos_keep_their_type():
    random = np.random.default_rng(0)
    grain = random.poisson(2, (64, 64, 1)) + np.array([0, 24, 21])  # in the red alone it would pass for counts
    for pixels in (grain, random.normal(5, 1.5, (64, 64, 3)), random.normal(5, 1.5, (64, 64))):
        assert ssmlab.restore(pixels.round().clip(0).astype(np.uint8), Blur()).dtype == np.uint8


@pytest.mark.parametrize("colour", [None, (1, 1, 1), (0, 1, 1)], ids=["three stains", "grey", "cyan"])
def test_counts_in_colour_are_still_counts(colour):
    counts = np.random.default_rng(0).poisson(0.5, (64, 64, 3))
    with pytest.warns(UserWarning, match="few counts"):
        ssmlab.restore((counts[..., :1] * colour if colour else counts).astype(np.uint8), Blur())


def test_a_given_type_keeps_the_units_or_is_refused(capsys):
    rgba = picture(0)[..., [0, 1, 2, 0]]
    floats = ssmlab.restore(rgba, Blur(), dtype=np.float32)
    assert np.abs(floats - ssmlab.restore(rgba, Blur()))[..., :3].max() <= 0.5 and (floats % 1).any()
    np.testing.assert_allclose(floats[..., 3], rgba[..., 3] / 255, 1e-6)
    assert np.array_equal(ssmlab.restore(floats[..., :3], Blur(), dtype="uint8", strength=0), floats[..., :3].round())
    for values in (picture(0) * np.uint16(16), picture(0)[..., 0] / np.float32(255), np.full((9, 9), np.nan)):
        tifffile.imwrite("a.tif", values)
        refusal(restore, "a.tif", "--dtype", "uint8")
        assert "--dtype uint8 cannot hold" in capsys.readouterr().err
    assert "not known" in refusal(restore, "a.tif", "--dtype", "float")
