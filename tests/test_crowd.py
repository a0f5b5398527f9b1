from dataclasses import replace

import dotcount
import numpy as np
import pytest
import torch
from dotcount.counter.budget import Budget
from dotcount.counter.fitting import fit_further
from dotcount.counter.stages import Recipes
from dotcount.crowd.model import CrowdRecipe
from dotcount.data.metrics import count_error, f1, hits, match_points
from dotcount.data.sample import Sample
from dotcount.data.scenes import CROWD, draw_scene
from dotcount.learning.density import density_target
from dotcount.learning.density_points import points_of_density
from hypothesis import given
from hypothesis import strategies as st

UNSEEN = [draw_scene(CROWD, seed) for seed in range(50, 54)]


def test_unseen_crowds_are_counted_and_located(crowd_counter):
    results, true = [crowd_counter.predict(scene.image) for scene in UNSEEN], [len(scene.points) for scene in UNSEEN]
    assert count_error([result.count for result in results], true) < 15
    assert [len(result.points) for result in results] == pytest.approx([result.count for result in results], abs=0.51)
    matched = sum(hits(match_points(result.points, scene.points, 8)) for result, scene in zip(results, UNSEEN))
    assert f1(matched, sum(len(result.points) for result in results), sum(true)) > 75


def test_it_is_saved_whole_and_takes_tiny_images(crowd_counter, tmp_path):
    crowd_counter.save(tmp_path / "crowd.safetensors")
    loaded, image = dotcount.load(tmp_path / "crowd.safetensors", "cpu"), UNSEEN[0].image
    assert loaded.method == "crowd" and loaded.fingerprint() == crowd_counter.fingerprint()
    assert np.array_equal(loaded.predict(image).density, crowd_counter.predict(image).density)
    assert loaded.predict(image[:16, :17]).overlay().size == (17, 16)


@pytest.mark.parametrize("noise", [0, 4])
def test_empty_background_counts_zero(crowd_counter, noise):
    background = np.median(UNSEEN[0].image, axis=(0, 1)) + np.random.default_rng(0).normal(0, noise, (300, 400, 1))
    assert crowd_counter.predict(background.astype(np.uint8)).count < 0.5


def test_tiles_count_about_as_a_whole_pass(crowd_counter, monkeypatch):
    image = np.tile(UNSEEN[1].image, (2, 4, 1))
    whole = crowd_counter.predict(image)
    monkeypatch.setattr(crowd_counter.model, "tile", 48 * crowd_counter.model.token_px)
    tiled = crowd_counter.predict(image)
    assert tiled.count == pytest.approx(whole.count, rel=0.03) and tiled.density.shape == whole.density.shape


def test_it_is_fitted_further(crowd_counter):
    recipes, before = Recipes(crowd=CrowdRecipe().lasting(100)), crowd_counter.fingerprint()
    further = fit_further(crowd_counter, [], UNSEEN[:2], seed=0, device=torch.device("cpu"), recipes=recipes)
    assert further.fingerprint() != before == crowd_counter.fingerprint()
    assert further.predict(UNSEEN[0].image).count == pytest.approx(len(UNSEEN[0].points), rel=0.15)


def test_tokens_follow_the_spacing_of_the_dots():
    def grid(step):
        return replace(UNSEEN[0], points=np.mgrid[:10, :10].reshape(2, -1).T * float(step))

    assert [CrowdRecipe().token_px([grid(step)]) for step in (2, 20, 500)] == [8, 17, 64]


def test_a_huge_training_image_is_cut_and_loses_no_dot():
    points = np.random.default_rng(0).uniform(0, (6000, 4000), (5000, 2))
    huge = Sample("", np.broadcast_to(np.uint8(9), (4000, 6000, 3)), points)
    pieces = Budget(None, 0).for_training([huge], "crowd", 20)
    assert max(piece.size.max() for piece in pieces) <= 3072 and sum(len(piece.points) for piece in pieces) == 5000


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(1, 30), st.floats(0, 3))
def test_a_density_map_gives_as_many_points_as_it_counts(seed, height, width, level):
    density = level * np.random.default_rng(seed).random((height, width)) ** 4
    points, masses = points_of_density(density)
    assert len(points) == len(masses) == round(density.sum())
    assert ((points > 0) & (points < (width, height))).all()


def test_separate_bumps_give_back_their_dots():
    dots = np.mgrid[:6, :5].reshape(2, -1).T * 7 + np.random.default_rng(0).uniform(3, 6, (30, 2))
    points, masses = points_of_density(density_target([dots], (40, 48))[0, 0].numpy())
    assert hits(match_points(points, dots, 0.3)) == 30 and masses == pytest.approx(1, abs=0.1)
