"""Files of a field, ``(H, W, 2)`` of (dx, dy) in pixels, for other programs. No format changes its sign or axes."""

import struct
from pathlib import Path

import numpy as np

from ssmlab.errors import UserError
from ssmlab.io.files import atomic_file

FIELD_FORMATS = ("flo", "mha", "npy")
READ_SUFFIXES = (".flo", ".npy")
_UNKNOWN = 1e9  # and more, in Middlebury's files


def read_field(path: Path) -> np.ndarray:
    """Read a Middlebury ``.flo`` or a NumPy ``.npy`` file."""
    try:
        if path.suffix.lower() == ".flo":
            content = path.read_bytes()
            mark, width, height = struct.unpack_from("<4sII", content)
            if mark != b"PIEH":
                raise ValueError("it does not begin with PIEH")
            field = np.frombuffer(content, "<f4", offset=12).reshape(height, width, 2)
        else:
            field = np.lib.format.open_memmap(path, "r")
        field = np.array(field, np.float32)
    except (OSError, ValueError, TypeError, struct.error) as error:
        raise UserError(f"Cannot read the field {path}: {error}. Save it again.") from error
    if field.ndim != 3 or field.shape[2] != 2:
        raise UserError(f"{path} has the shape {field.shape}. Save a field as (H, W, 2), of (dx, dy) in pixels.")
    if not (np.abs(field) < _UNKNOWN).all():
        raise UserError(f"{path} has shifts that are unknown or not finite. Give one for every pixel.")
    return field


def write_field(path: Path, field: np.ndarray) -> None:
    """By extension: Middlebury ``.flo``, ITK ``.mha`` (float64 vectors, spacing 1, origin 0) or NumPy ``.npy``."""
    height, width, _ = field.shape
    with atomic_file(path) as file:
        if path.suffix == ".flo":
            file.write(b"PIEH" + struct.pack("<ii", width, height))
            file.write(np.ascontiguousarray(field, "<f4").data)
        elif path.suffix == ".mha":
            header = {
                "ObjectType": "Image",
                "NDims": 2,
                "BinaryData": True,
                "BinaryDataByteOrderMSB": False,
                "Offset": "0 0",
                "ElementSpacing": "1 1",
                "DimSize": f"{width} {height}",
                "ElementNumberOfChannels": 2,
                "ElementType": "MET_DOUBLE",
                "ElementDataFile": "LOCAL",
            }
            file.write("".join(f"{key} = {value}\n" for key, value in header.items()).encode())
            file.write(np.ascontiguousarray(field, "<f8").data)
        else:
            np.save(file, field)
