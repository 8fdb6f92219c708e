"""Each extension in the manual, from a user's folder and through the real command."""

import shutil
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ssmlab
from ssmlab.store.run_folder import RunFolder
from ssmlab.tasks import Restoration
from tests import layouts
from tests.commands import SHORT, TINY_REGISTRATION, TINY_RESTORATION, TINY_UNET, metrics, record, refusal, run, table
from tests.commands import ssmlab as command
from tests.runtime.test_resume import after_step, assert_same_run
from tests.test_examples import EXAMPLES


@pytest.fixture
def own(photos, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES / "extend", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    yield "--config-dir", "conf", "data=photos", f"data.root={photos}"
    for name in ("my_parts", "my_task", "my_data", "my_head"):
        sys.modules.pop(name, None)


@pytest.fixture
def batches(monkeypatch):
    """Those that were trained on, without the one that sizes the micro-batches."""
    seen, step = [], Restoration.training_step
    monkeypatch.setattr(
        Restoration, "training_step", lambda t, batch, batch_idx: seen.append(batch) or step(t, batch, 0)
    )
    return seen


def history(folder):
    return RunFolder(Path(folder)).read_history()


def test_callbacks_loggers_and_trainer_arguments(own, capsys):
    stop = (
        "callbacks.early_stopping.patience=1",
        "callbacks.early_stopping.min_delta=99",
        "trainer.val_check_interval=1",
    )
    base = *own, *TINY_RESTORATION, "trainer.max_steps=9", *stop, "+trainer.gradient_clip_algorithm=value"
    more = "logger=[csv,tensorboard]", "trainer.matmul_precision=high", "+trainer.enable_progress_bar=true"
    try:
        run(*base, "callbacks=[early_stopping,weight_norm,lr_monitor]", *more, "run_dir=run")
        assert torch.get_float32_matmul_precision() == "high" and "Training: " in capsys.readouterr().out
    finally:
        torch.set_float32_matmul_precision("highest")
    assert [row["step"] for row in history("run") if "weights/norm" in row] == [1, 2] and record("run")["finished"]
    assert [row["step"] for row in table("run/csv/version_0/metrics.csv") if row["val/psnr"]] == ["1", "2"]
    assert [event.step for event in EventAccumulator("run/tensorboard").Reload().Scalars("val/psnr")] == [1, 2]
    run(*base, "callbacks=early_stopping", "trainer.matmul_precision=high", "run_dir=run")  # watchers make no other run
    torch.set_float32_matmul_precision("highest")
    assert "already finished" in capsys.readouterr().out
    assert "callbacks.early_stopping" in refusal(run, *own, *TINY_RESTORATION, "trainer.max_steps=9", "run_dir=run")


def test_any_logger_epochs_and_compile(own, monkeypatch):
    compiled = []

    def backend(graph, _inputs):
        compiled.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, real=torch.compile, **options: real(f, backend=backend, **options))
    Path("conf/logger").mkdir()
    Path("conf/logger/mine.yaml").write_text("_target_: lightning.pytorch.loggers.CSVLogger\nsave_dir: elsewhere\n")
    settings = "trainer.max_steps=99", "+trainer.max_epochs=1", "trainer.compile=true", "model.block=residual"
    run(*own, "model=cu_mamba_small", *TINY_UNET, *SHORT, "logger=mine", *settings, "run_dir=run")
    assert history("run")[-1]["step"] == 3 and compiled and ssmlab.load("run")  # five images in batches of two
    assert table("elsewhere/lightning_logs/version_0/metrics.csv")


def test_losses_and_scores(own, capsys):
    empty = "experiment=my_loss", "task.losses.gradient.weight=null"
    assert "losses.gradient.weight is None" in refusal(run, *own, *TINY_RESTORATION, *empty)
    run(*own, *TINY_RESTORATION, "experiment=my_loss", "scores=errors", "run_dir=run")
    row = history("run")[0]
    assert row["train/loss"] == pytest.approx(row["train/l1"] + 0.5 * row["train/gradient"])
    assert "train/charbonnier" not in row and "largest_error" in capsys.readouterr().out
    scores = metrics("run")
    assert 0 < scores["test/mae"] < scores["test/largest_error"] and {"val/mae", "test/input_mae"} <= set(scores)
    assert float(table("run/per_image.csv")[0]["mae"]) == scores["test/mae"]
    command("report", "run")
    assert all("mae" in Path(f"report/{name}").read_text() for name in ("table.md", "table.tex", "report.html"))
    assert float(table("report/table.csv")[0]["mae"]) == scores["test/mae"]


def test_a_head_keeps_the_extractors_and_the_teacher_and_its_loss_and_score_see_the_field(own):
    mine = *own[:2], "model=control_grid", *TINY_REGISTRATION
    assert "Give a list from moving," in refusal(run, *mine, "task.scores.largest_shift.inputs=[flow]")
    assert "no effect" in refusal(run, *mine, "model.head_mamba=uni")
    no_field = "model=mambareg_small", *TINY_REGISTRATION, "+model.head._target_=torch.nn.CosineSimilarity"
    assert "Make it return one field" in refusal(run, *no_field) and not list(Path().glob("runs/ag_net*"))
    labels = "+task.scores.overlap={score:{_target_:ssmlab.metrics.WeightedDice},inputs:[warped_labels,fixed_labels]}"
    run(*mine, labels, "task.losses.total_variation.weight=1e6", "run_dir=run")
    row, scores = history("run")[0], metrics("run")
    assert row["train/guidance"] > 0 and row["train/loss"] > 1e6 * row["train/total_variation"] > 0
    assert scores["test/largest_shift"] > scores["test/input_largest_shift"] == 0
    assert scores["test/overlap"] == pytest.approx(scores["test/dice"]) and "val/overlap" not in scores
    network = ssmlab.load("run", network="my_head.ControlGridHead")
    assert {name.partition(".")[0] for name in network.state_dict()} == {"extractors", "own_head"}
    assert ssmlab.load(ssmlab.save(network, "copy"), network="my_head.ControlGridHead")
    assert "does not give in training" in refusal(
        run, *mine, "task.guidance_weight=0", "task.losses.total_variation.inputs=[true_field]"
    )


def test_a_score_is_added_to_a_trained_model(own, denoiser):
    run(*own, "mode=test", f"checkpoint={denoiser}", "scores=errors", "run_dir=run")
    assert metrics("run")["test/mae"] > 0 and metrics("run")["test/psnr"] == metrics(denoiser)["test/psnr"]


def test_lpips_reaches_the_report(own, denoiser, monkeypatch):
    """With a stand-in for the backbone, which is a download."""

    class Backbone(torch.nn.Module):
        def forward(self, result, target, normalize):
            assert normalize and result.shape[1] == 3 and 0 <= result.min() <= result.max() <= 1
            return (result - target).abs().mean((1, 2, 3), keepdim=True)

    settings = *own, "mode=test", f"checkpoint={denoiser}", "scores=[errors,lpips]", "run_dir=run"
    if not find_spec("torchvision"):
        assert "torchvision" in refusal(run, *settings)
    stand_in = SimpleNamespace(net=Backbone())
    monkeypatch.setattr("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", lambda _: stand_in)
    run(*settings)
    assert metrics("run")["test/lpips"] == pytest.approx(metrics("run")["test/mae"])
    command("report", "run")
    assert "| LPIPS |" in Path("report/table.md").read_text()


def test_a_block(own, photos):
    run(*own, "model=gated", *TINY_UNET, *SHORT, "run_dir=run")
    run(*own, "model=gated", *TINY_UNET, "mode=test", "checkpoint=run", "run_dir=again")
    assert metrics("again")["test/psnr"] == metrics("run")["test/psnr"]
    assert "my_parts.GatedBlock" in refusal(command, "restore", "run", photos / "0.png", "-o", "out")
    network = ssmlab.load("run", network="my_parts.GatedBlock")
    assert any(type(module).__name__ == "GatedBlock" for module in network.modules())


def test_an_augmentation_pipeline(own, batches):
    run(*own, *TINY_RESTORATION, "experiment=my_augmentation", "data.sigma=0")
    run(*own, *TINY_RESTORATION, "data.sigma=0")
    levels = [set((255 * batch["clean"]).round().flatten().tolist()) for batch in batches[::2]]
    assert levels[0] != levels[1] and len(list(Path("runs").iterdir())) == 2  # flips alone would keep the grey levels


def test_crops_and_batches_on_a_schedule(own, batches, monkeypatch):
    phases = "data.progressive=[{step:1,crop:20,batch_size:3},{step:3,crop:24,batch_size:1}]"
    command = *own, *TINY_RESTORATION, "experiment=progressive", phases, "trainer.max_steps=4"
    run(*command, "run_dir=whole")
    assert [tuple(batch["clean"].shape[::3]) for batch in batches] == [(2, 16), (3, 20), (3, 20), (1, 24)]
    with monkeypatch.context() as patch:
        after_step(patch, 2, lambda: signal.raise_signal(signal.SIGTERM))
        refusal(run, *command, "run_dir=stopped")
    run(*command, "run_dir=stopped")
    assert_same_run("whole", "stopped")


def test_a_task(own, monkeypatch):
    settings = *own, "model=colouriser", "model.depths=[1]", "data.crop=16", *SHORT, "task.power=2"
    run(*settings, "run_dir=whole")
    with monkeypatch.context() as patch:
        after_step(patch, 1, lambda: signal.raise_signal(signal.SIGINT))
        refusal(run, *settings, "run_dir=stopped")
    run(*settings, "run_dir=stopped")
    assert_same_run("whole", "stopped")
    assert "task._target_=my_task.Colourisation" in refusal(run, *own, "mode=test", "checkpoint=whole")
    run(*own, "model=colouriser", "mode=test", "checkpoint=whole", "run_dir=again")  # with the power that trained it
    assert metrics("again")["test/colour_error"] == metrics("whole")["test/colour_error"]
    command("report", "whole")
    text = Path("report/table.md").read_text()
    assert "| Colour error |" in text and "| grey |" in text and "PSNR" not in text


def test_a_data_set(own):
    for number in range(4):
        for name, scale in (("short", 2), ("long", 1)):
            layouts.save(Path(f"set/subject_{'abcd'[number]}/{name}.png"), layouts.picture(number) // scale)
    run(*own[:2], *TINY_RESTORATION, "data=exposures", "data.root=set", "run_dir=run")
    assert sorted(row["split"] for row in table("run/split.csv")) == ["test", "train", "train", "val"]


def test_an_optuna_search_maximises_psnr_and_shows_no_test_score(own, capsys):
    for finished in (0, 3):
        run(*own, *TINY_RESTORATION, "experiment=search", "logger=csv")
        screen = capsys.readouterr().out
        assert screen.count("already finished") == finished and "test images" not in screen
        runs = list(Path("runs").glob("cu_mamba*"))
        (results,) = Path("runs/sweeps").glob("*/optimization_results.yaml")
        assert yaml.safe_load(results.read_text())["best_value"] == max(metrics(f)["val/psnr"] for f in runs)
        assert len({metrics(folder)["val/psnr"] for folder in runs}) == 3
    assert not any("test/" in path.read_text() for path in Path("runs").rglob("metrics.csv"))
    assert {row["split"] for row in table(results.with_name("table.csv"))} == {"val"}
