"""Tune the allocator and the garbage collector for a command. It needs no torch, so a command can start without it."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

HEAP_BYTES = 2**25  # larger blocks come straight from the system; it is glibc's own ceiling
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_BYTES = 2**29  # of freed memory, where glibc would keep 64 MB at most


@cache
def glibc() -> Any:
    """Return the C library if it is glibc, and otherwise None."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory(one_heap: bool = False) -> None:
    """Tell glibc to keep up to 512 MB of freed memory for reuse, which saves page faults on a CPU.

    This changes the whole process, so ssmlab's commands call it and the library never does. It does nothing with
    another C library, or where ``MALLOC_*`` or ``GLIBC_TUNABLES`` shows that the user has tuned the allocator.

    Args:
        one_heap: Let all threads share the main one's heap. Their own are given back whenever they are empty, so a
            thread that works tile by tile would fault its memory in again for each.
    """
    if glibc() is not None and not any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ):
        glibc().mallopt(_M_MMAP_THRESHOLD, HEAP_BYTES)
        glibc().mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        import resource  # Windows has none

        capped = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY  # as under `ulimit -v`
        if one_heap or capped:  # each thread's own heap would reserve 64 MB of that cap
            glibc().mallopt(_M_ARENA_MAX, 1)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Import libraries in this block, and hide what they made from the garbage collector, as it lasts until the exit.

    The collector would search torch's objects again and again, for a tenth of a short command's time. This changes the
    whole process, so only commands use it.
    """
    modules, enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
            atexit.register(gc.unfreeze)  # or extensions such as triton's report leaks
        if enabled:
            gc.enable()
