"""Compile a kernel through numba's disk cache, and compile it again if the cached files are damaged.

numba does not check what it loads: a short file raises, and damaged machine code crashes the process. So we keep a
checksum beside each kernel's files.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from numba import cfunc
from numba.core.caching import FunctionCache

from ssmlab.ops.cpu.inlining import KernelCompiler


def _checksum(files: list[Path]) -> bytes:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def compile_cached(function: FunctionType, signature: Any) -> Any:
    """Return ``function`` as a numba ``cfunc``. Its ``__qualname__`` must be unique, as it names the cached files."""
    with suppress(RuntimeError, OSError):  # no folder is writable, or the disk is full
        folder, name = Path(FunctionCache(function).cache_path), function.__qualname__
        record, pattern = folder / f"{name}.sha256", f"*.{name}-*.nb[ic]"
        files = sorted(folder.glob(pattern))
        if not (record.exists() and record.read_bytes() == _checksum(files)):
            for file in files:
                file.unlink(missing_ok=True)
        compiled = cfunc(signature, cache=True, error_model="numpy", pipeline_class=KernelCompiler)(function)
        if not compiled.cache_hits:
            record.write_bytes(_checksum(sorted(folder.glob(pattern))))
        return compiled
    return cfunc(signature, error_model="numpy", pipeline_class=KernelCompiler)(function)
