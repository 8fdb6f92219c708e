"""Write a model as an ONNX file that takes any height and width, after checking it against PyTorch."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from ssmlab.cli.common import add_model, open_model
from ssmlab.errors import UserError
from ssmlab.io.files import write_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE.onnx", type=Path, required=True)
    parser.set_defaults(device="cpu")


def run(options: argparse.Namespace) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Export needs the onnx extra: pip install onnx onnxruntime onnxscript")
    if options.output.suffix.lower() != ".onnx":
        raise UserError(f"{options.output} does not end in .onnx. Give -o a file name that does.")
    import torch

    from ssmlab.inference.export import CHECKED_SIZES, TOLERANCE, largest_difference, to_onnx

    network, card = open_model(options, "restoration", "registration")
    inputs, output = (["image"], "restored") if card.task == "restoration" else (["moving", "fixed"], "field")
    channels = card.inputs.get("channels", 1)
    try:
        content = to_onnx(network, inputs, output, channels)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise UserError(f"torch cannot export {card.network}: {reason} Use it through ssmlab.load.") from error
    difference = largest_difference(content, network, channels)
    if not difference <= TOLERANCE:
        raise UserError(
            f"ONNX Runtime is {difference:.1e} from PyTorch, so {options.output} was not written. Use ssmlab.load."
        )
    write_file(options.output, content)
    sizes = " and ".join(f"{width}x{height}" for height, width in CHECKED_SIZES)
    print(
        f"Wrote {options.output}: {', '.join(inputs)} -> {output}. It is within {difference:.1e} of PyTorch at {sizes}."
    )
