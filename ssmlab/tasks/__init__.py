"""One LightningModule for each task. Each takes the network as its first argument."""

from ssmlab.tasks.base import Task, TaskSettings
from ssmlab.tasks.deblurring import SceneDeblurring
from ssmlab.tasks.disentanglement import Disentanglement
from ssmlab.tasks.evaluation import Evaluation, Testing
from ssmlab.tasks.registration import Registration
from ssmlab.tasks.restoration import Restoration
from ssmlab.tasks.self_supervised import SelfSupervisedDenoising

__all__ = [
    "Disentanglement",
    "Evaluation",
    "Registration",
    "Restoration",
    "SceneDeblurring",
    "SelfSupervisedDenoising",
    "Task",
    "TaskSettings",
    "Testing",
]
