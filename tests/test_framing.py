"""The same objects give the same count, however the image is framed or stored."""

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
from dotcount.data.scenes import CROWD, OBJECTS, Scene, draw_scene
from dotcount.formats.levels import Levels
from dotcount.formats.margins import without_margins
from dotcount.formats.pixels import missing
from dotcount.learning.appearance import Appearance
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

SCENE = draw_scene(replace(OBJECTS, side=256, objects=(70, 70)), 100)
STAINED = Scene(contrast=90, grey=True, clutter=0)


def padded(image, value, left=0, top=0, right=0, bottom=0):
    return np.pad(image, ((top, bottom), (left, right), (0, 0)), constant_values=value)


def in_12_bits(image):
    return image.astype(np.uint16) * 16


def with_lone_pixels(image, value):
    image = image.copy()
    image[::120, ::100] = value
    return image


def on_noisy_paper(image):
    paper = np.random.default_rng(0).normal(245, 2, (len(image), 300, 1)).astype(np.uint8)
    return np.hstack([paper.repeat(3, 2), image])


def stained(seed):
    sample = draw_scene(STAINED, seed)
    return replace(sample, image=np.clip(sample.image.astype(int) - 70, 0, 255).astype(np.uint8))


FRAMINGS = {
    "no data": lambda image: padded(image.astype(np.float32), -9999, right=5),
    "saturated margin": lambda image: padded(in_12_bits(image), 65535, top=5),
    "NaN and an offset": lambda image: padded(image + np.float32(1000), np.nan, left=27),
    "white margin": lambda image: padded(image, 255, left=301, bottom=99),
    "black frame on white": lambda image: padded(padded(image, 0, 7, 7, 7, 7), 255, right=200),
    "transparent margin": lambda image: padded(np.dstack([image, np.full_like(image[..., 0], 255)]), 0, left=400),
    "noisy margin": on_noisy_paper,
    "blank slide": lambda image: padded(in_12_bits(image), 2400, 1500, 700, 900, 2100),
    "hot pixels": lambda image: with_lone_pixels(in_12_bits(image), 65535),
    "dead pixels": lambda image: with_lone_pixels(image / 255, np.nan),
    "fourth band": lambda image: np.dstack([image, image[::-1, :, 0]]),
    "16 bits": lambda image: image.astype(np.uint16) * 257,
}


@pytest.fixture(scope="module")
def counters(counter, crowd_counter, scenes):
    appearance, crowds = Appearance.learn([draw_scene(CROWD, seed) for seed in range(3)], CROWD.size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adscnet_model, "RECIPE", vary(recipe("demo"), steps=40))
        torch.manual_seed(0)
        density = adscnet_model.fit_adscnet(crowds, 0, torch.device("cpu"), None, inf)
    density.appearance = appearance
    paper = dotcount.fit([s.image for s in scenes[:3]], [s.points for s in scenes[:3]], method="superpixel")
    return {"detector": counter, "crowd": crowd_counter, "adscnet": Counter(density), "superpixel": paper}


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("method", ["detector", "crowd", "adscnet", "superpixel"])
def test_framing_and_storage_do_not_change_the_count(counters, method, framing):
    plain = counters[method].predict(SCENE.image).count
    assert plain > 20
    assert counters[method].predict(FRAMINGS[framing](SCENE.image)).count == pytest.approx(plain, rel=0.03)


def test_results_are_in_the_pixels_of_the_framed_image(counter, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", padded(SCENE.image, 255, 320, 64, 10, 10), tile=(64, 64))
    plain, framed = counter.predict(SCENE.image), counter.predict(path)
    assert np.allclose(framed.points, plain.points + (320, 64)) and np.allclose(
        framed.boxes[:, 2], plain.boxes[:, 2] + 320
    )
    assert framed.density[:, : int(310 / framed.cell)].sum() == 0 and framed.overlay().size == (586, 330)
    left_half = [(0, 0), (448, 0), (448, 330), (0, 330)]
    assert counter.predict(path, left_half).count == (plain.points[:, 0] < 128).sum()


@pytest.mark.parametrize("value", [0, 255])
def test_a_margin_need_not_be_straight(counter, value):
    steps = np.vstack([padded(SCENE.image, value, right=320), padded(SCENE.image, value, left=320, top=64)])
    assert counter.predict(steps).count == pytest.approx(2 * counter.predict(SCENE.image).count, rel=0.03)


@given(st.tuples(*[st.integers(0, 60)] * 4), st.sampled_from([0, 255]))
def test_any_straight_margin_is_cut_off_exactly(widths, value):
    picture, corner = without_margins(padded(SCENE.image, value, *widths), OBJECTS.size)
    assert corner == widths[:2] and np.array_equal(picture[:, :], SCENE.image)


@pytest.mark.parametrize("objects", [1, 12])
@pytest.mark.parametrize("is_masked", [False, True])
def test_a_plain_background_is_not_a_margin(objects, is_masked):
    y, x = np.mgrid[:200, :200]
    lit = np.any(
        [np.hypot(x - cx, y - cy) < 8 for cx, cy in np.random.default_rng(0).uniform(20, 180, (objects, 2))], 0
    )
    image = np.dstack([np.where(lit, 40, 255).astype(np.uint8)] * 3)
    picture, corner = without_margins(np.ma.masked_equal(image, 255) if is_masked else image, 16)
    assert picture.shape == image.shape and not missing(picture[:, :]).any()


def test_a_quiet_background_is_not_a_margin():
    shading = np.linspace(1, 3, 256)[:, None] + np.random.default_rng(0).normal(0, 0.3, (256, 256))
    image = np.dstack([(shading + 100 * (SCENE.image[..., 2] < 90)).round().astype(np.uint8)] * 3)
    assert without_margins(image, 16)[0] is image


def test_levels_ignore_hot_pixels():
    image = in_12_bits(SCENE.image)
    assert Levels.of(with_lone_pixels(image, 65535)).white == pytest.approx(Levels.of(image).white, rel=0.02)


@pytest.mark.parametrize("grain_px", [2, 5, 10])
@pytest.mark.parametrize("units", [np.uint8(1), np.uint16(16), np.float32(0.01)])
def test_a_faint_mottle_holds_no_objects(counter, grain_px, units):
    patches = gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), grain_px)
    assert counter.predict((150 + 4 * patches / patches.std()).astype(np.uint8) * units).count == 0


def test_mottle_is_told_from_faint_objects(counter):
    patches = gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 5)
    result = counter.predict((150 + 2 * patches / patches.std()).astype(np.uint8))
    assert result.count == 0 and "counted as empty" in result.note
    assert "counted as empty" not in counter.predict(130 + SCENE.image // 6).note


def test_an_image_without_data_counts_zero_and_says_so(counter):
    result = counter.predict(np.full((64, 64), np.nan))
    assert result.count == 0 and "no data" in result.note


def test_margins_are_cut_from_training_images():
    image = padded(in_12_bits(SCENE.image), 65535, left=300, top=40)
    (sample,) = read_samples(image, SCENE.points + (300, 40), None, None, None)
    assert np.array_equal(sample.image, in_12_bits(SCENE.image)) and np.allclose(sample.points, SCENE.points)


@pytest.mark.parametrize(
    ("stored", "note"),
    [
        (lambda image: image * np.uint8([0, 0, 1]), ""),
        (lambda image: in_12_bits(image) * np.uint16([0, 1, 0]), ""),
        (lambda image: 255 - image, "light and dark were exchanged"),
        (lambda image: 65535 - in_12_bits(image), "light and dark were exchanged"),
    ],
)
def test_one_stain_looks_the_same_in_any_colour(stored, note):
    appearance, _ = Appearance.learn([stained(seed) for seed in range(4)], STAINED.size)
    grey = stained(100).image
    image = stored(grey)
    matched, _, notes = appearance.match(image, Levels.of(image), STAINED.size)
    assert np.abs(matched[:, :] - grey.astype(int)).std() < 2 and note in "".join(notes) and bool(notes) == bool(note)


def test_a_grey_image_is_unfamiliar_to_a_model_of_colour(counter):
    assert "unfamiliar" in counter.predict(SCENE.image[..., 1]).note and not counter.predict(SCENE.image).note
