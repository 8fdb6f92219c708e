"""Work on several tiles or planes at once. Sharing each operation between threads would leave NumPy's on one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from threading import Thread, current_thread
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 8  # each holds a tile's features


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As ``map``, but workers divide torch's threads among them and keep a few items ahead, with no gradients.

    A worker starts none of its own.

    >>> list(side_by_side(abs, range(-3, 3)))
    [3, 2, 1, 0, 1, 2]
    """
    threads = 1 if current_thread().name.startswith(__name__) else torch.get_num_threads()
    function = torch.no_grad()(function)
    first = list(islice(items := iter(items), 2 * min(threads, _MOST_WORKERS) if threads > 1 else 0))
    workers, items = len(first) // 2, chain(iter(first), items)
    del first  # so that each is freed once it is done with
    if workers < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, __name__, initializer=_take_threads, initargs=(threads // workers, threads))
    pending = deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _take_threads(own: int, default: int) -> None:
    """torch's count belongs to the calling thread, but also becomes the default of new ones, so one sets that back."""
    torch.get_num_threads()  # a thread takes the default on its first use of torch
    torch.set_num_threads(own)
    (other := Thread(target=torch.set_num_threads, args=(default,))).start()
    other.join()
