"""Compile a kernel once, cache it on disk, and run its tasks on torch's own threads.

A second pool would fight torch's threads, which spin after every operation. ``torch_parallel_for``, from
torch's stable C interface, uses those same threads. So kernels follow ``torch.set_num_threads``, never
take the GIL, and behave in a forked worker as torch does.
"""

import ctypes
import hashlib
import inspect
import logging
import struct
import sys
from array import array
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, get_type_hints

import torch
from numba import types
from torch import Tensor

from ssmlab.ops.cpu.cache import compile_cached
from ssmlab.ops.cpu.inlining import inlined
from ssmlab.ops.cpu.instructions import Floats
from ssmlab.ops.cpu.recording import Launch, current
from ssmlab.ops.cpu.simd import call_kernel, floats_at, flush_denormals, restore_float_mode


class View(NamedTuple):
    """A float32 tensor as a kernel sees it: an address, 0 if it is absent, and up to four strides in floats."""

    address: int = 0
    stride0: int = 0
    stride1: int = 0
    stride2: int = 0
    stride3: int = 0


def view(tensor: Tensor | None, backwards: tuple[int, ...] = ()) -> View:
    """Describe a tensor, which the caller keeps alive. Axes in ``backwards`` are reversed at no cost."""
    if tensor is None or tensor.numel() == 0:
        return View()
    recording = current.get()
    if recording is None and (tensor.dtype != torch.float32 or not tensor.is_cpu):
        raise TypeError(f"A CPU kernel takes float32 on the CPU, not {tensor.dtype} on {tensor.device}.")
    address, strides = tensor.data_ptr() if recording is None else recording.address(tensor), list(tensor.stride()[:4])
    for axis in backwards:
        address += 4 * strides[axis] * (tensor.shape[axis] - 1)
        strides[axis] = -strides[axis]
    return View(address, *strides)


def rows(tensor: Tensor) -> Tensor:
    """The tensor in float32 with a dense last axis, copied only if it is not so already."""
    if 1 in (tensor.stride(-1), tensor.shape[-1]) and tensor.dtype == torch.float32:
        return tensor
    return torch.empty(tensor.shape, dtype=torch.float32, device=tensor.device).copy_(tensor)


def thread_count() -> int:
    return torch.get_num_threads() if (recording := current.get()) is None else recording.threads


def as_word(number: float) -> int:
    """Return the bits of a float32 as an integer, for a job to carry. ``from_word`` undoes this in a kernel."""
    return int.from_bytes(struct.pack("f", number), sys.byteorder)


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


@inlined
def at(tensor: View, i: int, j: int = 0, k: int = 0, m: int = 0) -> Floats:
    return floats_at(tensor.address, i * tensor.stride0 + j * tensor.stride1 + k * tensor.stride2 + m * tensor.stride3)


@inlined
def part(total: int, parts: int, index: int) -> tuple[int, int]:
    """The bounds of one of ``parts`` nearly equal pieces of ``range(total)``."""
    return total * index // parts, total * (index + 1) // parts


ParallelFor = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 2)


@cache
def parallel_for() -> Any:
    """Return ``torch_parallel_for``, or where this build of torch lacks it, a stand-in that uses one thread.

    It takes the bounds of the tasks, a grain size, and the addresses of a kernel and of its job. It returns a status.
    """
    name = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(sys.platform, "libtorch_cpu.so")
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
        return ctypes.cast(library.torch_parallel_for, ParallelFor)
    except (OSError, AttributeError) as failure:
        logging.getLogger(__name__).warning("The CPU kernels will use one thread, as torch lends none (%s).", failure)
        return native(_on_one_thread).ctypes


def _on_one_thread(begin: int, end: int, _grain: int, kernel: int, job: int) -> int:
    call_kernel(kernel, begin, end, job)
    return 0


def check_status(status: int) -> None:
    if status:
        raise RuntimeError("torch could not run one of ssmlab's CPU kernels.")


@cache
def _source_digest(module: str) -> str:
    """Hash the source of a kernel's module, and of every module of ours that it takes a name from, at any depth."""
    found, pending = set(), {module}
    while pending:
        found.add(name := pending.pop())
        origins = {getattr(value, "__module__", None) for value in vars(sys.modules[name]).values()}
        pending |= {origin for origin in origins if isinstance(origin, str) and origin.startswith("ssmlab.")} - found
    return hashlib.sha256("".join(inspect.getsource(sys.modules[name]) for name in sorted(found)).encode()).hexdigest()[
        :12
    ]


def _compile(function: Any, signature: Any, name: str, module: str) -> Any:
    """Return a numba ``cfunc``, cached under a hash of the sources. numba alone would miss an edit in another file."""
    function.__qualname__ = f"{name}_{_source_digest(module)}"
    return compile_cached(function, signature)


@cache
def native(function: Any) -> Any:
    """Compile a function from five integers to a status."""
    return _compile(function, types.int32(*[types.int64] * 5), function.__name__, function.__module__)


def _numba_type(python_type: type) -> Any:
    if python_type in (int, bool):
        return types.int64
    fields = [_numba_type(field) for field in get_type_hints(python_type).values()]
    return types.BaseTuple.from_types(fields, python_type)


def flatten(job: tuple[Any, ...], words: list[int], addresses: list[int]) -> list[int]:
    """Append the job's integers to ``words``, and to ``addresses`` the places of those that are a view's address."""
    for field in job:
        if type(field) is View:
            addresses.append(len(words))
            words += field
        elif isinstance(field, tuple):
            flatten(field, words, addresses)
        else:
            words.append(field)
    return words


_inlined_once = cache(inlined)


class Kernel:
    """Decorates ``function(job, task)``, where ``job`` is a named tuple of integers, views and such tuples.

    Any further parameters are integers that ``given`` fixes, so that the compiler unrolls the loops over them.
    """

    def __init__(self, function: Callable[..., None], constants: tuple[int, ...] = ()) -> None:
        self.function, self.constants = function, constants
        self.given = cache(lambda *constants: Kernel(function, constants))

    def __call__(self, job: tuple[Any, ...], tasks: int) -> None:
        addresses: list[int] = []
        words = flatten(job, [], addresses)
        if (recording := current.get()) is not None:
            recording.launches.append(Launch(self.address, tasks, words, addresses))
        else:
            packed = array("q", words)
            check_status(parallel_for()(0, tasks, 1, self.address, packed.buffer_info()[0]))

    @property
    def address(self) -> int:
        return self._compiled.address

    @cached_property
    def _compiled(self) -> Any:
        job_type = _numba_type(get_type_hints(self.function)["job"])
        signature = types.void(types.int64, types.int64, types.CPointer(job_type))

        def run(begin: int, end: int, job: Any) -> None:
            mode = flush_denormals()
            for task in range(begin, end):
                BODY(job[0], task, *CONSTANTS)  # type: ignore[name-defined]  # noqa: F821
            restore_float_mode(mode)

        # numba keys its cache on closures, and one over a compiled function differs in every process. Hence globals.
        bound = {"BODY": _inlined_once(self.function), "CONSTANTS": self.constants}
        name = "_".join(map(str, (self.function.__name__, *self.constants)))
        return _compile(FunctionType(run.__code__, globals() | bound), signature, name, self.function.__module__)
