"""`ssmlab register` beside elastix, ANTs and SIFT with RANSAC, on really misaligned pairs with landmarks.

    python -m experiments.benchmarks.landmarks LANDMARKS -o DIR [--model MODEL]

Needs itk-elastix and antspyx. Every method gets the same 8-bit images in grey and one thread. Each peer is shown with
its best setting on these very pairs, which favours it. A pair on which a peer gives up counts as it lies.
DIR keeps the scores of every setting, and those of the peers are not measured again.
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = os.environ["ANTS_RANDOM_SEED"] = "1"  # read on import

import ants
import cv2
import itk
import numpy as np
import pandas as pd
import torch

from experiments.benchmarks.timing import describe_machine
from ssmlab.alignment import Transform
from ssmlab.alignment.grey import as_grey
from ssmlab.alignment.pair import Pair
from ssmlab.alignment.transform import project, resizing
from ssmlab.allocator import keep_freed_memory
from ssmlab.inference.registration import Method
from ssmlab.inference.registration.landmarks import score_pair, summarise
from ssmlab.inference.registration.motion import estimate_motion
from ssmlab.io.files import write_file
from ssmlab.io.images import read_planes
from ssmlab.io.landmarks import LandmarkPair, find_landmarks
from ssmlab.io.pair_inputs import working_size

Points = Callable[[np.ndarray], np.ndarray]
Peer = Callable[[np.ndarray, np.ndarray], Points | None]  # from two images, what takes moving points to the fixed one
_PEER_SIDE = 512  # at most, for the two that optimise


def sift(moving: np.ndarray, fixed: np.ndarray, fit: Callable[..., Any], ratio: float) -> Points | None:
    detector = cv2.SIFT_create(4000)
    (sources, x), (targets, y) = (detector.detectAndCompute(np.uint8(255 * one), None) for one in (moving, fixed))
    if min(len(sources), len(targets)) < 4:
        return None
    matches = [best for best, rival in cv2.BFMatcher().knnMatch(x, y, 2) if best.distance < ratio * rival.distance]
    if len(matches) < 4:
        return None
    pairs = np.array([[sources[match.queryIdx].pt, targets[match.trainIdx].pt] for match in matches])
    matrix, _ = fit(pairs[:, 0].copy(), pairs[:, 1].copy(), method=cv2.RANSAC, maxIters=10000)
    return None if matrix is None else partial(project, np.vstack([matrix, [0, 0, 1]])[:3])


def elastix(moving: np.ndarray, fixed: np.ndarray, kind: str) -> Points | None:
    """Its default parameter map, which maximises Mattes mutual information."""
    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap(kind, 4))
    parameters.SetParameter("WriteResultImage", "false")
    images = [itk.image_from_array(255 * image) for image in (fixed, moving)]
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=parameters, log_to_console=False)
    method.SetNumberOfThreads(1)
    try:
        method.Update()
    except RuntimeError:  # the images slid apart
        return None
    to_moving = method.ConvertToItkTransform(method.GetCombinationTransform())
    origin, *ends = (np.array(to_moving.TransformPoint(point)) for point in ((0, 0), (1, 0), (0, 1)))
    return partial(project, np.linalg.inv(np.vstack([np.c_[(ends - origin).T, origin], [0, 0, 1]])))


def ants_peer(moving: np.ndarray, fixed: np.ndarray, kind: str, scratch: str) -> Points | None:
    """``ants.registration`` with its defaults, which use Mattes mutual information too."""
    images = [ants.from_numpy(image.T.copy()) for image in (fixed, moving)]  # its first axis is x
    try:
        found = ants.registration(*images, kind, outprefix=f"{tempfile.mkdtemp(dir=scratch)}/")["invtransforms"]
    except RuntimeError:
        return None
    inverted = [name.endswith(".mat") for name in found]
    return lambda xy: ants.apply_transforms_to_points(2, pd.DataFrame(xy, columns=["x", "y"]), found, inverted).values


def on_one_grid(peer: Peer) -> Peer:
    """An optimiser needs a start: the two images corner on corner, as they are scored when unregistered."""

    def run(moving: np.ndarray, fixed: np.ndarray) -> Points | None:
        size = working_size(fixed.shape, min(_PEER_SIDE, max(fixed.shape)))
        carry = peer(*(cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA) for image in (moving, fixed)))
        into, back = resizing(moving.shape, size), resizing(size, fixed.shape)
        return None if carry is None else lambda xy: project(back, carry(project(into, xy)))

    return run


def measure(name: str, method: Peer | Method, pairs: list[LandmarkPair], folder: Path) -> dict[str, Any]:
    path, rows = folder / f"{'_'.join(re.findall(r'[a-z]+', name.lower()))}.json", list[dict[str, Any]]()
    ours = isinstance(method, Method)
    call: Any = (lambda *images: method(Pair.of(*images))) if isinstance(method, Method) else method
    if path.exists() and not ours:
        return json.loads(path.read_text())
    call(*[np.random.default_rng(0).random((64, 64), np.float32)] * 2)  # ITK loads its libraries on the first call
    for pair in pairs:
        images = [np.nan_to_num(as_grey(read_planes(path))) / 255 for path in (pair.moving, pair.fixed)]
        start = time.process_time()
        result: Any = call(*images)
        seconds = time.process_time() - start
        row = score_pair(pair, result.transform.to_fixed if ours else result) | {"name": pair.name, "seconds": seconds}
        rows.append(row | ({"trusted": result.verdict.trusted} if ours else {}))
    times = [row["seconds"] for row in rows]
    summary = {"name": name, **summarise(rows), "seconds": statistics.fmean(times), "most_seconds": max(times)}
    write_file(path, json.dumps(summary | {"pairs": rows}, indent=1))
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landmarks", type=Path)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True)
    parser.add_argument("--model", help="a trained model to score too")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    keep_freed_memory()  # as the command does
    pairs = find_landmarks(options.landmarks / "moving", options.landmarks / "fixed")
    fits = {"similarity": cv2.estimateAffinePartial2D, "affine": cv2.estimateAffine2D, "projective": cv2.findHomography}
    with tempfile.TemporaryDirectory() as scratch:
        peers: dict[str, dict[str, Peer]] = {
            "Unregistered": {"corner on corner": lambda x, y: Transform.same_view(x.shape, y.shape).to_fixed},
            "SIFT with RANSAC": {kind: partial(sift, fit=fit, ratio=0.85) for kind, fit in fits.items()},
            "elastix": {kind: on_one_grid(partial(elastix, kind=kind)) for kind in ("rigid", "affine")},
            "ANTs": {kind: on_one_grid(partial(ants_peer, kind=kind, scratch=scratch)) for kind in ("Rigid", "Affine")},
        }
        table = [
            max(
                [measure(f"{name} ({setting})", peer, pairs, options.output) for setting, peer in settings.items()],
                key=lambda row: (row["done"], -row["median_rtre"]),
            )
            for name, settings in peers.items()
        ]
    table.append(measure("`multimodal --no-refine`", Method(refine=False), pairs, options.output))
    estimate_motion(*np.zeros((2, 32, 32), np.float32))  # loads the network
    table.append(measure("`multimodal`", Method(), pairs, options.output))
    if options.model:
        table.append(measure("The trained model", Method(options.model), pairs, options.output))
    print(f"{len(pairs)} pairs, on {describe_machine()}\n")
    print(
        "| Method | Done | Improved | Median rTRE (%) | Corner-error AUC at 10 px (%) | Failures trusted "
        "| Successes doubted | CPU seconds a pair |\n|:--|--:|--:|--:|--:|--:|--:|--:|"
    )
    for row in table:
        print(
            f"| {row['name']} | {row['done'] * len(pairs):.0f} | {row['improved'] * len(pairs):.0f} "
            f"| {100 * row['median_rtre']:.2f} | {100 * row['corner_auc']:.1f} | {row.get('failures_trusted', '')} "
            f"| {row.get('successes_doubted', '')} | {row['seconds']:.2f} (at most {row['most_seconds']:.2f}) |"
        )


if __name__ == "__main__":
    main()
