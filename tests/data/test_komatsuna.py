import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from ssmlab.data import Komatsuna
from ssmlab.data.division import LISTED_LEAK
from ssmlab.errors import UserError
from ssmlab.metrics.registration import interior, ncc
from ssmlab.ops.warp import warp
from tests import layouts


@pytest.fixture
def root(tmp_path):
    """Four dark green plants on white, seen by two cameras. Each has two leaves for four shots, and then three."""
    for camera, plant, shot in np.ndindex(2, 4, 6):
        labels = np.zeros((32, 32, 3), np.uint8)
        for leaf in range(2 if shot < 4 else 3):
            labels[2 + 10 * leaf : 7 + 10 * leaf, 4 : 12 + 3 * shot, leaf] = 255
        image = np.where(labels.any(2, keepdims=True), (40, 90, 30), 240).astype(np.uint8)
        stem = f"{camera:02}_{plant:02}_000_{shot:02}.png"
        layouts.save(
            tmp_path / "multi_plant" / f"rgb_{stem}", image + layouts.picture((camera, plant, shot), 32, 32) // 32
        )
        layouts.save(tmp_path / "multi_label" / f"label_{stem}", labels)
    return tmp_path


def found(root, **settings):
    data = Komatsuna(root=root, crop_size=32, size=32, **settings)
    data.discover()
    return data


def test_a_plant_lies_in_one_split_with_all_its_cameras(root):
    data = found(root)
    assert [len(pairs) for pairs in data.splits.values()] == [56, 28, 28]  # 4 * 3 + 2 * 1 pairs a camera
    assert sorted(scene for pairs in data.splits.values() for scene in {pair.scene for pair in pairs}) == [
        f"plant {number}" for number in range(4)
    ]
    assert "synthetic" in data.notes[0] and data.model_inputs()["fixed"] == "synthetic_ir" and not data.comparable
    assert set(data.sample(0)) == {"moving", "fixed", "aligned", "mask"}
    assert "fixed_labels" not in data.scored_item("val", 0)
    times = {pair.name.split("_", 4)[4] for pair in found(root, test_hours_apart=12).splits["test"]}
    assert times == {"d0h0_to_d0h12", "d0h12_to_d0h0"}


@pytest.mark.parametrize(("moving", "fixed"), [("rgb", "synthetic_ir"), ("synthetic_ir", "rgb")])
def test_the_infrared_and_the_mask_show_the_plant_at_the_fixed_time(root, moving, fixed):
    data = found(root, moving=moving, fixed=fixed, augment=False)
    pair = data.splits["test"][0]
    item, mask = data.evaluation_item(pair, "test"), data.training_item(pair, np.random.default_rng(0))["mask"]
    assert ncc(item["fixed"], item["aligned"]) < -0.95
    assert mask[item["fixed_labels"] > 0].all() and mask.mean() < 0.5
    infrared = (pair.fixed if moving == "rgb" else pair.moving).image
    assert np.array_equal(infrared.read(), infrared.read())
    assert not torch.equal(item["moving_labels"], item["fixed_labels"])


def test_labels_that_were_saved_with_a_palette_name_the_same_leaves(root):
    def labels():
        data = found(root)
        return torch.stack([data.scored_item("test", i)["fixed_labels"] for i in range(data.count("test"))])

    expected = labels()
    for path in root.glob("multi_label/*"):
        Image.open(path).quantize().save(path)
    assert torch.equal(labels(), expected)


def test_what_is_wrong_is_named(root):
    with pytest.raises(UserError, match="synthetic_ir"):
        found(root, fixed="ir")
    with pytest.raises(UserError, match="test_hours_apart"):
        found(root, test_hours_apart=16)
    layouts.save(root / "multi_label" / "label_01_02_000_03.png", np.zeros((32, 32, 3), np.uint8))
    with pytest.raises(UserError, match=r"label_01_02_000_03\.png labels no leaf"):
        found(root)
    (root / "multi_label" / "label_01_02_000_03.png").unlink()
    with pytest.raises(UserError, match="no labels for rgb_01_02_000_03"):
        found(root)
    Image.new("RGB", (32, 32)).save(root / "multi_label" / "label_01_02_000_03.jpg")
    with pytest.raises(UserError, match="is a JPEG"):
        found(root)


def listing(root, **splits):
    """A split file with one pair of the first camera for each split, given as its plant and its two hours."""
    rows = [f"{split},plant_{plant}_camera_0_d0h{a}_to_d0h{b}" for split, (plant, a, b) in splits.items()]
    (root / "split.csv").write_text("\n".join(["split,name", *rows]))
    return root / "split.csv"


@pytest.mark.parametrize("track", [False, True])
def test_the_frames_that_tracking_passes_count_as_trained_on(root, track):
    data = found(root, track=track, split_file=listing(root, train=(0, 0, 12), val=(1, 0, 4), test=(0, 4, 8)))
    assert (LISTED_LEAK in data.notes) == track
    assert (data.splits["test"][0].moving.image.hash in data.seen()) == track


def test_a_frame_that_only_tracking_reads_is_checked_before_training(root):
    split = listing(root, train=(0, 0, 12), val=(1, 0, 4), test=(2, 0, 4))
    between = root / "multi_plant" / "rgb_00_00_000_01.png"
    Image.open(between).resize((64, 64)).save(between)
    found(root, split_file=split)
    with pytest.raises(UserError, match=r"rgb_00_00_000_01\.png is 64x64"):
        found(root, split_file=split, track=True)


@pytest.mark.parametrize("settings", [{"augment": False}, {"augment": True}, {"crop": 24}], ids=str)
def test_the_tracked_field_warps_the_moving_image_onto_the_aligned_one_in_any_view(tmp_path, settings):
    texture = cv2.GaussianBlur(np.random.default_rng(0).random((3, 80, 80), np.float32).transpose(1, 2, 0), (0, 0), 2)
    texture = cv2.normalize(texture, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    labels = np.pad(np.ones((46, 46), np.uint8), 1)
    for plant, shot in np.ndindex(3, 3):
        view = texture[shot : 48 + shot, 2 * shot : 48 + 2 * shot, plant]
        layouts.save(tmp_path / f"rgb_00_{plant:02}_000_{shot:02}.png", view)
        layouts.save(tmp_path / f"label_00_{plant:02}_000_{shot:02}.png", labels)
    data = found(tmp_path, track=True, **settings)
    for position in range(12):
        item = {key: x[None] for key, x in data.sample(position).items()}
        warped = warp(item["moving"], item["tracked_field"])
        before, after = (interior(x - item["aligned"]).abs().median() for x in (item["moving"], warped))
        assert after < 0.3 * before
