"""The synthetic scenes, the loss and the experiment behind the network of `multimodal`."""

import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_cdt
from torch.utils.data import default_collate

from ssmlab.data.registration.layered import LayeredPhotos, render
from ssmlab.models import MotionNet
from ssmlab.ops.warp import warp
from ssmlab.tasks.layered_motion import distance_from_own_layer
from tests.commands import metrics, run


@pytest.fixture(scope="module")
def batch(photos):
    data = LayeredPhotos(root=photos, crop=64)
    data.setup("fit")
    return default_collate([data.sample(position) for position in range(12)])


def test_the_true_field_brings_the_layers_and_their_textures_together(batch):
    plain = {"faults": torch.tensor([0, 0, 0, 0, 0, 1, 0.7, 0, 0, 0]).expand(12, 2, -1)}
    plain |= {key: batch[key][:, [0, 0]] for key in ("mixes", "tones")}
    plain["surfaces"] = torch.cat([batch["surfaces"][..., :6], batch["surfaces"][:, [0, 0], :, 6:]], -1)
    pair = render(batch | plain)
    hidden = warp(pair.moving_layers + 1, pair.field, "nearest", "zeros") != pair.fixed_layers + 1
    clear = torch.max_pool2d(hidden.float(), 7, 1, 3) == 0

    def likeness(field):
        slopes = (torch.where(clear, x, torch.nan).diff().nan_to_num() for x in (warp(pair.moving, field), pair.fixed))
        return torch.cosine_similarity(*(x.flatten(1) for x in slopes)).median()

    assert hidden.float().mean() < 0.3
    assert likeness(pair.field) > max(0.8, likeness(pair.field + 0.4), likeness(pair.field - 0.4))


def test_a_scene_does_not_depend_on_its_batch(batch):
    for whole, alone in zip(render(batch), render({key: x[5:6] for key, x in batch.items()})):
        assert (whole[5:6] - alone).abs().float().nanmean() < 1e-3


def test_the_distance_from_a_layer_is_scipys(batch):
    pair = render(batch)
    pair = pair._replace(moving=pair.moving.nan_to_num(), fixed=pair.fixed.nan_to_num(), field=0 * pair.field)
    found = distance_from_own_layer(pair, pair.field[:, None])[:, 0].numpy()
    assert found.max() > 3
    for distances, moving, fixed in zip(found, pair.moving_layers[:, 0].numpy(), pair.fixed_layers[:, 0].numpy()):
        for layer in np.unique(fixed):
            expected = distance_transform_cdt(moving != layer, "taxicab").clip(0)
            np.testing.assert_allclose(distances[fixed == layer], expected[fixed == layer], atol=0.02)


def test_the_network_takes_missing_and_flat_images():
    moving = torch.stack([torch.full((1, 20, 27), torch.nan), torch.ones(1, 20, 27)])
    motion = MotionNet((8, 8, 8)).estimate(moving, torch.rand(2, 1, 20, 27))
    assert motion.field.shape == (2, 2, 20, 27) and motion.field.isfinite().all() and (motion.error > 0).all()


def test_the_experiment_runs(photos):
    tiny = "model.widths=[8,8,8]", "data.crop=32", "data.batch_size=2", "data.scenes_each=1", "trainer.max_steps=2"
    run("experiment=built_in_multimodal", f"data.root={photos}", *tiny, "trainer.precision=32-true", "run_dir=run")
    assert 0 < metrics("run")["val/epe"] < 2 * metrics("run")["val/input_epe"]
