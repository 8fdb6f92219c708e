"""A registration model with its options."""

from dataclasses import replace
from importlib import import_module

from ssmlab.alignment import Alignment, pipeline
from ssmlab.alignment.motion import finish
from ssmlab.alignment.pair import Pair
from ssmlab.inference.model import ModelLike, open_model
from ssmlab.inference.registration.inputs import PairSource, refuse_idle
from ssmlab.inference.registration.motion import WEIGHTS, estimate_motion
from ssmlab.io.files import content_hash


class Method:
    """Opens a model once, to register any number of pairs. The arguments are those of ``ssmlab.register``."""

    def __init__(
        self,
        model: ModelLike = "multimodal",
        transform: str = "auto",
        channel: int | str | None = None,
        fixed_channel: int | str | None = None,
        align: bool = True,
        refine: bool = True,
        network: str | None = None,
        device: str | None = None,
    ) -> None:
        self.kinds, self.align, self.refine = pipeline.allowed_kinds(transform), align, refine
        self.channel, self.fixed_channel = channel, fixed_channel
        self.model, self.registrar = open_model(model, "registration", network=network, device=device), None
        if self.model.network is None:
            refuse_idle(
                {"`device`": device, "`network`": network}, f"{self.model.name} is built in, and runs on the CPU"
            )
        if "deformable" not in self.kinds:
            idle = {"`device`": device, "`refine=False`": not refine}
            refuse_idle(idle, f"the network takes no part in `transform={transform!r}`")
        elif self.model.network is not None:  # it imports torch, which the other cases do without
            self.registrar = import_module("ssmlab.inference.register").Registrar.of(self.model)
        self.follows_motion = self.model.network is None and "deformable" in self.kinds and refine

    def settings(self) -> list[object]:
        """Return all that decides its results, as JSON."""
        weights = [content_hash(WEIGHTS)] if self.follows_motion else []
        return [self.model.digest(), self.kinds, self.channel, self.fixed_channel, self.align, self.refine, *weights]

    def __call__(self, pair: Pair) -> Alignment:
        return self.finished(pair, self.aligned(pair))

    def aligned(self, pair: Pair) -> Alignment:
        """Register a pair but for the last step, which suits only what these two very images show."""
        idle: dict[str, object] = {"`align=False`": not self.align and pair.start is not None}
        refuse_idle(idle, "`start` takes the place of the search")
        if self.registrar is None:
            return pipeline.align(pair, self.kinds, self.align)
        return self.registrar.align(pair, self.kinds, self.align, self.refine)

    def finished(self, pair: Pair, result: Alignment) -> Alignment:
        """Let ``multimodal`` follow parts that move on their own, and say where the images still disagree."""
        free = "deformable" in self.kinds and self.registrar is None
        return finish(pair, result, estimate_motion if self.follows_motion else None, free)

    def register(self, source: PairSource) -> tuple[Alignment, Pair]:
        """Return the result, and the grey pair that gave it. If the channels' mean fails, each is tried alone."""
        greys = source.greys(chosen := self.channels(source))
        result = self(pair := source.read(chosen, greys))
        if result.verdict.trusted or chosen != [None, None] or source.start is not None or not self.align:
            return result, pair
        singles = (
            (source.read(channels, [x if i is None else None for x, i in zip(greys, channels)]), channels)
            for channels in source.single_channels()
        )
        tried = ((pipeline.promise(single), single, channels) for single, channels in singles)
        evidence, single, channels = max(tried, key=lambda one: one[0], default=(0, pair, chosen))
        if evidence > result.verdict.log_odds and (better := self(single)).verdict.trusted:
            number = 1 + max(index or 0 for index in channels)
            verdict = replace(better.verdict, reason=f"by channel {number} alone, {better.verdict.reason}")
            return replace(better, verdict=verdict), single
        return result, pair

    def channels(self, source: PairSource) -> list[int | None]:
        """Return the index of each image's chosen channel. An image that has only one needs no choice."""
        if self.channel is None and self.fixed_channel is None:
            return [None, None]
        images, shared = (source.moving, source.fixed), self.fixed_channel is None
        wanted = self.channel, self.channel if shared else self.fixed_channel
        several = [image.channels.count > 1 for image in images]
        idle = {
            "`channel`": self.channel is not None and not any(several[: 1 + shared]),
            "`fixed_channel`": not (shared or several[1]),
        }
        refuse_idle(idle, "there is only one channel to choose from")
        return [
            image.channels.index(channel, image.name) if many and channel is not None else None
            for image, channel, many in zip(images, wanted, several)
        ]
