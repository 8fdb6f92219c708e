"""Parts that move on their own: the last step of `multimodal`, its gate, and what its torn field is used for."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from ssmlab import register
from ssmlab.alignment import Alignment, Transform, Verdict, load
from ssmlab.alignment.motion import finish
from ssmlab.alignment.no_data import frame
from ssmlab.alignment.pair import Pair
from ssmlab.alignment.transform import lattice
from ssmlab.inference.registration.motion import WEIGHTS, estimate_motion
from ssmlab.store.model import read_model
from tests.alignment_scenes import other_modality, scene
from tests.commands import ssmlab
from tests.layouts import save

CENTRE, SHIFT = np.array([112, 48]), np.array([-4, 3])  # of a disc in the fixed image, and from there to the moving one
STILL = np.array([[30.0, 120], [120, 140], [30, 30]])


def with_a_disc(centre):
    """The scene with a textured disc in front of it, and the disc's mask."""
    mask = cv2.circle(np.zeros((160, 160), np.uint8), centre.tolist(), 26, 1, -1)
    texture = np.roll(scene("astronaut").T, (centre - 70).tolist(), (1, 0))
    return np.where(mask, texture, scene()), mask


(FIXED, FIXED_DISC), (GREY, MOVING_DISC) = with_a_disc(CENTRE), with_a_disc(CENTRE + SHIFT)
MOVING = other_modality(GREY)
AS_THEY_LIE = Alignment(Transform.same_view(MOVING.shape, FIXED.shape), "rigid", Verdict(True, 0.9, "they agree"))


@pytest.fixture(scope="module")
def result():
    return register(MOVING, FIXED, labels=MOVING_DISC)


def test_the_disc_is_followed_and_the_rest_stays(result):
    assert result.kind == "deformable" and result.verdict.trusted and not result.verdict.regions
    assert (result.labels != FIXED_DISC).sum() < 0.55 * (MOVING_DISC != FIXED_DISC).sum()
    points = CENTRE + np.array([[0, 0], [12, -12], [-15, 5]])
    np.testing.assert_allclose(result.warp_points(points + SHIFT), points, atol=0.7)
    np.testing.assert_allclose(result.warp_points(points, inverse=True), points + SHIFT, atol=0.7)
    np.testing.assert_allclose(result.warp_points(STILL), STILL, atol=0.3)


def test_a_saved_result_carries_labels_both_ways(result):
    result.save("out"), save(Path("moving.png"), MOVING_DISC), save(Path("fixed.png"), FIXED_DISC)
    ssmlab("apply", "out", "--labels", "moving.png", "--like", "fixed.png", "-o", "there")
    ssmlab("apply", "out", "--labels", "fixed.png", "--inverse", "--like", "moving.png", "-o", "back")
    assert np.array_equal(cv2.imread("there/moving.png", -1), result.labels)
    assert (cv2.imread("back/fixed.png", -1) != MOVING_DISC).sum() < 0.55 * (MOVING_DISC != FIXED_DISC).sum()


def test_without_the_network_the_verdict_says_where_the_images_disagree(capsys):
    save(Path("moving.png"), MOVING), save(Path("fixed.png"), FIXED)
    ssmlab("register", "multimodal", "moving.png", "fixed.png", "-o", "out", "--transform", "rigid")
    assert "still apart, most of all at the top right" in capsys.readouterr().err
    for box in load("out").verdict.regions:
        assert np.abs(np.reshape(box, (2, 2)) - CENTRE).max() < 40
    record = json.loads(Path("out/registration.json").read_text())
    assert record.pop("regions") and record["evidence"]["disagreement"] > 0.02
    Path("out/registration.json").write_text(json.dumps(record))  # as 0.2.0 wrote it
    assert load("out").verdict.regions == []


def test_a_part_that_moved_far_is_noticed_too():
    pair = Pair.of(other_modality(with_a_disc(CENTRE + 3 * SHIFT)[0]), FIXED)
    (box,) = finish(pair, AS_THEY_LIE, None, False).verdict.regions
    assert np.abs(np.reshape(box, (2, 2)) - CENTRE).max() < 45


def test_a_pair_that_is_left_far_apart_is_doubted_unless_the_user_chose_a_matrix():
    verdicts = [finish(Pair.of(MOVING, FIXED), AS_THEY_LIE, None, free).verdict for free in (True, False)]
    assert [verdict.trusted for verdict in verdicts] == [False, True]


def test_the_network_is_not_asked_about_a_pair_that_agrees_or_is_unrelated():
    def network(*_):
        pytest.fail("the network was called")

    assert finish(Pair.of(other_modality(FIXED), FIXED), AS_THEY_LIE, network, True).verdict.regions == []
    unrelated = Alignment(AS_THEY_LIE.transform, "rigid", Verdict(False, 0.1, "chance", {"log_odds": 2}))
    assert finish(Pair.of(MOVING, FIXED), unrelated, network, True) is unrelated


@pytest.mark.parametrize(("centres", "radii"), [([(80, 60)], (20, 16)), (lattice(*[np.r_[25:160:36]] * 2), (7, 10))])
def test_things_that_are_only_thicker_in_one_image_are_neither_shrunk_nor_doubted(centres, radii):
    """A lesion that grew, and nuclei in their cells. The second image has a missing border."""
    distance = np.linalg.norm(lattice(*[np.arange(160)] * 2)[:, :, None] - np.reshape(centres, (-1, 2)), axis=-1).min(2)
    images = [np.float32(scene() / scene().max() + 2 * (radius - distance).clip(0, 1)) for radius in radii]
    images[1][:6] = np.nan
    kept = finish(Pair.of(*images), AS_THEY_LIE, estimate_motion, True)
    assert kept.transform is AS_THEY_LIE.transform and kept.verdict.trusted and kept.verdict.regions


@pytest.mark.parametrize(("shift", "error"), [(5, 0.1), (-5, 9.0), (np.nan, np.nan)])
def test_a_field_that_is_wrong_or_unsure_is_dropped(shift, error):
    def network(moving, _):
        return np.full((*moving.shape, 2), shift, np.float32), np.full(moving.shape, error, np.float32)

    kept = finish(Pair.of(MOVING, FIXED), AS_THEY_LIE, network, True)
    assert kept.transform is AS_THEY_LIE.transform and kept.verdict.regions


@pytest.mark.parametrize("seed", range(3))
def test_points_cross_a_torn_field_on_their_own_layer(seed):
    """A square has left its place, and the ground that it hid is read from the nearest that shows."""
    step, grid = np.random.default_rng(seed).integers(6, 15), lattice(np.arange(80), np.arange(80))
    field = np.zeros((80, 80, 2))
    field[20:50, 20:50, 0] = step
    field[20:50, 50 : 50 + step, 0] = np.arange(step, 0, -1)
    torn = Transform(np.eye(3), (80, 80), (80, 80), field)
    shown = np.concatenate([grid[22:48, 22:48].reshape(-1, 2), grid[:, 52 + step :].reshape(-1, 2)]) + 0.3
    np.testing.assert_allclose(torn.to_fixed(torn.to_moving(shown)), shown, atol=0.01)
    hidden = torn.to_fixed(np.array([[22.0, 35], [np.nan, 0]]))
    assert hidden[0] == pytest.approx([19.5, 35], abs=1) and np.isnan(hidden[1, 0])


def test_a_small_subject_on_a_plain_ground_is_no_padding():
    noise = np.random.default_rng(0).uniform(0, 0.4, (128, 128)).astype(np.float32)
    seedling = cv2.fillPoly(np.zeros((128, 128), np.uint8), [np.array([[50, 60], [64, 42], [80, 58], [66, 78]])], 1)
    assert frame(np.where(seedling, noise, 1)) is None
    seedling[112:] = 1  # with a strip of cloth at the edge of its board
    assert frame(np.where(seedling, noise, 1)) is None


def test_the_weights_are_small_and_say_what_they_saw():
    card = read_model(WEIGHTS).card
    assert WEIGHTS.stat().st_size < 3e6 and card.data == "layered_photos" and card.seen and not card.unknown_data
