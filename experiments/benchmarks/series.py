"""Score the built-in denoiser on series with synthetic noise, beside its controls and OpenCV's multi-frame method.

    python -m experiments.benchmarks.series FILM.tif... --stills IMAGE... [--runs RUN...] [--former CHECKOUT]

Each film is scored in colour and in grey. The stills' centres are repeated 40 times, and count together as one series.
--runs are runs of experiment=built_in_series, and --former is another release, which is given the same files.
More lines test what measurements need: a flash, a cut, and planes that have nothing to do with each other.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import tifffile

import ssmlab
from experiments.benchmarks.processes import run_ssmlab
from ssmlab.io.images import read_photo, read_planes, to_float, with_channels
from ssmlab.ops import keep_freed_memory

Method = Callable[[np.ndarray], np.ndarray]  # on (T, H, W, C) in 0..1, with noise that is not clipped
_SIDE = 192


def psnr(result: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Of each frame."""
    return -10 * np.log10(np.square(result.clip(0, 1) - clean.clip(0, 1)).mean((1, 2, 3)))


def with_noise(clean: np.ndarray, sigma: float, seed: int = 0) -> np.ndarray:
    return clean + np.float32(sigma) * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)


def ours(series: bool, run: Path | None = None) -> Method:
    network = ssmlab.load("denoise")
    vars(network).update({"ssmlab_series": run} if run else {})
    return lambda noisy: ssmlab.restore(noisy, network, series=series, value_range=(0, 1), channel_axis=-1)


def former(checkout: Path, stacks: list[np.ndarray]) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        for number, stack in enumerate(stacks):
            tifffile.imwrite(Path(folder, f"{number}.tif"), stack.squeeze())
        run_ssmlab("restore", "denoise", ".", "-o", "out", "--range", 0, 1, folder=Path(folder), checkout=checkout)
        return [tifffile.imread(Path(folder, "out", f"{n}.tif")).reshape(x.shape) for n, x in enumerate(stacks)]


def non_local_means(noisy: np.ndarray, clean: np.ndarray, sigma: float) -> float:
    """OpenCV's, on three of the frames, with the strength and the window that are best on the middle one."""
    frames = list(np.rint((noisy / 2 + 0.25).clip(0, 1) * 255).astype(np.uint8))  # so the noise is not clipped

    def score(frame: int, strength: float, window: int) -> float:
        result = cv2.fastNlMeansDenoisingMulti(frames, frame, window, h=strength * sigma * 127.5, searchWindowSize=11)
        return psnr(np.atleast_3d(result)[None] / 127.5 - 0.5, clean[frame][None])[0]

    choices = [(strength, window) for strength in (0.5, 0.65, 0.8, 1.0) for window in (5, 9)]
    best = max(choices, key=lambda choice: score(len(frames) // 2, *choice))
    return float(np.mean([score(len(frames) * quarter // 4, *best) for quarter in (1, 2, 3)]))


def flash_shares(clips: list[np.ndarray], method: Method, sigma: float, height: float) -> np.ndarray:
    """The share of each 16 px flash that shows in the frame before it, in its own, and in the next."""
    shares = []
    for clip in clips:
        lit, spots = clip.copy(), {frame: np.s_[5 * frame :, 100 - 5 * frame :] for frame in (4, 10, 16)}
        for frame, corner in spots.items():
            lit[frame][corner][:16, :16] += height * sigma
        change = (method(with_noise(lit, sigma)) - method(with_noise(clip, sigma))) / (height * sigma)
        shares += [[change[t + step][corner][:16, :16].mean() for step in (-1, 0, 1)] for t, corner in spots.items()]
    return np.transpose(shares)


def check_safety(clips: list[np.ndarray], sigma: float) -> None:
    """``clips`` are grey."""
    methods, clips = (ours(True), ours(False)), [clip[:20, :128, :128] for clip in clips]
    before, own, after = flash_shares(clips, methods[0], sigma, 2.5)
    print(f"\nA 16 px flash keeps {own.mean():.1%} of its height, and at least {own.min():.1%}.", end=" ")
    print(f"The frames beside it get at most {np.abs([before, after]).max():.1%}.")
    faint = [flash_shares(clips, method, sigma, 0.5)[1].mean() for method in methods]
    print(f"At half the noise's height it keeps {faint[0]:.1%}, and {faint[1]:.1%} plane by plane.")
    cuts = np.concatenate([clip[:6] for clip in clips])
    pages = np.stack([np.rot90(clip[5 * turns], turns) for turns in range(4) for clip in clips])
    beside = np.r_[5 : len(cuts) - 1 : 6, 6 : len(cuts) : 6]
    for name, clean, chosen in (("Frames beside a cut", cuts, beside), ("Unrelated planes", pages, slice(None))):
        gains = np.subtract(*(psnr(method(with_noise(clean, sigma)), clean) for method in methods))[chosen]
        print(f"{name} gain {gains.mean():+.3f} dB on plane by plane, and at least {gains.min():+.3f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("films", type=Path, nargs="+", help="clean colour stacks")
    parser.add_argument("--stills", type=Path, nargs="+", required=True, help="clean grey images")
    parser.add_argument("--runs", type=Path, nargs="+", default=[])
    parser.add_argument("--former", type=Path)
    parser.add_argument("--sigma", type=float, default=30, help="out of 255")
    options = parser.parse_args()
    keep_freed_memory()
    sigma, films = options.sigma / 255, dict[str, np.ndarray]()
    for path in options.films:
        frames = [to_float(photo.pixels) for photo in read_planes(path)]
        films |= {path.stem: np.stack(frames), f"{path.stem}, grey": np.stack([with_channels(x, 1) for x in frames])}
    images = [to_float(read_photo(path).pixels) for path in options.stills]
    stills = [np.stack(40 * [x[(len(x) - _SIDE) // 2 :, (x.shape[1] - _SIDE) // 2 :][:_SIDE, :_SIDE]]) for x in images]
    clean = [*films.values(), *stills]
    noisy = [with_noise(clip, sigma, seed) for seed, clip in enumerate(clean)]

    def row(name: object, scores: list[float]) -> None:
        cells = [*scores[: len(films)], float(np.mean(scores[len(films) :]))]
        print(f"| {name} |", *(f"{x:.2f} |" for x in (*cells, np.mean(cells))), flush=True)

    def scored(results: list[np.ndarray]) -> list[float]:
        return [psnr(*both).mean() for both in zip(results, clean)]

    print("| PSNR (dB) |", *(f"{name} |" for name in (*films, "stills", "Mean")))
    print("|:--|" + "--:|" * (len(films) + 2))
    if options.former:
        row(options.former.name, scored(former(options.former, noisy)))
    row("OpenCV", [non_local_means(*both, sigma) for both in zip(noisy, clean)])
    methods = {"--no-series": ours(False), "denoise": ours(True)} | {run.name: ours(True, run) for run in options.runs}
    for name, method in methods.items():
        row(name, scored(list(map(method, noisy))))
    check_safety([clip for clip in clean if clip.shape[3] == 1], sigma)


if __name__ == "__main__":
    main()
