"""``ssmlab restore`` on a synthetic 12-bit ImageJ stack that is larger than the memory that the command may take.

    python -m experiments.benchmarks.large_stack [--gigabytes 2]

The network returns its input, so this measures the reading and writing, and the result must equal the stack.
The cap needs Linux.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from experiments.benchmarks.processes import run_ssmlab
from experiments.benchmarks.timing import describe_machine
from ssmlab.store.card import Inputs, ModelCard
from ssmlab.store.model import write_model

_SIDE = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="the stack's size, and the cap on address space")
    cap = int(parser.parse_args().gigabytes * 2**30)
    shape = (cap // (2 * _SIDE**2), _SIDE, _SIDE)
    noise = np.random.default_rng(0).integers(0, 4096, shape[1:], np.uint16)
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        model, stack, result = (Path(scratch, name) for name in ("model.safetensors", "a.tif", "out/a.tif"))
        card = ModelCard(network="torch.nn.Identity", arguments={}, task="restoration", inputs=Inputs(channels=1))
        write_model(model, card, {})
        planes = (np.roll(noise, number) for number in range(shape[0]))
        tifffile.imwrite(stack, planes, shape=shape, dtype=noise.dtype, imagej=True, metadata={"axes": "ZYX"})
        usage = run_ssmlab("restore", model, stack, "-o", result.parent, "--network", card.network, cap=cap)
        with tifffile.TiffFile(result) as tiff:
            equal = all(np.array_equal(page.asarray(), np.roll(noise, i)) for i, page in enumerate(tiff.pages))
            print(f"{tiff.series[0].axes} {tiff.series[0].shape}, equal to the input: {equal}")
    print(f"{usage.peak_bytes / 2**30:.2f} GiB resident at most, {usage.cpu_seconds:.0f} s of CPU time")


if __name__ == "__main__":
    main()
