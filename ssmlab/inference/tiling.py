"""Run a function over a large image in overlapping, blended tiles, holding one row of tiles at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from threading import Lock

import torch
from torch import Tensor

from ssmlab.inference.workers import side_by_side


@dataclass(frozen=True)
class Tiling:
    """Tiles of ``size`` pixels that share ``overlap`` with each neighbour. A size of 0 means the whole image.

    With the defaults every tile starts at a multiple of 32, so strided layers and the Channel SSM's
    windows fall where they would in the whole image.
    """

    size: int = 512
    overlap: int = 32

    def __post_init__(self) -> None:
        if self.size < 0 or self.overlap < 0 or 0 < self.size < 2 * self.overlap:
            raise ValueError(
                f"a tile ({self.size}) must be at least twice its overlap ({self.overlap}), and neither negative"
            )

    def spans(self, length: int) -> list[slice]:
        if not self.size or length <= self.size:
            return [slice(0, length)]
        starts = range(0, length - self.overlap, self.size - self.overlap)
        return [slice(start, min(start + self.size, length)) for start in starts]

    def _weights(self, span: slice, length: int) -> Tensor:
        """Return a tile's blending weights along one axis. They are 0 in an overlap's outer quarter, and sum to 1."""
        rise = ((torch.arange(self.overlap) + 0.5) / max(1, self.overlap) * 2 - 0.5).clamp(0, 1)
        weights = torch.ones(span.stop - span.start)
        if span.start > 0:
            weights[: self.overlap] *= rise
        if span.stop < length:
            weights[len(weights) - self.overlap :] *= 1 - rise
        return weights

    def bands(
        self,
        function: Callable[[slice, slice], Tensor],
        height: int,
        width: int,
        scale: int = 1,
        parallel: bool = False,
        advance: Callable[[float], None] = lambda share: None,
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield each finished band with its rows. ``function(rows, columns)`` returns a tile's ``(..., h, w)`` result.

        The results, and so the bands and their rows, are ``scale`` times as large as the tiles.
        ``parallel`` lets several threads call the function at once. ``advance`` is told each tile's share of the work.
        """
        if scale > 1:

            def enlarged(*spans: slice) -> Tensor:
                return function(*(slice(span.start // scale, span.stop // scale) for span in spans))

            larger = Tiling(self.size * scale, self.overlap * scale)
            yield from larger.bands(enlarged, height * scale, width * scale, 1, parallel, advance)
            return
        bands, lock = dict[int, Tensor](), Lock()

        def add(place: tuple[slice, slice]) -> None:
            """Workers blend too, as torch's threads in the caller would compete with them."""
            rows, columns = place
            tile = function(rows, columns)
            tile = tile * self._weights(rows, height).outer(self._weights(columns, width)).to(tile)
            with lock:
                if rows.start not in bands:
                    bands[rows.start] = tile.new_zeros(*tile.shape[:-1], width)
                bands[rows.start][..., columns] += tile

        carried, places = None, list(product(self.spans(height), self.spans(width)))
        added = (side_by_side if parallel else map)(add, places)
        for rows in self.spans(height):
            for _ in islice(added, len(self.spans(width))):
                advance(1 / len(places))
            band = bands.pop(rows.start)
            if carried is not None:
                band[..., : self.overlap, :] += carried
            done = band.shape[-2] - (self.overlap if rows.stop < height else 0)
            carried = band[..., done:, :]
            yield slice(rows.start, rows.start + done), band[..., :done, :]
