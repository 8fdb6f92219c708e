from pathlib import Path

import cv2
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from ssmlab.io.images import read_photo
from tests.commands import refusal, ssmlab, table
from tests.layouts import picture, save, two_modalities


@pytest.mark.parametrize("deep", [False, True])
def test_opencv_and_simpleitk_reproduce_the_warped_image(registrar, deep, capsys):
    moving = 7000 + picture(0, 90, 130)[..., 0].astype(np.uint16) if deep else picture(0, 90, 130)
    save(Path("moving.png"), moving), save(Path("fixed.jpg"), np.roll(picture(0, 60, 100), 3, 1))
    ssmlab(
        "register", registrar, "moving.png", "fixed.jpg", "-o", "out", "--field-format", "mha", "--field-format", "npy"
    )
    assert "MOVING to be rgb and FIXED to be ir" in capsys.readouterr().out
    warped, field = read_photo(Path("out/warped.png")).pixels.squeeze(), cv2.readOpticalFlow("out/field.flo")
    assert (warped.shape[:2], warped.ndim, warped.dtype) == ((60, 100), moving.ndim, moving.dtype)
    assert np.array_equal(field, np.load("out/field.npy")) and Path("out/overlay.png").exists()

    x, y = np.moveaxis(field + np.dstack(np.meshgrid(np.arange(100), np.arange(60))), 2, 0).astype(np.float32)
    assert np.array_equal(cv2.remap(moving, x, y, cv2.INTER_LINEAR), warped)
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage("out/field.mha"))
    source = sitk.GetImageFromArray(moving.astype(float), isVector=not deep)
    resampled = sitk.GetArrayFromImage(sitk.Resample(source, sitk.Image(100, 60, sitk.sitkUInt8), transform))
    inside = (x >= 0) & (x <= 129) & (y >= 0) & (y <= 89)
    assert inside.mean() > 0.8 and np.abs(resampled - warped)[inside].max() <= 1


def test_labels_and_points_travel_together(registrar):
    save(Path("moving.png"), picture(0, 90, 130)), save(Path("fixed.png"), picture(1, 120, 160))
    labels = np.zeros((90, 130), np.uint8)
    labels[38:43, 68:73] = 7
    image = Image.fromarray(labels)
    image.putpalette(list(range(24)))
    image.save("labels.png")
    Path("points.csv").write_text("name,X,Y\n=tip,70,40\n")
    ssmlab(
        "register",
        registrar,
        "moving.png",
        "fixed.png",
        "-o",
        "out",
        "--labels",
        "labels.png",
        "--points",
        "points.csv",
    )
    carried, (point,) = Image.open("out/labels.png"), table("out/points.csv")
    assert carried.mode == "P" and np.unique(carried).tolist() == [0, 7] and point["name"] == "'=tip"
    assert [float(point["Y"]), float(point["X"])] == pytest.approx(np.argwhere(np.array(carried)).mean(0), abs=0.75)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (40, 40)])
def test_flat_and_tiny_images_give_finite_fields(registrar, size):
    ssmlab("register", registrar, *[save(Path("flat.png"), np.full(size, 90, np.uint8))] * 2, "-o", "out")
    field = cv2.readOpticalFlow("out/field.flo")
    assert field.shape == (*size, 2) and np.isfinite(field).all()


def test_folders(registrar, tmp_path, capsys):
    two_modalities(tmp_path, count=3)
    Path("fixed/FLIR_00100.tif").write_bytes(b"")
    command = "register", registrar, "moving", "fixed", "-o", "out", "--no-refine"
    assert "1 of 3" in refusal(ssmlab, *command)
    assert "FLIR_00100.tif" in capsys.readouterr().err
    assert sorted(path.parent.name for path in Path("out").glob("*/warped.png")) == ["FLIR_00000", "FLIR_00200"]
    Path("fixed/FLIR_00100.tif").unlink()
    assert "FLIR_00100.png" in refusal(ssmlab, *command)
    Path("empty").mkdir()
    assert "holds no images" in refusal(ssmlab, "register", registrar, "empty", "fixed", "-o", "out")
    again = "out/FLIR_00000/warped.png", "fixed/FLIR_00000.tif", "-o", "out/FLIR_00000"
    assert "would be overwritten" in refusal(ssmlab, "register", registrar, *again)
