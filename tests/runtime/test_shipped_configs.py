from pathlib import Path

import hydra
import pytest
import torch
from omegaconf import OmegaConf

from ssmlab.runtime.config import build, checked, defaults_of
from ssmlab.runtime.launch import CONFIG_DIR
from tests import layouts
from tests.commands import SHORT, TINY_EXTRACTORS, TINY_NETWORK, record, run
from tests.data.test_registration_data import write_release

CONF = Path(CONFIG_DIR)


def options(folder):
    return sorted(path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml"))


def composed(*overrides):
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        return checked(OmegaConf.to_container(hydra.compose("config", ["name=x", *overrides]), resolve=True))


BASELINES = ("inmir", "voxelmorph")
PAIR_MODELS = ("ag_net", "mambareg", *BASELINES)
REGISTRATION_DATA = [
    "msu_pid",
    "komatsuna",
    "synthetic_plants",
    "aligned_pairs",
    "misaligned_pairs",
    "roadscene",
    "landmarks",
]


def every_choice():
    for data in options(CONF / "data"):
        yield [f"model={'mambareg_plus' if data in REGISTRATION_DATA else 'cu_mamba'}", f"data={data}"]
    for model in options(CONF / "model"):
        yield [f"model={model}", f"data={'msu_pid' if model.startswith(PAIR_MODELS) else 'sidd'}"]
    yield from (
        [f"experiment={name}", "checkpoint=RUN"] for name in options(CONF.parent / "experiments" / "experiment")
    )
    for row in options(CONF / "row"):
        model = (
            "mambareg_plus"
            if row.startswith("plus")
            else "mambareg"
            if row in BASELINES or (row[0] == "b" and row[1].isdigit())
            else "cu_mamba"
        )
        yield [f"row={row}", f"model={model}", f"data={'gopro' if model == 'cu_mamba' else 'msu_pid'}"]
    yield ["data=sidd", "trainer=ddp", "logger=wandb"]


@pytest.mark.parametrize("overrides", list(every_choice()), ids=" ".join)
def test_composes_and_passes_its_checks(overrides):
    config = composed(*overrides)
    assert build(config, "trainer").arguments["max_steps"] > 0 and build(config, "data").batch_size > 0


@pytest.mark.parametrize("model", sorted(set(options(CONF / "model")) - {"pretrained"}))
def test_each_model_builds_and_gives_its_output(model):
    pairs = model.startswith(PAIR_MODELS)
    network = build(composed(f"model={model}", f"data={'msu_pid' if pairs else 'sidd'}"), "model").eval()
    with torch.no_grad():
        result = network(*torch.rand(2, 1, 1, 16, 16)) if pairs else network(torch.rand(1, 3, 16, 16))
    result, channels = (result[0], 1) if model == "ag_net" else (result, 2 if pairs else 3)
    assert result.shape == (1, channels, 16, 16) and result.isfinite().all()


@pytest.mark.parametrize(
    ("section", "overrides"),
    [
        *(("model", [f"model={name}", "data=sidd"]) for name in ("cu_mamba", "cu_mamba_plus", "nafnet", "restormer")),
        *(("model", [f"model={name}", "data=roadscene"]) for name in ("ag_net", "mambareg", "mambareg_plus")),
        *(("task", [f"model={name}", "data=msu_pid"]) for name in ("cu_mamba", "ag_net", "mambareg")),
        ("task", ["model=cu_mamba", "data=noisy"]),
        *(
            ("data", [f"data={name}", "model=pretrained"])
            for name in ("pairs", "polyu", "noisy", "div2k", "photos", "aligned_pairs", "misaligned_pairs", "roadscene")
        ),
    ],
    ids=str,
)
def test_a_constructors_defaults_are_its_configs(section, overrides):
    node = composed(*overrides)[section]
    defaults = {key: value for key, value in defaults_of(node).items() if key in node}
    assert len(defaults) > 1 and defaults == {key: node[key] for key in defaults}


def test_the_papers_recipes():
    sidd, plants = composed("model=cu_mamba", "data=sidd"), composed("model=mambareg", "data=msu_pid")
    assert (
        sidd["data"]["crop"],
        sidd["data"]["batch_size"],
        sidd["trainer"]["max_steps"],
        sidd["optimizer"]["lr"],
    ) == (128, 32, 750000, 5e-5)
    assert (plants["seed"], plants["trainer"]["max_steps"], plants["teacher"]["max_steps"]) == (3407, 75000, 15000)
    assert plants["teacher"]["task"]["agreement_weight"] == plants["task"]["field_weight"] == 0


@pytest.mark.parametrize(
    ("row", "millions"),
    [("residual_matched", 16.1), ("spatial_matched", 15.6), ("channel_matched", 16.3), ("both", 19.7)],
)
def test_the_matched_sweep_has_table_ivs_sizes(row, millions):
    config = composed("data=gopro", f"row={row}")
    with torch.device("meta"):
        assert sum(p.numel() for p in build(config, "model").parameters()) / 1e6 == pytest.approx(millions, rel=0.03)


@pytest.mark.parametrize(
    ("experiment", "write", "shrink"),
    [
        ("table1", layouts.sidd_small, TINY_NETWORK),
        ("table2", layouts.gopro, TINY_NETWORK),
        ("table2_realblur", layouts.realblur, TINY_NETWORK),
        ("cu_mamba_ablation", layouts.gopro, [*TINY_NETWORK, "row=channel"]),
        ("cu_mamba_ablation_matched", layouts.gopro, [*TINY_NETWORK, "row=spatial_matched"]),
        ("mambareg_table1", write_release, [*TINY_EXTRACTORS, "data.train_pairs=8", "data.test_pairs=2"]),
        ("mambareg_ablation", write_release, [*TINY_EXTRACTORS, "data.train_pairs=8", "data.test_pairs=2", "row=b4"]),
    ],
)
def test_paper_scale_recipes_run_when_shrunk(experiment, write, shrink, tmp_path):
    write(tmp_path / "set")
    run(f"experiment={experiment}", "data.root=set", *shrink, *SHORT)
    records = [record(path.parent) for path in Path("runs").glob("*mamba*/run.json")]
    assert records and all(r["finished"] and r["paper"] for r in records)
