"""Restore the frames of a series together, a window of them at a time, so that memory does not grow with its length."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, groupby, islice, pairwise
from tempfile import TemporaryFile
from typing import IO, NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ssmlab.inference.noise.colours import is_linear
from ssmlab.inference.plane import Plane
from ssmlab.inference.tiling import Tiling
from ssmlab.io.photo import Header, Photo, Stack

Item = TypeVar("Item")
# From the ``(T, C, h, w)`` tiles of a window, and any first stage's results for them, to those of the wanted frames.
Clip = Callable[[Tensor, Tensor | None, slice], Tensor]
FirstStage = Callable[[list["Frame"]], None]  # fills in each frame's ``alone``

_FRAMES = 8, 48  # the least and the most in a window
_WINDOW_VALUES = 22 * 2**20  # that it holds, if the least number of frames allows
_FUSION_TILES = Tiling(180, 12)  # 512 px are three
_NETWORK_TILES = Tiling(128, 32)  # a whole network has far more features for each pixel
_SHAKE = 1 / 12  # of a tile's side; the network follows smaller steps by itself, and better
_THUMBNAIL = 256
_SIGNIFICANT = 3  # standard errors


class Frame(NamedTuple):
    plane: Plane
    alone: list[np.ndarray]  # a first stage's result for each group of bands


def takes_series(network: object) -> bool:
    """Whether a network says that it takes ``(B, T, C, H, W)``."""
    return bool(getattr(network, "takes_series", False))


def by_series(stack: Stack, restore: Callable[[Iterable[Photo], bool], Iterator[Photo]], sure: bool) -> Iterator[Photo]:
    """Yield a stack's results in its own order. ``restore`` gets some planes, and whether they form a series.

    Where series are interleaved, as channels are, results that come too early wait in a temporary file.
    ``sure`` says that the user called the stack a series.
    """

    def kind(header: Header) -> object:
        return header.height, header.width, header.bands, header.dtype, header.metadata.multiband

    found = stack.series(sure or stack.headers[0].bands > 1)  # planes that hold channels are none themselves
    parts = (list(part) for run in found for _, part in groupby(run, lambda n: kind(stack.headers[n])))
    runs = [part for part in parts if part[1:]]
    if not runs or stack.select is None:
        yield from restore(stack.planes(), False)
        return
    runs += ([number] for number in set(range(len(stack.headers))).difference(*runs))
    waiting, due = dict[int, int](), 0
    with ExitStack() as files:
        spool: IO[bytes] | None = None
        for run in sorted(runs, key=min):
            for number, photo in zip(run, restore(stack.select(run), len(run) > 1), strict=True):
                if number != due:
                    spool = spool or files.enter_context(TemporaryFile())
                    waiting[number] = spool.seek(0, 2)
                    pickle.dump(photo, spool)
                    continue
                yield photo
                while spool and due + 1 in waiting:
                    due += 1
                    spool.seek(waiting.pop(due))
                    yield pickle.load(spool)
                due += 1


def windows(items: Iterable[Item], size: int, context: int) -> Iterator[tuple[list[Item], slice]]:
    """Yield up to ``size`` items at a time, and which of them are wanted: each once, with ``context`` on either side.

    >>> [("".join(window), "".join(window[wanted])) for window, wanted in windows("abcdefgh", 5, 1)]
    [('abcde', 'abcd'), ('defgh', 'efgh')]
    """
    remaining, held, pending = iter(items), deque[Item](maxlen=size), 0
    while True:
        for item in islice(remaining, size - pending - (context if held else 0)):
            held.append(item)
            pending += 1
        following = list(islice(remaining, 1))
        yield list(held), slice(len(held) - pending, len(held) - context * len(following))
        if not following:
            return
        held.append(following.pop())
        pending = context + 1


def restore_series(
    planes: Iterable[Plane], first_stage: FirstStage | None, clip: Clip, tiling: Tiling | None
) -> Iterator[Photo]:
    """Yield the results of planes of one size.

    Args:
        planes: Each is taken when its window is due.
        first_stage: Restores frames alone.
        clip: Restores the tiles of a window.
        tiling: For a network with no first stage. By default its tiles are small.
    """

    def with_room(plane: Plane) -> Frame:
        """A whole window gets its memory before a network runs, or its frames would fragment the heap."""
        shapes = [np.roll(group.shape, 1) for group in plane.groups if first_stage]
        return Frame(plane, [np.empty(shape, np.float32).transpose(1, 2, 0) for shape in shapes])

    frames = map(with_room, planes)
    first = next(frames)
    size = int(np.clip(_WINDOW_VALUES // first.plane.pixels.size, *_FRAMES))
    context, tiling = max(2, size // 10), _FUSION_TILES if first_stage else tiling or _NETWORK_TILES
    for window, wanted in windows(chain([first], frames), size, context):
        offsets = np.zeros((len(window), 2), int)
        if first_stage:
            first_stage(window[wanted.start and wanted.start + context :])  # those that are new
            offsets = shake_offsets([frame.alone[0] for frame in window])
        for group in range(len(first.plane.groups)):
            _restore_group(window, wanted, group, offsets, clip, tiling)
        yield from (frame.plane.result() for frame in window[wanted])
        window.clear()


def _restore_group(
    window: list[Frame], wanted: slice, group: int, offsets: np.ndarray, clip: Clip, tiling: Tiling
) -> None:
    """Each frame is read from its own offset, around its edges, and its result goes back there."""
    height, width = window[0].plane.groups[group].shape[:2]

    def tile(rows: slice, columns: slice) -> Tensor:
        parts = [partial(_rolled, rows=rows, columns=columns, offset=offset) for offset in offsets]
        noisy = torch.stack([x.plane.filled(part(x.plane.groups[group])) for x, part in zip(window, parts)])
        if not window[0].alone:
            return clip(noisy, None, wanted).cpu()
        alone = [torch.from_numpy(part(x.alone[group])).permute(2, 0, 1) for x, part in zip(window, parts)]
        return clip(noisy, torch.stack(alone).contiguous(), wanted).cpu()

    for rows, bands in tiling.bands(tile, height, width, window[0].plane.scale):
        for (plane, _), band, (down, across) in zip(window[wanted], bands, offsets[wanted]):
            plane.store(group, (np.r_[rows] + down) % len(plane.pixels), band.roll(int(across), 2) if across else band)


def _rolled(image: np.ndarray, rows: slice, columns: slice, offset: np.ndarray) -> np.ndarray:
    if not offset.any():
        return image[rows, columns]
    return image[(np.r_[rows] + offset[0]) % len(image)].take(np.r_[columns] + offset[1], 1, mode="wrap")


def shake_offsets(frames: list[np.ndarray]) -> np.ndarray:
    """Return how many whole pixels each ``(H, W, C)`` frame's scene lies below and to the right of the first one's.

    A step counts only if it makes two frames clearly more alike, so that a moving object does not take the rest along.
    """
    stride, steps = -(-max(frames[0].shape[:2]) // _THUMBNAIL), [np.zeros(2)]
    size = [length // stride for length in frames[0].shape[1::-1]]
    if min(size) < 16:
        return np.zeros((len(frames), 2), int)
    least = _SHAKE * min(*frames[0].shape[:2], _FUSION_TILES.size)
    taper = cv2.createHanningWindow(size, cv2.CV_32F)
    small = (cv2.resize(sum(np.moveaxis(frame, 2, 0)), size, interpolation=cv2.INTER_AREA) for frame in frames)
    for before, after in pairwise(x - cv2.blur(x, (15, 15)) for x in small):
        shift = np.array(cv2.phaseCorrelate(before * taper, after * taper)[0])
        moved = cv2.warpAffine(before, np.c_[np.eye(2), shift], size, borderMode=cv2.BORDER_WRAP)
        helps = np.abs(moved - after).mean() < 0.8 * np.abs(before - after).mean()
        steps.append(stride * shift[::-1] if helps and stride * np.abs(shift).max() >= least else steps[0])
    return np.cumsum(steps, 0).round().astype(int)


def fused(fusion: nn.Module, noisy: Tensor, denoised: Tensor, wanted: slice) -> Tensor:
    """Apply a second stage to ``(T, C, h, w)``. Grey that is stored as RGB stays grey, and stains stay apart."""
    if all(torch.equal(noisy[0], frame) for frame in noisy[1:]):  # copies of one frame add nothing to it
        return denoised[wanted]
    if noisy.shape[1] == 3:
        if all(torch.equal(noisy[:, 0], noisy[:, channel]) for channel in (1, 2)):
            return fused(fusion, noisy[:, :1], denoised[:, :1], wanted).expand(-1, 3, -1, -1)
        if is_linear(noisy[:: -(-len(noisy) // 2)].cpu().numpy()):
            return torch.cat([fused(fusion, *one, wanted) for one in zip(noisy.split(1, 1), denoised.split(1, 1))], 1)
    return _as_bright(fusion(noisy[None], denoised[None], wanted)[0], noisy[wanted], denoised[wanted])


def _as_bright(result: Tensor, noisy: Tensor, denoised: Tensor) -> Tensor:
    """Give each frame back its own mean, where that moved by more than its noise explains.

    The gates look at small regions, so they miss a faint change of the whole field, such as bleaching.
    """
    moved = (denoised - result).mean((2, 3), keepdim=True)
    error = (noisy - denoised).norm(dim=(2, 3), keepdim=True) / noisy.shape[2:].numel()
    return result + moved * (moved.abs() > _SIGNIFICANT * error)
