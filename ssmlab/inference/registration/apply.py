"""Take more files through a stored registration."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ssmlab.alignment import Alignment
from ssmlab.alignment.record import RECORD, deformations, read_record
from ssmlab.errors import UserError, memory_errors
from ssmlab.inference.registration.images import FolderSource, ImageSource
from ssmlab.inference.registration.inputs import WarpOptions, refuse_idle
from ssmlab.inference.registration.warper import Warper
from ssmlab.io.images import read_headers
from ssmlab.io.landmarks import named_tables
from ssmlab.io.pairing import by_name, name_in, named_images
from ssmlab.io.results import Job, Results, earlier_results


class Outcome(NamedTuple):
    """What became of one file: the file or folder that was written and the registration used, or else the error."""

    source: Path | None
    written: Path | None = None
    result: Alignment | None = None
    error: UserError | None = None
    note: str | None = None
    skipped: bool = False  # it was finished already


def apply_files(
    result: Path,
    output: Path,
    *,
    images: Sequence[Path] = (),
    labels: Sequence[Path] = (),
    points: Sequence[Path] = (),
    inverse: bool = False,
    frame: int | None = None,
    like: Path | None = None,
    coverage: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Iterator[Outcome]:
    """Warp each file in turn. A bad one does not stop the others, and a finished one is skipped.

    Args:
        result: The folder of one registered pair or series.
        output: The folder that gets each file under its own name.
        images, labels, points: Files or folders of images, label maps and tables of points, on the moving image.
        inverse: They lie on the fixed image instead, and go to the moving one.
        frame: The frame of a series that they lie on, from 1. Without it, a stack or a folder must have all frames.
        like: Gives the results their pixel size and geo-reference. By default it is the image that they go to.
        coverage: Also write ``coverage.png``, which is white where the images reach.
        overwrite: Replace your own files and other inputs' results, and do finished work again.
        options: ``fill``, ``columns``, ``units`` and ``strip_metadata``, as for ``ssmlab.register``. ``fill`` is for
            the images, or for the label maps if there are no images.
    """
    (alignment, recorded), chosen = read_record(result), WarpOptions(**options)
    record = result / RECORD if result.is_dir() else result
    source, target = (ImageSource(x) if x and x.is_file() else None for x in recorded[:: -1 if inverse else 1])
    onto, frames = ImageSource(like) if like else target, alignment.frames
    whole = Warper(alignment.transform, source, onto, inverse, chosen, frames, alignment.depth_shift).frame(frame)
    given = {"images": images, "labels": labels, "points": points}
    files = [(kind, *x) for kind, paths in given.items() for path in paths for x in _named(path, kind, output, whole)]
    files += [("coverage", "coverage", record, None)] * coverage
    if not files:
        raise UserError("There is nothing to carry. Give `images`, `labels` or `points`.")
    chosen.require_tables(bool(points))
    if not (images or labels):
        refuse_idle({"`fill`": chosen.fill is not None}, "there is no image to fill")
        refuse_idle({"`strip_metadata`": chosen.strip_metadata and not coverage}, "points have no metadata")
    for tables in (False, True):  # or one result would replace another
        by_name((name, path) for kind, name, path, _ in files if (kind == "points") == tables)
    results = Results([*(path for _, _, path, _ in files), *filter(None, (*recorded, like))], overwrite)
    bends = [hashlib.sha256(grid.tobytes()).hexdigest() for grid in deformations(alignment).values()]
    settings = [record, bends, inverse, frame, chosen, bool(images), [x and x.path for x in (source, onto)]]
    label_fill = None if images else chosen.fill

    def write(warper: Warper, kind: str, path: Path, stem: str, job: Job) -> None:
        if kind == "images":
            warper.write_image(ImageSource(path), stem, job)
        elif kind == "labels" and read_headers(path)[1:]:
            warper.write_label_stack(path, stem, job, label_fill)
        elif kind == "labels":
            warper.write_labels(warper.labels(path, label_fill), stem, job)
        elif kind == "points":
            warper.write_points(path, stem, job)
        else:
            warper.write_coverage(job)

    mains = {output / f"{file[1]}{'.csv' if file[0] == 'points' else '.png'}": file for file in files}
    for main in results.in_turn(mains):  # a job may find that its result needs another extension
        kind, _, path, number = mains[main]
        try:
            with memory_errors(path), results.job(main, [path], [kind, number, settings]) as job:
                if not job.finished:
                    write(whole.frame(number), kind, path, main.stem, job)
            yield Outcome(path, job.paths[0], alignment, note=job.summary, skipped=job.finished)
        except UserError as error:
            yield Outcome(path, error=error if str(path) in str(error) else UserError(f"{path}: {error}"))


def _named(path: Path, kind: str, output: Path, warper: Warper) -> list[tuple[str, Path, int | None]]:
    """Return a file, or those of a folder less any results in ``output``: each one's name, path and frame if any."""
    if not path.is_dir():
        return [(name_in(path.parent, path), path, None)]
    if warper.frames and kind != "points":
        frames = (series := FolderSource(path)).frames
        if warper.frame_axis(series) and "T" not in ImageSource(frames[0][0]).axes:
            return [(name_in(path, file), file, number) for number, files in enumerate(frames, 1) for file in files]
    found = named_tables(path) if kind == "points" else named_images(path)
    results = earlier_results((file for _, file in found), path, output)
    return [(name, file, None) for name, file in found if file not in results]
