import itertools
import time
from dataclasses import replace
from functools import partial

import dotcount
import numpy as np
import pandas as pd
import pytest
import torch
from dotcount import cli
from dotcount.counter import choosing, fitting
from dotcount.counter.choosing import choose_method
from dotcount.counter.stages import Recipes
from dotcount.counter.validation import has_learnt
from dotcount.data.metrics import spacing
from dotcount.data.sample import Sample
from dotcount.data.scenes import CROWD, OBJECTS, Scene, draw_scene, save_scenes
from dotcount.detector.recipe import DetectorRecipe
from dotcount.files import file_digest
from dotcount.learning.model import Found
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(
        fitting, "fit_samples", partial(fitting.fit_samples, recipes=Recipes(DetectorRecipe().lasting(60)))
    )


def fit(samples, **options):
    return dotcount.fit([s.image for s in samples], [s.points for s in samples], device="cpu", **options)


def slow_down(monkeypatch):
    """From now on a minute passes between any two looks at the clock."""
    monkeypatch.setattr(time, "perf_counter", partial(next, itertools.count(1.0, 60.0)))


def test_a_slow_machine_fits_the_same_model(scenes, monkeypatch):
    quick = fit(scenes[:2], method="detector")
    slow_down(monkeypatch)
    assert fit(scenes[:2], method="detector").to_bytes() == quick.to_bytes()


def test_too_little_time_decides_no_method_and_gives_no_model(monkeypatch, refused, capsys):
    packed = [draw_scene(Scene(objects=(70, 70)), seed) for seed in range(2)]
    monkeypatch.setattr(choosing, "TOUCHING_IN_OBJECT_SIZES", 2)  # so that it takes a trial to decide
    slow_down(monkeypatch)
    with refused("(?s)learnt nothing.*too little time"):
        fit(packed, minutes=0.5)
    assert "detector: the objects are close, but a trial told them apart" in capsys.readouterr().err


@pytest.mark.parametrize("mistake", ["swapped", "units"])
def test_misplaced_dots_fail_and_replace_no_model(mistake, model_file, tmp_path, write):
    save_scenes(tmp_path, range(12))
    dots = pd.read_csv(tmp_path / "dots.csv")
    dots = dots.assign(x=dots.y, y=dots.x) if mistake == "swapped" else dots.assign(x=dots.x / 2, y=dots.y / 2)
    dots.to_csv(tmp_path / "dots.csv", index=False)
    earlier = write("model.safetensors", model_file.read_bytes())
    arguments = ["fit", tmp_path / "images", tmp_path / "dots.csv", "-o", earlier, "--method", "detector"]
    error = CliRunner().invoke(cli.app, [str(argument) for argument in arguments]).exception
    assert isinstance(error, dotcount.InputError)
    assert all(words in str(error) for words in ("learnt nothing", "swapped", "units", "time"))
    assert earlier.read_bytes() == model_file.read_bytes()


def test_three_dots_are_enough_and_their_image_is_remembered(tmp_path):
    save_scenes(tmp_path, range(2), Scene(objects=(3, 3)), labelled=1)
    report = dotcount.fit(tmp_path / "images", tmp_path / "dots.csv", device="cpu").report
    assert report.objects == 3 and "too few dots" in report.scored_on
    assert report.trained_on == [file_digest(tmp_path / "images/scene_000.png")]


def test_a_hard_but_honest_fit_is_kept():
    faint = [draw_scene(Scene(contrast=-7, clutter=40, click_error=0.2), seed) for seed in range(6)]
    assert 30 < fit(faint, method="detector", object_size=16).report.point_f1 < 85


def test_adscnet_is_fitted_saved_and_counts_unseen_scenes(tmp_path, monkeypatch):
    # The steps of a tenth of a minute, but no deadline, so that the machine's speed has no say.
    monkeypatch.setattr(fitting.Budget, "seconds_left", lambda self: float("inf"))
    counter = fit([draw_scene(CROWD, seed) for seed in range(8)], method="adscnet", minutes=0.1)
    counter.save(tmp_path / "crowd.safetensors")
    loaded, unseen = dotcount.load(tmp_path / "crowd.safetensors", "cpu"), [draw_scene(CROWD, n) for n in range(50, 56)]
    results, true = [loaded.predict(scene.image) for scene in unseen], np.array([len(scene.points) for scene in unseen])
    error = np.abs([result.count for result in results] - true).mean()
    assert loaded.method == "adscnet" and results[0].boxes is None
    assert error < 0.5 * np.abs(true - np.median(true)).mean()  # half that of the best constant answer


@given(seed=st.integers(0, 1000), dots=st.integers(200, 2000), as_density=st.booleans())
def test_the_right_count_in_the_wrong_places_is_a_guess_however_dense(seed, dots, as_density):
    def found(points):
        if not as_density:
            return Found(points, np.ones(len(points)), None, np.zeros((0, 0)), np.ones(len(points)))
        density = np.histogram2d(*points.T[::-1], bins=50, range=[(0, 400)] * 2)[0]
        return Found(np.zeros((0, 2)), np.zeros(0), None, gaussian_filter(density, 1), None)

    random = np.random.default_rng(seed)
    true, guessed = random.uniform(0, 400, (dots, 2)), random.uniform(0, 400, (round(1.4 * dots), 2))
    samples = [Sample("", np.zeros((400, 400, 3), np.uint8), true)]
    assert has_learnt([found(true + random.normal(0, 1, true.shape))], samples, radius_px=5, cell_px=8)
    assert not has_learnt([found(guessed)], samples, radius_px=5, cell_px=8)


def test_auto_takes_clumps_in_a_sparse_scene_for_separate_objects():
    clumps = [(x + dx, y + dy) for x in (30, 95, 160) for y in (30, 95, 160) for dx, dy in ((0, 0), (4, 0), (0, 4))]
    assert choose_method([replace(draw_scene(OBJECTS, 100), points=np.array(clumps))], 10, 0, CPU)[0] == "detector"


def test_auto_takes_no_objects_for_a_crowd_just_because_they_are_faint():
    faint = draw_scene(Scene(objects=(70, 80), contrast=-1), 0)
    assert np.median(spacing(faint.points, 5)) < 2 * 16
    assert choose_method([faint], 16, 0, CPU)[0] == "detector"


def test_auto_takes_an_unresolvable_crowd_for_a_density():
    crowd = replace(draw_scene(OBJECTS, 100), points=np.random.default_rng(0).uniform(0, 192, (1500, 2)))
    assert choose_method([crowd], 16, 0, CPU)[0] == "crowd"
