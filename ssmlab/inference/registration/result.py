"""``ssmlab.register``, and its result."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ssmlab.alignment import Alignment, Transform
from ssmlab.alignment.pyramid import preview
from ssmlab.alignment.record import RECORD, deformations, record_text
from ssmlab.alignment.series import shifts
from ssmlab.alignment.warping import Fill, Warp
from ssmlab.errors import UserError
from ssmlab.inference.model import ModelLike
from ssmlab.inference.registration.apply import apply_files
from ssmlab.inference.registration.images import ArrayOrPath, FolderSource, ImageSource, open_source, path_of
from ssmlab.inference.registration.inputs import PairSource, WarpOptions, labels_of, refuse_idle
from ssmlab.inference.registration.method import Method
from ssmlab.inference.registration.stacks import checked_stacks, drift_rows, is_series, register_series
from ssmlab.inference.registration.warper import Warper, result_metadata, warped_suffix
from ssmlab.io.fields import FIELD_FORMATS, write_field
from ssmlab.io.files import csv_text, write_file
from ssmlab.io.images import Photo, write_photo
from ssmlab.io.labels import label_suffix
from ssmlab.io.results import Job, Results
from ssmlab.viz.overlay import overlay_panels
from ssmlab.viz.panels import contact_sheet

OVERLAY, DRIFT_TABLE, DRIFT_PLOT = "overlay.png", "drift.csv", "drift.png"


def register(
    moving: Any,
    fixed: Any = None,
    model: ModelLike = "multimodal",
    *,
    transform: str = "auto",
    series: bool | None = None,
    channel: int | str | None = None,
    fixed_channel: int | str | None = None,
    start: tuple[ArrayOrPath, ArrayOrPath] | None = None,
    moving_mask: ArrayOrPath | None = None,
    fixed_mask: ArrayOrPath | None = None,
    labels: ArrayOrPath | None = None,
    points: ArrayOrPath | None = None,
    columns: Sequence[str] | None = None,
    units: str | None = None,
    fill: Fill = None,
    strip_metadata: bool = False,
    align: bool = True,
    refine: bool = True,
    network: str | None = None,
    device: str | None = None,
    channel_axis: int | str | None = "auto",
) -> "Registration":
    """Register two images of one scene, which may come from different sensors, or the frames of a series.

    Args:
        moving, fixed: Paths, arrays, tensors or PIL images, of any size, type and range. NaN marks missing pixels.
            ``moving`` may be a stack or a folder of frames. With no ``fixed``, they go to its first frame.
        model: ``"multimodal"``, which needs no training, or a trained model's run folder or file.
        transform: ``"rigid"``, ``"similarity"``, ``"affine"``, ``"projective"`` or ``"deformable"``.
            By default it is the simplest that the evidence allows, and rigid between the frames of a series.
        series: Whether each frame gets its own transform. By default it does if ``moving`` is a stack, not along
            depth, and ``fixed`` is one image. Otherwise a stack is aligned by its mean.
        channel: The one to align by: its name, or its number from 1. By default it is their mean, or if that fails
            the one that does best alone.
        fixed_channel: The fixed image's, if that is another.
        start: Two or more points on the moving image and the same ones on the fixed one, in place of the search.
        moving_mask, fixed_mask: Zero where that image is to be ignored.
        labels, points: A label map, and a table or ``(n, 2)`` array of (x, y), on the moving image.
        columns, units: The names of the tables' columns of x and y, and their units, such as ``"um"`` or ``"px"``.
        fill: A value, or one for each band, for pixels that an image does not reach. By default it is the no-data
            value, or else the background.
        strip_metadata: Save the result without the metadata that reading its pixels does not need.
        align: If false, skip the global alignment and begin with the images corner on corner.
        refine: If false, ``multimodal`` does without its network, and a trained model's field is used as it is.
        network, device: The class of a trained model, as for ``ssmlab.load``, and where it runs.
        channel_axis: The axis of the arrays' channels, as for ``ssmlab.restore``.

    >>> from skimage.data import camera
    >>> result = register(np.rot90(255 - camera()[::2, ::2]), camera()[::2, ::2])
    >>> result.kind, result.verdict.trusted, result.warped.shape, result.warp_points([[10, 20]]).round()
    ('rigid', True, (256, 256), array([[235.,  10.]]))
    """
    method = Method(model, transform, channel, fixed_channel, align, refine, network, device)
    first = open_source(moving, "moving", channel_axis)
    second = first if fixed is None else ImageSource(fixed, "fixed", channel_axis)
    options = WarpOptions(fill, columns, units, strip_metadata)
    source = PairSource(first, second, labels, points, moving_mask, fixed_mask, start, options, series)
    result_names(source, as_series := is_series(source, method))
    return Registration.of(source, method, as_series)


def result_names(source: PairSource, series: bool, field_format: Sequence[str] = ()) -> list[str]:
    """Name the files that a result is saved in. Unfit labels and points are refused here, before any work."""
    if unknown := set(field_format) - set(FIELD_FORMATS):
        raise UserError(f"`field_format` cannot be {unknown.pop()!r}. Choose from {', '.join(FIELD_FORMATS)}.")
    grid = source.fixed.headers[0]
    names = [RECORD, OVERLAY]
    if not isinstance(source.moving, FolderSource):
        names.append(f"warped{warped_suffix(source.moving, grid, source.options)}")
    grid = replace(grid, metadata=result_metadata(grid, grid, source.options))
    names.append("coverage.tif" if grid.metadata.geo else "coverage.png")
    if source.labels is not None:
        if (labels := labels_of(source.labels)).values.shape[:2] != source.moving.shape:
            raise UserError(
                f"{path_of(source.labels) or '`labels`'} is not the size of {source.moving.name}. "
                "Give the moving image's own label map."
            )
        names.append(f"labels{label_suffix(labels, grid)}")
    source.options.require_tables(any(map(path_of, (source.points, *(() if source.start is None else source.start)))))
    if source.points is not None:
        source.options.points(source.points, source.moving)
        names.append("points.csv")
    if series:
        refuse_idle({"`field_format`": field_format}, "a series has a matrix for each frame")
        return [*names, DRIFT_TABLE, DRIFT_PLOT]
    return names + [f"field.{suffix}" for suffix in dict.fromkeys(("flo", *field_format))]


@dataclass(frozen=True, eq=False)
class Registration(Alignment):
    """A registered pair or series, with its ``transform``, ``kind`` and ``verdict``.

    The ``warp`` methods take an array or a file on the moving image, or with ``inverse`` on the fixed one. For a
    series, a stack or a folder needs all its frames, and anything else the number of its ``frame``, from 1.
    """

    source: PairSource = field(repr=False)
    previews: tuple[np.ndarray, ...] = field(repr=False)  # small grey copies of the two images
    shown: Transform = field(repr=False)  # the transform between those two

    @classmethod
    def of(cls, source: PairSource, method: Method, series: bool) -> "Registration":
        if series:
            result, shown, greys = register_series(source, method)
        else:
            result, pair = method.register(source)
            result = checked_stacks(result, source, method)
            shown, greys = result.transform, pair.greys
        return cls(**vars(result), source=source, previews=tuple(map(preview, greys)), shown=shown)

    @property
    def shifts(self) -> np.ndarray:
        """``(frames, 2)``: how far each frame's centre is moved along x and y, in the fixed image's pixels."""
        return shifts(self.frames or [self])

    @cached_property
    def warped(self) -> Any:
        """The moving image on the fixed one's pixels, in its own type."""
        return self.source.moving.rebuild(self._warper(False).planes(self.source.moving))

    @property
    def coverage(self) -> np.ndarray:
        """``(H, W)``: true where the moving image reaches, in every frame of a series."""
        return self._warper(False).coverage

    @property
    def labels(self) -> np.ndarray | None:
        """The label map that was given, on the fixed image."""
        return None if self.source.labels is None else self.warp_labels(self.source.labels)

    @property
    def points(self) -> np.ndarray | None:
        """The points that were given, on the fixed image."""
        return None if self.source.points is None else self.warp_points(self.source.points)

    def warp(
        self, image: Any, inverse: bool = False, channel_axis: int | str | None = "auto", frame: int | None = None
    ) -> Any:
        """Warp an image or a stack, and return it in the same form and type. A file gives an array."""
        source = open_source(image, channel_axis=channel_axis)
        return source.rebuild(self._warper(inverse).frame(frame).planes(source))

    def warp_labels(
        self, labels: ArrayOrPath, inverse: bool = False, fill: Fill = None, frame: int | None = None
    ) -> np.ndarray:
        """Warp a label map by nearest neighbour. Where it does not reach lies ``fill``, or else its background."""
        return self._warper(inverse).frame(frame).labels(labels, fill).values

    def warp_points(self, points: ArrayOrPath, inverse: bool = False, frame: int | None = None) -> np.ndarray:
        """Return where points land, as ``(n, 2)`` of (x, y) in pixels."""
        return self._warper(inverse).frame(frame).points(points).xy

    def _warper(self, inverse: bool) -> Warper:
        images = self.source.moving, self.source.fixed
        sides = images[inverse], images[not inverse]
        return Warper(self.transform, *sides, inverse, self.source.options, self.frames, self.depth_shift)

    def save(self, output: str | PathLike[str], field_format: Sequence[str] = (), overwrite: bool = False) -> None:
        """Write the files of ``ssmlab register``.

        Args:
            output: The folder.
            field_format: ``"mha"``, ``"npy"`` or both, to write the field in those formats as well as in ``.flo``.
            overwrite: Also replace your own files, and the results of another pair.
        """
        formats = [field_format] if isinstance(field_format, str) else field_format
        names = result_names(self.source, bool(self.frames), formats)
        folder, results = Path(output).expanduser(), Results(self.source.paths(), overwrite)
        results.check((folder / name for name in names), sources := self.source.files())
        with results.job(folder / RECORD, sources, uuid.uuid4().hex) as job:
            self.write(folder, names, job)
        write_frames(self.source, folder, overwrite)

    def write(self, folder: Path, names: Sequence[str], job: Job) -> None:
        """Write the files that ``result_names`` gave, and any deformation, into the ``job`` that fills ``folder``."""
        source, warper = self.source, self._warper(False)
        for name in (name for name in names if name.startswith("field.")):
            write_field(job.file(name), warper.field)
        for name, grid in deformations(self).items():
            write_field(job.file(name), grid)
        if not isinstance(source.moving, FolderSource):
            warper.write_image(source.moving, "warped", job)
        if self.frames:
            write_file(job.file(DRIFT_TABLE), csv_text(rows := drift_rows(self, source.moving)))
            write_file(job.file(DRIFT_PLOT), import_module("ssmlab.viz.drift").plot_drift(rows))  # slow to import
        warper.write_coverage(job)
        if source.labels is not None:
            warper.write_labels(warper.labels(source.labels), "labels", job)
        if source.points is not None:
            warper.write_points(source.points, "points", job)
        moving, fixed = self.previews
        small = Warp(self.shown.resized(moving.shape, fixed.shape).field(), moving.shape)
        warped, scale = small.photo(Photo(moving[..., None]), 0).pixels[..., 0], len(fixed) / self.shown.fixed_shape[0]
        regions = [[round(scale * side) for side in box] for box in self.verdict.regions]
        panels = overlay_panels(moving, fixed, warped, small.positions, regions=regions)
        write_photo(job.file(OVERLAY), Photo(contact_sheet(panels)))
        write_file(job.file(RECORD), record_text(self, folder, source.moving.path, source.fixed.path))


def write_frames(source: PairSource, folder: Path, overwrite: bool) -> None:
    """If the moving images are a folder of frames, warp each into ``warped``, by the result that ``folder`` holds."""
    if isinstance(source.moving, FolderSource):
        options: dict[str, Any] = {"fill": source.options.fill, "strip_metadata": source.options.strip_metadata}
        for outcome in apply_files(
            folder, folder / "warped", images=[source.moving.folder], overwrite=overwrite, **options
        ):
            if outcome.error:
                raise outcome.error
