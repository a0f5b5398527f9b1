from dataclasses import replace
from math import inf

import dotcount
import numpy as np
import pytest
import tifffile
import torch
from dotcount.adscnet import recipe, vary
from dotcount.counter import adscnet_model
from dotcount.counter.counter import Counter
from dotcount.counter.inputs import read_samples
from dotcount.data.metrics import f1, hits, match_boxes, match_points
from dotcount.data.scenes import CROWD, OBJECTS, Scene, draw_scene
from dotcount.learning.holdout import hold_out, thin

NEW = draw_scene(OBJECTS, 100)
LARGE = np.tile(NEW.image, (4, 5, 1))[:701, :903]


@pytest.fixture(scope="module")
def counters(counter, scenes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adscnet_model, "RECIPE", vary(recipe("demo"), steps=40))
        crowd_model = adscnet_model.fit_adscnet(
            [draw_scene(CROWD, seed) for seed in range(3)], 0, torch.device("cpu"), None, inf
        )
    paper = dotcount.fit(
        [s.image for s in scenes[:3]], [s.points for s in scenes[:3]], method="superpixel", device="cpu"
    )
    return {"detector": counter, "adscnet": Counter(crowd_model), "superpixel": paper}


def test_boxes_are_learnt_from_dots_and_the_error_is_reported(counter):
    result = counter.predict(NEW.image)
    assert f1(hits(match_boxes(result.boxes, NEW.boxes, 0.5)), result.count, len(NEW.boxes)) > 85
    assert result.density.sum() == pytest.approx(result.count, rel=1e-4) and len(result.to_dataframe()) == result.count
    assert counter.method == "detector" and counter.report.point_f1 > 85 and "3 held-out image" in repr(counter)


@pytest.mark.parametrize("noise", [0, 4])
def test_empty_background_counts_zero(counter, noise):
    assert counter.predict(np.random.default_rng(0).normal(150, noise, (300, 400)).astype(np.uint8)).count == 0


def test_the_number_type_does_not_matter(counter):
    counts = [counter.predict(image).count for image in (NEW.image, NEW.image.astype(np.uint16) * 16, NEW.image / 255)]
    assert np.ptp(counts) <= 1


@pytest.mark.parametrize("method", ["detector", "adscnet"])
def test_tiles_agree_with_a_whole_pass(counters, method, monkeypatch, tmp_path):
    counter = counters[method]
    whole = counter.predict(LARGE)
    monkeypatch.setattr(counter.model, "tile", 6 * 32)
    tifffile.imwrite(tmp_path / "a.tif", LARGE, tile=(128, 128))
    tiled = counter.predict(tmp_path / "a.tif")
    assert tiled.count == pytest.approx(whole.count, rel=0.003) and np.allclose(tiled.density, whole.density, atol=0.05)
    if method == "detector":  # the points of a smooth density map depend on how it is divided
        assert hits(match_points(tiled.points, whole.points, 1)) >= 0.99 * len(whole.points) > 0


@pytest.mark.parametrize("method", ["detector", "adscnet", "superpixel"])
def test_every_method_saves_loads_and_takes_tiny_images(counters, method, tmp_path, refused):
    counters[method].save(tmp_path / "m.safetensors")
    loaded = dotcount.load(tmp_path / "m.safetensors", "cpu")
    assert np.array_equal(loaded.predict(NEW.image).rows(), counters[method].predict(NEW.image).rows(), equal_nan=True)
    assert loaded.fingerprint() == counters[method].fingerprint()
    assert loaded.predict(NEW.image[:16, :17]).overlay().size == (17, 16)
    with refused("too small"):
        loaded.predict(NEW.image[:15])


@pytest.mark.parametrize("method", ["detector", "adscnet"])
def test_regions_add_up_to_the_whole(counters, method):
    counter, mask = counters[method], np.tile(np.arange(192) >= 96, (192, 1))
    left, right = counter.predict(NEW.image, [(0, -1), (96, -1), (96, 193), (0, 193)]), counter.predict(NEW.image, mask)
    assert left.count + right.count == pytest.approx(counter.predict(NEW.image).count, rel=1e-4)
    assert left.points[:, 0].max() <= 96 <= right.points[:, 0].min()  # a polygon holds its edge


def test_a_name_stays_text_in_html(counter):
    assert "<script>" not in replace(counter.predict(NEW.image), name="<script>")._repr_html_()


def test_a_labelled_region_hides_the_rest_from_training():
    (sample,) = read_samples(NEW.image, NEW.points, None, None, [(20, 20), (180, 20), (20, 180)])
    assert 0 < len(sample.points) < len(NEW.points) and (sample.points.sum(1) <= 160).all()
    assert np.ptp(sample.dots_only().image[100:, 100:], axis=(0, 1)).max() == 0


def test_one_image_is_split_without_losing_a_dot():
    sample = draw_scene(Scene(objects=(40, 40)), 0)
    (training,), (held,), _ = hold_out([sample])
    assert len(training.points) + len(held.points) == 40 and 4 <= len(held.points) <= 10
    assert training.size.prod() + held.size.prod() == sample.size.prod()


def test_thinning_keeps_to_its_budget(scenes):
    tiles = thin(scenes, 50_000, 10**6, 64, 0)
    assert 40_000 < sum(tile.size.prod() for tile in tiles) <= 50_000 and len(tiles[0].points)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([], {}, "not one dot"),
        ([[5, 900]], {}, "fall outside"),
        ([[1, 2, 3]], {}, r"not \[K,2\]"),
        ([[5, 5]], {"method": "magic"}, "auto, detector"),
        ([[5, 5]], {"minutes": 0}, "above 0"),
        ([[5, 5]], {"object_size": float("nan")}, "object size"),
        ([[5, 5]], {"region": np.ones((9, 9))}, "9 x 9"),
    ],
)
def test_bad_arguments_are_refused(refused, points, options, message):
    with refused(message):
        dotcount.fit(NEW.image, points, **options)
