"""Write a model as an ONNX file that takes any height and width, after checking it against PyTorch."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from ssmlab.allocator import lasting_imports
from ssmlab.cli.common import add_model, keywords
from ssmlab.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE.onnx", type=Path, required=True)


def run(options: argparse.Namespace) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Export needs the onnx extra: pip install onnx onnxruntime onnxscript")
    with lasting_imports():
        from ssmlab.inference.export import export_model

    difference = export_model(**keywords(options))
    print(f"Wrote {options.output}. It is within {difference:.1e} of PyTorch at two other sizes.")
