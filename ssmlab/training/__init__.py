"""Callbacks, a checkpoint plugin, a logger, a schedule and an optimiser for any Lightning script."""

from ssmlab.training.averaging import MovingAverage
from ssmlab.training.checkpoints import Checkpoints, SafeCheckpointIO
from ssmlab.training.cuda_graphs import CudaGraphs
from ssmlab.training.dashboard import LogPictures, LogVitals
from ssmlab.training.finite import StopIfNotFinite
from ssmlab.training.history import HistoryLogger, StepLog
from ssmlab.training.memory import free_memory, peak_memory, reset_peak_memory
from ssmlab.training.micro_batches import MicroBatches
from ssmlab.training.muon import Muon
from ssmlab.training.progress import ProgressLines, StepBar
from ssmlab.training.resume import ExactResume
from ssmlab.training.schedule import Schedule
from ssmlab.training.signals import SaveOnSignal, Stopped

__all__ = [
    "Checkpoints",
    "CudaGraphs",
    "ExactResume",
    "HistoryLogger",
    "LogPictures",
    "LogVitals",
    "MicroBatches",
    "MovingAverage",
    "Muon",
    "ProgressLines",
    "SafeCheckpointIO",
    "SaveOnSignal",
    "Schedule",
    "StepBar",
    "StepLog",
    "StopIfNotFinite",
    "Stopped",
    "free_memory",
    "peak_memory",
    "reset_peak_memory",
]
