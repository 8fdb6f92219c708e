"""The scores, as torchmetrics metrics that average over images."""

from ssmlab.metrics.means import (
    HD95,
    LPIPS,
    CrossCorrelation,
    EndPointError,
    FoldedShare,
    ImageMean,
    SDLogJacobian,
    WeightedDice,
)
from ssmlab.metrics.protocols import (
    PROTOCOLS,
    BestShiftProtocol,
    DerainProtocol,
    GaussianProtocol,
    GoProProtocol,
    LinearFitProtocol,
    LOLProtocol,
    Protocol,
    RealBlurProtocol,
    SIDDProtocol,
    SuperResolutionProtocol,
)

__all__ = [
    "HD95",
    "LPIPS",
    "PROTOCOLS",
    "BestShiftProtocol",
    "CrossCorrelation",
    "DerainProtocol",
    "EndPointError",
    "FoldedShare",
    "GaussianProtocol",
    "GoProProtocol",
    "ImageMean",
    "LOLProtocol",
    "LinearFitProtocol",
    "Protocol",
    "RealBlurProtocol",
    "SDLogJacobian",
    "SIDDProtocol",
    "SuperResolutionProtocol",
    "WeightedDice",
]
