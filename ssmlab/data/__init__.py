"""Data sets, as LightningDataModules."""

from ssmlab.data.base import DataModule
from ssmlab.data.registration.base import RegistrationData
from ssmlab.data.registration.image_pairs import AlignedPairs, RoadScene
from ssmlab.data.registration.komatsuna import Komatsuna
from ssmlab.data.registration.landmarks import Landmarks
from ssmlab.data.registration.misaligned_pairs import MisalignedPairs
from ssmlab.data.registration.msu_pid import MSUPID
from ssmlab.data.registration.synthetic_plants import SyntheticPlants
from ssmlab.data.restoration.base import Pair, RestorationData
from ssmlab.data.restoration.dnd import DND
from ssmlab.data.restoration.gopro import GoPro
from ssmlab.data.restoration.hide import HIDE
from ssmlab.data.restoration.lol import LOL
from ssmlab.data.restoration.noisy import Noisy
from ssmlab.data.restoration.pairs import Pairs
from ssmlab.data.restoration.photos import Photos
from ssmlab.data.restoration.polyu import PolyU
from ssmlab.data.restoration.rain import Rain13K
from ssmlab.data.restoration.realblur import RealBlur
from ssmlab.data.restoration.sidd import SIDD
from ssmlab.data.restoration.super_resolution import BSD100, DIV2K, Manga109, Set5, Set14, Urban100
from ssmlab.data.sources import ImageFile

__all__ = [
    "BSD100",
    "DIV2K",
    "DND",
    "HIDE",
    "LOL",
    "MSUPID",
    "SIDD",
    "AlignedPairs",
    "DataModule",
    "GoPro",
    "ImageFile",
    "Komatsuna",
    "Landmarks",
    "Manga109",
    "MisalignedPairs",
    "Noisy",
    "Pair",
    "Pairs",
    "Photos",
    "PolyU",
    "Rain13K",
    "RealBlur",
    "RegistrationData",
    "RestorationData",
    "RoadScene",
    "Set5",
    "Set14",
    "SyntheticPlants",
    "Urban100",
]
