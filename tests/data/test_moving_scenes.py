import cv2
import numpy as np
import pytest
import skimage.data
import torch

from ssmlab.data.restoration.degradations import layers
from ssmlab.data.restoration.degradations.blur import path_kernel
from ssmlab.data.restoration.moving_scenes import KINDS, MovingScenes
from ssmlab.scoring.similarity import psnr
from ssmlab.tasks.deblurring import SceneDeblurring

SCENE = cv2.resize(skimage.data.astronaut(), (64, 64), interpolation=cv2.INTER_AREA).astype(np.float32) / 255


@pytest.mark.parametrize("seed", range(3))
def test_an_even_motion_is_the_convolution_by_its_kernel(seed):
    random = np.random.default_rng(seed)
    motion = layers.random_motion(64, 11, 0, random)
    kernel = motion.kernel_at(5, 9)
    want = cv2.filter2D(SCENE, -1, kernel[::-1, ::-1], borderType=cv2.BORDER_REFLECT)
    assert psnr(layers.smeared(SCENE, motion, random), want) > max(33, psnr(SCENE, want) + 12)
    assert motion.blur()[5, 9] == pytest.approx(layers.described_kernel(kernel), abs=0.04)


def test_a_still_thing_stays_sharp_before_a_moving_background():
    random, opacity = np.random.default_rng(0), np.zeros((64, 64, 1), np.float32)
    opacity[:, :32] = 1
    back = layers.Layer(SCENE, layers.random_motion(64, 11, 0.1, random))
    exposed, still, blur = layers.photographed(
        [back, layers.Layer(np.dstack([SCENE * opacity, opacity]), None)], random
    )
    assert np.array_equal(still, SCENE) and np.array_equal(exposed[:, :32], SCENE[:, :32])
    assert psnr(exposed[:, 32:], SCENE[:, 32:]) < 25 and not blur[:, :32].any() and blur[:, 32:, 0].min() > 0.4


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_still_scene_has_no_blur(kind):
    data = MovingScenes(blur_length=24)
    data.setup("fit")
    shot = data.shot(data.splits["train"][0], "train", 48, kind, np.random.default_rng(1))
    assert shot.photo.shape == shot.sharp.shape and shot.blur.any() == (kind != "still")


def test_the_blur_map_turns_with_its_crop():
    kernel = path_kernel(np.linspace(-1, 1, 50)[:, None] * [2, 5])
    image = torch.from_numpy(kernel).expand(1, 3, -1, -1)
    blur = torch.from_numpy(layers.described_kernel(kernel))[:, None, None].expand_as(image)
    task, seen = SceneDeblurring(torch.nn.Identity(), crop=len(kernel), crops=1, kept=2), set()
    torch.manual_seed(0)
    for _ in range(24):
        crops = task._echoed({"degraded": image, "photo": image, "clean": image, "blur": blur})
        want = layers.described_kernel(crops["photo"][0, 0].numpy())
        assert crops["blur"][0, :, 0, 0].numpy() == pytest.approx(want, abs=2e-3)
        seen.add(tuple(np.sign(want)))
    assert len(seen) == 4 and len(task._scenes) == 2
