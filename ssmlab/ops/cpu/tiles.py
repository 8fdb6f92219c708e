"""Take part of a recorded chain tile by tile, so that what passes between its kernels stays in the cache.

The part is recorded once, on the first tile. Each thread replays it on its own tiles, in scratch memory of its own.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from ssmlab.ops.cpu.instructions import LANES
from ssmlab.ops.cpu.launch import Kernel, part
from ssmlab.ops.cpu.recording import OFFSET_BITS, OWN_WORDS, Launch, current
from ssmlab.ops.cpu.simd import call_kernel, integers_at


class Replay(NamedTuple):
    """The job of ``replay``. Its first three fields are the addresses of tables of integers that follow it."""

    launches: int  # (count, 3): the kernel's address, its number of tasks, and the first word of its job
    steps: int  # (words,): what each word gains from one tile to the next
    jobs: int  # (workers, words): each worker's copy of all the jobs, set for its first tile
    words: int
    count: int  # type: ignore[assignment]
    tiles: int
    workers: int


@Kernel
def replay(job: Replay, worker: int) -> None:
    own, steps, launches = job.jobs + 8 * job.words * worker, integers_at(job.steps), integers_at(job.launches)
    begin, end = part(job.tiles, job.workers, worker)
    for _ in range(begin, end):
        for i in range(job.count):
            call_kernel(launches[3 * i], 0, launches[3 * i + 1], own + 8 * launches[3 * i + 2])
        for word in range(job.words):
            integers_at(own)[word] += steps[word]


def _replay_launch(
    launches: list[Launch], a_tile: dict[int, int], a_worker: dict[int, int], tiles: int, workers: int
) -> Launch:
    """Make one launch that repeats ``launches`` on each tile.

    ``a_tile`` and ``a_worker`` give, for the buffers that move, the bytes from one tile or worker to the next.
    """
    table: list[int] = []
    words: list[int] = []
    buffer_at: dict[int, int] = {}
    for launch in launches:
        table += launch.kernel, launch.tasks, len(words)
        buffer_at |= {len(words) + i: launch.words[i] >> OFFSET_BITS for i in launch.addresses}
        words += launch.words
    steps, gaps = ([moves.get(buffer_at.get(i, 0), 0) for i in range(len(words))] for moves in (a_tile, a_worker))
    jobs = [
        x + tiles * w // workers * step + w * gap for w in range(workers) for x, step, gap in zip(words, steps, gaps)
    ]
    starts = list(accumulate((len(Replay._fields), len(table), len(steps))))
    job = Replay._make(
        [(OWN_WORDS << OFFSET_BITS) + 8 * start for start in starts] + [len(words), len(launches), tiles, workers]
    )
    addresses = [0, 1, 2, *(starts[2] + w * len(words) + i for w in range(workers) for i in buffer_at)]
    return Launch(replay.address, workers, [*job, *table, *steps, *jobs], addresses)


def in_tiles(chain: Callable[..., object], tile: int, *tensors: Tensor) -> None:
    """Record ``chain`` on every ``tile`` rows of the tensors, among which is its result. No two share a buffer."""
    recording, tiles = current.get(), len(tensors[0]) // tile
    if recording is None or tiles < max(2, recording.threads):
        chain(*tensors)
        return
    workers, earlier, known = recording.threads, recording.take_launches(), set(recording.sizes)
    recording.threads = 1
    chain(*(x[:tile] for x in tensors))
    recording.threads = workers
    a_tile = {recording.number(x): 4 * tile * x.stride(0) for x in tensors}
    scratch = {number: size + -size % LANES for number, size in recording.sizes.items() if number not in known}
    recording.sizes |= {number: workers * size for number, size in scratch.items()}
    a_worker = {number: 4 * size for number, size in scratch.items()}
    recording.launches = [*earlier, _replay_launch(recording.launches, a_tile, a_worker, tiles, workers)]
    if tiles * tile < len(tensors[0]):
        chain(*(x[tiles * tile :] for x in tensors))
