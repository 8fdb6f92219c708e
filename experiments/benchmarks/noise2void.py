"""Denoise a folder of grey images with CAREamics' Noise2Void, as a peer of ``experiment=self_denoise_cpu``.

    export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000  # keep freed memory, as ssmlab does
    python experiments/benchmarks/noise2void.py NOISY -o DIR --minutes 9
    ssmlab score DIR CLEAN --protocol linear_fit

It keeps CAREamics' default network and recipe. CAREamics needs an older torch, so this imports nothing of ssmlab and
can run in another environment.
"""

import argparse
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
from careamics import CAREamist
from careamics.config import create_advanced_n2v_config
from PIL import Image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noisy", type=Path)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=9)
    options = parser.parse_args()
    paths = sorted(options.noisy.glob("*.png"))
    stack = np.stack([np.asarray(Image.open(path)) for path in paths])
    limit = {"max_time": timedelta(minutes=options.minutes)}
    config = create_advanced_n2v_config(
        "n2v", "array", "SYX", (64, 64), 16, num_epochs=10_000, num_workers=0, trainer_params=limit, seed=1
    )
    with tempfile.TemporaryDirectory() as folder:
        peer, start = CAREamist(config, work_dir=folder, enable_progress_bar=False), time.process_time()
        peer.train(train_data=stack.astype(np.float32))
        print(f"{peer.trainer.global_step} steps in {(time.process_time() - start) / 60:.1f} minutes of CPU time")
        peer.trainer.save_checkpoint(final := Path(folder, "final.ckpt"))  # its own last one may be some epochs old
        (results,), _ = peer.predict(stack.astype(np.float32), batch_size=1, checkpoint=final)
    options.output.mkdir(parents=True, exist_ok=True)
    for path, result in zip(paths, results):
        Image.fromarray(result.squeeze() / np.iinfo(stack.dtype).max).save(options.output / f"{path.stem}.tif")


if __name__ == "__main__":
    main()
