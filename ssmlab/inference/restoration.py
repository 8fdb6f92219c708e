"""``ssmlab.restore``: apply a restoration model to an image, and return the result."""

import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ssmlab.errors import UserError, memory_errors
from ssmlab.inference.model import Model, ModelLike, open_model
from ssmlab.inference.restore import Restorer
from ssmlab.inference.tiling import Tiling
from ssmlab.io.arrays import as_array, as_stack
from ssmlab.io.images import open_stack
from ssmlab.io.ranges import given_range
from ssmlab.io.result_types import given_type
from ssmlab.store.classes import Classes

MEMORY_REMEDY = "Give a smaller `tile`, such as 256, or cut the image up"


def restore(
    image: Any,
    model: ModelLike = "denoise",
    *,
    strength: float = 1.0,
    series: bool | None = None,
    psf: Any = None,
    value_range: Sequence[float] | None = None,
    dtype: Any = None,
    tile: int | None = None,
    overlap: int | None = None,
    self_ensemble: bool = False,
    network: Classes = None,
    device: str | None = None,
    channel_axis: int | str | None = "auto",
) -> Any:
    """Restore an image or a stack, and return it in the same form, type and units.

    Args:
        image: A NumPy array, a torch tensor, a PIL image, or a file's path, which gives a NumPy array.
        model: A built-in name, a run folder, a file of weights, or a ``torch.nn.Module``.
        strength: Blends the input, at 0, with the model's result, at 1.
        series: By default a model that can, such as ``denoise``, uses a stack's neighbouring planes along time, or else
            depth, or else an array's longest axis of planes. False restores each alone. Up to four grey planes
            on an axis with no name may be channels, so they need True, which also refuses other models.
        psf: For ``deblur``: a known point-spread function, as a 2-D array or an image's path, to use for the estimate.
        value_range: The values of black and white. By default the file, the model or the values tell them.
        dtype: The result's type, in which the values keep their units, or ``"input"``. By default it is the input's,
            but float32, with a warning, for whole numbers so small that rounding would distort the result.
        tile: The side of the tiles, or 0 for none. By default images over a megapixel get tiles of 512.
        overlap: The pixels that neighbouring tiles share; 32 by default, and 16 for ``denoise``'s usual tiles.
        self_ensemble: Average over the eight flips and turns.
        network: The network's class, as for ``ssmlab.load``.
        device: By default a CUDA device if there is one. A module stays where it is.
        channel_axis: The axis of an array's channels, or None if it has none. The last two other axes are rows and
            columns, and any before them count planes. ``"auto"`` takes ``(..., H, W, C)`` if C is small, and
            ``(..., 3, H, W)``. Three channels are RGB, four of ``uint8`` are RGBA, and others are each grey.

    >>> import numpy as np
    >>> restore(np.zeros((5, 8, 3), np.uint16), "bicubic_x2").shape
    (10, 16, 3)
    """
    given, dtype = given_range(value_range), given_type(dtype)
    restorer, _ = open_restorer(model, network, device, strength, tile, overlap, self_ensemble, series, psf)
    if isinstance(image, str | PathLike):
        stack, rebuild = open_stack(Path(image).expanduser()), lambda planes: as_array(planes, image)
    else:
        stack, rebuild = as_stack(image, channel_axis)
    with memory_errors(stack.name, MEMORY_REMEDY):
        restored = restorer.stack(stack, given, dtype)
        result = rebuild(restored.stack.planes())
        for note in restored.notes:
            warnings.warn(f"{stack.name}: {note}.", stacklevel=2)
        return result


def open_restorer(
    model: ModelLike,
    network: Classes,
    device: str | None,
    strength: float,
    tile: int | None,
    overlap: int | None,
    self_ensemble: bool,
    series: bool | None = None,
    psf: Any = None,
) -> tuple[Restorer, Model]:
    """Check the arguments that ``restore`` and ``restore_files`` share, and open the model."""
    chosen = {key: pixels for key, pixels in (("size", tile), ("overlap", overlap)) if pixels is not None}
    try:
        tiling = Tiling(**chosen) if chosen else None
    except ValueError as error:
        raise UserError(f"Check `tile` and `overlap`: {error}.") from error
    if not 0 <= strength <= 1:
        raise UserError(f"`strength={strength:g}` is out of range. Give a number from 0 to 1, such as 0.7.")
    opened = open_model(model, "restoration", network=network, device=device)
    assert opened.network is not None
    restorer = Restorer(opened.network, None, self_ensemble, tiling, None, strength, opened.device, series)
    if series and not restorer.uses_series:
        raise UserError(f"{opened.name} restores each image alone. Leave out `series`, or use a model such as denoise.")
    if psf is not None:
        if not restorer.deblurring:
            raise UserError(f"{opened.name} does not deconvolve. Leave out `psf`, or use the model deblur.")
        from ssmlab.inference.deblur import read_psf

        restorer.deblurring.psf = read_psf(psf)
    return restorer, opened
