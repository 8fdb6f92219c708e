from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
import torch
from PIL import Image

import ssmlab
from ssmlab.data import Pairs, Photos
from ssmlab.data.restoration.degradations.blur import tremor_kernel
from ssmlab.data.restoration.degradations.exposure import exposed
from ssmlab.data.restoration.degradations.settings import as_bytes
from ssmlab.deconvolution import kernels, pipeline, regions
from ssmlab.deconvolution.judge import judge
from ssmlab.deconvolution.solver import DEVELOPED, LINEAR, Blur
from ssmlab.errors import UserError
from ssmlab.inference.deblur import NO_KERNEL
from ssmlab.inference.deblur_review import sees_motion
from ssmlab.io.images import to_float, to_tensor
from ssmlab.scoring.protocols import score
from ssmlab.store.built_in import WEIGHTS_FOLDER
from tests.commands import SHORT, metrics, refusal, run
from tests.commands import ssmlab as command
from tests.layouts import picture, save

SHARP = cv2.resize(skimage.data.astronaut()[:384], (192, 144), interpolation=cv2.INTER_AREA)
KERNEL = tremor_kernel(9, np.random.default_rng(1))
SHAKEN = as_bytes(exposed(to_float(SHARP), KERNEL, 2.2))
TINY = ["model.widths=[8,8]", "model.depths=[1,1]", "model.scans=0"]


def psnr(result, target=SHARP):
    return score(to_float(np.atleast_3d(result)), to_float(np.atleast_3d(target)), "best_shift").psnr


def spot(side):
    return np.exp(-((np.indices((side, side)) - side // 2) ** 2).sum(0) / (2 * 1.5**2))


def test_the_command_sharpens_a_shaken_photo_and_says_why_it_leaves_the_others(capsys):
    left = {"sharp": SHARP, "small": SHAKEN[:40], "blank": np.full((64, 70, 3), 90, np.uint8)}
    for name, photo in (left | {"shaken": SHAKEN}).items():
        save(Path(f"in/{name}.png"), photo)
    command("restore", "deblur", "in", "-o", "out", "--save-kernel")
    assert psnr(np.array(Image.open("out/shaken.png"))) > psnr(SHAKEN) + 3
    drawn = kernels.from_psf(np.array(Image.open("out/shaken_kernel.png")))
    assert kernels.spreads(drawn) == pytest.approx(kernels.spreads(KERNEL), abs=0.6)
    for name, photo in left.items():
        assert np.array_equal(Image.open(f"out/{name}.png"), photo)
    notes = capsys.readouterr().err
    assert f"sharp.png: left as it is, because {pipeline.SHARP}" in notes and pipeline.SMALL in notes
    assert "shaken.png" not in notes


def test_a_subject_that_moved_is_sharpened_and_its_still_background_is_not_harmed():
    sharp, opacity = to_float(SHARP), np.zeros((144, 192, 1), np.float32)
    opacity[20:120, 20:110] = 1
    background, line = (
        to_float(cv2.resize(skimage.data.coffee(), (192, 144), interpolation=cv2.INTER_AREA)),
        np.eye(7) / 7,
    )
    photo, still = (
        as_bytes(x[..., :3] + (1 - x[..., 3:]) * background)
        for x in (exposed(np.dstack([sharp * opacity, opacity]), kernel, 1) for kernel in (line, kernels.IDENTITY))
    )
    with pytest.warns(UserWarning, match=NO_KERNEL):
        result = ssmlab.restore(photo, "deblur")
    assert psnr(result, still) > psnr(photo, still) + 1
    assert score(to_float(result[:, 130:]), to_float(still[:, 130:]), "gaussian").psnr > 38


def test_a_path_that_the_network_cannot_see_in_the_photo_is_refused():
    network = ssmlab.load("deblur").requires_grad_(False)
    for photo, seen in ((to_float(SHAKEN), True), (to_float(SHARP), False)):
        assert sees_motion(network, photo, pipeline.left(photo, "")._replace(kernels=[[KERNEL]])) == seen


def test_a_path_with_pauses_is_not_refused_for_its_sharp_ghosts():
    kernel = tremor_kernel(13, np.random.default_rng(5))
    photo = to_float(as_bytes(exposed(to_float(skimage.data.stereo_motorcycle()[0][100:292, 250:442]), kernel, 2.2)))
    network = ssmlab.load("deblur").requires_grad_(False)
    assert sees_motion(network, photo, pipeline.left(photo, "")._replace(kernels=[[kernel]]))


def test_a_peak_may_rise_above_the_highest_value_of_measured_light():
    sharp = 0.4 * to_float(SHARP)[..., 1]
    sharp[30:45, 140:155] += 2 * spot(15)
    counts = 5000 + 700 * kernels.convolved(sharp, KERNEL)
    assert ssmlab.restore(counts, "deblur").max() - 5000 > 1.4 * (counts.max() - 5000)


def test_a_network_that_never_learnt_to_map_blur_cannot_overrule_the_deconvolution():
    network = ssmlab.load("deblur").requires_grad_(False)
    network.ssmlab_card = network.ssmlab_card.model_copy(update={"task_settings": {}})
    network.register_forward_hook(lambda module, inputs, output: torch.cat([output[:, :3], 0 * output[:, 3:]], 1))
    assert psnr(ssmlab.restore(SHAKEN, network)) > psnr(SHAKEN) + 3


def test_python_warns_of_a_photo_that_it_leaves():
    with pytest.warns(UserWarning, match="left as it is"):
        assert np.array_equal(ssmlab.restore(SHAKEN[:40], "deblur"), SHAKEN[:40])


def test_the_note_on_a_stack_counts_the_planes_that_were_left():
    with pytest.warns(UserWarning, match="1 of 2 planes or bands are not wholly deblurred") as notes:
        ssmlab.restore(np.stack([SHARP[..., 1], SHAKEN[..., 1]]), "deblur")
    assert len(notes) == 1


def test_a_sharp_brick_wall_is_left_as_it_is():
    assert pipeline.deconvolve(to_float(skimage.data.brick()[300:, 300:, None])).reason


def test_a_blur_is_doubted_where_the_photo_is_too_small_for_it():
    blurred = to_float(SHAKEN)[..., 1].copy()
    assert not regions.is_doubtful(blurred, Blur(KERNEL)) and regions.is_doubtful(blurred[:64], Blur(KERNEL))


def test_regions_do_not_overrule_a_long_path_that_they_are_too_small_to_find():
    kernel = tremor_kernel(45, np.random.default_rng(6))
    blurred = exposed(to_float(skimage.data.astronaut()[:400, :400, 1:2]), kernel, 1)[..., 0]
    whole, rows = regions.regional_blurs(blurred, Blur(kernel), regions.regions_of(blurred.shape, kernel))
    assert all(kernels.likeness(blur.kernel, kernel) > 0.85 for blur in [whole, *rows[0], *rows[1]])


@pytest.mark.parametrize("tone", [LINEAR, DEVELOPED])
def test_the_tone_curve_after_a_known_kernel_is_found(tone):
    assert regions.with_tone(exposed(to_float(SHARP), KERNEL, tone.gamma)[..., 1].copy(), KERNEL).tone == tone


def test_the_judge_tells_the_true_kernel_from_wrong_ones():
    blurred = exposed(to_float(SHARP), KERNEL, 1)[..., 1].copy()
    tried = (KERNEL, np.rot90(KERNEL), np.eye(15, dtype=np.float32) / 15)
    true, turned, unrelated = (judge(blurred, Blur(kernel)).mean_benefit for kernel in tried)
    assert true > 0.5 > turned and unrelated < 0


def test_each_region_gets_its_own_blur(monkeypatch):
    monkeypatch.setattr(regions, "SEARCHES", regions.SEARCHES[:1])
    sharp = to_float(
        np.tile(cv2.resize(skimage.data.astronaut()[..., 1], (200, 170), interpolation=3), (2, 2))[..., None]
    )
    halves = [exposed(sharp, kernel, 1) for kernel in (KERNEL, np.rot90(KERNEL))]
    blurred = np.hstack([halves[0][:, :200], halves[1][:, 200:]])
    result = pipeline.deconvolve(blurred).image
    for half in (np.s_[:, :200], np.s_[:, 200:]):
        assert psnr(result[half], sharp[half]) > psnr(blurred[half], sharp[half]) + 2


def test_sharp_regions_overrule_a_blur_that_none_of_them_shows():
    sharp = to_float(cv2.resize(skimage.data.astronaut()[..., 1], (320, 320), interpolation=cv2.INTER_AREA))
    whole, rows = regions.regional_blurs(sharp, Blur(KERNEL), regions.regions_of(sharp.shape, KERNEL))
    assert all(kernels.is_slight(blur.kernel) for blur in [whole, *rows[0], *rows[1]])


def test_regions_blend_with_no_seam():
    image = exposed(cv2.resize(to_float(SHARP), (400, 360)), KERNEL, 1)
    boxes = [box for row in regions.regions_of(image.shape, KERNEL) for box in row]
    result, total = pipeline._blended(
        image, [(box, Blur(KERNEL)) for box in boxes], [np.ones((1, 1), np.float32)] * 4, False
    )
    assert total == pytest.approx(1, abs=1e-6)
    assert score(result, pipeline.deconvolved(image, Blur(KERNEL)), "gaussian", 16).psnr > 42


def test_a_known_psf_is_used_for_any_units_and_another_psf_is_other_work():
    sharp = to_float(SHARP)[..., 1:2]
    counts = (100 + 3000 * exposed(sharp, KERNEL, 1)[..., 0]).astype(np.uint16)
    tifffile.imwrite("cells.tif", counts)
    gains = []
    for kernel in (KERNEL, kernels.IDENTITY):
        tifffile.imwrite("psf.tif", (50 + 9000 * np.pad(kernel, 8)).astype(np.uint16))
        command("restore", "deblur", "cells.tif", "-o", "out", "--psf", "psf.tif")
        after, before = (
            psnr((x.astype(np.float32) - 100) / 3000, sharp) for x in (tifffile.imread("out/cells.tif"), counts)
        )
        gains.append(after - before)
    assert gains[0] > 6 and abs(gains[1]) < 1


@pytest.mark.parametrize(("side", "offset"), [(13, 100), (31, 20000), (256, 100), (64, 0)])
def test_a_measured_psf_loses_its_background_and_noise(side, offset):
    bead = (offset + 900 * spot(side) + np.random.default_rng(0).normal(0, 8, (side, side))).clip(min=0)
    assert kernels.spreads(kernels.from_psf(bead)) == pytest.approx([1.5, 1.5], abs=0.25)


def test_a_psf_keeps_the_light_of_beads_and_keeps_it_in_its_channel():
    image = np.full((48, 48, 3), 100, np.float32)
    image[..., 1] += 1500 * spot(48)
    result = ssmlab.restore(image, "deblur", psf=spot(15))
    assert result.max() > 2 * image.max() and result.min() > 0
    assert (result[..., 1] - 100).sum() == pytest.approx((image[..., 1] - 100).sum(), rel=0.1)
    assert np.abs(result[..., ::2] - 100).max() < 15


@pytest.mark.parametrize(
    "psf",
    [
        *(np.zeros((5, 5)), np.ones((3, 3, 3)), np.full((3, 3), np.nan), np.ones((600, 2))),
        *(1 - spot(21), np.random.default_rng(0).poisson(100, (64, 64))),
    ],
)
def test_a_bad_psf_is_refused(psf):
    with pytest.raises(UserError, match="`psf`"):
        ssmlab.restore(SHAKEN, "deblur", psf=psf)


@pytest.mark.parametrize(("shape", "side"), [((1, 1), 3), ((5, 70), 9), ((64, 64, 3), 201)])
def test_a_psf_of_any_size_leaves_a_flat_image_flat(shape, side):
    result = ssmlab.restore(np.full(shape, 120, np.uint8), "deblur", psf=np.eye(side))
    assert result.shape == shape and np.abs(result - 120.0).max() <= 2


def test_other_models_refuse_the_options_of_deblurring():
    save(Path("a.png"), SHAKEN)
    for flags in (["--psf", "a.png"], ["--save-kernel"]):
        assert flags[0] in refusal(command, "restore", "bicubic_x2", "a.png", "-o", "out", *flags)


def test_the_network_is_never_used_without_its_deconvolution():
    assert "deconvolution" in refusal(command, "export", "deblur", "-o", "a.onnx")
    assert "data.deconvolve=true" in refusal(run, "mode=test", "checkpoint=deblur", "data=photos")


def test_on_pairs_the_network_is_scored_and_its_own_task_names_the_way_to_train():
    for index, split in enumerate(("train", "val", "test")):
        save(Path(f"pairs/{split}/input/a{index}.png"), picture(index, 32, 32) // 2)
        save(Path(f"pairs/{split}/target/a{index}.png"), picture(index, 32, 32))
    pairs = ["data=pairs", "data.root=pairs", "data.deconvolve=true", "data.cache_dir=cache", SHORT[1]]
    run("mode=test", "checkpoint=deblur", *pairs, "test.pictures=0", "run_dir=run")
    assert np.isfinite(metrics("run")["test/psnr"])
    assert "model=pretrained" in refusal(run, "model=deblur_net", *TINY, *pairs, "data.crop=16", SHORT[0])


def test_the_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in WEIGHTS_FOLDER.glob("deblur*")) < 3e6


def test_pairs_are_deconvolved_once_and_their_model_knows_it(monkeypatch):
    for split, index in (("train", 0), ("val", 1)):
        save(Path(f"pairs/{split}/input/{index}.png"), picture(index, 32, 32) // 2)
        save(Path(f"pairs/{split}/target/{index}.png"), picture(index, 32, 32))
    save(Path("pairs/test/input/a.png"), SHAKEN)
    save(Path("pairs/test/target/a.png"), SHARP)
    data = Pairs(root="pairs", deconvolve=True, crop=16, cache_dir="cache")
    data.setup("fit")
    assert data.model_inputs()["deconvolved"] and len(list(Path("cache/images").glob("*.npy"))) == 2
    item = data.scored_item("test", 0)
    assert psnr(item["degraded"].permute(1, 2, 0).numpy()) > psnr(SHAKEN) + 2 and item["clean"].equal(to_tensor(SHARP))
    assert item["photo"].equal(to_tensor(SHAKEN))
    crops = data.sample(0)  # too small to be deconvolved, so the two are equal if they were cut and turned alike
    assert crops["photo"].equal(crops["degraded"])
    with pytest.raises(UserError, match="deconvolve"):
        Photos(deconvolve=True).setup("fit")


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        (
            ["experiment=built_in_deblur", *TINY, "task.crop=32", "task.crops=2", "data.crop=48", "data.draws=1"],
            "test/psnr",
        ),
        (["experiment=built_in_deblur_judge", "model.width=8", "data.crop=48"], "test/benefit_error"),
    ],
)
def test_the_experiments_train(settings, key):
    run(*settings, *SHORT[:3], "data.val_crop=48", "run_dir=run")
    assert np.isfinite(metrics("run")[key])
