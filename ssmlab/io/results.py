"""Write results so that none is lost, finished work is not repeated, and several processes can share a batch.

Each result has a record, ``.ssmlab/NAME.json`` in its folder, with hashes of its content, its sources and its settings.
A result is written inside ``.ssmlab``, recorded, and only then moved into place. So wherever a process is killed, every
file in the folder is whole and known, and the next process clears away the rest.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel

import ssmlab
from ssmlab.errors import UserError
from ssmlab.io.files import abbreviate, digest, real_path, remove_old_partial_files, write_error, write_file
from ssmlab.io.images import read_header
from ssmlab.io.tags import time_taken

RECORDS = ".ssmlab"


class _Source(BaseModel):
    path: str  # from the result's folder, so that the two can move together
    content: str | None
    taken: str | None  # a hash of the time, as a camera's card has other photos under the same paths each day


class _Entry(BaseModel):
    """What one job wrote. A record also keeps the entry before it, in case that job's files were not yet replaced."""

    sources: list[_Source]
    settings: str
    files: dict[str, str | None]  # the hash of each, by name
    summary: Any = None


class Job:
    """The work that gives one result, or several in one folder.

    Attributes:
        finished: Whether its results are there already, from the same sources and settings.
        paths: Its results.
        summary: Any JSON to keep in the record. A finished job has it back.
    """

    def __init__(self, results: "Results", main: Path, sources: Sequence[Path], done: _Entry | None) -> None:
        self.finished = done is not None
        self.summary: Any = done.summary if done else None
        self.paths = [main.with_name(name) for name in (done.files if done else ())]
        self._results, self._main, self._sources = results, main, sources

    def file(self, name: str) -> Path:
        """Return where to write the result of this name. It is moved into place when the job ends."""
        self._results.check([path := self._main.with_name(name)], self._sources)
        self.paths += [] if path in self.paths else [path]
        return _staging(self._main) / name


class Results:
    """Guards and records the results of one call or command.

    Args:
        inputs: Every file that it reads. None is ever replaced.
        overwrite: Replace the user's own files and other inputs' results, and do finished work again.
    """

    def __init__(self, inputs: Iterable[Path], overwrite: bool = False) -> None:
        self.inputs, self.overwrite = {status[:2] for status in map(_status, inputs) if status}, overwrite
        self._hashes: dict[tuple[int, ...], str] = {}
        self._held: set[Path] = set()
        self._cleared: set[Path] = set()

    def check(self, paths: Iterable[Path], sources: Sequence[Path] = ()) -> None:
        """Refuse to write the results of ``sources`` over an input, a user's file, or the result of something else."""
        self.check_all((path, sources) for path in paths)

    def check_all(self, planned: Iterable[tuple[Path, Sequence[Path]]]) -> None:
        """As ``check``, for results that each have their own sources."""
        unknown, taken = list[Path](), list[str]()
        for path, sources in planned:
            if self._is_input(path):
                raise UserError(
                    f"{path} is one of the inputs, and would be overwritten. Give another folder as `output`."
                )
            if self.overwrite or not os.path.lexists(path):
                continue
            content = self._hash(path)
            entries = [entry for entry in _read_record(path) if content and entry.files.get(path.name) == content]
            if not entries and os.path.lexists(path):
                unknown.append(path)
            elif entries and not any(self._is_of(entry, sources, path.parent) for entry in entries):
                owners = (os.path.normpath(path.parent / source.path) for source in entries[0].sources)
                taken.append(f"{path} (made from {' and '.join(owners) or 'others'})")
        remedy = "Give another folder as `output`, or add `overwrite=True`."
        if unknown:
            them = "them" if unknown[1:] else "it"
            raise UserError(
                f"{abbreviate(unknown)} would be replaced, and ssmlab has no record of writing {them}. {remedy}"
            )
        if taken:
            raise UserError(f"{abbreviate(taken, 3)} would be replaced by the result of another input. {remedy}")

    def in_turn(self, mains: Iterable[Path]) -> Iterator[Path]:
        """Yield each job's main path with its lock held: first those that no other process has, and then the rest."""
        busy = []
        for main in mains:
            with ExitStack() as stack:
                try:
                    stack.enter_context(self._locked(main, timeout=0))
                except Timeout:
                    busy.append(main)
                    continue
                except OSError:
                    pass  # `job` meets it again, and reports it
                yield main
        yield from busy  # `job` waits for each

    @contextmanager
    def job(self, main: Path, sources: Sequence[Path] = (), settings: Any = None) -> Iterator[Job]:
        """Do one job in this block, unless it is ``finished``. An exception leaves its earlier results as they were.

        Args:
            main: The path of its result, or of the one that is moved into place last.
            sources: The files that the results belong to. A job with none is never finished.
            settings: All else that decides the results, as JSON in which a ``Path`` counts by its content.
        """
        text = json.dumps([ssmlab.__version__, settings], sort_keys=True, default=self._hash)
        try:
            with self._locked(main):
                contents, key = [self._hash(source) for source in sources], digest(text)
                same = (
                    x for x in _read_record(main) if (x.settings, [s.content for s in x.sources]) == (key, contents)
                )
                done = next((x for x in same if len(self._intact(x, main)) == len(x.files)), None)
                job = Job(self, main, sources, done if sources and not self.overwrite else None)
                try:
                    yield job
                    if job.paths and not job.finished:
                        described = [
                            _describe(source, content, main.parent) for source, content in zip(sources, contents)
                        ]
                        files = {path.name: self._hash(_staging(main) / path.name) for path in job.paths}
                        self._commit(
                            main, sources, _Entry(sources=described, settings=key, files=files, summary=job.summary)
                        )
                except UserError as error:
                    raise UserError(str(error).replace(str(_staging(main)), str(main.parent))) from error
                finally:
                    shutil.rmtree(_staging(main), ignore_errors=True)
        except OSError as error:
            raise write_error(main, error) from error

    def digest(self, files: Iterable[Path]) -> str:
        """Hash the contents of many files, for the settings of jobs that each depend on them all."""
        return digest([self._hash(file) for file in files])

    def _commit(self, main: Path, sources: Sequence[Path], entry: _Entry) -> None:
        """Record the files, delete those of the job's last run that it has not written again, and move them in."""
        paths = sorted((main.with_name(name) for name in entry.files), key=main.__eq__)
        self.check(paths, sources)
        earlier = (x for x in _read_record(main) if self.overwrite or self._is_of(x, sources, main.parent))
        stale = {path for x in earlier for path in self._intact(x, main) if path not in paths or paths[1:]}
        for path in dict.fromkeys([main, *paths]):
            entries = [entry, *(x for x in _read_record(path) if x != entry and self._intact(x, path))]
            record = _staging(main) / RECORDS
            write_file(record, json.dumps([x.model_dump() for x in entries], indent=1))
            record.replace(_beside(path, ".json"))
        for path in stale:
            if (path == main or path not in paths) and not self._is_input(path):
                path.unlink()
        for path in paths:
            (_staging(main) / path.name).replace(path)

    @contextmanager
    def _locked(self, main: Path, timeout: float = -1) -> Iterator[None]:
        if (staging := _staging(main)) in self._held:
            yield
            return
        staging.parent.mkdir(parents=True, exist_ok=True)
        if main.parent not in self._cleared:
            self._cleared.add(main.parent)
            remove_old_partial_files(main.parent.absolute())
            for left in staging.parent.glob("*.partial"):
                with suppress(OSError), _lock(left).acquire(timeout=0):  # Timeout is one: its writer is alive
                    shutil.rmtree(left)
        with _lock(staging).acquire(timeout=timeout):
            shutil.rmtree(staging, ignore_errors=True)
            self._held.add(staging)
            try:
                yield
            finally:
                self._held.remove(staging)

    def _is_of(self, entry: _Entry, sources: Sequence[Path], folder: Path) -> bool:
        """Whether each source is the recorded one: a copy of it anywhere, or the file at its place, perhaps edited."""
        return len(entry.sources) == len(sources) and all(
            known.content == self._hash(source) or known == _describe(source, known.content, folder)
            for known, source in zip(entry.sources, sources)
        )

    def _intact(self, entry: _Entry, beside: Path) -> list[Path]:
        paths = [beside.with_name(name) for name in entry.files]
        return [path for path in paths if self._hash(path) == entry.files[path.name] is not None]

    def _is_input(self, path: Path) -> bool:
        return _status(path)[:2] in self.inputs

    def _hash(self, path: Path) -> str | None:
        """Hash a file's whole content, or return None if it cannot be read."""
        status = _status(path)
        if status not in self._hashes and path.is_file():
            with suppress(OSError), path.open("rb") as file:
                self._hashes[status] = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return self._hashes.get(status)


def earlier_results(files: Iterable[Path], folder: Path, output: Path | None = None) -> set[Path]:
    """Return those of a folder's files that ssmlab made from others of them, or that belong to the results' folder."""
    reals, real_output = {file: real_path(file) for file in files}, output and real_path(output)
    present, nested = set(reals.values()), real_output is not None and real_path(folder) in real_output.parents

    def is_result(file: Path) -> bool:
        sources, inside = sources_of(file), real_output is not None and reals[file].is_relative_to(real_output)
        return bool((inside and (nested or sources)) or present.intersection(sources) - {reals[file]})

    return set(filter(is_result, reals))


def sources_of(path: Path) -> list[Path]:
    """Return the real paths of the files from which ssmlab last made this one, if it did."""
    entries = [entry for entry in _read_record(path) if path.name in entry.files]
    return [real_path(path.parent / source.path) for entry in entries[:1] for source in entry.sources]


def _status(path: Path) -> tuple[int, ...]:
    """Return a file's device, inode, size and times. The first two identify it under any link or letter case."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


def _describe(source: Path, content: str | None, folder: Path) -> _Source:
    """Describe a source for a record in ``folder``. On another Windows drive its path must be absolute."""
    path, start = real_path(source.parent) / source.name, real_path(folder)
    place, taken = Path(os.path.relpath(path, start) if path.drive == start.drive else path).as_posix(), None
    with suppress(UserError):  # it need not be an image
        taken = time_taken(read_header(source).metadata.exif)
    return _Source(path=place, content=content, taken=taken and digest(taken)[:8])


def _beside(path: Path, ending: str) -> Path:
    name = path.name if len(os.fsencode(path.name)) < 240 else digest(path.name)
    return path.parent / RECORDS / f"{name}{ending}"


def _staging(main: Path) -> Path:
    """Return the folder where a job writes first. It is named by the stem, as the job may change the extension."""
    return _beside(main.with_name(main.stem.casefold()), ".partial")


def _lock(staging: Path) -> BaseFileLock:
    return FileLock(staging.with_suffix(".lock"))


def _read_record(path: Path) -> list[_Entry]:
    """Return a result's recorded entries: none if its record is absent, damaged, or names a file elsewhere."""
    with suppress(OSError, ValueError, TypeError):
        entries = [_Entry.model_validate(entry) for entry in json.loads(_beside(path, ".json").read_bytes())]
        return [x for x in entries if x.files and all(path.with_name(name) for name in x.files)]
    return []
