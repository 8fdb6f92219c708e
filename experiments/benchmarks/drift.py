"""`ssmlab.register` on series, beside pystackreg: a real time-lapse, and known synthetic drift under bleaching.

    python -m experiments.benchmarks.drift STACK [--memory FRAMES...]

Needs pystackreg, whose repository has the real stack. Times are for finding the transforms, on one thread.
Each method's matrices are applied by the same interpolation, so that neither gains by blurring.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import tifffile
from pystackreg import StackReg
from skimage import color, data
from skimage.registration import phase_cross_correlation

import ssmlab
from experiments.benchmarks.processes import run_ssmlab
from ssmlab.alignment.transform import cell_centres, project

Matrices = np.ndarray  # (frames, 3, 3), from each frame to the first
_SCENES = ("immunohistochemistry", "camera", "hubble_deep_field")
_FRAMES, _SIDE, _LEFT = 50, 256, 0.1  # the last frame has this share of the light


def ours(stack: np.ndarray) -> Matrices:
    return np.array([frame.transform.matrix for frame in ssmlab.register(stack, channel_axis=None).frames])


def stackreg(kind: int, reference: str, stack: np.ndarray) -> Matrices:
    """It compares values as they are, so it gets frames of one mean and contrast. Without that, bleaching ruins it."""
    evened = (stack - stack.mean((1, 2), keepdims=True)) / stack.std((1, 2), keepdims=True)
    return np.linalg.inv(StackReg(kind).register_stack(evened, reference=reference))


METHODS: dict[str, Callable[[np.ndarray], Matrices]] = {"`multimodal`": ours} | {
    f"pystackreg, {name}, to the {reference} frame": partial(stackreg, kind, reference)
    for name, kind in (("shift", StackReg.TRANSLATION), ("rigid", StackReg.RIGID_BODY))
    for reference in ("previous", "first")
}


def timed(method: Callable[[np.ndarray], Matrices], stack: np.ndarray, rounds: int) -> tuple[Matrices, float]:
    """Return the matrices, and the least CPU milliseconds a frame."""
    times = []
    for _ in range(rounds):
        began = time.process_time()
        matrices = method(stack)
        times.append(1000 * (time.process_time() - began) / len(stack))
    return matrices, min(times)


def steadiness(stack: np.ndarray, matrices: Matrices) -> tuple[float, float]:
    """Return the mean correlation, and the mean shift left by phase correlation, over all pairs of frames."""
    size, margin = stack.shape[:0:-1], min(stack.shape[1:]) // 10
    frames = [cv2.warpPerspective(np.float32(x), m, size, flags=cv2.INTER_LANCZOS4) for x, m in zip(stack, matrices)]
    frames = [frame[margin:-margin, margin:-margin] for frame in frames]
    pairs = [(x, y) for index, x in enumerate(frames) for y in frames[:index]]
    alike = [np.corrcoef(x.ravel(), y.ravel())[0, 1] for x, y in pairs]
    left = [
        phase_cross_correlation(x - x.mean(), y - y.mean(), upsample_factor=100, normalization=None)[0]
        for x, y in pairs
    ]
    return float(np.mean(alike)), float(np.linalg.norm(left, axis=1).mean())


def bleaching(name: str, path: np.ndarray, side: int = _SIDE) -> Iterator[np.ndarray]:
    """Yield views of a photo along a path. White is 200 photons at first. Fourier's shift leaves no blur."""
    photo, random = getattr(data, name)()[:512, :512], np.random.default_rng(0)
    spectrum = np.fft.rfft2(color.rgb2gray(photo) if photo.ndim == 3 else photo / 255)
    down, across, corner = np.fft.fftfreq(512)[:, None], np.fft.rfftfreq(512), (512 - side) // 2
    for number, (x, y) in enumerate(path):
        view = np.fft.irfft2(spectrum * np.exp(2j * np.pi * across * x) * np.exp(2j * np.pi * down * y))
        light = 200 * _LEFT ** (number / (len(path) - 1)) * view[corner : corner + side, corner : corner + side]
        yield random.poisson(5 + light.clip(0)).astype(np.uint16)


def walk(count: int, seed: int) -> np.ndarray:
    path = np.random.default_rng(seed).normal((15 / count, -10 / count), 0.5, (count, 2)).cumsum(0)
    return path - path[0]


def command(count: int) -> str:
    """Run the command on frames of 512x512, and describe its time and memory."""
    with tempfile.TemporaryDirectory() as folder:
        frames, film = bleaching(_SCENES[0], walk(count, 0), 512), Path(folder, "film.tif")
        tifffile.imwrite(film, frames, shape=(count, 512, 512), dtype="uint16", imagej=True, metadata={"axes": "TYX"})
        usage = run_ssmlab("register", "multimodal", film, "-o", f"{folder}/out")
    return f"{count} frames: {usage.cpu_seconds:.1f} CPU seconds, {usage.peak_bytes / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stack", type=tifffile.imread)
    parser.add_argument("--memory", type=int, nargs="+", default=[], help="only run the command on so many frames")
    options = parser.parse_args()
    if options.memory:
        print(*map(command, options.memory), sep="\n")
        return
    cv2.setNumThreads(1)
    paths = [walk(_FRAMES, seed) for seed in range(len(_SCENES))]
    films, points = [np.array([*bleaching(*x)]) for x in zip(_SCENES, paths)], cell_centres((_SIDE, _SIDE), (4, 4))
    print("| Method | Real: correlation | Shift left (px) | ms a frame | Synthetic: error (px) | Worst | ms a frame |")
    print("|:--|--:|--:|--:|--:|--:|--:|")
    for name, method in ({"Unregistered": lambda stack: np.array([np.eye(3)] * len(stack))} | METHODS).items():
        matrices, real = timed(method, options.stack, 3)
        alike, left = steadiness(options.stack, matrices)
        found, times = zip(*(timed(method, film, 1) for film in films))
        errors = [
            np.linalg.norm(project(matrix, points) - points - shift, axis=-1).mean()
            for matrix, shift in zip(np.concatenate(found), np.concatenate(paths))
        ]
        cells = (
            f"{alike:.4f} | {left:.2f} | {real:.1f} | {np.mean(errors):.2f} | {max(errors):.2f} | {np.mean(times):.1f}"
        )
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
