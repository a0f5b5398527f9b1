from dataclasses import replace

import numpy as np
import pytest
import torch
from dotcount.counter import checking, fitting
from dotcount.counter.error_range import NEW_IMAGES, error_range
from dotcount.counter.inputs import read_samples
from dotcount.counter.report import Report
from dotcount.counter.stages import Recipes
from dotcount.data.sample import Sample
from dotcount.data.scenes import CROWD, OBJECTS, Scene, draw_scene
from dotcount.detector import model
from dotcount.detector.model import Detector
from dotcount.detector.recipe import DetectorRecipe
from dotcount.learning.familiarity import Familiarity
from dotcount.learning.holdout import hold_out
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter


@pytest.mark.parametrize("held", [1, 3, 15])
@pytest.mark.parametrize("errors", ["exponential", "half-normal", "log-normal"])
def test_the_range_holds_the_error_on_new_images_8_times_in_10(held, errors):
    random, shape = np.random.default_rng(0), (1000, held + NEW_IMAGES)
    drawn = {
        "exponential": random.exponential(5, shape),
        "half-normal": np.abs(random.normal(0, 6, shape)),
        "log-normal": random.lognormal(1.2, 1, shape),
    }[errors]
    ranges = np.array([error_range(own.mean(), 8, held) for own in drawn[:, :held]])
    later = drawn[:, held:].mean(1)
    assert np.mean((ranges[:, 0] <= later) & (later <= ranges[:, 1])) >= 0.8


def test_the_verdict_is_in_plain_words():
    verdicts = [
        Report(count_error=e, error_range=r).verdict for e, r in [(2, (1, 6)), (2, (1, 25)), (2, ()), (40, (20, 90))]
    ]
    assert verdicts == ["good", "rough", "rough", "do not use"]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(12, 80)), min_size=2, max_size=30))
def test_no_group_is_on_both_sides(images):
    pixels, random = np.zeros((64, 64, 3), np.uint8), np.random.default_rng(0)
    samples = [Sample(str(n), pixels, random.uniform(0, 64, (k, 2)), group=f"g{g}") for n, (g, k) in enumerate(images)]
    split = hold_out(samples)
    if len({group for group, _ in images}) > 1:
        assert split.held and split.training and len(split.held + split.training) == len(samples)
        assert not {sample.group for sample in split.held} & {sample.group for sample in split.training}


def test_groups_come_from_a_file_the_labels_or_the_subfolders(write, tmp_path, refused):
    names = ["a/1.png", "a/2.png", "b/3.png"]
    for name in names:
        write(f"images/{name}")

    def groups(column="note", given=None):
        labels = write("dots.csv", f"image,x,y,{column}\na/1.png,5,5,P\na/2.png,5,5,Q\nb/3.png,5,5,q\n")
        return [sample.group for sample in read_samples(tmp_path / "images", labels, None, None, None, given)]

    assert groups() == ["a", "a", "b"] and groups("Patient") == ["p", "q", "q"]
    assert groups(given=write("groups.csv", "Image;Plate\n1.png;7\n2.png;8\n3.png;7\n")) == ["7", "8", "7"]
    with refused("lack b/3.png"):
        groups(given={"a/1.png": "x", "a/2.png": "y"})


def test_held_out_labels_are_scored_before_they_set_anything_and_learnt_after(scenes, monkeypatch):
    events = []

    def noting(owner, name, samples_of):
        original = getattr(owner, name)

        def noted(*arguments, **options):
            events.append((name, {sample.name for sample in samples_of(arguments)}))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, noted)

    noting(model, "Batches", lambda arguments: arguments[0])
    noting(Detector, "calibrate", lambda arguments: arguments[1])
    noting(checking, "score_with_range", lambda arguments: arguments[1].held)
    options = {"method": "detector", "object_size": 16, "seed": 0, "device": torch.device("cpu")}
    fitting.fit_samples(scenes[:4], recipes=Recipes(DetectorRecipe().lasting(4)), **options)
    (_, weights), (_, threshold), (scoring, held), (_, final), _ = events
    assert scoring == "score_with_range" and held and not held & (weights | threshold)
    assert final == {scene.name for scene in scenes[:4]}


def grass(seed):
    blades = gaussian_filter(np.random.default_rng(seed).normal(size=(192, 192)), (2, 0.6))
    return np.clip((90, 120, 60) + 140 * blades[..., None], 0, 255).astype(np.uint8)


def test_predict_marks_and_counts_the_unfamiliar_images(counter, images, tmp_path, write, capsys):
    write("images/grass.png", grass(0))
    write("images/stars.png", draw_scene(Scene(contrast=200, size=6, objects=(200, 200)), 0).image // 2)
    counts = counter.predict_folder(images, tmp_path / "out").to_dataframe()
    assert counts.image[counts.note.str.contains("unfamiliar")].tolist() == ["grass.png", "stars.png"]
    assert "2 of 7 images are unlike the training images" in capsys.readouterr().err


@pytest.mark.parametrize("scene", [OBJECTS, CROWD])
@pytest.mark.parametrize("labelled", [1, 12])
def test_few_of_the_same_kind_are_marked(scene, labelled):
    familiarity = Familiarity.learn([draw_scene(scene, seed) for seed in range(labelled)], scene.size)
    same = [draw_scene(scene, seed) for seed in range(100, 110)]
    others = [replace(one, image=grass(n)) for n, one in enumerate(same)]
    marked = [[familiarity.strangeness(s.image, s.levels, scene.size) > 1 for s in own] for own in (same, others)]
    assert sum(marked[0]) <= (2 if labelled == 1 else 1) and all(marked[1])
