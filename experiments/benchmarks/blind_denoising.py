"""Score a denoiser that is told nothing of the noise: on real noise, on Gaussian noise, and on clean images.

    python -m experiments.benchmarks.blind_denoising MODEL SIDD_BLOCKS POLYU CBSD68

SIDD_BLOCKS is as for camera_noise.py, and its images 3, 7, 11 ... are scored. --picture FILE draws the model's work on
one of scikit-image's photos.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import matplotlib
import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

import ssmlab
from experiments.benchmarks.camera_noise import sidd_blocks
from ssmlab.data import Photos, PolyU, RestorationData
from ssmlab.data.restoration.degradations import Degradation, Strengths
from ssmlab.inference.restore import Restorer
from ssmlab.io.images import Photo, to_pixels, to_tensor, write_photo
from ssmlab.metrics.similarity import psnr
from ssmlab.ops import keep_freed_memory
from ssmlab.viz.panels import contact_sheet

Pairs = list[tuple[Tensor, Tensor]]
_TEXT = 32 * (2 * "The quick brown fox jumps over the lazy dog (0123456789). " + "\n")


def pairs_of(data: RestorationData) -> Pairs:
    data.discover(training=False)
    items = (data.scored_item("test", index) for index in range(data.count("test")))
    return [(item["degraded"], item["clean"]) for item in items]


def text_page() -> Tensor:
    """In a typeface that training never draws."""
    page, font = Image.new("RGB", (768, 512), "white"), Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSerif.ttf"
    ImageDraw.Draw(page).multiline_text((8, 8), _TEXT, "black", ImageFont.truetype(font, 12))
    return to_tensor(np.array(page))


def picture(denoise: Callable[[Tensor], Tensor]) -> np.ndarray:
    photo = to_tensor(skimage.data.astronaut()[16:304, 80:368])
    noisy, _ = Degradation("camera", Strengths(camera_sigma=20))(photo, np.random.default_rng(0))
    panels = {"synthetic camera noise": noisy[None], "ssmlab restore denoise": denoise(noisy[None])}
    captioned = {f"{name}, {float(psnr(x, photo[None])):.1f} dB": x[0] for name, x in panels.items()}
    return contact_sheet({caption: to_pixels(x) for caption, x in (captioned | {"original": photo}).items()})


def report(name: str, denoise: Callable[[Tensor], Tensor], pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    scores = [[float(psnr(x, clean[None])) for x in (noisy[None], denoise(noisy[None]))] for noisy, clean in pairs]
    before, after = np.array(scores).T
    cells = before.mean(), after.mean(), after.min(), (after - before).min()
    counts = (after < before).sum(), (after < 38).sum()
    print(f"| {name} | {len(after)} |", *(f"{x:.2f} |" for x in cells), *(f"{x} |" for x in counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "sidd", "polyu", "cbsd68"):
        parser.add_argument(name)
    parser.add_argument("--picture", metavar="FILE", type=Path)
    options = parser.parse_args()
    keep_freed_memory()
    model = Restorer(ssmlab.load(options.model))
    if options.picture:
        write_photo(options.picture, Photo(picture(model)))
    print("| Set | Images | Input (dB) | Result | Lowest | Least gain | Made worse | Under 38 dB |\n|:--|" + "--:|" * 7)
    report("SIDD", model, sidd_blocks(Path(options.sidd), 3))
    report("PolyU", model, pairs_of(PolyU(root=options.polyu)))
    for sigma in (15, 25, 50):
        pairs = pairs_of(Photos(test_root=options.cbsd68, sigma=sigma))
        report(f"CBSD68, {sigma}", model, pairs)
    report("CBSD68, clean", model, ((clean, clean) for _, clean in pairs))
    report("Text", model, [(text_page(),) * 2])
    stripes = (torch.arange(256.0) % 2).expand(3, 256, 256)
    report("1 px stripes", model, [(x, x) for x in (stripes, stripes.mT, 0.25 + stripes / 2, 0.25 + stripes.mT / 2)])


if __name__ == "__main__":
    main()
