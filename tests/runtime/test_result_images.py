import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from ssmlab import UserError, register
from ssmlab.data import RoadScene
from ssmlab.io.fields import read_field, write_field
from ssmlab.io.images import Photo, read_photo, write_photo
from ssmlab.reporting.figures import crops_figure
from ssmlab.reporting.pictures import panels_of
from ssmlab.reporting.results import collect
from ssmlab.viz.comparison import Window
from tests import layouts
from tests.commands import (
    TINY_PLANTS,
    TINY_REGISTRATION,
    TINY_RESTORATION,
    metrics,
    record,
    refusal,
    run,
    ssmlab,
    table,
)

TEST = "mode=test", "trainer.accelerator=cpu", "test.pictures=1"


class Mine(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)


def test_another_methods_images_are_a_row_and_a_crop_reaches_any_part(denoiser):
    for name in ("a/1", "a/2"):
        target = layouts.picture(name, 24, 600)
        layouts.save(Path(f"set/test/target/{name}.png"), target)
        layouts.save(Path(f"set/test/input/{name}.png"), target + 8)
        layouts.save(Path(f"theirs/{name.replace('/', '-')}_out.png"), target + 2)
    data = *TEST, "data=pairs", "data.root=set"
    run(*data, f"checkpoint={denoiser}", "run_dir=runs/ours")
    run(*data, "result_images=theirs", "save_results=true", "run_dir=runs/theirs")
    assert metrics("runs/theirs")["test/psnr"] == pytest.approx(20 * np.log10(255 / 2), abs=1e-3)
    assert "ssmlab.load" not in (card := Path("runs/theirs/README.md").read_text()) and "| psnr | 42.11" in card
    crop = "report", "runs", "--crop", "a/2", 580, 0, 20
    assert "save_results=true" in refusal(ssmlab, *crop)
    before = Path("runs/ours/run.json").read_bytes()
    run(*data, f"checkpoint={denoiser}", "run_dir=runs/ours", "save_results=true")
    assert Path("runs/ours/run.json").read_bytes() == before
    ssmlab(*crop)
    assert {row["run"] for row in table("report/table.csv")} == {"cu_mamba_small", "theirs"}
    (comparison,), _ = collect([Path("runs")])
    panels = {panel.title: panel for panel in panels_of(comparison, "a/2")}
    assert np.array_equal(panels["theirs"].pixels, target + 2) and panels["theirs"].score == "42.11 dB"
    assert np.array_equal(panels["target"].pixels, target) and panels["cu_mamba_small"].pixels.shape == target.shape
    layouts.save(Path("theirs/a-2_out.png"), target[:, 1:])
    assert "599x24" in refusal(run, *data, "result_images=theirs")
    Path("theirs/a-2_out.png").unlink()
    assert "one result for each test image" in refusal(run, *data, "result_images=theirs")
    assert "no checkpoint" in refusal(run, *data, "result_images=theirs", f"checkpoint={denoiser}")


def test_deep_results_keep_their_units_and_score_as_they_did():
    for number in range(7):
        target = layouts.picture(number, 32, 32).astype(np.uint16) * 16
        write_photo(Path(f"set/target/{number}.png"), Photo(target))
        write_photo(Path(f"set/input/{number}.png"), Photo(target + 100))
    data = "data=pairs", "data.root=set"
    run(*TINY_RESTORATION, *data, "save_results=true", "run_dir=run")
    (saved,) = Path("run/results/target").iterdir()
    assert np.array_equal(read_photo(saved).pixels, read_photo(Path("set/target", saved.name)).pixels)
    run(*TEST, *data, "result_images=run", "run_dir=again")  # it finds the images that the training held out
    assert record("again")["benchmark"] == record("run")["benchmark"]
    assert metrics("again")["test/psnr"] == pytest.approx(metrics("run")["test/psnr"], abs=0.01)
    first = read_photo(Path("run/results/restored", saved.name)).pixels
    shutil.rmtree("run/results")
    run(*TINY_RESTORATION, *data, "save_results=true", "run_dir=run")
    assert np.array_equal(read_photo(Path("run/results/restored", saved.name)).pixels, first)


def test_a_first_stage_refuses_to_save_before_it_trains():
    assert "test.pictures" in refusal(run, "model=ag_net", *TINY_REGISTRATION, "save_results=true")


def test_fields_warped_images_and_the_built_in_method_are_rows_beside_a_network(registrar):
    data = *TEST, *TINY_PLANTS
    own = "+task.scores.own={_target_:ssmlab.metrics.registration.mse,_partial_:true}"
    run(*data, f"checkpoint={registrar}", own, "save_results=true", "run_dir=runs/ours")
    names, ours = [row["name"] for row in table("runs/ours/per_image.csv")], metrics("runs/ours")
    assert ours["test/own"] == pytest.approx(ours["test/mse"])  # whatever size the network works at
    assert "save_results=true" in refusal(run, *data, f"result_images={registrar}")
    run(*data, "result_images=runs/ours/results/warped", "run_dir=warped")
    np.save("runs/ours/results/warped/times.npy", np.zeros(3))
    assert "fields such as times.npy" in refusal(run, *data, "result_images=runs/ours/results/warped")
    assert metrics("warped")["test/ncc"] == pytest.approx(ours["test/ncc"], abs=1e-4)
    assert "test/dice" not in metrics("warped")
    for name in names:
        write_field(Path(f"theirs/{name}_flow.NPY"), read_field(Path(f"runs/ours/results/field/{name}.flo")))
    Path("theirs/notes.txt").touch()
    run(*data, "result_images=theirs", "data.size=32", "save_results=true", "run_dir=runs/theirs")
    for key in ("dice", "hd95", "sdlogj", "mse", "input_dice", "dissimilarity"):
        assert metrics("runs/theirs")[f"test/{key}"] == pytest.approx(ours[f"test/{key}"], abs=1e-6)
    run(*data, "checkpoint=multimodal", "save_results=true", "run_dir=runs/built_in")
    pair = (read_photo(Path(f"runs/ours/results/{role}/{names[0]}.png")).pixels for role in ("moving", "fixed"))
    saved = read_field(Path(f"runs/built_in/results/field/{names[0]}.flo"))
    assert np.abs(saved - register(*pair).transform.field()).mean() < 0.1

    (comparison,), _ = collect([Path("runs"), Path("warped")])
    captions = [axes.get_xlabel() for axes in crops_figure(comparison, {}).axes]
    dice = 100 * float(table("runs/built_in/per_image.csv")[0]["dice"])
    assert f"multimodal\nDice (%): {dice:.2f}" in captions and sum("Folded" in x for x in captions) == 3
    (comparison,), _ = collect([Path("runs")])
    unpictured = crops_figure(comparison, {names[2]: Window(4, 4, 16)}).axes
    assert names[2] in unpictured[0].get_xlabel().replace("\n", "")
    assert unpictured[0].get_xlabel().startswith(record("runs/ours")["samples"][0]["captions"][1])  # with its modality
    assert unpictured[0].images[0].get_array().shape[:2] == (16, 16)

    np.save("other.npy", np.zeros((16, 32, 2)))
    Path("other.npy").replace(f"theirs/{names[0]}_flow.NPY")
    assert "is 32x16, where its pair is 32x32" in refusal(run, *data, "result_images=theirs")
    assert "is for registration" in refusal(run, *TEST, "data=photos", "checkpoint=multimodal")


def test_fields_in_another_convention_are_refused():
    data = "data=roadscene", "data.root=set", *TEST
    layouts.two_modalities(Path("set"), ("crop_LR_visible", "cropinfrared"))
    pairs = RoadScene(root="set")
    pairs.discover(training=False)
    items = [pairs.scored_item("test", index) for index in range(pairs.count("test"))]
    height, width = items[0]["field"].shape[1:]
    grid, half = np.dstack(np.mgrid[:height, :width][::-1]), np.array([width - 1, height - 1]) / 2

    def save(written):
        for item in items:
            write_field(Path(f"theirs/{item['name']}.npy"), written(item["field"].permute(1, 2, 0).numpy()))

    for name, written in {
        "(dy, dx)": lambda x: x[..., ::-1],
        "(-dx, -dy)": lambda x: -x,
        "(-dy, -dx)": lambda x: -x[..., ::-1],
        "positions (x": lambda x: x + grid,
        "shifts in grid_sample": lambda x: x / half,
        "grid_sample's positions": lambda x: (x + grid) / half - 1,
    }.items():
        save(written)
        assert f"hold {name}" in refusal(run, *data, "result_images=theirs")
    save(lambda x: x)
    run(*data, "result_images=theirs", "run_dir=run")
    assert metrics("run")["test/epe"] < 1e-4


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.flo", lambda path: path.write_bytes(path.read_bytes()[:-4]), "Cannot read"),
        ("a.flo", lambda path: path.write_bytes(b""), "Cannot read"),
        ("a.npy", lambda path: path.write_bytes(b""), "Cannot read"),
        ("a.npy", lambda path: np.save(path, np.zeros((2, 4, 5))), r"as \(H, W, 2\)"),
        ("a.flo", lambda path: write_field(path, np.full((4, 5, 2), 1e10)), "unknown"),
        ("a.npy", lambda path: write_field(path, np.full((4, 5, 2), np.nan)), "not finite"),
    ],
)
def test_a_field_is_read_back_or_refused(name, spoil, message):
    write_field(Path(name), field := np.arange(40.0).reshape(4, 5, 2))
    assert np.array_equal(read_field(Path(name)), field)
    spoil(Path(name))
    with pytest.raises(UserError, match=message):
        read_field(Path(name))


def test_a_sweep_names_the_class_of_only_some_checkpoints(denoiser):
    torch.save(Mine().state_dict(), "mine.pth")
    layouts.save(Path("set/new.png"), layouts.picture("new"))
    named = "model=pretrained", "model.network=tests.runtime.test_result_images.Mine"
    run("-m", *TEST, "data=photos", "data.root=set", f"checkpoint={denoiser},mine.pth", *named)
    (path,) = Path("runs/sweeps").glob("*/table.csv")
    assert [int(row["parameters"]) for row in table(path)] == [record(denoiser)["parameters"], 12]
