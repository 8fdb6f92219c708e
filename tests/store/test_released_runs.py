"""Run folders, checkpoints and models that releases 0.1.0 (format 1) and 0.2.0 (format 2) wrote.

Each archive holds tiny synthetic data and some runs: each finished (without its checkpoints and curves), and each
stopped by SIGTERM after step 3 of 6. ``expected.json`` has their commands, and that release's outputs of the finished
models.
"""

import json
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch

import ssmlab
from ssmlab.store.model import read_model
from ssmlab.store.run_folder import RunFolder
from ssmlab.store.versions import VERSIONS
from tests.commands import metrics, record, refusal, run, table
from tests.commands import ssmlab as command

NETWORKS = {"shift": "shift_net.Net", "mine": "my_block.Block"}
RUNS = {1: ("cu_mamba_small", "shift"), 2: ("cu_mamba_plus", "mine", "mambareg_plus")}


@pytest.fixture
def stored(tmp_path, monkeypatch, request):
    with tarfile.open(Path(__file__).with_name(f"format_{getattr(request, 'param', 1)}.tar.xz")) as archive:
        archive.extractall(filter="data")
    for folder in Path("finished").glob("ag_net-*"):
        shutil.copytree(folder, Path("unfinished", folder.name))
    monkeypatch.syspath_prepend(tmp_path)
    expected = json.loads(Path("expected.json").read_text())
    commands = {next(a for a in c if a.startswith("model="))[6:]: c for c in expected["commands"].values()}
    yield expected | {"commands": commands}
    for name in ("shift_net", "my_block"):
        sys.modules.pop(name, None)


def folder_of(model, place):
    (folder,) = Path(place).glob(f"{model}-*")
    return folder


@pytest.mark.parametrize(("stored", "models"), RUNS.items(), indirect=["stored"])
def test_models_give_the_same_outputs_and_runs_report(stored, models):
    image = torch.linspace(0, 50, 3 * 16 * 16).sin().abs().view(1, 3, 16, 16)
    for model in models:
        folder = folder_of(model, "finished")
        inputs = [image] if record(folder)["task"] == "restoration" else image.split(1, 1)[:2]
        with torch.no_grad():
            result = ssmlab.load(folder, NETWORKS.get(model))(*inputs)
            assert ssmlab.load(folder_of(model, "unfinished"), NETWORKS.get(model))(*inputs).isfinite().all()
        assert result.flatten()[::37].tolist() == pytest.approx(stored["outputs"][folder.name], abs=1e-5)
    command("report", "finished")
    rows = {row["run"]: row for row in table("report/table.csv")}
    assert float(rows[models[0]]["psnr"]) == metrics(folder_of(models[0], "finished"))["test/psnr"]
    assert set(rows) == {*models, "ag_net"} and Path("report/comparison.pdf").exists()


@pytest.mark.parametrize(
    ("stored", "model"), [(n, m) for n, models in RUNS.items() for m in models], indirect=["stored"]
)
def test_the_same_command_ends_an_unfinished_run_as_its_release_would_have(stored, model, capsys):
    folder, whole = folder_of(model, "unfinished"), folder_of(model, "finished")
    run(*stored["commands"][model], "runs_dir=unfinished")
    assert "Resuming from step 3." in capsys.readouterr().out
    assert (record(folder)["format"], len(record(folder)["starts"])) == (VERSIONS["run"], 2)
    expected = read_model(whole).weights
    assert all(torch.allclose(x, expected[name], atol=2e-4) for name, x in read_model(folder).weights.items())
    assert {key: metrics(folder)[key] for key in metrics(whole)} == pytest.approx(metrics(whole), abs=2e-3)
    ours, theirs = (
        [(row["step"], row.get("train/lr", 0)) for row in RunFolder(f).read_history()] for f in (folder, whole)
    )
    assert torch.allclose(torch.tensor(ours), torch.tensor(theirs))


def test_a_changed_recipe_prints_the_command_that_resumes(stored, capsys):
    folder = folder_of("cu_mamba_small", "unfinished")
    Path("conf/experiment").mkdir()
    Path("conf/experiment/newer.yaml").write_text(
        "# @package _global_\nmodel:\n  expand: 1\noptimizer:\n  betas: [0.5, 0.9]\n"
    )
    newer = "--config-dir", "conf", *stored["commands"]["cu_mamba_small"], "experiment=newer"
    message = refusal(run, *newer, f"run_dir={folder}")
    assert "model.expand=2 and not 1" in message
    run(*shlex.split(message.partition("python -m ssmlab.run ")[2]))
    assert "Resuming from step 3." in capsys.readouterr().out and record(folder)["finished"]


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_a_new_recipe_names_the_unfinished_run_of_the_old_one_and_its_command(stored, capsys):
    folder = folder_of("mambareg_plus", "unfinished")
    Path("conf/experiment").mkdir(parents=True, exist_ok=True)
    Path("conf/experiment/newer.yaml").write_text(
        "# @package _global_\ntask: {smoothness_weight: 0.3}\noptimizer: {_target_: ssmlab.training.Muon}\n"
    )
    run("--config-dir", "conf", *stored["commands"]["mambareg_plus"], "experiment=newer", "runs_dir=unfinished")
    told = capsys.readouterr().out.partition(f"{folder} is unfinished")[2]
    run(*shlex.split(told.partition("python -m ssmlab.run ")[2].splitlines()[0]))
    assert "Resuming from step 3." in capsys.readouterr().out and record(folder)["finished"]


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_no_command_is_printed_that_gives_one_network_the_settings_of_another(stored):
    data = [argument for argument in stored["commands"]["mambareg_plus"] if argument.startswith("data")]
    message = refusal(run, "model=mambareg_small", *data, f"run_dir={folder_of('mambareg_plus', 'unfinished')}")
    assert message.endswith("give the model that it began with.")


def test_a_test_takes_the_tasks_settings_from_the_folder(stored):
    folder = folder_of("shift", "finished")
    data = "data=aligned_pairs", "data.root=pairs"
    run("--config-dir", "conf", "model=shift", *data, "mode=test", f"checkpoint={folder}", "run_dir=again")
    assert metrics("again")["test/dissimilarity"] == pytest.approx(metrics(folder)["test/dissimilarity"], abs=1e-6)


def test_a_setting_that_a_stored_run_lacks_has_its_old_value(stored):
    folder = folder_of("shift", "finished")
    fields = record(folder)
    fields["identity"]["data._target_"] = "ssmlab.data.image_pairs.MisalignedPairs"
    (folder / "run.json").write_text(json.dumps(fields))
    assert RunFolder(folder).read_record().identity["data.align"] is False
