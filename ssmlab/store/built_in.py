"""The table of built-in methods, and the rule that tells their names from paths. Nothing heavy is imported."""

import os
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from ssmlab.errors import UserError
from ssmlab.store import hub

MODEL_FILE = "model.safetensors"
WEIGHTS_FOLDER = Path(__file__).parent.parent / "weights"
_BICUBIC = "ssmlab.models.baselines.Bicubic"


@dataclass(frozen=True)
class BuiltIn:
    """A method that comes with ssmlab.

    Args:
        task: ``"restoration"`` or ``"registration"``.
        summary: What ``ssmlab models`` says of it.
        weights: Its model file, if it has one.
        card: The fields of its card, for a network that has no weights.
        adapt: The dotted name of a function that sees each whole image first, and fits the method to it.
            ``ssmlab.inference.restore.Adapt`` gives its form.
        series: The model file of a second stage, which improves its results from the neighbouring frames.
    """

    task: str
    summary: str
    weights: Path | None = None
    card: dict[str, Any] = field(default_factory=dict)
    adapt: str | None = None
    series: Path | None = None


BUILT_INS = {
    "denoise": BuiltIn(
        "restoration",
        "Removes noise of unknown kind and strength from photos and from linear data in any units, such as "
        "fluorescence, astronomy and CT, and changes clean images little. "
        "It was trained on synthetic noise; docs/denoising.md gives its data, scores and limits.",
        WEIGHTS_FOLDER / "denoise.safetensors",
        adapt="ssmlab.inference.noise.adapt_to_noise",
        series=WEIGHTS_FOLDER / "denoise_series.safetensors",
    ),
    "deblur": BuiltIn(
        "restoration",
        "Removes camera shake or defocus of up to about 100 px, and lessens a moving subject's blur. A photo that is "
        "sharp, or that it cannot help, is left as it is. docs/deblurring.md gives its data, scores and limits.",
        WEIGHTS_FOLDER / "deblur.safetensors",
    ),
    "multimodal": BuiltIn(
        "registration",
        "Registers two images of one scene from different sensors or contrasts. A small network, which was trained on "
        "synthetic pairs, then follows parts that move on their own. docs/registering.md gives its data and limits.",
    ),
    **{
        f"bicubic_x{n}": BuiltIn(
            "restoration",
            f"Enlarges {n} times by bicubic interpolation, as a baseline for super-resolution.",
            card={"network": _BICUBIC, "arguments": {"scale": n}, "inputs": {"channels": 3, "scale": n}},
        )
        for n in (2, 3, 4)
    },
}


def find_model(model: str | PathLike[str]) -> Path | BuiltIn:
    """Return the file of weights or the built-in method that ``model`` stands for.

    Args:
        model: A run folder, a file, ``hf://user/repository``, or a built-in name. A model at a path of that name wins.
            An unfinished run gives its best weights so far.
    """
    if os.fspath(model).startswith(hub.PREFIX):
        return hub.download(os.fspath(model), MODEL_FILE)
    path = Path(model).expanduser()
    names = (MODEL_FILE, "checkpoints/best.ckpt", "checkpoints/last.ckpt")
    candidates = [path / name for name in names] if path.is_dir() else [path]
    if found := next(filter(Path.is_file, candidates), BUILT_INS.get(os.fspath(model))):
        return found
    raise UserError(
        f"There is no model at {candidates[0]}. Give a training run's folder, the {MODEL_FILE} in one, "
        f"a file of weights, hf://user/repository, or a built-in name: {', '.join(BUILT_INS)}."
    )
