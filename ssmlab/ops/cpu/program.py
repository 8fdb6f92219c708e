"""Run recorded launches on real tensors, with no Python between them."""

import ctypes
from array import array
from collections.abc import Mapping, Sequence

from torch import Tensor

from ssmlab.ops.cpu.instructions import LANES
from ssmlab.ops.cpu.launch import check_status, native, parallel_for
from ssmlab.ops.cpu.memory import empty
from ssmlab.ops.cpu.recording import OFFSET_BITS, OWN_WORDS, Launch
from ssmlab.ops.cpu.simd import call_parallel_for, integers_at

_JOINED_FLOATS = 2**20  # larger blocks would leave larger holes in the heap
_GAP = 5 * LANES  # keeps buffers whose size is a power of two from competing for the same lines of the cache


def buffers_of(launch: Launch) -> set[int]:
    return {launch.words[i] >> OFFSET_BITS for i in launch.addresses} - {0, OWN_WORDS}


def _moved(launches: Sequence[Launch], places: Mapping[int, int]) -> list[Launch]:
    """The launches with some buffers at other addresses, which lie inside other buffers."""
    moved = [launch._replace(words=list(launch.words)) for launch in launches]
    for launch in moved:
        for i in launch.addresses:
            number, offset = divmod(launch.words[i], 1 << OFFSET_BITS)
            launch.words[i] = places.get(number, number << OFFSET_BITS) + offset
    return moved


def join_buffers(launches: Sequence[Launch], sizes: Mapping[int, int]) -> tuple[list[Launch], dict[int, int]]:
    """Lay the buffers end to end in a few, as every allocation costs Python time. Returns those few's sizes too."""
    places: dict[int, int] = {}
    joined: dict[int, int] = {}
    for number, size in sizes.items():
        host = next((host for host, used in joined.items() if used + size <= _JOINED_FLOATS), number)
        start = joined.get(host, 0)
        places[number], joined[host] = (host << OFFSET_BITS) + 4 * start, start + size + -size % LANES + _GAP
    return _moved(launches, places), joined


def _share_memory(launches: Sequence[Launch], sizes: Mapping[int, int]) -> tuple[list[Launch], dict[int, int]]:
    """After a buffer's last use, let a later one take its memory, which is then still in the cache.

    Returns the launches, and the sizes of the buffers that remain.
    """
    last_use = {number: i for i, launch in enumerate(launches) for number in buffers_of(launch) if number in sizes}
    host_of: dict[int, int] = {}
    hosts: dict[int, int] = {}
    free: list[int] = []
    for i, launch in enumerate(launches):
        used = sorted(buffers_of(launch) & sizes.keys())
        for number in (number for number in used if number not in host_of):
            size = sizes[number]
            host = next((host for host in reversed(free) if size <= 2 * hosts[host] <= 4 * size), number)
            if host != number:
                free.remove(host)
            host_of[number], hosts[host] = host, max(size, hosts.get(host, 0))
        free += [host_of[number] for number in used if last_use[number] == i]
    return _moved(launches, {number: host << OFFSET_BITS for number, host in host_of.items()}), hosts


def _run(parallel: int, table: int, length: int, words: int, bases: int) -> int:
    """Complete each job's addresses, and launch it. ``length`` counts integers, and the rest are addresses.

    For each launch the table holds its kernel, tasks, first word and count of addresses, and then for each address
    its word and the index of its buffer in ``bases``.
    """
    entry, i = integers_at(table), 0
    while i < length:
        kernel, tasks, job, end = entry[i], entry[i + 1], words + 8 * entry[i + 2], i + 4 + 2 * entry[i + 3]
        for j in range(i + 4, end, 2):
            integers_at(job)[entry[j]] += job if entry[j + 1] == OWN_WORDS else integers_at(bases)[entry[j + 1]]
        status, i = call_parallel_for(parallel, tasks, kernel, job), end
        if status:
            return status
    return 0


class Program:
    """Recorded launches that can be run many times.

    A call takes contiguous float32 tensors for the ``given`` buffers, and returns the ``made`` ones in their shapes.
    """

    def __init__(
        self, launches: Sequence[Launch], sizes: dict[int, int], given: Sequence[int], made: Mapping[int, Sequence[int]]
    ) -> None:
        named = [0, OWN_WORDS, *given, *made]
        launches, scratch = join_buffers(*_share_memory(launches, {k: sizes[k] for k in sizes if k not in named}))
        base_of, self._scratch = {k: i for i, k in enumerate([*named, *scratch])}, list(scratch.values())
        self._shapes, self._words, self._table = list(made.values()), array("q"), array("q")
        for launch in launches:
            start = len(self._words)
            self._words.extend(launch.words)
            self._table.extend((launch.kernel, launch.tasks, start, len(launch.addresses)))
            for i in launch.addresses:
                number, self._words[start + i] = divmod(launch.words[i], 1 << OFFSET_BITS)
                self._table.extend((i, base_of[number]))

    def __call__(self, given: Sequence[Tensor]) -> list[Tensor]:
        made, scratch = [empty(*shape) for shape in self._shapes], [empty(size) for size in self._scratch]
        words, bases = self._words[:], array("q", [0, 0, *map(Tensor.data_ptr, (*given, *made, *scratch))])
        parallel = ctypes.c_void_p.from_buffer(parallel_for()).value
        check_status(
            native(_run).ctypes(parallel, *self._table.buffer_info(), words.buffer_info()[0], bases.buffer_info()[0])
        )
        return made
