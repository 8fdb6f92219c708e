"""elastix on the test pairs of a registration data set, tuned on its validation pairs.

    python -m experiments.benchmarks.elastix data=komatsuna -o FIELDS
    python -m ssmlab.run mode=test data=komatsuna result_images=FIELDS name=elastix

The first command writes a field for each pair, and the second makes them a row of ``ssmlab report``. Give both the same
``data`` settings. With ``--bsplines MODEL``, aligned pairs are also deformed by SimpleITK's B-splines, and a table of
elastix beside that model is printed. Both get the same grey images at full size and the same threads.
Needs itk-elastix and SimpleITK.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hydra
import itk
import numpy as np
import SimpleITK as sitk
import torch
from omegaconf import OmegaConf
from torch import Tensor

from experiments.benchmarks.peers import Scorer, validate
from ssmlab.data import RegistrationData
from ssmlab.data.loading import Item
from ssmlab.data.registration.image_pairs import AlignedPairs
from ssmlab.data.sampling import seeded
from ssmlab.inference.register import Registrar
from ssmlab.io.fields import write_field
from ssmlab.metrics.registration import end_point_error, folded_share
from ssmlab.runtime.config import build
from ssmlab.runtime.environment import describe_device
from ssmlab.runtime.launch import CONFIG_DIR
from ssmlab.store.model import read_model
from ssmlab.store.run_folder import result_name
from ssmlab.tasks.evaluation import as_floats
from ssmlab.tasks.registration import score_field

Case = tuple[Tensor, Tensor, Tensor]  # moving, fixed and the true field
Method = Callable[[Tensor, Tensor], Tensor]
_FOR_LARGE = ((128, 4), (128, 2), (256, 2), (512, 2), (256, 1))  # the grid's spacing, and the pyramid's levels
_FOR_SMALL = ((16, 2), (8, 2), (8, 3), (4, 3))
_SMALL_SIDE = 256
_BSPLINE_MESH, _BSPLINE_DEVIATION = (4, 3), 20.0


def bspline_cases(data: AlignedPairs) -> Iterator[Case]:
    """Another generator, which training never saw: SimpleITK's B-splines, its resampling and its black borders."""
    for pair in data.splits["test"]:
        aligned, fixed = data.whole_images(pair)
        image = sitk.GetImageFromArray(aligned[0, 0].numpy())
        transform = sitk.BSplineTransformInitializer(image, _BSPLINE_MESH)
        transform.SetParameters(
            seeded("bspline", pair.name).normal(0, _BSPLINE_DEVIATION, len(transform.GetParameters()))
        )
        moving = sitk.GetArrayFromImage(sitk.Resample(image, transform, sitk.sitkLinear))
        forward = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, image.GetSize())
        inverse = sitk.InvertDisplacementField(forward, 100, 0.01, 0.001, enforceBoundaryCondition=False)
        yield torch.from_numpy(moving)[None, None], fixed, _as_field(sitk.GetArrayFromImage(inverse))


def _as_field(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32)).permute(2, 0, 1)[None]


def elastix(spacing: int, levels: int) -> Method:
    """Its default affine and B-spline stages, which both maximise Mattes mutual information."""
    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("affine", levels))
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("bspline", levels, float(spacing)))

    def register(moving: Tensor, fixed: Tensor) -> Tensor:
        x, y = (itk.image_from_array(255 * image[0, 0].numpy()) for image in (moving, fixed))
        method = itk.ElastixRegistrationMethod.New(y, x, parameter_object=parameters, log_to_console=False)
        method.SetNumberOfThreads(torch.get_num_threads())
        method.Update()
        to_field = itk.TransformToDisplacementFieldFilter[itk.Image[itk.Vector[itk.F, 2], 2], itk.D].New()
        to_field.SetTransform(method.ConvertToItkTransform(method.GetCombinationTransform()))
        to_field.SetSize(itk.size(y))
        to_field.Update()
        return _as_field(itk.array_from_image(to_field.GetOutput()))

    return register


def measure(method: Method, cases: list[Case]) -> tuple[float, float, float, float]:
    """Mean and median end-point error, the share of folded pixels, and the median seconds a pair."""
    errors, folded, seconds = [], [], []
    for moving, fixed, true in cases:
        start = time.perf_counter()
        field = method(moving, fixed)
        seconds.append(time.perf_counter() - start)
        errors.append(float(end_point_error(field, true)))
        folded.append(float(folded_share(field)))
    return statistics.mean(errors), statistics.median(errors), statistics.mean(folded), statistics.median(seconds)


def _scorer(method: Method) -> Scorer:
    def score(item: Item) -> dict[str, float]:
        scores = as_floats(score_field(item, method(item["moving"], item["fixed"])))
        return {"error": scores["epe"] if "epe" in scores else scores["mse"]}

    return score


def tuned_elastix(data: RegistrationData[Any]) -> Method:
    """Choose by the end-point error, or else by the MSE against the aligned image. Validation has no labels."""
    small = max(data.scored_item("val", 0)["fixed"].shape) < _SMALL_SIDE
    tried = validate(lambda setting: _scorer(elastix(*setting)), _FOR_SMALL if small else _FOR_LARGE, data, "error")
    for (spacing, levels), error in sorted(tried.items(), key=lambda entry: entry[1]):
        print(f"Grid spacing {spacing}, {levels} levels: a validation error of {error:.5f}", flush=True)
    return elastix(*min(tried, key=tried.__getitem__))


def write_fields(method: Method, data: RegistrationData[Any], folder: Path) -> None:
    """Write each test pair's field under the pair's name."""
    for index in range(data.count("test")):
        item = data.scored_item("test", index)
        field = method(item["moving"][None], item["fixed"][None])
        write_field(folder / f"{result_name(item['name'])}.flo", field[0].permute(1, 2, 0).numpy())


def print_bspline_table(peer: Method, registrar: Registrar, data: AlignedPairs) -> None:
    methods: dict[str, Method] = {
        "unregistered": lambda moving, fixed: torch.zeros(1, 2, *fixed.shape[2:]),
        "elastix": peer,
        "the network alone": lambda moving, fixed: registrar(moving, fixed, refine=False),
        "the network, refined": registrar,
    }
    cases = list(bspline_cases(data))
    print(f"{len(cases)} test pairs under SimpleITK's B-splines, on {describe_device(torch.device('cpu'))}\n")
    print("| Method | Mean error (px) | Median (px) | Folded (%) | Seconds a pair |\n|:--|--:|--:|--:|--:|")
    for name, method in methods.items():
        mean, median, folded, seconds = measure(method, cases)
        print(f"| {name} | {mean:.2f} | {median:.2f} | {100 * folded:.3f} | {seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="+", help="data=NAME, and any data.KEY=VALUE")
    parser.add_argument("-o", "--output", metavar="FIELDS", type=Path, required=True)
    parser.add_argument("--bsplines", metavar="MODEL")
    options = parser.parse_args()
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        node: Any = OmegaConf.to_container(hydra.compose("config", options.settings).data, resolve=True)
    data = build({"data": node}, "data", seed=0)
    if not (isinstance(data, RegistrationData) and data.scoring().get("aligned")):
        parser.error("tuning needs a registration data set with aligned images")
    if options.bsplines and not isinstance(data, AlignedPairs):
        parser.error("--bsplines needs data=roadscene or data=aligned_pairs")
    data.discover(seen=read_model(options.bsplines).card.seen if options.bsplines else ())
    write_fields(peer := tuned_elastix(data), data, options.output)
    if options.bsplines and isinstance(data, AlignedPairs):
        print_bspline_table(peer, Registrar.load(options.bsplines), data)


if __name__ == "__main__":
    main()
