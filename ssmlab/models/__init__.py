"""The networks, as plain modules. Their default arguments give the papers' sizes."""

from ssmlab.models.ag_net import AGNet
from ssmlab.models.cu_mamba import CUMamba
from ssmlab.models.cu_mamba_plus import CUMambaPlus
from ssmlab.models.deblur_net import DeblurNet
from ssmlab.models.mambareg import MambaReg
from ssmlab.models.mambareg_plus import MambaRegPlus
from ssmlab.models.motion_net import MotionNet
from ssmlab.models.series_fusion import SeriesFusion

__all__ = ["AGNet", "CUMamba", "CUMambaPlus", "DeblurNet", "MambaReg", "MambaRegPlus", "MotionNet", "SeriesFusion"]
