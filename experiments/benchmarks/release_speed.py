"""The commands that people wait for, as whole processes, beside release 0.2.0 and ONNX Runtime.

    python -m experiments.benchmarks.release_speed [--beside CHECKOUT] [--rounds 3]

Release 0.2.0 is taken from git, unless CHECKOUT gives another version. The contenders take turns, and the shortest time
of each counts. The last column compares each one's result with this version's.
"""

import argparse
import compileall
import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from experiments.benchmarks.mosaics import mosaic, noisy, save, save_pair
from experiments.benchmarks.processes import CHECKOUT, Usage, run_python, run_ssmlab
from experiments.benchmarks.timing import describe_machine

_RELEASE = "51a727b"
Contender = Callable[[Path], Usage]  # is given a new folder for its results
Difference = Callable[[tuple[Path, Usage], tuple[Path, Usage]], str]


def released(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", _RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise SystemExit(f"git has no commit {_RELEASE} here. Give a copy of release 0.2.0 as --beside CHECKOUT.")
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def compare(title: str, contenders: dict[str, Contender], difference: Difference, scratch: Path, rounds: int) -> None:
    """Print a row for each contender. This version comes first."""
    trials: dict[str, list[tuple[Path, Usage]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            trials[name].append((folder := Path(tempfile.mkdtemp(dir=scratch)), contender(folder)))
    best = {name: min(own, key=lambda trial: trial[1].seconds) for name, own in trials.items()}
    ours = next(iter(best.values()))
    for name, trial in best.items():
        seconds, cpu_seconds, peak, _ = trial[1]
        costs = f"{seconds:.2f} | {seconds / ours[1].seconds:.2f} | {cpu_seconds:.2f} | {peak / 1e6:.0f}"
        print(f"| {title} | {name} | {costs} | {'' if trial is ours else difference(ours, trial)} |", flush=True)


def pictures(name: str, *trials: tuple[Path, Usage]) -> str:
    first, second = (cv2.imread(str(folder / name)) for folder, _ in trials)
    return f"{cv2.norm(first, second) / first.size**0.5:.2f}/255 RMS"


def fields(*trials: tuple[Path, Usage]) -> str:
    first, second = (cv2.readOpticalFlow(str(folder / "field.flo")) for folder, _ in trials)
    return f"{np.linalg.norm(first - second, axis=2).mean():.2f} px"


def scores(*trials: tuple[Path, Usage]) -> str:
    first, second = (json.loads(usage.output) for _, usage in trials)
    return ", ".join(f"{key.upper()} {abs(first[key] - second[key]):.0e}" for key in ("psnr", "ssim"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="CHECKOUT", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="at 12 MP there is one fewer")
    options = parser.parse_args()
    rounds, fewer = options.rounds, max(1, options.rounds - 1)
    print(f"{describe_machine()}\n\n### Whole commands\n")
    print("| Command | Contender | Seconds | Times ours | CPU seconds | Peak MB | Differs by |")
    print("|:--|:--|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        other = {options.beside.name: options.beside} if options.beside else {"0.2.0": released(scratch / "release")}
        checkouts = {"This version": CHECKOUT} | other
        for checkout in checkouts.values():
            compileall.compile_dir(checkout / "ssmlab", quiet=2)  # as installing does

        def versions(*arguments: object) -> dict[str, Contender]:
            def run(checkout: Path, folder: Path) -> Usage:
                return run_ssmlab(*arguments, folder=folder, checkout=checkout)

            return {name: partial(run, checkout) for name, checkout in checkouts.items()}

        def peer(photo: Path, folder: Path) -> Usage:
            return run_python("-m", "experiments.benchmarks.onnx_denoiser", model, photo, "photo.png", folder=folder)

        run_ssmlab("export", "denoise", "-o", model := scratch / "denoise.onnx")
        for size, megapixels, count in ("400x300", 0.12, rounds), ("12 MP", 12, fewer):
            photo = save(scratch / "photo.jpg", noisy(mosaic(megapixels)))
            contenders = versions("restore", "denoise", photo, "-o", ".") | {"ONNX Runtime": partial(peer, photo)}
            compare(f"`restore denoise`, {size}", contenders, partial(pictures, "photo.png"), scratch, count)
        save_pair(moving := scratch / "moving.png", fixed := scratch / "fixed.png", 0.3072)
        contenders = versions("register", "multimodal", moving, fixed, "-o", ".")
        compare("`register multimodal`, 640x480", contenders, fields, scratch, rounds)
        files = save(scratch / "result.png", noisy(clean := mosaic(12))), save(scratch / "target.png", clean)
        compare("`score`, 12 MP", versions("score", *files, "--protocol", "gaussian", "--json"), scores, scratch, fewer)


if __name__ == "__main__":
    main()
