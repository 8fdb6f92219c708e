"""``make test-gpu``: whole runs and commands on a CUDA device, beside the same on the CPU."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy import ndimage
from skimage import data

import ssmlab
from ssmlab.training import cuda_graphs
from tests import commands
from tests.commands import metrics, record, run

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]

STEPS = ["trainer.max_steps=12", "trainer.val_check_interval=6", "schedule.warmup_steps=0", "data.workers=2"]
PHOTOS = ["data=photos", "data.crop=32", "data.batch_size=4", "data.val_images=2", "data.val_crop=64"]
PLANTS = ["data=synthetic_plants", "data.plants=4", "data.days=1", "data.test_pairs=3", "data.val_images=2"]
DENOISER = ["model=cu_mamba_small", "model.width=32", "model.depths=[1]", *PHOTOS, *STEPS]
RUNS = {
    "cu_mamba": DENOISER,
    "averaged": [*DENOISER, "trainer.ema_decay=0.9"],
    "micro_batches": [*DENOISER, "data.batch_size=5", "trainer.micro_batch=3"],
    "bfloat16": [*DENOISER, "trainer.precision=bf16-mixed"],
    "float16": [*DENOISER, "trainer.precision=16-mixed"],
    "compiled": [*DENOISER, "trainer.compile=true"],
    "cu_mamba_plus": ["model=cu_mamba_plus", *PHOTOS, *STEPS],
    "mambareg": ["model=mambareg_small", "teacher.max_steps=6", *PLANTS, *STEPS],
    "mambareg_plus": ["model=mambareg_plus", *PLANTS, *STEPS],
}


@pytest.fixture
def replays(monkeypatch):
    """A list that grows by one with each step that a CUDA graph replays."""
    calls, replay = [], cuda_graphs._Graph.replay
    monkeypatch.setattr(cuda_graphs._Graph, "replay", lambda *x: calls.append(1) or replay(*x))
    yield calls
    torch.use_deterministic_algorithms(False)


def weights(folder):
    return torch.cat([x.flatten().float() for _, x in sorted(load_file(f"{folder}/model.safetensors").items())])


@pytest.mark.parametrize("name", RUNS)
def test_a_run_replays_its_steps_and_ends_with_the_bits_of_one_that_does_not(name, replays):
    run(*RUNS[name], "trainer.deterministic=true", "trainer.cuda_graphs=false", "run_dir=plain")
    assert not replays
    run(*RUNS[name], "trainer.deterministic=true", "run_dir=replayed")
    assert len(replays) >= 10
    assert record("replayed")["starts"][0]["scan"] == "triton"
    assert torch.equal(weights("plain"), weights("replayed"))


@pytest.mark.parametrize(("name", "score"), [("cu_mamba", "test/psnr"), ("mambareg", "test/ncc")])
def test_a_model_from_the_gpu_scores_the_same_on_the_cpu(name, score, replays):
    run(*RUNS[name], "run_dir=gpu")
    assert replays
    given = [x for x in RUNS[name] if x.startswith("data")]
    run("mode=test", "checkpoint=gpu", *given, "trainer.accelerator=cpu", "run_dir=cpu")
    assert metrics("gpu")[score] == pytest.approx(metrics("cpu")[score], rel=2e-4)


def test_a_stopped_run_resumes_to_the_same_bits(replays):
    settings = [*DENOISER, "trainer.deterministic=true"]
    run(*settings, "run_dir=whole")
    run(*settings, "run_dir=stopped", "+trainer.max_time={microseconds:1}")
    run(*settings, "run_dir=stopped")
    assert len(record("stopped")["starts"]) == 2
    assert torch.equal(weights("whole"), weights("stopped"))


def test_a_run_that_no_graph_suits_still_learns(replays):
    run(*DENOISER, "trainer.activation_checkpointing=true", "run_dir=run")
    assert not replays
    assert metrics("run")["test/psnr"] > metrics("run")["test/input_psnr"] + 1


def test_the_estimate_gives_a_time(capsys):
    run(*DENOISER, "mode=estimate")
    assert "s/step" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["denoise", "deblur"])
@pytest.mark.parametrize("planes", [0, 5])
def test_a_built_in_model_gives_what_it_gives_on_the_cpu(model, planes):
    clean = data.astronaut()[:256, 100:356] / 255
    shaken = ndimage.uniform_filter1d(clean, 9, axis=1) if model == "deblur" else clean
    shaken = np.stack([shaken[..., 1]] * planes) if planes else shaken
    noise = np.random.default_rng(0).normal(0, 0.05 if model == "denoise" else 0.005, shaken.shape)
    image = (shaken + noise).clip(0, 1).astype(np.float32)
    on_cpu, on_gpu = (ssmlab.restore(image, model, device=device) for device in ("cpu", "cuda"))
    assert np.sqrt(np.mean((on_gpu - on_cpu) ** 2)) < 0.02 * np.sqrt(np.mean((image - on_cpu) ** 2))


def test_a_trained_network_registers_as_it_does_on_the_cpu():
    run(*RUNS["mambareg_plus"], "run_dir=run")
    fixed = data.camera()[::4, ::4]
    moving = np.roll(fixed, 3, 1)
    on_cpu, on_gpu = (ssmlab.register(moving, fixed, "run", device=device) for device in ("cpu", "cuda"))
    assert np.abs(on_gpu.warped.astype(float) - on_cpu.warped).mean() < 0.5


def test_the_doctor_checks_the_triton_kernels(capsys):
    commands.ssmlab("doctor")
    assert torch.cuda.get_device_name() in capsys.readouterr().out
