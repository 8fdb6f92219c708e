"""The denoiser's fast paths give what the plain ones give."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import current_thread

import numpy as np
import pytest
import skimage.data
import tifffile
import torch

import ssmlab
from ssmlab.inference import restore
from ssmlab.inference.noise.bfloat16 import RoundedNetwork, is_quicker_in_bfloat16
from ssmlab.inference.workers import side_by_side
from ssmlab.io.images import to_tensor

PHOTO = skimage.data.astronaut()[40:168, 150:286]
NETWORK = ssmlab.load("denoise")
in_bfloat16 = pytest.mark.skipif(not is_quicker_in_bfloat16(NETWORK), reason="the processor has no bfloat16")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 21, 43), (1, 3, 64, 8)])
def test_the_fused_network_is_exact_in_float32(shape):
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    kept = images.clone()
    assert torch.allclose(RoundedNetwork(NETWORK, dtype=torch.float32)(images), NETWORK(images), atol=1e-5)
    assert torch.equal(images, kept)


@in_bfloat16
def test_bfloat16_is_within_a_twentieth_of_a_level():
    images = to_tensor(PHOTO)[None]
    assert 0 < (RoundedNetwork(NETWORK)(images) - NETWORK(images)).square().mean().sqrt() < 0.05 / 255


@in_bfloat16
def test_care_halves_the_error_on_strong_noise():
    images = 0.5 + 0.07 * torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    usual, careful = ((RoundedNetwork(NETWORK, care)(images) - NETWORK(images)).std() for care in (False, True))
    assert careful < 0.6 * usual < 0.2 / 255


@in_bfloat16
def test_only_bytes_and_stabilised_noise_are_rounded(monkeypatch):
    noise = np.random.default_rng(0).normal(0, 2, PHOTO.shape)
    deep, grey = (PHOTO * 250.0 + 500 + 20 * noise).astype(np.uint16), (PHOTO + 8 * noise)[..., 1].astype(np.float32)
    images = PHOTO / np.float32(255), grey, deep
    quick = [ssmlab.restore(image) for image in images]
    monkeypatch.setattr(restore, "is_quicker_in_bfloat16", lambda network: False)
    errors = [np.std(result - ssmlab.restore(image).astype(float)) for image, result in zip(images, quick)]
    assert 0 < errors[0] < 0.05 / 255 and 0 < errors[1] < 16 / 50 and errors[2] == 0


def test_a_network_with_a_hook_is_called_itself():
    network, calls = ssmlab.load("denoise"), []
    network.tail.register_forward_hook(lambda *_: calls.append(1))
    ssmlab.restore(PHOTO, network)
    assert calls


@pytest.mark.parametrize("image", [PHOTO, PHOTO[..., 0]], ids=["colour", "grey"])
def test_tiles_side_by_side_give_the_same_pixels(image, two_threads):
    noisy = (image + np.random.default_rng(0).normal(0, 10, image.shape)).clip(0, 255).astype(np.uint8)
    together = ssmlab.restore(noisy, tile=64, overlap=16)
    torch.set_num_threads(1)
    assert np.array_equal(together, ssmlab.restore(noisy, tile=64, overlap=16))


@pytest.mark.parametrize("series", [False, True])
def test_planes_side_by_side_give_the_same_pixels_and_report_from_the_callers_thread(series, two_threads, tmp_path):
    film = np.random.default_rng(0).poisson(PHOTO[:40, :48, 1], (6, 40, 48)).astype(np.uint16)
    tifffile.imwrite(source := tmp_path / "film.tif", film, imagej=True, metadata={"axes": "TYX"})
    shares = Counter()
    (outcome,) = ssmlab.restore_files(
        source, tmp_path / "out", series=series, progress=lambda share: shares.update({current_thread(): share})
    )
    torch.set_num_threads(1)
    assert np.abs(tifffile.imread(outcome.result) - ssmlab.restore(source, series=series).astype(int)).max() <= 1
    assert shares == {current_thread(): pytest.approx(1)}


def test_workers_divide_the_threads_and_leave_the_count_as_it_was(two_threads):
    states = side_by_side(lambda _: (torch.get_num_threads(), torch.is_grad_enabled()), range(6))
    assert list(states) == [(1, False)] * 6
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_workers_within_workers_leave_the_count_as_it_was(two_threads):
    torch.set_num_threads(4)
    assert list(side_by_side(lambda _: sum(side_by_side(abs, range(4))), range(4))) == [6] * 4
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == 4


@in_bfloat16
def test_the_callers_autocast_holds_on_any_number_of_threads(two_threads):
    deep = (PHOTO * 250.0 + np.random.default_rng(0).normal(5000, 1000, PHOTO.shape)).clip(0, 65535).astype(np.uint16)
    with torch.autocast("cpu"):
        assert not is_quicker_in_bfloat16(NETWORK)
        on_two = ssmlab.restore(deep, NETWORK, tile=64, overlap=16)
        torch.set_num_threads(1)
        on_one = ssmlab.restore(deep, NETWORK, tile=64, overlap=16)
    exact = ssmlab.restore(deep, NETWORK, tile=64, overlap=16).astype(float)
    assert np.std(on_two - on_one.astype(float)) < np.std(on_two - exact) / 2


def test_a_workers_error_ends_the_work(two_threads):
    begun = []
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda number: begun.append(number) or 1 / number, range(100)))
    assert len(begun) < 10
