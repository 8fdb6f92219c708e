"""Restore images of any size, colour or grey, with any restoration network."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ssmlab.errors import UserError
from ssmlab.inference.model import device_of, inputs_of
from ssmlab.inference.noise.bfloat16 import RoundedNetwork, is_quicker_in_bfloat16
from ssmlab.inference.plane import Plane
from ssmlab.inference.series import Frame, by_series, fused, restore_series, takes_series
from ssmlab.inference.tiling import Tiling
from ssmlab.inference.workers import side_by_side
from ssmlab.io.images import extents_by_type, open_stack, write_planes
from ssmlab.io.metadata import enlarged
from ssmlab.io.photo import Header, Photo, Stack
from ssmlab.io.ranges import (
    Extent,
    ValueRange,
    choose_range,
    holds_but_for_noise,
    require_overlap,
    type_range,
)
from ssmlab.io.result_types import holds_few_counts, require_room
from ssmlab.io.tags import retyped
from ssmlab.ops.resize import upscale
from ssmlab.store.model import load

WHOLE_PIXELS = 2**20  # every benchmark's test images are smaller, and so go through whole, as in the papers
_DENOISER_TILES = Tiling(overlap=16)  # its convolutions look mostly nearby
_FEWEST_ROUNDED_PIXELS = 2**14  # that repay rounding the weights
Advance = Callable[[float], None]  # is told each further share of the work that is done
Network = Callable[[Tensor], Tensor]
Read = Callable[[slice, slice], Tensor]  # a ``(C, h, w)`` window of an image, unclipped, with NaN for missing values
# Given a network, a whole RGB or grey image with its height and width, and what makes a quicker but less exact
# network, it returns what restores that image's tiles. Several threads may call that at once.
Adapt = Callable[[Network, Read, int, int, Callable[[bool], Network]], Network]


class Restored(NamedTuple):
    """A stack whose planes are each restored when they are asked for, the range of its main type, and any remarks.

    Restoring the planes may add to the remarks.
    """

    stack: Stack
    value_range: ValueRange
    notes: list[str]


class Restorer:
    """Applies a network to images of any size, type and number of bands.

    Args:
        network: Maps ``(B, channels, H, W)`` to the same shape, or to one ``scale`` times as large.
            One from ``ssmlab.load`` brings its channels, its scale, the value range of its training data, and all
            that a built-in method does beyond its network.
        channels: What it was trained on. Grey goes through a colour network as three equal channels,
            and colour goes through a grey one channel by channel.
        self_ensemble: Average over the eight flips and turns.
        tiling: By default, images over ``WHOLE_PIXELS`` are tiled and others are not. It counts the input's pixels.
        scale: How many times the network enlarges.
        strength: The share of the network's change that is kept. At 0 the result is the input, enlarged bicubically.
        device: Where the network is.
        series: Whether a stack's planes are restored with the help of their neighbours, if the model can do that.
            By default they are, unless they may be channels.
    """

    def __init__(
        self,
        network: Network,
        channels: int | None = None,
        self_ensemble: bool = False,
        tiling: Tiling | None = None,
        scale: int | None = None,
        strength: float = 1.0,
        device: torch.device | str | None = None,
        series: bool | None = None,
    ) -> None:
        self.network, self.inputs, self.device = network, inputs_of(network), device or device_of(network)
        self.channels, self.scale = channels or self.inputs.channels, scale or self.inputs.scale
        self.self_ensemble, self.tiling, self.strength = self_ensemble, tiling, strength
        adapt = getattr(network, "ssmlab_adapt", None)
        self.adapt: Adapt | None = adapt and pkgutil.resolve_name(adapt)
        able = takes_series(network) or bool(getattr(network, "ssmlab_series", None))
        self.series, self.uses_series = series, able and series is not False
        self.deblurring = None
        if self.inputs.get("deconvolved"):
            from ssmlab.inference.deblur import Deblurring  # only now, as it brings much of SciPy

            self.deblurring = Deblurring(network)

    @property
    def _parallel(self) -> bool:
        """Whether workers may call the network. The caller's autocast would not reach them."""
        return bool(self.adapt) and torch.device(self.device).type == "cpu" and not torch.is_autocast_enabled("cpu")

    def tiling_for(self, height: int, width: int) -> Tiling:
        """A deconvolution needs the whole image, so there only the network after it is tiled."""
        return Tiling(0) if self.deblurring else self._network_tiling(height, width)

    def _network_tiling(self, height: int, width: int) -> Tiling:
        usual = _DENOISER_TILES if self.adapt else Tiling()
        return self.tiling or (usual if height * width > WHOLE_PIXELS else Tiling(0))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """Restore a ``(B, C, H, W)`` batch, and clamp the result to 0..1."""
        count, channels, height, width = images.shape
        parts: list[tuple[slice, slice]] = [np.s_[:, :]]
        if self.adapt or self.deblurring:  # each takes one image at a time, in colour or grey
            step = 3 if channels == 3 else 1
            parts = [np.s_[i : i + 1, c : c + step] for i in range(count) for c in range(0, channels, step)]
        result = images.new_empty(count, channels, height * self.scale, width * self.scale, dtype=torch.float32)

        def fill(target: Tensor, source: Tensor) -> None:
            restore = self._for_image(lambda rows, columns: source[0, :, rows, columns], height, width, self.strength)
            for rows, band in self.tiling_for(height, width).bands(
                lambda rows, columns: restore(source[..., rows, columns]), height, width, self.scale, self._parallel
            ):
                target[..., rows, :] = band

        for part in parts:
            fill(result[part], images[part])
        return result.clamp_(0, 1)

    def file(self, source: Path, target: Path, *, value_range: ValueRange | None = None) -> None:
        """Restore ``source`` into ``target``, which is replaced without the checks of ``ssmlab.restore_files``.

        An image of a few counts a pixel gets a float32 result only if ``target`` is a TIFF.
        """
        dtype = None if target.suffix.lower() in (".tif", ".tiff") else "input"
        restored = self.stack(open_stack(source), value_range, dtype).stack
        write_planes(target, restored.planes(), len(restored.headers))

    def photo(self, photo: Photo, *, value_range: ValueRange | None = None, dtype: str | None = None) -> Photo:
        """Restore one plane in its own units."""
        (restored,) = self.stack(Stack("the image", [photo.header], lambda: [photo]), value_range, dtype).stack.planes()
        return restored

    def stack(
        self,
        stack: Stack,
        value_range: ValueRange | None = None,
        dtype: str | None = None,
        advance: Advance = lambda share: None,
    ) -> Restored:
        """Restore planes on demand, all in one range. Pages of another type, such as a preview, get their own.

        Args:
            stack: The planes of a file or an array.
            value_range: By default the declared range, else that of the model's training data if the values suit it,
                else one by the values.
            dtype: The result's type, or ``"input"``. By default it is the input's, unless that holds a few counts.
            advance: Is told each further share of the work that is done.
        """
        counted: set[np.dtype] = set()  # the types whose results would be spoiled by rounding

        def surveyed() -> Iterator[Photo]:
            for photo in stack.planes():
                if dtype is None and photo.pixels.dtype not in counted and holds_few_counts(photo):
                    counted.add(photo.pixels.dtype)
                yield photo

        extents = extents_by_type(surveyed())
        ranges, main = {own: choose_range([extent]) for own, extent in extents.items()}, next(iter(extents))
        if value_range:
            require_overlap(value_range, extents[main], stack.name)
        ranges[main] = value_range or self._trained_range(extents[main]) or ranges[main]
        types = {own: own if dtype in (None, "input") else np.dtype(dtype) for own in extents}
        types |= {
            own: np.dtype(np.float32 if max(-extents[own].low, extents[own].high) < 2**17 else float) for own in counted
        }
        notes = [
            f"it holds only a few counts a pixel, which rounding would distort, so the result is {types[own]}. "
            f"`dtype='input'` keeps {own}"
            for own in counted
        ]
        headers = [self._header(header, types[header.dtype]) for header in stack.headers]

        # Planes that are too small for tiles go side by side instead.
        small = self._parallel and all(header.height * header.width <= WHOLE_PIXELS for header in stack.headers)
        small &= len(headers) > 1

        def opened(photo: Photo) -> Plane:
            own = photo.pixels.dtype
            require_room(photo, types[own], ranges[own], stack.name)
            return Plane(photo, ranges[own], self._header(photo.header, types[own]))

        def restored(photos: Iterable[Photo], together: bool) -> Iterator[Photo]:
            step: Advance = lambda share: advance(share / len(headers))  # noqa: E731
            if together:
                return self._series(map(opened, photos), step, stack.name, small)
            if small:
                return _told(
                    side_by_side(partial(self._plane, advance=_unheard, name=stack.name), map(opened, photos)), step
                )
            return (self._plane(opened(photo), step, stack.name) for photo in photos)

        def planes() -> Iterator[Photo]:
            if self.deblurring:
                self.deblurring.start(notes)
            return (
                by_series(stack, restored, bool(self.series)) if self.uses_series else restored(stack.planes(), False)
            )

        return Restored(Stack(stack.name, headers, planes), ranges[main], notes)

    def _header(self, header: Header, dtype: np.dtype) -> Header:
        """Return the header that a plane has once it is enlarged and stored as ``dtype``."""
        metadata = header.metadata if self.scale == 1 else enlarged(header, self.scale)
        metadata = metadata if dtype == header.dtype else retyped(metadata, dtype)
        height, width = header.height * self.scale, header.width * self.scale
        return replace(header, height=height, width=width, dtype=dtype, metadata=metadata)

    def _trained_range(self, extent: Extent) -> ValueRange | None:
        """Return the range of the model's training data, if an image with this extent may share it."""
        if extent.declared or extent.dtype == "uint8" or extent.dtype != self.inputs.dtype or not self.inputs.range:
            return None
        known = ValueRange(self.inputs.range[0], self.inputs.range[1], "as the model was trained")
        whole = known[:2] == type_range(extent.dtype)[:2]  # a type's whole range says nothing of the camera
        return known if not whole and holds_but_for_noise(known, extent) else None

    @torch.no_grad()
    def _plane(self, plane: Plane, advance: Advance, name: object) -> Photo:
        """Restore one plane alone, holding only a row of tiles, of one band or of RGB, as floats."""
        for group in range(len(plane.groups)):
            for rows, band in self._bands(plane, group, self.strength, advance, name):
                plane.store(group, rows, band)
        return plane.result()

    def _bands(
        self, plane: Plane, group: int, strength: float, advance: Advance, name: object
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows and the result of each row of tiles, for one of a plane's groups of bands."""
        pixels, (height, width) = plane.groups[group], plane.groups[group].shape[:2]
        restore = self._for_image(lambda *part: plane.marked(pixels[part]).to(self.device), height, width, strength)

        def tile(rows: slice, columns: slice) -> Tensor:
            return _finite(restore(plane.filled(pixels[rows, columns])[None].to(self.device))[0], name)

        return self.tiling_for(height, width).bands(
            tile, height, width, self.scale, self._parallel, lambda share: advance(share / len(plane.groups))
        )

    @torch.no_grad()
    def _series(self, planes: Iterable[Plane], advance: Advance, name: object, small: bool) -> Iterator[Photo]:
        """Restore planes of one size, each with the help of its neighbours. ``small`` ones start side by side."""

        def clip(noisy: Tensor, denoised: Tensor | None, wanted: slice) -> Tensor:
            noisy = noisy.to(self.device)
            if denoised is None:
                restored = self._along_time._any_channels(noisy)[wanted]
            else:
                restored = fused(self.fusion, noisy, denoised.to(self.device), wanted)
            if self.strength < 1:
                restored = upscale(noisy[wanted], self.scale).lerp(restored, self.strength)
            return _finite(restored, name)

        def alone(plane: Plane, results: list[np.ndarray]) -> None:
            for group, result in enumerate(results):
                for rows, band in self._bands(plane, group, 1.0, _unheard if small else advance, name):
                    result[rows] = band.permute(1, 2, 0).cpu().numpy()

        def first_stage(frames: list[Frame]) -> None:
            for _ in (side_by_side if small else map)(lambda frame: alone(*frame), frames):
                advance(float(small))

        if takes_series(self.network):
            yield from _told(restore_series(planes, None, clip, self.tiling), advance)
        else:
            yield from restore_series(planes, first_stage, clip, self.tiling)

    @cached_property
    def fusion(self) -> nn.Module:
        """The second stage of a built-in method, which improves its results from the neighbouring frames."""
        return load(self.network.ssmlab_series).to(self.device)  # type: ignore[attr-defined]

    @cached_property
    def _along_time(self) -> "Restorer":
        """The same network, for a batch that holds the frames of one clip."""
        return Restorer(lambda x: self.network(x[None])[0], self.channels, self.self_ensemble, scale=self.scale)

    def _for_image(self, read: Read, height: int, width: int, strength: float) -> Network:
        """Return the function that restores each tile of the image that ``read`` gives."""

        def quick(careful: bool) -> Network:
            if height * width >= _FEWEST_ROUNDED_PIXELS and is_quicker_in_bfloat16(self.network):
                return partial(self._restored, network=RoundedNetwork(self.network, careful))
            return self._restored

        restore = self.adapt(self._restored, read, height, width, quick) if self.adapt else self._any_channels
        if self.deblurring:
            restore = self._restored if self.deblurring.takes_photo else restore
            restore = partial(self.deblurring, partial(self._in_tiles, restore))
        if strength == 1:
            return restore
        return lambda tiles: upscale(tiles, self.scale).float().lerp(restore(tiles), strength)

    def _in_tiles(self, restore: Network, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        bands = self._network_tiling(height, width).bands(lambda *part: restore(images[:, :, *part]), height, width)
        return torch.cat([band for _, band in bands], 2)

    def _any_channels(self, images: Tensor) -> Tensor:
        if images.shape[1] < self.channels:
            return self._restored(images.expand(-1, self.channels, -1, -1)).mean(1, keepdim=True)
        if images.shape[1] > self.channels:
            return torch.cat([self._any_channels(channel) for channel in images.split(1, 1)], 1)
        return self._restored(images)

    def _restored(self, images: Tensor, network: Network | None = None) -> Tensor:
        network = self.network if network is None else network
        if not self.self_ensemble:
            return network(images).float()
        turned = (images.rot90(turns, (2, 3)) for turns in range(4))
        pairs = (network(x).float() + network(x.flip(3)).flip(3) for x in turned)
        return reduce(torch.add, (pair.rot90(-turns, (2, 3)) for turns, pair in enumerate(pairs))) / 8


def _unheard(share: float) -> None:
    """Stands for an ``Advance`` in a worker, as only the caller's own thread may call the caller's."""


def _told(photos: Iterable[Photo], advance: Advance) -> Iterator[Photo]:
    for photo in photos:
        advance(1)
        yield photo


def _finite(restored: Tensor, name: object) -> Tensor:
    if not (restored.sum().isfinite() or restored.isfinite().all()):  # the first is quick
        raise UserError(f"The model's result for {name} is not finite. Use a checkpoint from before it diverged.")
    return restored
