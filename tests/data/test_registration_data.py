import numpy as np
import pytest
import torch
from PIL import Image

from ssmlab.data.registration.deform import random_field, random_views
from ssmlab.data.registration.image_pairs import AlignedPairs, RoadScene
from ssmlab.data.registration.msu_pid import MSUPID
from ssmlab.data.registration.roi import roi_mask
from ssmlab.data.registration.synthetic_plants import SyntheticPlants
from ssmlab.errors import UserError
from ssmlab.io.images import to_tensor
from ssmlab.metrics.registration import folded_share, ncc, weighted_dice
from ssmlab.ops.warp import warp
from tests import layouts


def write_release(root, plants=(1, 2, 3, 7), stem="plant_{:02}_day_1_hour_{:02}"):
    """Labels at hours 9, 12, 16 and 20 show 2, 2, 3 and 3 leaves. The two cameras differ in scale and place."""
    for plant in plants:
        for hour in range(9, 22):
            labels = np.ones((30, 40), np.uint8)  # the background is the lowest value, not 0
            for leaf in range(2 if hour < 14 else 3):
                labels[5 + 6 * leaf : 10 + 6 * leaf, 10:30] = 2 + leaf
            for modality, label_name, view in (
                ("rgb", "rgb", labels),
                ("ir", "fmp", np.roll(labels, 5, 1).repeat(2, 0).repeat(2, 1)),
            ):
                name = stem.format(plant, hour)
                noise = layouts.picture((plant, hour), *view.shape)[..., 0] // 16
                layouts.save(root / "Images" / "Arabidopsis" / f"{name}_{modality}.png", view * 50 + noise)
                if hour in (9, 12, 16, 20):
                    image = Image.fromarray(view)
                    image.putpalette([255, 0, 0] * 5)  # only the indices tell the leaves apart
                    (root / "Labels" / "Arabidopsis").mkdir(parents=True, exist_ok=True)
                    image.save(root / "Labels" / "Arabidopsis" / f"{name}_label_{label_name}.png")
    return str(root)


def test_the_reconstruction_of_msu_pid(tmp_path):
    data = MSUPID(root=write_release(tmp_path), crop_size=32, size=32)
    data.discover()
    # Each plant: hours 10 and 11 make 2 unlabelled pairs, hours 17 to 19 make 6; 13 to 15 and 21 are in doubt.
    assert "pools of 32 unlabelled and 16 labelled pairs" in data.notes[0]
    assert [len(data.splits[split]) for split in ("train", "val", "test")] == [16, 8, 4]
    assert {pair.scene for pair in data.splits["test"]} == {"plant 7"}
    assert not {pair.scene for pair in data.splits["train"]} & {pair.scene for pair in data.splits["val"]}
    assert set(data.sample(0)) == {"moving", "fixed", "aligned", "mask"}
    assert set(data.evaluation_item(data.splits["val"][0], "val")) == {"moving", "fixed", "aligned"}
    item = data.evaluation_item(data.splits["test"][-1], "test")
    assert item["fixed_labels"].unique().tolist() == [0, 2, 3, 4]
    assert weighted_dice(item["moving_labels"], item["fixed_labels"]) > 0.9  # each modality was cut by its own box


def test_tracking_passes_over_the_labelled_frames_that_the_papers_split_tests_on(tmp_path):
    data = SyntheticPlants(root=tmp_path, plants=3, days=1, paper_split=True, train_pairs=30, track=True)
    data.discover()
    tracked = {frame.image.path for pair in data.splits["train"] for frame in pair.course}
    assert max(len(pair.course) for pair in data.splits["train"]) == 4  # hours 10, 11, 14 and 18, but not 12 or 16
    assert not tracked & {source.path for pair in data.splits["test"] for source in pair.sources}


def test_the_papers_split_and_another_name_pattern(tmp_path):
    root, pattern = write_release(tmp_path, stem="p{}-1-{}"), r"p(?P<plant>\d+)-(?P<day>\d+)-(?P<hour>\d+)"
    with pytest.raises(UserError, match="name_pattern"):
        MSUPID(root=root).discover()
    data = MSUPID(root=root, name_pattern=pattern, paper_split=True, train_pairs=20, test_pairs=15)
    data.discover()
    assert [len(data.splits[split]) for split in ("train", "val", "test")] == [20, 12, 15]


def test_a_frame_with_no_partner_is_named(tmp_path):
    write_release(tmp_path)
    next(tmp_path.rglob("plant_02_day_1_hour_11_ir.png")).unlink()
    with pytest.raises(UserError, match="plant_02_day_1_hour_11_rgb"):
        MSUPID(root=str(tmp_path)).discover()


def test_roi_mask_grows_the_object_and_drops_specks():
    image = torch.full((1, 120, 160), 0.1)
    image[:, 40:80, 50:100], image[:, 5, 5] = 0.8, 0.9
    want = torch.zeros_like(image)
    want[:, 36:84, 46:104] = 1
    assert torch.equal(roi_mask(image), want)
    assert not roi_mask(torch.full((1, 20, 20), 0.5)).any()


@pytest.mark.parametrize("seed", range(8))
def test_random_views_are_related_by_their_field(seed):
    image = to_tensor(layouts.picture(0, 30, 40)[..., :1].repeat(6, 0).repeat(6, 1))[None]
    views = {key: x[None] for key, x in random_views(image, image, (48, 64), 6, np.random.default_rng(seed)).items()}
    inner = (..., slice(12, -12), slice(12, -12))
    assert ncc(warp(views["moving"], views["field"])[inner], views["aligned"][inner]) > 0.97
    assert ncc(views["fixed"][inner], views["aligned"][inner]) > 0.97
    assert folded_share(random_field((48, 64), 50, np.random.default_rng(seed))) == 0


def test_test_fields_are_fixed_and_true(tmp_path):
    items = []
    for seed in (0, 1):
        data = AlignedPairs(root=str(layouts.two_modalities(tmp_path / "pairs")), seed=seed)
        data.discover()
        items.append({key: x[None] for key, x in data.evaluation_item(data.splits["test"][0], "test").items()})
    assert torch.equal(items[0]["field"], items[1]["field"])
    moving, aligned, field, inner = (
        items[0]["moving"],
        items[0]["aligned"],
        items[0]["field"],
        (..., slice(6, -6), slice(6, -6)),
    )
    assert ncc(moving, aligned) < 0.9 and ncc(warp(moving, field)[inner], aligned[inner]) > 0.98


def test_neighbouring_road_frames_are_one_scene():
    names = ["FLIR_06992", "FLIR_06993", "FLIR_07005", "FLIR_07100", "FLIR_video_07101"]
    assert RoadScene().scenes(names) == [names[0]] * 3 + names[3:]
