"""Memory for the kernels' results. On Linux, faulting in fresh pages would cost about a fifth of a forward pass."""

import ctypes
import mmap
import os
import platform
from functools import cache
from typing import Any

import torch
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**29  # of freed memory, where glibc would keep 64 MB at most
_HEAP_BYTES = 2**25  # larger blocks come straight from the system; it is glibc's own ceiling


@cache
def _glibc() -> Any:
    """The C library, told once to keep freed memory for reuse, unless the user has tuned it. None elsewhere."""
    if platform.libc_ver()[0] != "glibc":
        return None
    library = ctypes.CDLL(None)
    if not any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ):
        library.mallopt(_M_MMAP_THRESHOLD, _HEAP_BYTES)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    return library


def empty(*shape: int) -> Tensor:
    """Uninitialised float32. A block too large to be reused asks for huge pages."""
    library = _glibc()
    tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
    if library is not None and tensor.nbytes >= _HEAP_BYTES:
        start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
        library.madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes - mmap.PAGESIZE), mmap.MADV_HUGEPAGE)
    return tensor
