"""A registration on the disk: ``registration.json``, with ``deformation.npy`` beside it if it is deformable."""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from ssmlab.alignment.fitting import Kind
from ssmlab.alignment.pair import MAX_SIDE
from ssmlab.alignment.pipeline import Alignment
from ssmlab.alignment.transform import Transform
from ssmlab.alignment.verdict import Verdict
from ssmlab.errors import UserError
from ssmlab.io.files import real_path

RECORD, DEFORMATION = "registration.json", "deformation.npy"
_Row = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Image(BaseModel):
    path: str | None = None  # from the record's folder
    width: _Side
    height: _Side


class Frame(BaseModel):
    trusted: bool
    confidence: float
    reason: str
    evidence: dict[str, float]
    regions: list[list[int]] = []
    transform: Kind
    matrix: tuple[_Row, _Row, _Row]  # from the moving image's (x, y, 1) to the fixed image's
    deformation: Annotated[str, Field(pattern=r"^deformation(_\d+)?\.npy$")] | None = None
    moving: Image


class Record(Frame):
    format: Literal[1, 2] = 1  # 2 has frames or a shift in depth, which ssmlab 0.2.0 would overlook
    fixed: Image
    depth_shift: int = 0
    frames: list[Frame] = []


def deformations(result: Alignment) -> dict[str, np.ndarray]:
    """Return the deformations of a result by their files' names. The frames of a series may share one."""
    grids = {id(grid): grid for one in (result, *result.frames) if (grid := one.transform.deformation) is not None}
    return {f"deformation_{n}.npy" if n else DEFORMATION: grid for n, grid in enumerate(grids.values())}


def record_text(result: Alignment, folder: Path, moving: Path | None = None, fixed: Path | None = None) -> str:
    """Return the ``registration.json`` for a ``folder``, with the paths of the two images as seen from there."""
    names = {id(grid): name for name, grid in deformations(result).items()}

    def image(shape: tuple[int, int], path: Path | None) -> dict[str, object]:
        return {"path": path and seen_from(folder, path), "width": shape[1], "height": shape[0]}

    def entry(one: Alignment, path: Path | None = None) -> dict[str, object]:
        return {
            **vars(one.verdict),
            "transform": one.kind,
            "mirrored": one.transform.mirrored,
            "matrix": one.transform.matrix.tolist(),
            "deformation": names.get(id(one.transform.deformation)),
            "moving": image(one.transform.moving_shape, path),
        }

    record = {"format": 2 if result.frames or result.depth_shift else 1, **entry(result, moving)}
    record |= {"fixed": image(result.transform.fixed_shape, fixed), "depth_shift": result.depth_shift}
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
    if frames := [f"\n    {json.dumps(entry(frame))}" for frame in result.frames]:
        lines.append(f'  "frames": [{",".join(frames)}\n  ]')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def seen_from(folder: Path, path: Path) -> str:
    """Return a relative path, so that the two can move together. Windows has no such path to another drive."""
    path, folder = real_path(path.parent) / path.name, real_path(folder)
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def read_record(location: Path) -> tuple[Alignment, list[Path | None]]:
    """Read a record, or the one in a folder. Also return where it says that the moving and the fixed image lie."""
    path = location / RECORD if location.is_dir() else location
    if not path.is_file():
        raise UserError(f"There is no {path}. Give the folder that `ssmlab register` wrote for one pair.")

    @cache
    def grid(name: str) -> np.ndarray:
        values = np.load(path.with_name(name), mmap_mode="r").astype(float)
        if not (values.shape[2:] == (2,) and values.size and np.isfinite(values).all()):
            raise ValueError(f"{name} is no (h, w, 2) array of numbers")
        return values

    def alignment(entry: Frame) -> Alignment:
        np.linalg.inv(matrix := np.array(entry.matrix))
        shapes = (entry.moving.height, entry.moving.width), (record.fixed.height, record.fixed.width)
        transform = Transform(matrix, *shapes, grid(entry.deformation) if entry.deformation else None)
        verdict = Verdict(entry.trusted, entry.confidence, entry.reason, entry.evidence, entry.regions)
        return Alignment(transform, entry.transform, verdict)

    try:
        record = Record.model_validate(json.loads(path.read_bytes()))
        result = replace(alignment(record), frames=[*map(alignment, record.frames)], depth_shift=record.depth_shift)
    except (OSError, ValueError, EOFError, RecursionError) as error:
        cause = _first_problem(error) if isinstance(error, ValidationError) else error
        raise UserError(f"{path} is damaged, or from a newer ssmlab ({cause}). Register the pair again.") from error
    return result, [path.parent / image.path if image.path else None for image in (record.moving, record.fixed)]


def load(location: str | Path) -> Alignment:
    """Read the result that ``ssmlab register`` stored in a folder."""
    return read_record(Path(location))[0]


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"][:1]), problem["msg"]])
