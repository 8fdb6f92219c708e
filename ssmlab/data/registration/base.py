"""The base of the registration data sets.

An item has grey ``moving`` and ``fixed`` images of one size. Where they are known, it also has ``aligned`` (the
moving modality in the fixed geometry: the paper's GT), its ROI ``mask`` and the true ``field``. A time-lapse may
give an estimate of that as ``tracked_field``. Only a test item ever has ``moving_labels`` and ``fixed_labels``.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt

from ssmlab.data.base import DataModule
from ssmlab.data.splits import EntryType
from ssmlab.io.pair_inputs import LEAST_SIDE, PairInputs

Side = Annotated[int, Field(ge=LEAST_SIDE, le=4096)]


@dataclass(kw_only=True, eq=False)
class RegistrationData(DataModule[EntryType]):
    """Pairs of images from two modalities.

    Args:
        moving, fixed: The two modalities. ``ssmlab register`` tells its user which goes where.
        size: The longer side of the images as the network sees them. Scores are taken at the data's own size.
        refine_spacing: Pixels, at that size, between the control points of per-pair refinement.
        refine_smoothness: The weight of smoothness in it.
    """

    moving: str | None = None
    fixed: str | None = None
    size: Side = 128
    refine_spacing: PositiveInt = 16
    refine_smoothness: NonNegativeFloat = 1.0

    tasks: ClassVar[tuple[str, ...]] = ("registration", "disentanglement")

    def model_inputs(self) -> dict[str, Any]:
        return PairInputs.model_validate(self, from_attributes=True).model_dump()
