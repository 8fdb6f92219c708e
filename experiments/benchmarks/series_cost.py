"""What ``ssmlab restore denoise`` costs on a series, beside its planes alone, and that its memory stays flat.

    python -m experiments.benchmarks.series_cost [--planes 1000 --side 512] [--colour] [--once]

The stack is a scikit-image photo that drifts, with synthetic noise. With --once the command runs in 2 GiB of address
space, which needs Linux. The times leave out that of a command on one tiny image.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import tifffile

from experiments.benchmarks.processes import run_ssmlab
from experiments.benchmarks.timing import describe_machine


def cost(stack: Path, *flags: str, capped: bool = False) -> tuple[float, float]:
    """The command's CPU seconds, and its peak resident gigabytes."""
    usage = run_ssmlab("restore", "denoise", stack, "-o", stack.parent / "out", *flags, cap=2**31 * capped)
    return usage.cpu_seconds, usage.peak_bytes / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planes", type=int, default=100)
    parser.add_argument("--side", type=int, default=512, help="at most 512")
    parser.add_argument("--colour", action="store_true")
    parser.add_argument("--once", action="store_true", help="leave out the planes alone, and cap the memory")
    options = parser.parse_args()
    photo = (skimage.data.astronaut() if options.colour else skimage.data.camera())[: options.side, : options.side]
    random, axes = np.random.default_rng(0), "TYXS"[: 1 + photo.ndim]
    planes = (np.roll(photo, t // 3, 1) + random.normal(0, 20, photo.shape) for t in range(options.planes))
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        stack, tiny = Path(folder, "stack.tif"), Path(folder, "tiny.tif")
        stored, shape = (x.clip(0, 255).astype(np.uint8) for x in planes), (options.planes, *photo.shape)
        tifffile.imwrite(stack, stored, shape=shape, dtype=np.uint8, imagej=True, metadata={"axes": axes})
        tifffile.imwrite(tiny, photo[:16, :16])
        start, times = cost(tiny)[0], []
        for flags in [[], ["--no-series"]][: 1 if options.once else 2]:
            seconds, peak = cost(stack, *flags, capped=options.once)
            times.append(seconds - start)
            print(f"{shape} {' '.join(flags)}: {times[-1]:.1f} s of CPU time, {peak:.2f} GB resident at most")
    if times[1:]:
        print(f"The series costs {times[0] / times[1]:.2f} times its planes alone.")


if __name__ == "__main__":
    main()
