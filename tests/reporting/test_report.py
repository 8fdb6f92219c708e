import html.parser
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch

from experiments.benchmarks.peers import write_run
from ssmlab.data import Photos, RealBlur
from ssmlab.io.images import read_photo
from ssmlab.store.run_folder import RunFolder
from ssmlab.tasks.restoration import Restoration
from ssmlab.viz.comparison import most_detailed
from ssmlab.viz.curves import plot_curves
from tests import layouts
from tests.commands import metrics, record, refusal, run, ssmlab, table
from tests.reporting.runs import copy_of

AWKWARD = "<b>=1+1_é&"


def test_only_seeds_are_averaged(denoiser, capsys):
    for seed, psnr in enumerate((30, 31, 35)):
        copy_of(denoiser, f"a{seed}", psnr, seed=seed, paper={"psnr": 33.53}, comparable=True)
    copy_of(denoiser, "b-a-copy", 99)
    copy_of(denoiser, "c-other-rate", 20, variant="v", identity=record(denoiser)["identity"] | {"optimizer.lr": 1})
    copy_of(denoiser, "d-other-data", 10, benchmark="b")
    copy_of(denoiser, "e-unfinished", 5, seed=9, finished=False)
    ssmlab("report", "runs", "runs/a0")
    rows = [(row["run"], row["seeds"], float(row["psnr"])) for row in table("report/table.csv")]
    assert rows == [
        ("cu_mamba_small (optimizer.lr=0.02)", "3", 32),
        ("cu_mamba_small (optimizer.lr=1)", "1", 20),
        ("cu_mamba_small", "1", 10),
    ]
    screen = capsys.readouterr().out
    for text in (screen, Path("report/table.md").read_text(), Path("report/report.html").read_text()):
        assert "32.00 ± 2.65" in text and "33.53" in text
    assert r"\underline{32.00}\,{\scriptsize$\pm$2.65}" in Path("report/table.tex").read_text()
    assert "e-unfinished is not finished" in screen and "b-a-copy repeats" in screen


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("source", ["denoiser", "registrar"])
def test_names_stay_text(source, request, capsys):
    source = request.getfixturevalue(source)
    samples = [sample | {"name": AWKWARD} for sample in record(source)["samples"]]
    copy_of(source, "a", name=AWKWARD, samples=samples, notes=[AWKWARD, "[/red] $x^$"])
    copy_of(source, "b", name="=1+1 $x^$ [/red]", variant="v")
    ssmlab("report", "runs")
    page = Page(Path("report/report.html").read_text(encoding="utf-8"))
    assert "b" not in page.tags and AWKWARD in page.texts and f"sample: {AWKWARD}" in page.texts
    assert len(page.addresses) > 3 and all(address.startswith("data:image/png") for address in page.addresses)
    assert [row["run"] for row in table("report/table.csv")] == [AWKWARD, "'=1+1 $x^$ [/red]"]
    assert r"\textless{}b\textgreater{}=1+1\_é\& &" in Path("report/table.tex").read_text(encoding="utf-8")
    assert r"| \<b\>=1+1\_é\& |" in Path("report/table.md").read_text(encoding="utf-8")
    assert "=1+1 $x^$ [/red]" in capsys.readouterr().out


def test_a_stand_in_score_has_no_papers_figure_beside_it(denoiser, capsys):
    copy_of(denoiser, "a", paper={"psnr": 33.53})
    ssmlab("report", "runs")
    texts = [Path("report", name).read_text() for name in ("table.md", "table.csv", "table.tex", "report.html")]
    assert not any("33.53" in text for text in [*texts, capsys.readouterr().out]) and "left out where" in texts[0]


def test_a_report_needs_no_torch(denoiser):
    script = "import sys, ssmlab.cli; ssmlab.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "report", denoiser], check=True, stdout=subprocess.DEVNULL)


def test_images_that_did_not_align_are_counted_once_and_are_not_comparable(denoiser, monkeypatch):
    layouts.realblur(Path("set"))
    for path in Path("set").glob("RealBlur-J*/scene23[456]/gt/*.png"):
        layouts.save(path, layouts.picture(path.name) * 0)  # nothing to align with
    monkeypatch.setattr(RealBlur, "official_test_count", 6)
    run("mode=test", f"checkpoint={denoiser}", "data=realblur_j", "data.root=set", "run_dir=run")
    assert record("run")["notes"] == ["6 images scored unaligned, as the alignment did not converge"]
    assert not record("run")["comparable"]


def test_a_paired_interval_and_the_figures(denoiser):
    """Images differ by tens of dB, and the rows by 1 dB give or take 0.1."""
    for name, seed, gains in (("a", 0, (0, 0, 0)), ("b", 0, (0.8, 1, 1.2)), ("b", 1, (1, 1, 1))):
        copy_of(denoiser, f"{name}{seed}", name=name, variant=name, seed=seed)
        lines = [f"{number}.png,{20 + 10 * number + gain}" for number, gain in enumerate(gains)]
        Path(f"runs/{name}{seed}/per_image.csv").write_text("\n".join(["name,psnr", *lines]))
    ssmlab("report", "runs")
    (found,) = table("report/differences.csv")
    expected = scipy.stats.ttest_rel([20.9, 31, 41.1], [20, 30, 40]).confidence_interval()
    assert (float(found["low"]), float(found["high"])) == pytest.approx(tuple(expected))
    assert r"+1.00 \[+0.75, +1.25\]" in Path("report/table.md").read_text()
    assert all(Path(f"report/{stem}.pdf").read_bytes().startswith(b"%PDF") for stem in ("comparison", "time"))
    before, image = Path("report/comparison.png").read_bytes(), record(denoiser)["samples"][0]["name"]
    ssmlab("report", "runs", "--baseline", "b", "--crop", image, 1, 2, 8)
    assert r"-1.00 \[-1.25, -0.75\]" in Path("report/table.md").read_text()
    assert Path("report/comparison.png").read_bytes() != before
    assert "does not fit" in refusal(ssmlab, "report", "runs", "--crop", image, 1, 2, 800)
    assert image in refusal(ssmlab, "report", "runs", "--crop", "absent", 1, 2, 8)
    assert "a, b" in refusal(ssmlab, "report", "runs", "--baseline", "c")


def test_the_automatic_crop_holds_the_detail():
    image = np.zeros((80, 120, 1), np.uint8)
    image[50:64, 90:104] = np.random.default_rng(0).integers(0, 256, (14, 14, 1))
    left, top, side = most_detailed(image)
    assert side == 20 and image[top : top + side, left : left + side].sum() == image.sum()


def test_nothing_to_report():
    assert "no finished run" in refusal(ssmlab, "report", ".")
    assert "no folder absent" in refusal(ssmlab, "report", "absent")


def test_a_validation_report_shows_nothing_of_the_test_set(denoiser, capsys):
    copy_of(denoiser, "a", 77.77, paper={"psnr": 33.53}, training_seconds=90)
    copy_of(denoiser, "b-other-images", variant="v", identity=record(denoiser)["identity"] | {"contents.train": "x"})
    copy_of(denoiser, "c-only-tested", variant="w", mode="test")
    ssmlab("report", "runs", "--split", "val")
    first, _ = table("report/table.csv")
    assert (float(first["psnr"]), float(first["training_minutes"])) == (metrics(denoiser)["val/psnr"], 1.5)
    screen, page = capsys.readouterr().out, Page(Path("report/report.html").read_text(encoding="utf-8"))
    assert screen.count("validation images") == 2 and "c-only-tested has no validation scores" in screen
    assert "77.77" not in screen and "33.53" not in screen and "figure" not in page.tags


def test_one_change_at_a_time_is_labelled_by_that_change(denoiser):
    changes = {"model.width": 9, "model.window": 2, "data.crop": 99, "optimizer.lr": 1}
    copy_of(denoiser, "z-the-oldest", starts=[{"time": "2001-01-01"}])
    for number, (key, value) in enumerate(changes.items()):
        copy_of(denoiser, f"b{number}", variant=key, identity=record(denoiser)["identity"] | {key: value})
    ssmlab("report", "runs")
    labels = [row["run"].removeprefix("cu_mamba_small") for row in table("report/table.csv")]
    assert labels == ["", *(f" ({key}={value})" for key, value in changes.items())]


@pytest.mark.filterwarnings("error")
def test_a_long_legend_leaves_room_for_the_curves():
    groups = {f"{number} {'long ' * 20}": [[{"step": 1, "train/loss": number}]] for number in range(25)}
    assert read_photo(plot_curves(groups, ["train/loss"])).pixels.shape[0] > 25 * 20 + 250


def test_a_peer_joins_the_table_of_the_same_test_set(denoiser, photos):
    data = Photos(root=str(photos))
    data.discover()
    task = Restoration(torch.nn.Identity())
    fields = {"name": "nothing", "task": task.kind, "data": "photos"}
    write_run(RunFolder(Path("peer")), lambda item: task.evaluate(item, True).scores, data, "untuned", fields)
    ssmlab("report", denoiser, "peer")
    ours, peer = table("report/table.csv")
    text = Path("report/table.md").read_text()
    assert peer["input_psnr"] == ours["input_psnr"] and peer["psnr"] != ours["psnr"]
    assert text.count("###") == 1 and "| nothing | 1 |  |  |  |" in text
