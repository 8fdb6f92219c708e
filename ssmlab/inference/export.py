"""Export a network to ONNX with any height and width, and check the result in ONNX Runtime."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmlab.inference.onnx_ops import OPSET, TRANSLATIONS
from ssmlab.ops import use_backend

TOLERANCE = 1e-4
CHECKED_SIZES = ((37, 52), (96, 71))
_EXPORT_SIZE = (75, 109)


def _images(count: int, channels: int, size: tuple[int, int]) -> tuple[Tensor, ...]:
    """Seeded texture. A second image is the first, shifted."""
    coarse = torch.rand(1, channels, size[0] // 3, size[1] // 3, generator=torch.Generator().manual_seed(0))
    return tuple(F.interpolate(coarse, size, mode="bilinear").roll(i, 3) for i in range(count))


def to_onnx(network: nn.Module, inputs: Sequence[str], output: str, channels: int) -> bytes:
    """A graph for one image, or one pair, at a time."""
    sizes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    for name in ("torch.onnx", "onnxscript"):  # they warn of each absent optional package, and each unfolded constant
        logging.getLogger(name).setLevel(logging.ERROR)
    with use_backend("cpu"), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            network.eval(),
            _images(len(inputs), channels, _EXPORT_SIZE),
            input_names=inputs,
            output_names=[output],
            dynamic_shapes=[sizes] * len(inputs),
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    model = program.model_proto
    for value in (*model.graph.input, *model.graph.output):
        _, _, height, width = value.type.tensor_type.shape.dim
        height.dim_param, width.dim_param = "height", "width"
    return model.SerializeToString()


def largest_difference(content: bytes, network: nn.Module, channels: int) -> float:
    """Between ONNX Runtime and PyTorch, at sizes other than the one exported."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names, differences = [value.name for value in session.get_inputs()], []
    for size in CHECKED_SIZES:
        images = _images(len(names), channels, size)
        (got,) = session.run(None, {name: image.numpy() for name, image in zip(names, images)})
        with torch.no_grad():
            differences.append(np.abs(got - network(*images).numpy()).max())
    return float(np.max(differences))
