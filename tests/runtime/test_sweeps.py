from pathlib import Path

import pytest

from tests.commands import (
    SHORT,
    TINY_EXTRACTORS,
    TINY_NETWORK,
    TINY_PLANTS,
    TINY_RESTORATION,
    finish,
    metrics,
    record,
    refusal,
    run,
    start,
    table,
)


@pytest.fixture
def tiny(photos):
    return [*TINY_RESTORATION, "data=photos", f"data.root={photos}"]


def report_rows():
    (path,) = Path("runs/sweeps").glob("*/table.csv")
    return table(path)


def test_table_iv_is_one_command(photos, tiny):
    run(*tiny)  # the last row, under another name
    run("experiment=cu_mamba_ablation_cpu", *TINY_NETWORK, *SHORT, f"data.root={photos}")  # even without -m
    rows = report_rows()
    assert {"residual", "spatial", "channel", "both"} <= {row["run"] for row in rows}
    assert not any("paper_psnr" in row for row in rows)  # these photos are not the paper's test set
    assert len({row["parameters"] for row in rows}) == len(rows)
    assert list(Path("runs/sweeps").glob("*/receptive_field.png"))


def test_table_2_trains_each_ag_net_once(capsys):
    run("-m", "experiment=mambareg_ablation_cpu", *TINY_PLANTS, *TINY_EXTRACTORS, *SHORT)
    assert [row["run"] for row in report_rows()] == ["B1", "B2", "B3", "B4", "B5", "B6", "B6_no_recurrence"]
    assert [len(record(folder)["starts"]) for folder in Path("runs").glob("ag_net-*")] == [1] * 5
    assert capsys.readouterr().out.count("The first stage is already finished") == 2


def test_a_failed_job_is_named_and_only_what_is_missing_runs_again(tiny, capsys, monkeypatch):
    times = iter([0.9, 0.2])  # the first seed was disturbed
    monkeypatch.setattr("ssmlab.runtime.results.measure_inference", lambda *_: (next(times), 1))
    command = "-m", *tiny, "model.width=0,4", "seed=0,1"
    for finished in (0, 2):
        message = refusal(run, *command)
        assert "2 of 4 jobs failed" in message and message.count("model.width=0") == 2
        assert capsys.readouterr().out.count("already finished") == finished
    assert [(row["seeds"], row["inference_seconds"]) for row in report_rows()] == [("2", "0.2")]


def test_submitit_runs_a_sweep(tiny):
    finish(start("-m", *tiny, "seed=0,1", "hydra/launcher=submitit_local"))
    assert [row["seeds"] for row in report_rows()] == ["2"]


def test_slurm_without_a_cluster_is_one_message(tiny, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "srun is not on PATH" in refusal(run, "-m", *tiny, "hydra/launcher=submitit_slurm")


def test_nothing_touches_the_network_by_default(tiny, tmp_path):
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "def watch(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.sendto', 'urllib.Request'):\n"
        "        os._exit(42)\n"
        "sys.addaudithook(watch)\n"
        "open('watched', 'w').close()\n"
    )
    finish(start(*tiny, PYTHONPATH=str(tmp_path), NO_ALBUMENTATIONS_UPDATE="0"))
    assert Path("watched").exists()


def test_a_tuning_sweep_reports_validation_scores(photos):
    data = f"data.root={photos}", "data.polyu=false"
    run(
        "-m",
        "model=cu_mamba_small",
        "data=photos",
        "hydra.callbacks.report.split=val",
        *TINY_NETWORK,
        *SHORT,
        *data,
        "model.window=2,4",
    )
    validated = {metrics(folder)["val/psnr"] for folder in Path("runs").glob("cu_mamba*")}
    assert {(row["split"], float(row["psnr"])) for row in report_rows()} == {("val", psnr) for psnr in validated}
