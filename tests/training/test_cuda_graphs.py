"""When CUDA graphs are used, and what they replay, on a CPU. ``test_gpu.py`` runs real ones."""

import random
from unittest import mock

import numpy as np
import pytest
import torch
from lightning import Callback
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from ssmlab.runtime import stage
from ssmlab.tasks import Restoration
from ssmlab.training import CudaGraphs, cuda_graphs
from tests.commands import TINY_RESTORATION, run
from tests.tasks.test_stock_trainer import pairs, trainer


class Graph(TorchDispatchMode):
    """As a CUDA graph does, it repeats the same operators on the same memory, and none of the Python between them."""

    pool = mock.Mock()

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        results = operator(*arguments, **keywords or {})
        self.calls += [] if operator.is_view else [(operator, arguments, keywords or {}, results)]
        return results

    @torch.no_grad()
    def replay(self):
        for operator, arguments, keywords, results in self.calls:
            for old, new in zip(tree_leaves(results), tree_leaves(operator(*arguments, **keywords))):
                if torch.is_tensor(old):
                    old.copy_(new)


class GraphsOnCPU(CudaGraphs):
    def on_train_start(self, trainer, task):
        with mock.patch.object(Restoration, "device", torch.device("cuda")):
            super().on_train_start(trainer, task)


class Network(nn.Module):
    """One layer has two names, and another shares its weight."""

    def __init__(self, draw):
        super().__init__()
        twice, tied = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        tied.weight = twice.weight
        self.layers, self.draw = nn.Sequential(twice, tied, twice), draw

    def forward(self, x):
        return self.layers(x) * self.draw()


class MovingSGD(torch.optim.SGD):
    def step(self, closure):
        super().step(closure)
        for weight in self.param_groups[0]["params"]:
            weight.data = weight.data.clone()


@pytest.mark.parametrize(
    ("draw", "optimizer", "replays"),
    [
        (lambda: 1, torch.optim.SGD, 6),
        (lambda: 1, MovingSGD, 1),
        (lambda: torch.rand(()).item(), torch.optim.SGD, 0),
        (random.random, torch.optim.SGD, 0),
        (np.random.rand, torch.optim.SGD, 0),
    ],
    ids=["plain", "weights that move", "torch's generator", "Python's", "NumPy's"],
)
def test_the_weights_are_those_of_a_training_with_no_graph(monkeypatch, draw, optimizer, replays):
    def trained(*callbacks):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        task = Restoration(Network(draw), optimizer=optimizer, lr=0.1, schedule=None, fourier_weight=0)
        settings = {"max_steps": 8, "val_check_interval": 4, "callbacks": list(callbacks)}
        trainer(**settings).fit(task, DataLoader(pairs(8)), DataLoader(pairs(1)))
        return task.state_dict()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(cuda_graphs, "_recording", lambda graph, pool: graph)
    graphs = GraphsOnCPU()
    torch.testing.assert_close(trained(graphs), trained())
    assert graphs.replays == replays


class Watcher(Callback):
    """A user's callback that does not affect the training. It could still hook a layer."""

    affects_training = False


def own_distance(result, target):
    return (result - target).abs()


LOSS = "+task.losses.more.loss="
OWN = f"{{_target_:{__name__}.own_distance,_partial_:true}}"


@pytest.mark.parametrize(
    ("overrides", "replayed"),
    [
        (["callbacks=[early_stopping,lr_monitor]", f"+task.scores.more={OWN}"], True),
        ([LOSS + "{_target_:torch.nn.functional.l1_loss,_partial_:true}"], True),
        ([LOSS + f"{{_target_:torch.nn.TripletMarginWithDistanceLoss,distance_function:{OWN}}}"], False),
        ([LOSS + "{_target_:ssmlab.metrics.CrossCorrelation}"], False),
        ([f"+callbacks.more._target_={__name__}.Watcher"], False),
        (["+callbacks.more._target_=lightning.pytorch.callbacks.LambdaCallback"], False),
    ],
)
def test_by_default_only_known_code_is_replayed(photos, monkeypatch, overrides, replayed):
    monkeypatch.setattr(stage, "_begin", mock.Mock(side_effect=SystemExit))
    with pytest.raises(SystemExit):
        run(*TINY_RESTORATION, "data=photos", f"data.root={photos}", *overrides)
    callbacks = stage._begin.call_args.args[3].callbacks
    assert any(type(callback) is CudaGraphs for callback in callbacks) == replayed
