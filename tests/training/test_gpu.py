"""``make test-gpu``: CUDA graphs under a plain Trainer."""

import copy
import os

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from ssmlab.tasks import Restoration
from ssmlab.training import CudaGraphs

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


class Network(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Conv2d(8, 3, 1))
        self.unused, self.change = nn.Parameter(torch.ones(1)), change

    def forward(self, x):
        return self.change(self.layers(x))


def trained(network, sides, *callbacks, **settings):
    torch.manual_seed(1 + int(os.environ.get("LOCAL_RANK", 0)))
    batches = [dict(zip(("degraded", "clean"), torch.rand(2, 2, 3, side, side))) for side in sides]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        max_epochs=1, callbacks=list(callbacks), **{"accelerator": "cuda", "devices": 1} | quiet | settings
    )
    task = Restoration(copy.deepcopy(network), optimizer=torch.optim.SGD, lr=0.01, schedule=None)
    trainer.fit(task, torch.utils.data.DataLoader(batches, batch_size=None))
    return task.network.state_dict()


@pytest.mark.parametrize(
    ("change", "replays"),
    [
        (lambda x: x, 6),
        (lambda x: nn.functional.dropout(x, 0.5), 6),
        (lambda x: x / float(x.detach().abs().max()), 0),
        (lambda x: x * torch.rand(()).item(), 0),
    ],
    ids=["plain", "random on the GPU", "waits for the GPU", "random on the CPU"],
)
def test_the_weights_are_those_of_a_training_with_no_graph(change, replays):
    torch.manual_seed(0)
    network, sides, graphs = Network(change), [8] * 5 + [12] * 5, CudaGraphs()
    torch.testing.assert_close(trained(network, sides, graphs), trained(network, sides))
    assert graphs.replays == replays


def compare_on_rank(rank, ranks, backend, port):
    os.environ.update(LOCAL_RANK=str(rank), MASTER_PORT=str(port))
    torch.manual_seed(0)
    network, graphs, results = Network(lambda x: x), CudaGraphs(), []
    for callbacks in ([graphs], []):
        devices = [torch.device("cuda", 0)] * ranks
        strategy = DDPStrategy(parallel_devices=devices, process_group_backend=backend, find_unused_parameters=True)
        settings = {"strategy": strategy, "devices": "auto", "use_distributed_sampler": False}
        results.append(trained(network, [8, 12] * 6, *callbacks, accumulate_grad_batches=2, **settings))
    torch.testing.assert_close(*results)
    assert graphs.replays == 8
    assert torch.distributed.get_world_size() == ranks


@pytest.mark.parametrize(("ranks", "backend"), [(1, "nccl"), (2, "gloo")])  # NCCL needs a card for each rank
def test_ranks_exchange_the_replayed_gradients(ranks, backend):
    torch.multiprocessing.spawn(compare_on_rank, (ranks, backend, LightningEnvironment().main_port), ranks)
