"""Score ``ssmlab.restore(image, "deblur")`` at the best shift, beside an unsharp mask and scikit-image's methods.

    python -m experiments.benchmarks.deblurring --pairs LEVIN GOPRO --shaken CBSD68 --clean CBSD68

A folder of --pairs has input/ and target/, or names with "blur" and "sharp". The photos of --shaken get synthetic shake
of up to 21 px, camera noise of 2 to 12 of 255, and JPEG of quality 70 to 95; only there is the true kernel known.
--picture FILE draws the method's work on a scikit-image photo, and --large times it on a synthetic 12 MP photo.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from PIL import Image
from skimage import filters, restoration

import ssmlab
from experiments.benchmarks.processes import run_ssmlab
from ssmlab.data.restoration.degradations import Strengths, camera, exposure, noise
from ssmlab.data.restoration.degradations.blur import shake_kernel, tremor_kernel
from ssmlab.data.restoration.degradations.settings import as_bytes
from ssmlab.deconvolution.kernels import trimmed
from ssmlab.io.files import find_images
from ssmlab.io.images import read_photo, to_float
from ssmlab.scoring.protocols import score
from ssmlab.viz.panels import contact_sheet

Case = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # 8-bit input and target, and the kernel if it is known


def pairs(folder: Path) -> Iterator[Case]:
    for path in find_images(folder):
        name = path.relative_to(folder).as_posix()
        if (partner := name.replace("input/", "target/").replace("blur", "sharp")) != name:
            yield read_photo(path).pixels, read_photo(folder / partner).pixels, None


def shaken(sharp: np.ndarray, kernel: np.ndarray, random: np.random.Generator, sigma: tuple = (2, 12)) -> Case:
    strengths = Strengths(camera_sigma=sigma, jpeg_quality=(70, 95))
    noisy = camera.camera(exposure.exposed(to_float(sharp), kernel, 2.2), strengths, random)
    return as_bytes(noise.jpeg(noisy, strengths, random)), sharp, kernel


def shaken_photos(folder: Path) -> Iterator[Case]:
    for seed, path in enumerate(find_images(folder)):
        random = np.random.default_rng(seed)
        yield shaken(read_photo(path).pixels, trimmed(shake_kernel(21, random)), random)


def psnr(result: np.ndarray, target: np.ndarray) -> float:
    return score(to_float(result), to_float(target), "best_shift").psnr


def results(photo: np.ndarray, kernel: np.ndarray | None, peers: bool) -> dict[str, np.ndarray]:
    found = {"input": photo, "deblur": ssmlab.restore(photo, "deblur")}
    if peers:
        found["unsharp mask"] = as_bytes(filters.unsharp_mask(to_float(photo), 2, 1, channel_axis=2))
    if peers and kernel is not None:
        planes = [np.pad(plane, 32, "symmetric") for plane in to_float(photo).transpose(2, 0, 1)]
        for name, method in {
            "unsupervised Wiener, true kernel": lambda x: restoration.unsupervised_wiener(x, kernel, rng=0)[0],
            "Richardson-Lucy, true kernel": lambda x: restoration.richardson_lucy(x, kernel, 10),
        }.items():
            found[name] = as_bytes(np.dstack([method(plane)[32:-32, 32:-32] for plane in planes]))
    return found


def report(title: str, cases: Iterable[Case], peers: bool) -> None:
    rows, left = [], 0
    for photo, target, kernel in cases:
        found = results(photo, kernel, peers)
        rows.append({name: psnr(result, target) for name, result in found.items()})
        left += np.array_equal(found["deblur"], photo)
    print(f"{title}: {len(rows)} photos, {left} left as they are")
    for name in rows[0]:
        scores, gains = np.array([[row[name], row[name] - row["input"]] for row in rows]).T
        print(f"  {name:34}{scores.mean():6.2f} dB, {(gains < 0).sum()} worse, least gain {gains.min():.2f}")
    print("  gains:", *(f"{row['deblur'] - row['input']:.2f}" for row in rows), flush=True)


def report_clean(folder: Path) -> None:
    photos = (read_photo(path).pixels for path in find_images(folder))
    scores = np.array([score(to_float(ssmlab.restore(x, "deblur")), to_float(x), "gaussian").psnr for x in photos])
    print(f"{folder.name}, clean: {(scores == 100).sum()} of {len(scores)} unchanged, the least {scores.min():.2f} dB")


def draw(path: Path) -> None:
    random = np.random.default_rng(0)
    photo, sharp, _ = shaken(skimage.data.astronaut(), tremor_kernel(19, random), random, (2, 2))
    panels = {"synthetic shake": photo, "ssmlab restore deblur": ssmlab.restore(photo, "deblur")}
    panels = {f"{name}, {psnr(x, sharp):.1f} dB": x for name, x in panels.items()} | {"original": sharp}
    Image.fromarray(contact_sheet({name: x[16:304, 80:368] for name, x in panels.items()})).save(path, quality=85)


def time_large() -> None:
    """The whole command, on a mosaic of scikit-image's photos with 60 px of shake."""
    random, data = np.random.default_rng(0), skimage.data
    tiles = [cv2.resize(x, (1000, 750)) for x in (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())]
    sharp = np.vstack([np.hstack(tiles[row:] + tiles[:row]) for row in range(4)])
    with tempfile.TemporaryDirectory() as folder:
        photo = shaken(sharp, tremor_kernel(60, random), random, (3, 3))[0]
        Image.fromarray(photo).save(Path(folder, "photo.jpg"), quality=95)
        usage = run_ssmlab("restore", "deblur", "photo.jpg", "-o", "out", folder=Path(folder))
        result = read_photo(Path(folder, "out", "photo.png")).pixels
    print(f"12 MP: {usage.seconds:.1f} s, {usage.cpu_seconds:.1f} CPU s, {usage.peak_bytes / 2**30:.2f} GiB")
    print(f"from {psnr(photo, sharp):.2f} to {psnr(result, sharp):.2f} dB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--pairs", "--shaken", "--clean"):
        parser.add_argument(name, type=Path, nargs="+", default=[])
    parser.add_argument("--alone", action="store_true", help="leave out the other methods")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*(left as it is|lessened at best)")
    for folder in options.pairs:
        report(folder.name, pairs(folder), not options.alone)
    for folder in options.shaken:
        report(f"{folder.name}, shaken", shaken_photos(folder), not options.alone)
    for folder in options.clean:
        report_clean(folder)
    if options.picture:
        draw(options.picture)
    if options.large:
        time_large()


if __name__ == "__main__":
    main()
