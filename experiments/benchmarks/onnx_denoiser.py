"""The denoiser's peer: its exported network alone in ONNX Runtime, in the same tiles, with OpenCV for the files.

    python -m experiments.benchmarks.onnx_denoiser MODEL.onnx PHOTO RESULT.png

It does less than ``ssmlab restore``: it does not measure the noise, blend the tiles or keep any metadata.
"""

import itertools
import os
import sys

import cv2
import numpy as np
import onnxruntime

_TILE, _MARGIN = 512, 8  # so that neighbours share 16 px, as ours do


def main(model: str, source: str, target: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))  # which torch follows
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    photo = cv2.imread(source)[..., ::-1]
    result = np.empty_like(photo)
    for top, left in itertools.product(
        *(range(0, side - 2 * _MARGIN, _TILE - 2 * _MARGIN) for side in photo.shape[:2])
    ):
        place = np.s_[top : top + _TILE, left : left + _TILE]
        (tile,) = session.run(None, {"image": photo[place].transpose(2, 0, 1)[None] / np.float32(255)})
        kept = np.s_[min(top, _MARGIN) :, min(left, _MARGIN) :]
        result[place][kept] = (255 * tile[0].clip(0, 1)).round().transpose(1, 2, 0)[kept]
    cv2.imwrite(target, result[..., ::-1])


if __name__ == "__main__":
    main(*sys.argv[1:])
