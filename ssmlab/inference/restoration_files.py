"""``ssmlab.restore_files``: restore files and folders into a folder of results."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ssmlab.errors import UserError, memory_errors
from ssmlab.inference.films import find_films
from ssmlab.inference.model import ModelLike
from ssmlab.inference.restoration import MEMORY_REMEDY, open_restorer
from ssmlab.inference.restore import Restored
from ssmlab.io.files import abbreviate, find_images, is_image, real_path, walk_files
from ssmlab.io.images import open_stack, read_headers, suffix_for, write_photo, write_planes
from ssmlab.io.photo import Header, Photo, Stack
from ssmlab.io.ranges import ValueRange, given_range
from ssmlab.io.result_types import given_type
from ssmlab.io.results import Job, Results, earlier_results, sources_of
from ssmlab.io.tags import stripped, thermal_note
from ssmlab.store.classes import Classes

_SUFFIXES = {None: None, "png": ".png", "tiff": ".tif", "jpeg": ".jpg"}


class Outcome(NamedTuple):
    """What became of one file."""

    source: Path
    result: Path | None = None
    value_range: ValueRange | None = None
    notes: Sequence[str] = ()
    skipped: str | None = None  # why no work was needed: "already restored", "not images" or "earlier results"
    error: UserError | None = None


def restore_files(
    inputs: str | PathLike[str] | Iterable[str | PathLike[str]],
    output: str | PathLike[str],
    model: ModelLike = "denoise",
    *,
    format: str | None = None,
    strip_metadata: bool = False,
    overwrite: bool = False,
    strength: float = 1.0,
    series: bool | None = None,
    psf: Any = None,
    save_kernel: bool = False,
    value_range: Sequence[float] | None = None,
    dtype: Any = None,
    tile: int | None = None,
    overlap: int | None = None,
    self_ensemble: bool = False,
    network: Classes = None,
    device: str | None = None,
    report: Callable[[Outcome], None] | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[Outcome]:
    """Restore files and folders into a folder, as ``ssmlab restore`` does. ``restore`` has the other arguments.

    Finished work is skipped, so the call can be repeated after a stop, or made by several processes at once.

    Args:
        inputs: One path or several.
        output: The folder of the results, which keep their inputs' names, subfolders and metadata.
        format: ``"png"``, ``"tiff"`` or ``"jpeg"``, unless that would lose planes, bands, depth or alpha.
        strip_metadata: Leave out all metadata that reading the pixels does not need.
        overwrite: Replace your own files and other inputs' results, and do finished work again.
        series: True also takes the files of each folder as frames, in the order of the numbers in their names.
        save_kernel: For ``deblur``: also draw the blur of each region of the first plane, as ``<stem>_kernel.png``.
        report: Called with each file's outcome. Without it, any errors are raised once the other files are done.
        progress: Called with each further share of the work that is done.
    """
    if format not in _SUFFIXES:
        raise UserError(f"`format={format!r}` is not known. Give png, tiff or jpeg.")
    paths = [Path(path).expanduser() for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    given, dtype, folder = given_range(value_range), given_type(dtype), Path(output).expanduser()
    names, skipped = _find_inputs(paths, folder)
    restorer, opened = open_restorer(model, network, device, strength, tile, overlap, self_ensemble, series, psf)
    settings = [opened.digest(), format, strip_metadata, float(strength), given, dtype, tile, overlap, self_ensemble]
    settings.append(restorer.uses_series and series)
    if deblurring := restorer.deblurring:
        settings += [save_kernel, None if deblurring.psf is None else deblurring.psf.tolist()]
    elif save_kernel:
        raise UserError(f"{opened.name} estimates no kernel. Leave out `save_kernel`, or use the model deblur.")
    results, images, outcomes = Results(names, overwrite), dict[Path, Path](), list[Outcome]()

    def tell(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if report:
            report(outcome)

    def suffix(image: Path, headers: Sequence[Header]) -> str:
        headers = [replace(x, metadata=stripped(x.metadata)) for x in headers] if strip_metadata else headers
        chosen = suffix_for(headers, _SUFFIXES[format])
        in_a_set = chosen == ".tif" and image.name.lower().endswith(".ome.tiff")  # whose files name each other
        return image.suffix if in_a_set else chosen

    def restored(stack: Stack, files: int = 1) -> Restored:
        return restorer.stack(stack, given, dtype, lambda share: progress(share * files / len(images)))

    def write(image: Path, stem: str, job: Job) -> None:
        stack, used, notes = films[image].result(image) if image in films else restored(open_stack(image))
        target, planes = job.file(stem + suffix(image, stack.headers)), stack.planes()
        if strip_metadata:
            planes = (replace(photo, metadata=stripped(photo.metadata)) for photo in planes)
        write_planes(target, planes, len(stack.headers))
        if deblurring and save_kernel:
            write_photo(job.file(f"{stem}_kernel.png"), Photo(deblurring.picture()))
        thermal = thermal_note(stack.headers[0].metadata, "" if strip_metadata else target.suffix)
        job.summary = {"range": used, "notes": [*notes, thermal] if thermal else notes}

    for outcome in skipped:
        tell(outcome)
    for image, stem in _result_stems(names).items():
        try:
            images[folder / f"{stem}{suffix(image, read_headers(image))}"] = image
        except UserError as error:
            tell(Outcome(image, error=error))
    results.check_all((target, [image]) for target, image in images.items())
    films = {frame: film for film in (find_films(images.values(), restored) if series else ()) for frame in film.files}
    digest_of = cache(lambda film: results.digest(film.files))  # each frame's result depends on the others too
    places = {image: place for place, image in enumerate(films)}
    for target in results.in_turn(sorted(images, key=lambda target: places.get(images[target], -1))):
        image = images[target]
        try:
            own = [*settings, digest_of(films[image])] if image in films else settings
            with memory_errors(image, MEMORY_REMEDY), results.job(target, [image], own) as job:
                if job.finished:
                    progress(1 / len(images))
                else:
                    write(image, target.stem, job)
        except UserError as error:
            tell(Outcome(image, error=error))
        else:
            used, why = ValueRange(*job.summary["range"]), "already restored" if job.finished else None
            tell(Outcome(image, job.paths[0], used, job.summary["notes"], why))
    if not report and (errors := [outcome.error for outcome in outcomes if outcome.error]):
        raise UserError(f"{len(errors)} of {len(names)} could not be done: {abbreviate(errors)}")
    return outcomes


def _find_inputs(inputs: list[Path], output: Path) -> tuple[dict[Path, Path], list[Outcome]]:
    """Return each image with its name below the output folder, and the outcomes of the files that are skipped."""
    found, skipped, real_output = list[tuple[Path, Path]](), list[Outcome](), real_path(output)
    if not inputs:
        raise UserError("`inputs` is empty. Give image files or folders.")
    listed = set(map(real_path, inputs))
    for given in inputs:
        if not given.is_dir():
            if real_path(given.parent) == real_output and listed.intersection(sources_of(given)):  # a shell's `*`
                skipped.append(Outcome(given, skipped="earlier results"))
            else:
                found.append((given, Path(given.name)))
            continue
        images = find_images(given)
        earlier = earlier_results(images, given, output)
        found += ((image, image.relative_to(given)) for image in images if image not in earlier)
        skipped += (Outcome(image, skipped="earlier results") for image in images if image in earlier)
        skipped += (Outcome(path, skipped="not images") for path in walk_files(given) if not is_image(path))
    if not found:
        raise UserError(f"There is nothing to restore but the results in {output}. Give another folder as `output`.")
    return _each_once(found), skipped


def _each_once(found: list[tuple[Path, Path]]) -> dict[Path, Path]:
    """Of the images and names that lead to one file in one folder, keep the first with the fewest links in its name."""

    def links(image: Path, name: Path) -> int:
        return sum(folder.is_symlink() for folder in image.parents[: len(name.parts) - 1])

    best = dict[Path, tuple[Path, Path]]()
    for image, name in found:
        place = real_path(image.parent) / image.name
        if place not in best or links(image, name) < links(*best[place]):
            best[place] = image, name
    return dict(best.values())


def _result_stems(names: dict[Path, Path]) -> dict[Path, str]:
    """Name each image's result, still without its extension, so that no two share a name."""
    stems = {image: str(name.with_suffix("")) for image, name in names.items()}
    uses = Counter(stem.casefold() for stem in stems.values())
    taken = set(uses)
    for image, stem in stems.items():
        if uses[stem.casefold()] > 1:
            base = f"{stem}_{image.suffix[1:].lower()}"
            choices = (base if number == 1 else f"{base}_{number}" for number in range(1, len(taken) + 2))
            stems[image] = next(choice for choice in choices if choice.casefold() not in taken)
            taken.add(stems[image].casefold())
    return stems
