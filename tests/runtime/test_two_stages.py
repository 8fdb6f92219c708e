import math
import shutil
from pathlib import Path

import pytest
import torch

import ssmlab
from ssmlab.models import AGNet, MambaReg
from ssmlab.store.model import read_model
from ssmlab.store.run_folder import RunFolder
from ssmlab.tasks.registration import Registration
from tests import layouts
from tests.commands import SHORT, TINY_EXTRACTORS, TINY_PLANTS, TINY_REGISTRATION, metrics, record, refusal, run, table


def test_one_command_runs_both_stages(registrar):
    scores = metrics(registrar)
    assert all(
        math.isfinite(scores[f"test/{p}{k}"])
        for k in ("dice", "mse", "ncc", "ssim", "folded", "hd95", "sdlogj")
        for p in ("", "input_", "refined_")
    )
    assert not any("dice" in key for key in scores if key.startswith("val/"))
    assert "test/mi_correlation" in metrics(registrar / "ag_net")
    terms = {key for row in RunFolder(registrar).read_history() for key in row}
    assert {f"train/{term}" for term in ("similarity", "smoothness", "guidance", "reconstruction")} <= terms
    assert sum(row["split"] == "test" for row in table(registrar / "pairs.csv")) == 3
    assert "MI, moving" in record(registrar)["samples"][0]["captions"]


def test_the_model_needs_no_teacher(registrar):
    shutil.copy(registrar / "model.safetensors", "alone.safetensors")
    run(
        "mode=test",
        "checkpoint=alone.safetensors",
        *[a for a in TINY_REGISTRATION if a.startswith("data")],
        "run_dir=run",
    )
    assert metrics("run")["test/dice"] == metrics(registrar)["test/dice"]


def test_a_given_teacher_is_used_and_stays_frozen(registrar, monkeypatch):
    teachers, set_teacher = [], Registration.set_teacher
    monkeypatch.setattr(Registration, "set_teacher", lambda task, net: teachers.append(net) or set_teacher(task, net))
    run(
        "model=mambareg",
        *TINY_REGISTRATION,
        f"teacher.checkpoint={registrar / 'ag_net'}",
        "optimizer.lr=0.1",
        "run_dir=run",
    )
    stored = read_model(registrar / "ag_net").weights
    assert all(torch.equal(weight, stored[name]) for name, weight in teachers[0].state_dict().items())
    assert RunFolder(Path("run")).read_history()[0]["train/guidance"] > 0 and not Path("run/ag_net").exists()
    assert "needs a disentanglement model" in refusal(
        run, "model=mambareg", *TINY_REGISTRATION, f"teacher.checkpoint={registrar}"
    )


def test_a_second_process_is_refused_before_the_first_stage():
    with RunFolder(Path("run")).lock():
        assert "Another process" in refusal(run, "model=mambareg", *TINY_REGISTRATION, "run_dir=run")
    assert not Path("run/ag_net").exists()


def test_a_model_with_no_extractors_has_no_first_stage(registrar):
    plus = "model=mambareg_plus", *TINY_PLANTS, "data.size=32", *SHORT
    run(*plus, "run_dir=run")
    assert ssmlab.load("run").extractors is None and not Path("run/ag_net").exists()
    taught = f"teacher.checkpoint={registrar / 'ag_net'}"
    assert "model.extractors=true" in refusal(run, *plus, taught)


def test_ag_net_alone():
    run("model=ag_net", *TINY_REGISTRATION, "run_dir=run")
    assert type(ssmlab.load("run")).__name__ == "AGNet"


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("roadscene", ["trainer.precision=bf16-mixed"]),
        ("misaligned_pairs", []),
        ("misaligned_pairs", ["task.similarity=mutual_information"]),
    ],
)
def test_two_folders(data, settings, tmp_path):
    layouts.two_modalities(
        tmp_path / "set" / "clone", ("crop_LR_visible", "cropinfrared") if data == "roadscene" else ("moving", "fixed")
    )
    command = "model=mambareg_plus", "row=plus", f"data={data}", "data.root=set", "data.crop=[16,24]"
    command += *TINY_EXTRACTORS, *SHORT
    run(*command, *settings, "run_dir=run")
    assert all(map(math.isfinite, metrics("run").values()))
    assert ("test/epe" in metrics("run")) == Path("run/ag_net").exists() == (data == "roadscene")
    if data == "misaligned_pairs":
        assert "needs aligned pairs" in refusal(run, *command, "task.similarity=mse")


def test_inmir_is_guided_in_its_own_way():
    torch.manual_seed(0)
    (x, y), sizes = torch.rand(2, 1, 1, 16, 16), {"code_channels": 4, "blocks": 1, "state_size": 2}
    x[..., :2], y[..., :2] = torch.tensor([0.0, 1.0]), torch.tensor([0.0, 1.0])  # so stretching changes nothing
    student, teacher = MambaReg(**sizes), AGNet(**sizes)
    found = Registration(student, teacher=teacher, guidance="decoded").loss_terms({"moving": x, "fixed": y})
    own, guide = student.extractors.split(x, y), teacher.split(x, y)  # the field starts at zero
    ours = torch.cat([student.extractors.mife(own.mi_x)[:, :1], own.mi_y], 1)
    wanted = 2 * (ours - teacher.mife(torch.cat([guide.mi_x, guide.mi_y], 1))).square().mean()
    assert found["guidance"].item() == pytest.approx(wanted.item(), rel=1e-2)


def test_voxelmorph_has_no_first_stage():
    run("model=voxelmorph", *TINY_PLANTS, "data.size=32", *SHORT, "task.bending_weight=1", "run_dir=run")
    assert not Path("run/ag_net").exists() and record("run")["name"] == "VoxelMorph"
    assert "train/bending" in {key for row in RunFolder(Path("run")).read_history() for key in row}


@pytest.mark.parametrize("row", ["voxelmorph", "inmir"])
def test_another_network_cannot_take_a_baselines_name(row):
    assert "model.head" in refusal(run, "model=mambareg_plus", f"row={row}", *TINY_PLANTS, *SHORT)
