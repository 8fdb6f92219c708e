import json
import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

from ssmlab import load
from ssmlab.cli import score
from ssmlab.io.images import Photo, read_photo, to_pixels, to_tensor, write_photo
from ssmlab.metrics import PROTOCOLS
from ssmlab.scoring.protocols import RULES, ProtocolName
from tests.commands import refusal, ssmlab
from tests.layouts import OFFSET, picture, save, two_folders


def test_gives_what_the_loaded_network_gives(denoiser):
    pixels = picture(0, 21, 37)
    ssmlab("restore", denoiser / "model.safetensors", save(Path("a.b.png"), pixels), "-o", "out")
    network = load(denoiser)
    with torch.no_grad():
        want = to_pixels(network(to_tensor(pixels)[None])[0])
    assert not network.training and not np.array_equal(want, pixels)
    assert np.array_equal(read_photo(Path("out/a.b.png")).pixels, want)


@pytest.mark.parametrize("size", [(1, 1), (40, 70)])
@pytest.mark.parametrize("tiles", [[], ["--tile", 32, "--overlap", 8]])
def test_keeps_size_depth_greyness_and_alpha(denoiser, size, tiles):
    deep = picture(0, *size) * np.uint16(257)
    photos = {
        "grey": Photo(deep[..., :1]),
        "写真 é": Photo(deep, deep[..., :1]),
        "float": Photo(np.float32(deep[..., :1] / 65535)),
    }
    for name, photo in photos.items():
        write_photo(Path(f"in/sub/{name}.tif"), photo)
    ssmlab("restore", denoiser, "in", "-o", "out", *tiles)
    for name, photo in photos.items():
        result = read_photo(next(Path("out/sub").glob(f"{name}.*")))
        assert (result.pixels.shape, result.pixels.dtype) == (photo.pixels.shape, photo.pixels.dtype)
        assert np.array_equal(result.alpha, photo.alpha)
        assert (to_tensor(result.pixels) - to_tensor(photo.pixels)).abs().mean() < 0.2


def test_no_result_overwrites_another(denoiser):
    names = ["a/x.png", "a/x.JPG", "a/x_png.png", "b/X.png", "b/y.png"]
    for width, name in enumerate(names, 8):
        save(Path(name), picture(0, 8, width))
    ssmlab("restore", denoiser, "a", "b", "b/y.png", "-o", "out")
    assert sorted(read_photo(path).pixels.shape[1] for path in Path("out").glob("[!.]*")) == [8, 9, 10, 11, 12]
    assert len({path.name.lower() for path in Path("out").glob("[!.]*")}) == 5


@pytest.mark.parametrize("output", ["in", "link"])
def test_never_overwrites_an_input(denoiser, output):
    before = save(Path("in/a.png"), picture(0)).read_bytes()
    Path("link").symlink_to("in")
    assert "would be overwritten" in refusal(ssmlab, "restore", denoiser, "in", "-o", output)
    assert Path("in/a.png").read_bytes() == before


def test_results_inside_the_input_folder_are_not_restored_again(denoiser):
    save(Path("in/a.png"), picture(0))
    for _ in range(2):
        ssmlab("restore", denoiser, "in", "-o", "in/out")
    assert [path.name for path in Path("in/out").glob("[!.]*")] == ["a.png"]


def test_one_bad_file_is_named_and_the_rest_are_done(denoiser, capsys):
    save(Path("in/good.png"), picture(0))
    for name in ("bad.png", "ct.nii.gz", "._good.png", "notes.txt"):
        Path("in", name).write_text("no image")
    Path("in/raw.NEF").write_bytes(b"II*\0")
    assert "4 of 5" in refusal(ssmlab, "restore", denoiser, "in", "absent.png", "-o", "out")
    errors = capsys.readouterr().err
    assert "raw.NEF is a .nef file" in errors and "notes.txt" in errors and "._good" not in errors
    assert (
        "bad.png" in errors
        and "absent.png" in errors
        and [path.name for path in Path("out").glob("[!.]*")] == ["good.png"]
    )


def test_the_wrong_kind_of_model(registrar):
    assert "needs a restoration model" in refusal(ssmlab, "restore", registrar, "a.png", "-o", "out")


def test_score(capsys, tmp_path):
    two_folders(tmp_path, ("result", "target"), ["a.png", "sub/b.png"])
    Path("result/a.png").rename("result/A.PNG")
    ssmlab("score", "result", "target", "--protocol", "gopro", "--json")
    scores = json.loads(capsys.readouterr().out)
    assert (scores["psnr"], scores["count"]) == (pytest.approx(20 * np.log10(255 / OFFSET)), 2) and 0.9 < scores[
        "ssim"
    ] < 1
    save(Path("result/sub/b.png"), picture(0, 20, 20))
    assert "b.png" in refusal(ssmlab, "score", "result", "target", "--protocol", "sidd")
    Path("target/a.png").unlink()
    assert "A.PNG" in refusal(ssmlab, "score", "result", "target", "--protocol", "sidd")


def test_score_needs_no_torch_and_offers_every_protocol():
    script = "import sys, ssmlab.cli; ssmlab.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    image = save(Path("a.png"), picture(0))
    subprocess.run([sys.executable, "-c", script, "score", image, image, "--protocol", "sidd"], check=True)
    assert set(score._PROTOCOLS) == set(RULES) == set(PROTOCOLS) == set(get_args(ProtocolName))


def test_the_denoiser_starts_lightly_and_its_quick_exit_loses_no_output():
    heavy = "{'torch._dynamo', 'sympy', 'numba', 'scipy.fft', 'scipy.ndimage', 'lightning'} & set(sys.modules)"
    script = f"import sys, ssmlab.cli; ssmlab.cli.program(); print({heavy})"
    command = [sys.executable, "-c", script, "restore", "denoise", save(Path("a.png"), picture(0)), "-o", "out"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stderr, done.stdout.splitlines()[1:]) == (0, "", ["set()"])


def test_a_script_that_calls_main_keeps_its_own_end():
    script = "import atexit, ssmlab.cli; atexit.register(print, 'end'); ssmlab.cli.main(); raise SystemExit(3)"
    done = subprocess.run([sys.executable, "-c", script, "models"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "end")


def test_help_imports_nothing_heavy():
    script = (
        "import sys, ssmlab.cli; assert not {'torch', 'numpy', 'cv2', 'rich'} & "
        "set(sys.modules); ssmlab.cli.main(['-h'])"
    )
    assert (
        "restore" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_folders_that_link_to_each_other_give_each_image_one_result():
    for own, other in ("ab", "ba"):
        save(Path(own, f"{own}.png"), picture(0, 8, 8))
        Path(own, "link").symlink_to(Path("..", other))
    ssmlab("restore", "bicubic_x2", "a", "b", "-o", "out")
    assert sorted(Path("out").rglob("*.png")) == [Path("out/a.png"), Path("out/b.png")]
