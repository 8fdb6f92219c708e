"""The time and the peak memory of every command, as a whole process, at a usual size and at ten times that.

    python -m experiments.benchmarks.command_costs [WORD...]

WORDs choose the rows whose titles hold one of them. The inputs are mosaics with synthetic damage. Kernels are compiled
beforehand. `workspace` is left out, as it only talks to a server.
"""

import argparse
import compileall
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile

from experiments.benchmarks.mosaics import mosaic, noisy, save, save_pair
from experiments.benchmarks.processes import CHECKOUT, Usage, run_python, run_ssmlab
from experiments.benchmarks.timing import describe_machine

_DEMO = "-m", "ssmlab.run", "experiment=demo_denoise", "trainer.accelerator=cpu"
_TINY = "trainer.max_steps=2", "model.width=4", "model.depths=[1]", "test.pictures=1"


class Commands:
    """Each method makes its inputs in ``folder``, and measures one command on them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ssmlab, self.python = partial(run_ssmlab, folder=folder), partial(run_python, folder=folder)
        self.train, self.sweep, self.register = map(cache, (self._train, self._sweep, self._register))

    def photo(self, megapixels: float) -> Path:
        path = self.folder / f"photo_{megapixels}.jpg"
        return path if path.exists() else save(path, noisy(mosaic(megapixels)))

    def film(self, frames: int) -> Path:
        scene, random, path = mosaic(1)[..., 1], np.random.default_rng(0), self.folder / f"film_{frames}.tif"
        planes = [100 + 4 * random.poisson(scene[t // 9 :, t // 5 :][:512, :512]) for t in range(frames)]
        tifffile.imwrite(path, np.array(planes, np.uint16), imagej=True, metadata={"axes": "TYX"})
        return path

    def restore(self, model: str, source: Path) -> Usage:
        return self.ssmlab("restore", model, source, "-o", "restored", "--overwrite")

    def restore_folder(self, count: int) -> Usage:
        for number in range(count):
            save(self.folder / f"photos_{count}/{number}.jpg", noisy(mosaic(0.12, number)))
        return self.restore("denoise", self.folder / f"photos_{count}")

    def deblur(self, megapixels: float) -> Usage:
        blurred = noisy(cv2.filter2D(mosaic(megapixels), -1, np.eye(15) / 15), 2)
        return self.restore("deblur", save(self.folder / "blurred.jpg", blurred))

    def restore_by_run(self, megapixels: float) -> Usage:
        self.train(10)
        return self.restore("run_10", self.photo(megapixels))

    def score(self, megapixels: float) -> Usage:
        target = save(self.folder / "target.png", mosaic(megapixels))
        return self.ssmlab("score", self.photo(megapixels), target, "--protocol", "gaussian")

    def _register(self, megapixels: float) -> Usage:
        moving, fixed = (self.folder / f"{side}_{megapixels}.jpg" for side in ("moving", "fixed"))
        save_pair(moving, fixed, megapixels)
        return self.ssmlab("register", "multimodal", moving, fixed, "-o", f"pair_{megapixels}")

    def register_series(self, frames: int) -> Usage:
        return self.ssmlab("register", "multimodal", self.film(frames), "-o", f"series_{frames}")

    def apply(self, megapixels: float) -> Usage:
        self.register(megapixels)
        return self.ssmlab("apply", f"pair_{megapixels}", self.photo(megapixels), "-o", "applied")

    def landmarks(self, pairs: int) -> Usage:
        folder, points = self.folder / f"landmarks_{pairs}", np.array([[99, 99, 1], [500, 120, 1], [300, 400, 1]])
        for n in range(pairs):
            matrix = save_pair(folder / f"moving/{n}.png", folder / f"fixed/{n}.png", 0.3, n)
            for side, places in ("moving", points @ matrix.T), ("fixed", points[:, :2]):
                (folder / f"{side}_points").mkdir(exist_ok=True)
                np.savetxt(folder / f"{side}_points/{n}.csv", places, "%.2f", ",", header="x,y", comments="")
        return self.ssmlab("landmarks", "multimodal", folder)

    def _train(self, steps: int) -> Usage:
        return self.python(*_DEMO, f"trainer.max_steps={steps}", f"run_dir=run_{steps}")

    def _sweep(self, jobs: int) -> Usage:
        (folder := self.folder / f"sweep_{jobs}").mkdir()
        return self.python(*_DEMO, *_TINY, "model.state_size=2,4", f"seed=range({jobs // 2})", "-m", folder=folder)

    def report(self, runs: int) -> Usage:
        self.sweep(runs)
        return self.ssmlab("report", f"sweep_{runs}/runs", "-o", f"report_{runs}")

    def call_restore(self, megapixels: float) -> Usage:
        return self.python("-c", "import ssmlab, sys; ssmlab.restore(sys.argv[1])", self.photo(megapixels))

    def call_register(self, megapixels: float) -> Usage:
        self.register(megapixels)
        pair = (f"{side}_{megapixels}.jpg" for side in ("moving", "fixed"))
        return self.python("-c", "import ssmlab, sys; ssmlab.register(*sys.argv[1:])", *pair)

    def rows(self) -> list[tuple[str, float, str, Callable[[Any], Usage]]]:
        """Return each row's title, usual size, unit and measurement. A command that has no size has a size of 0."""
        return [
            ("`restore denoise`, a photo", 5, "MP", lambda size: self.restore("denoise", self.photo(size))),
            ("`restore denoise`, 400x300", 10, "photos", self.restore_folder),
            ("`restore denoise`, a 512x512 film", 5, "frames", lambda size: self.restore("denoise", self.film(size))),
            ("`restore deblur`", 1, "MP", self.deblur),
            ("`restore` with `cu_mamba_small`", 0.5, "MP", self.restore_by_run),
            ("`score`", 5, "MP", self.score),
            ("`register multimodal`, a pair", 1, "MP", self.register),
            ("`register multimodal`, a 512x512 film", 20, "frames", self.register_series),
            ("`apply`", 1, "MP", self.apply),
            ("`landmarks multimodal`", 1, "pair", self.landmarks),
            ("`ssmlab.restore` from Python", 1, "MP", self.call_restore),
            ("`ssmlab.register` from Python", 1, "MP", self.call_register),
            ("A run of `demo_denoise`", 10, "steps", self.train),
            ("A sweep of tiny runs", 2, "jobs", self.sweep),
            ("`report`", 2, "runs", self.report),
            ("`export denoise`", 0, "", lambda _: self.ssmlab("export", "denoise", "-o", "denoise.onnx")),
            ("`doctor`", 0, "", lambda _: self.ssmlab("doctor")),
            ("`models`", 0, "", lambda _: self.ssmlab("models")),
            ("`--help`", 0, "", lambda _: self.ssmlab("--help")),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", metavar="WORD", nargs="*", default=[""])
    parser.add_argument("--cpu-time", action="store_true", help="in place of the clock's, for a busy machine")
    options = parser.parse_args()
    compileall.compile_dir(CHECKOUT / "ssmlab", quiet=2)  # as installing does
    run_ssmlab("doctor")  # it compiles the kernels
    print(f"{describe_machine()}\n\n### Every command\n")
    print("| Command | Size | Seconds | Peak MB | Seconds at 10 times | Peak MB |\n|:--|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for title, size, unit, measure in Commands(Path(scratch)).rows():
            if any(word in title for word in options.words):
                usages = [measure(factor * size) for factor in ((1, 10) if size else (1,))]
                cells = [
                    f"{x.cpu_seconds if options.cpu_time else x.seconds:.1f} | {x.peak_bytes / 1e6:.0f}" for x in usages
                ]
                print("|", title, "|", size or "", unit, "|", " | ".join([*cells, " | "][:2]), "|", flush=True)


if __name__ == "__main__":
    main()
