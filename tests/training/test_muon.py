import copy

import pytest
import torch

from ssmlab.models import CUMamba
from ssmlab.tasks.optimisation import parameter_groups
from ssmlab.training.muon import Muon, orthogonalise
from tests.scans import assert_near, threads


def trained(optimizer_of, shapes, steps=4, **settings):
    """The change in each weight under seeded gradients."""
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for shape in shapes]
    before = [weight.detach().clone() for weight in weights]
    optimizer = optimizer_of(weights, lr=0.05, weight_decay=0.1, **settings)
    for _ in range(steps):
        for weight in weights:
            weight.grad = torch.randn(weight.shape)
        optimizer.step()
    return [weight.detach() - start for weight, start in zip(weights, before)]


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (3, 12, 20)])
def test_orthogonalising_keeps_the_singular_vectors_at_any_scale(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    for scale in (1e-9, 1, 1e6):
        core = left.mT @ orthogonalise(scale * matrices) @ right.mT
        values = core.diagonal(dim1=-2, dim2=-1)
        assert torch.allclose(core, values.diag_embed(), atol=1e-4) and 0.65 < values.min() <= values.max() < 1.25
    assert not orthogonalise(torch.zeros(shape)).any()


@pytest.mark.parametrize("shape", [(1, 8, 8), (7, 10, 150), (4, 70, 33)])
def test_the_fused_iteration_matches_float64_with_the_same_bits_on_any_number_of_threads(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape)
    got = orthogonalise(matrices)
    assert_near(got, orthogonalise(matrices.double()))
    with threads(3):
        assert torch.equal(orthogonalise(matrices), got)


def test_matrices_move_as_under_torchs_muon():
    shapes = [(16, 32), (40, 8), (16, 32)]
    for got, want in zip(trained(Muon, shapes), trained(torch.optim.Muon, shapes, adjust_lr_fn="match_rms_adamw")):
        assert (got - want).norm() < 0.03 * want.norm()  # torch's iterates in bfloat16


def test_a_convolution_moves_as_its_flat_matrix():
    assert torch.allclose(trained(Muon, [(8, 8, 3, 3)])[0].flatten(1), trained(Muon, [(8, 72)])[0], atol=1e-6)


@pytest.mark.parametrize("fused", [False, True])
def test_the_rest_moves_as_under_adamw(fused):
    shapes = [(16,), (16, 1, 3, 3), (16, 3, 3, 3), (3, 16, 3, 3), (32, 2)]
    for got, want in zip(trained(Muon, shapes, fused=fused), trained(torch.optim.AdamW, shapes, betas=(0.9, 0.99))):
        assert torch.allclose(got, want, atol=1e-6)


def test_a_task_keeps_the_decay_rates_elementwise_and_resumes_to_the_same_bits():
    def step(network, optimizer):
        optimizer.zero_grad()
        network(image).square().mean().backward()
        optimizer.step()

    torch.manual_seed(0)
    network, image = CUMamba(width=8, depths=(1, 1), state_size=8), torch.rand(1, 3, 8, 8)
    optimizer = Muon(parameter_groups(network))
    for _ in range(2):
        step(network, optimizer)
    mamba = network.bottleneck[0].mamba
    assert "exp_avg_sq" in optimizer.state[mamba.A_log] and set(optimizer.state[mamba.in_proj.weight]) == {"momentum"}

    twin = copy.deepcopy(network)
    resumed = Muon(parameter_groups(twin))
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(network, optimizer)
    step(twin, resumed)
    assert all(torch.equal(a, b) for a, b in zip(network.parameters(), twin.parameters()))
