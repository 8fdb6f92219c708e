import re

import pytest
import torch

from ssmlab.errors import UserError
from ssmlab.layers.sparse_coding import MLCSCBlock, SoftThreshold
from ssmlab.models import AGNet, MambaReg, MambaRegPlus
from tests.scans import assert_near

SMALL = {"code_channels": 4, "blocks": 2, "state_size": 2}


def every_part(kind):
    plus = {"extractors": True, "head_mamba": "bi"} if kind is MambaRegPlus else {}
    return {"mdfe_mamba": "bi", "mife_mamba": "uni"} | plus


def test_soft_threshold():
    values = torch.tensor([-0.5, -0.005, 0.0, 0.01, 0.3]).view(1, 1, 1, 5)
    assert SoftThreshold(1)(values).flatten().tolist() == pytest.approx([-0.49, 0, 0, 0, 0.29])


def test_a_block_without_mamba_is_one_ista_step():
    block, (code, projection) = MLCSCBlock(1, 3, "none", 2), torch.randn(2, 1, 3, 5, 5)
    step = (
        code
        - torch.conv2d(torch.conv2d(code, block.decode.weight, padding=1), block.encode.weight, padding=1)
        + projection
    )
    assert_near(block(code, projection), torch.nn.functional.softshrink(step, 0.01))


def test_the_parts_add_up_to_the_images():
    x, y = torch.rand(2, 1, 1, 9, 7)
    *_, parts = AGNet(**SMALL)(x, y)
    assert_near(parts.md_x + parts.mi_x, x)
    assert_near(parts.md_y + parts.mi_y, y)


@pytest.mark.parametrize("kind", [MambaReg, MambaRegPlus])
@pytest.mark.parametrize("size", [(1, 1), (17, 40)])
def test_starts_at_the_identity_at_any_size(kind, size):
    field = kind(**SMALL, **({"smoothing": 0} if kind is MambaRegPlus else {}))(*torch.rand(2, 2, 1, *size))
    assert field.shape == (2, 2, *size) and field.abs().max() < 1e-3


@pytest.mark.parametrize("kind", [MambaReg, MambaRegPlus])
def test_every_parameter_learns_and_checkpointing_changes_nothing(kind):
    gradients = []
    for recompute in (False, True):
        torch.manual_seed(0)
        network = kind(**SMALL, **every_part(kind))
        network.set_activation_checkpointing(recompute)
        for parameter in network.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        analysis = network.analyse(*torch.rand(2, 1, 1, 32, 48))
        sum(x.square().sum() for x in (analysis.field, *analysis.rebuilt)).backward()
        gradients.append({name: parameter.grad for name, parameter in network.named_parameters()})
    for name, gradient in gradients[0].items():
        assert gradient.any(), name
        assert_near(gradients[1][name], gradient, name=name)


@pytest.mark.parametrize("kind", [AGNet, MambaReg, MambaRegPlus])
def test_the_control_is_the_same_network_without_any_state(kind):
    weights = []
    for recurrence in (True, False):
        torch.manual_seed(0)
        weights.append(kind(**SMALL, **every_part(kind), recurrence=recurrence).state_dict())
    whole, control = weights
    assert set(control) == {name for name in whole if not re.search(r"x_proj|dt_proj|A(_b)?_log", name)} != set(whole)
    assert all(torch.equal(weight, whole[name]) for name, weight in control.items())


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_mi_holds_its_share_and_a_blank_image_stays_finite(share):
    x, blank = torch.rand(2, 1, 9, 7), torch.zeros(2, 1, 9, 7)
    *rebuilt, parts = AGNet(**SMALL, codes="edges", mi_share=share)(x, blank)
    assert_near(parts.md_x + parts.mi_x, x)
    assert_near(parts.mi_x.var((2, 3)), share * x.var((2, 3)), 1e-3)
    assert all(image.isfinite().all() for image in rebuilt)


def test_the_u_net_alone_has_voxelmorphs_parameters():
    assert sum(p.numel() for p in MambaReg(extractors=False, head_mamba="none").parameters()) == 118386


class Difference(torch.nn.Module):
    def __init__(self, channels=2):
        super().__init__()
        self.channels = channels

    def forward(self, moving, fixed):
        return (moving - fixed).expand(-1, self.channels, -1, -1)


def test_a_head_sees_the_mi_images_and_must_return_a_field():
    pair = torch.rand(2, 1, 1, 9, 7)
    network = MambaReg(**SMALL, head=Difference)
    field, _, _, parts, _ = network.analyse(*pair)
    assert torch.equal(field[:, :1], parts.mi_x - parts.mi_y)
    assert all(name.startswith("extractors.") for name in network.state_dict())
    assert len(MambaReg(**SMALL, head=MambaRegPlus).analyse(*pair).matches) == 3
    with pytest.raises(UserError, match=r"Difference returned the shape \(1, 1, 9, 7\)"):
        MambaReg(**SMALL, head=Difference(1))(*pair)
