"""Restore files that are the frames of one film or burst, and give each its own result."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from ssmlab.errors import UserError
from ssmlab.inference.restore import Restored
from ssmlab.io.channels import read_axes
from ssmlab.io.images import read_headers, read_photo
from ssmlab.io.photo import Header, Photo, Stack
from ssmlab.io.series import series_of_files

Restore = Callable[[Stack, int], Restored]  # is also told how many files the stack stands for


class Film:
    """Files with the same planes, seen as one stack in which each plane goes with its like in the other files.

    Args:
        files: The headers of each, in the order of the film.
        restore: Restores that stack.
    """

    def __init__(self, files: dict[Path, list[Header]], restore: Restore) -> None:
        self.files, self._restore, self._paths = files, restore, list(files)
        self._each = len(files[self._paths[0]])
        self._starts = {path: number * self._each for number, path in enumerate(files)}
        self._results: Iterator[tuple[int, Photo]] = iter(())
        self._reached = float("inf")
        self._error: UserError | None = None

    def result(self, path: Path) -> Restored:
        """Return one file's result. Asking in the order of the film restores each frame only once."""
        if self._error:
            raise UserError(f"{path} was not restored, as another frame of its series failed. Mend or remove that one.")
        try:
            whole, start = self._whole, self._starts[path]
            if start < self._reached:
                self._results = enumerate(whole.stack.planes())
            self._reached = float("inf")  # unless all goes well, the next call starts again
            photos = list(islice((photo for number, photo in self._results if number >= start), self._each))
        except UserError as error:
            self._error = error
            raise
        self._reached = start + self._each
        return whole._replace(stack=Stack(path, whole.stack.headers[start : self._reached], lambda: photos))

    @cached_property
    def _whole(self) -> Restored:
        headers = [header for own in self.files.values() for header in own]
        numbers = range(len(headers))

        def select(chosen: Sequence[int]) -> Iterator[Photo]:
            return (read_photo(self._paths[number // self._each], plane=number % self._each) for number in chosen)

        runs = [list(numbers[plane :: self._each]) for plane in range(self._each)]
        stack = Stack(f"the series from {self._paths[0]}", headers, lambda: select(numbers), lambda sure: runs, select)
        return self._restore(stack, len(self.files))


def find_films(images: Iterable[Path], restore: Restore) -> Iterator[Film]:
    """Yield the series among some files. A time-lapse is in none, nor is a file unlike any other, as a thumbnail."""
    for paths in series_of_files(images):
        alike = defaultdict[object, dict[Path, list[Header]]](dict)
        for path in paths:
            headers = read_headers(path)
            if "T" not in read_axes(path, headers):
                alike[tuple((x.height, x.width, x.bands, x.dtype) for x in headers)][path] = headers
        yield from (Film(files, restore) for files in alike.values() if len(files) > 1)
