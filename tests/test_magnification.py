from dataclasses import replace

import dotcount
import numpy as np
import pytest
import torch
from dotcount.cli import app
from dotcount.counter.fitting import fit_samples
from dotcount.counter.stages import Recipes
from dotcount.data.metrics import hits, match_points
from dotcount.data.scenes import OBJECTS, draw_scene
from dotcount.detector.recipe import DetectorRecipe
from dotcount.learning import magnification
from dotcount.learning.magnification import resized
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

SCENE = draw_scene(replace(OBJECTS, side=320, objects=(80, 80)), 100)


@pytest.fixture(scope="module")
def trained_longer(scenes):
    """The shared model's few steps do not teach it objects that have lost half their pixels each way."""
    recipe = DetectorRecipe().lasting(400)
    return fit_samples(
        scenes, method="auto", object_size=None, seed=0, device=torch.device("cpu"), recipes=Recipes(recipe)
    )


@pytest.mark.parametrize("zoom", [0.5, 0.7, 1.5, 2])
def test_the_magnification_is_found(trained_longer, zoom):
    plain, result = trained_longer.predict(SCENE.image), trained_longer.predict(SCENE.zoomed(zoom).image)
    assert result.count == pytest.approx(plain.count, rel=0.05)
    assert result.magnification == pytest.approx(zoom, rel=0.15) and "magnified" in result.note
    assert hits(match_points(result.points / zoom, plain.points, 3)) > 0.9 * plain.count
    assert result.density.shape[0] * result.cell == pytest.approx(320 * zoom, abs=result.cell)


def test_images_at_the_trained_size_are_counted_once_as_they_are(counter, monkeypatch):
    monkeypatch.setattr(magnification, "resized", None)
    for seed in range(100, 110):
        result = counter.predict(draw_scene(OBJECTS, seed).image)
        assert result.magnification == 1 and not result.note


def test_a_large_image_is_searched_on_a_part(counter, monkeypatch):
    monkeypatch.setattr(magnification, "PROBE_PX", 400)
    assert counter.predict(SCENE.zoomed(2).image).count == pytest.approx(counter.predict(SCENE.image).count, rel=0.05)


def test_a_region_is_in_the_pixels_of_the_magnified_image(counter):
    image = SCENE.zoomed(2).image
    left = counter.predict(image, [(0, -1), (320, -1), (320, 641), (0, 641)])
    assert left.count == (counter.predict(image).points[:, 0] < 320).sum()


def test_a_given_object_size_overrides_the_search(counter, refused):
    size, image = counter.report.object_size, SCENE.zoomed(3).image
    assert counter.predict(image, object_size=size).magnification == 1
    result = counter.predict(image, object_size=3 * size)
    assert result.magnification == pytest.approx(3)
    assert result.count == pytest.approx(counter.predict(SCENE.image).count, rel=0.05)
    for wrong in (0, float("nan"), 1e6):
        with refused("object size must be"):
            counter.predict(image, object_size=wrong)


def test_a_results_folder_records_the_magnification(model_file, write, tmp_path):
    images = write("images/a.png", SCENE.zoomed(2).image).parent
    counter = dotcount.load(model_file)
    assert "magnified" in counter.predict_folder(images, tmp_path / "out").to_dataframe()["note"][0]
    arguments = ["predict", str(model_file), str(images), "-o", str(tmp_path / "out"), "--object-size", "30"]
    assert "another object size" in str(CliRunner().invoke(app, arguments).exception)


@given(st.floats(0.3, 3), st.integers(0, 40), st.integers(0, 40), st.sampled_from([np.uint8, np.float32]))
def test_a_window_of_a_resized_image_is_a_part_of_the_whole(zoom, x, y, number_type):
    image = resized(SCENE.image[:150, :161].astype(number_type), zoom)
    window = np.s_[y : y + 30, x : x + 500]
    assert np.allclose(image[window], image[:, :][window], atol=3)


@pytest.mark.parametrize("zoom", [0.625, 0.75, 1.25, 3])
def test_a_resized_copy_of_the_training_field_gets_its_exact_magnification(trained_longer, zoom):
    scene = draw_scene(replace(OBJECTS, objects=(45, 45)), 101)
    result = trained_longer.predict(scene.zoomed(zoom).image)
    assert result.magnification == zoom
    assert result.count == pytest.approx(trained_longer.predict(scene.image).count, rel=0.05)


@pytest.mark.parametrize("side", [96, 128, 320, 384, 640])
def test_another_field_of_the_same_proportions_is_not_taken_for_a_resized_one(trained_longer, side):
    objects = round(30 * (side / OBJECTS.side) ** 2)
    for seed in range(3):
        scene = draw_scene(replace(OBJECTS, side=side, objects=(objects, objects)), seed)
        assert trained_longer.predict(scene.image).magnification == 1


@pytest.mark.parametrize("zoom", [0.5, 0.7, 1.5])
def test_an_oblong_copy_gets_its_magnification_and_a_crop_of_its_proportions_keeps_its_count(trained_longer, zoom):
    oblong = dotcount.Counter(trained_longer.model, replace(trained_longer.report, image_sides=[150, 200]))
    assert oblong.predict(SCENE.cut(0, 0, 200, 150).zoomed(zoom).image).magnification == zoom
    crop = SCENE.cut(0, 0, round(200 * zoom), round(150 * zoom)).image
    as_it_is = oblong.predict(crop, object_size=oblong.report.object_size)
    assert oblong.predict(crop).count == pytest.approx(as_it_is.count, rel=0.03)
