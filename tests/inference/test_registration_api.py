from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ssmlab import register
from ssmlab.alignment.transform import project
from ssmlab.errors import UserError
from ssmlab.inference.registration.images import ImageSource
from ssmlab.inference.registration.landmarks import score_pair, summarise
from ssmlab.io.landmarks import LandmarkPair
from ssmlab.store.built_in import BUILT_INS
from tests.alignment_scenes import posed, scene
from tests.commands import TINY_REGISTRATION, refusal, run, ssmlab
from tests.layouts import save

FIXED = scene("astronaut", 96)
GREY, MATRIX = posed(FIXED, 8, 0.9, (3, -2))
MOVING = np.dstack([GREY, GREY // 2, GREY // 3])
LABELS, POINTS = np.uint8(GREY > 128), np.array([[30.0, 40], [50.5, 20]])


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    for name, image in (("moving", MOVING), ("fixed", FIXED), ("labels", LABELS)):
        save(Path(f"{name}.png"), image)
    np.savetxt("points.csv", POINTS)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "kind", [*(name for name, x in BUILT_INS.items() if x.task == "registration"), "mambareg_plus", "mambareg"]
)
def test_python_and_the_command_give_the_same_bytes(kind, request):
    model = request.getfixturevalue("registrar") if kind == "mambareg_plus" else kind
    if kind == "mambareg":
        run("model=mambareg_small", *TINY_REGISTRATION, f"run_dir={(model := 'run')}")
    flags = "--labels", "labels.png", "--points", "points.csv", "--field-format", "npy", "--transform", "deformable"
    ssmlab("register", model, "moving.png", "fixed.png", "-o", "command", *flags)
    from_files = register(
        "moving.png", "fixed.png", model, labels="labels.png", points="points.csv", transform="deformable"
    )
    from_arrays = register(MOVING, FIXED, model, labels=LABELS, points=POINTS, transform="deformable")
    from_files.save("files", ["npy"]), from_arrays.save("arrays", "npy")
    assert contents("files") == contents("command") and len(contents("command")) == 9
    differing = [name for name, content in contents("arrays").items() if content != contents("command")[name]]
    assert differing == ["registration.json"]  # arrays have no paths to record
    for result in (from_files, from_arrays):
        assert np.array_equal(result.warped, Image.open("command/warped.png")) and result.warped.dtype == np.uint8
        assert np.array_equal(result.labels, Image.open("command/labels.png")) and result.verdict == from_files.verdict


def test_a_result_takes_more_images_and_points_either_way():
    result = register(MOVING, "fixed.png", points=POINTS)
    np.testing.assert_allclose(result.points, project(MATRIX, POINTS), atol=0.4)
    np.testing.assert_allclose(result.warp_points(result.points, inverse=True), POINTS, atol=0.01)
    assert result.warp(GREY[..., None]).shape == (96, 96, 1) and result.warp(FIXED, inverse=True).shape == GREY.shape
    with pytest.raises(UserError, match="Add `inverse=True`"):
        result.warp_labels(FIXED)


@pytest.mark.parametrize(
    ("trained", "flags", "idle"),
    [
        (False, ["--device", "cpu"], "--device"),
        (False, ["--network", "mine.Net"], "--network"),
        (False, ["--transform", "affine", "--no-refine"], "--no-refine"),
        (False, ["--no-align", "--start", "points.csv", "points.csv"], "--no-align"),
        (True, ["--transform", "rigid", "--no-refine"], "--no-refine"),
        (True, ["--transform", "affine", "--device", "cpu"], "--device"),
    ],
)
def test_an_option_that_does_nothing_is_refused(trained, flags, idle, request):
    model = request.getfixturevalue("registrar") if trained else "multimodal"
    message = refusal(ssmlab, "register", model, "moving.png", "fixed.png", "-o", "out", *flags)
    assert f"{idle} would do nothing" in message and not list(Path("out").glob("[!.]*"))


def test_the_corner_error_is_against_the_matrix_of_the_landmarks():
    matrix = np.array([[1.1, 0.1, 3], [0, 0.9, -2], [1e-3, 0, 1]])
    marks = np.random.default_rng(0).uniform(0, 80, (10, 2))
    pair = LandmarkPair("pair", Path("moving.png"), Path("fixed.png"), (marks, project(matrix, marks)))
    rows = [score_pair(pair, lambda xy, by=by: project(matrix, xy) + by) for by in ([0, 0], [3, 4], [30, 0])]
    assert [row["corner_error"] for row in rows] == pytest.approx([0, 5, 30], abs=0.01)
    assert summarise(rows)["corner_auc"] == pytest.approx(0.5, abs=0.01)
    assert "corner_auc" not in summarise([score_pair(pair._replace(points=(marks[:2], marks[:2])), None)])


def test_a_series_decodes_its_reference_once(monkeypatch):
    decoded, grey = [], ImageSource.grey
    monkeypatch.setattr(ImageSource, "grey", lambda self, *given: decoded.append(self.name) or grey(self, *given))
    assert len(register(np.stack([FIXED, FIXED[::-1, ::-1]] * 3), "fixed.png", series=True).frames) == 6
    assert decoded.count("fixed.png") == 1
