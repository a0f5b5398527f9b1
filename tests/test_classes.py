import json
from dataclasses import replace

import dotcount
import numpy as np
import pandas as pd
import pytest
import torch
from dotcount import cli
from dotcount.counter.counter import Counter
from dotcount.counter.fitting import fit_samples
from dotcount.counter.overlay import standing_out
from dotcount.counter.stages import Recipes
from dotcount.data.metrics import match_points
from dotcount.data.scenes import CLASSES, draw_scene, save_scenes
from dotcount.detector.recipe import DetectorRecipe
from dotcount.learning import classifier
from dotcount.learning.classifier import ClassifierRecipe
from PIL import ImageColor
from typer.testing import CliRunner

NAMES = {"kind A": "brown", "kind B": "=1+1", "kind C": "rare, <b>"}
NEW = draw_scene(replace(CLASSES, side=320, objects=(90, 90)), 100)


def renamed(classes):
    return np.array([NAMES[name] for name in classes], object)


@pytest.fixture(scope="module")
def counter():
    scenes = [replace(scene, classes=renamed(scene.classes)) for scene in (draw_scene(CLASSES, n) for n in range(12))]
    recipes = Recipes(DetectorRecipe().lasting(120), ClassifierRecipe(crop_px=64).lasting(100))
    return fit_samples(scenes, method="detector", object_size=16, seed=0, device=torch.device("cpu"), recipes=recipes)


@pytest.fixture
def counted(counter, tmp_path):
    save_scenes(tmp_path, range(100, 104), CLASSES)
    dots = pd.read_csv(tmp_path / "dots.csv")
    dots.assign(**{"class": renamed(dots["class"])}).to_csv(tmp_path / "dots.csv", index=False)
    return counter.predict_folder(tmp_path / "images", tmp_path / "out", geojson=True)


@pytest.mark.parametrize("zoom", [1, 2])
def test_each_object_is_found_once_and_named_even_if_rare(counter, zoom):
    result = counter.predict(NEW.zoomed(zoom).image)
    matches = match_points(result.points / zoom, NEW.points, 8)
    found, true = result.classes[matches >= 0], renamed(NEW.classes)[matches[matches >= 0]]
    assert result.count == pytest.approx(90, rel=0.1) and sum(result.class_counts.values()) == result.count
    assert all(np.mean(found[true == name] == name) > 0.75 for name in NAMES.values())


def test_the_report_scores_each_class(counter):
    assert counter.classes == list(counter.report.class_scores) == list(NAMES.values())
    assert sum(own["objects"] for own in counter.report.class_scores.values()) == counter.report.objects
    assert "- =1+1 (" in repr(counter)


def test_classes_survive_saving_and_tiling(counter, tmp_path, monkeypatch):
    whole = counter.predict(NEW.image).classes
    counter.save(tmp_path / "m.safetensors")
    loaded = dotcount.load(tmp_path / "m.safetensors", "cpu")
    assert (loaded.predict(NEW.image).classes == whole).all() and repr(loaded) == repr(counter)
    monkeypatch.setattr(classifier, "TILE_BLOCKS", 4)
    assert np.mean(loaded.predict(NEW.image).classes == whole) > 0.97


def test_a_density_is_shared_out_among_the_classes(counter):
    result = counter.predict(NEW.image)
    as_density = replace(result, count=float(result.count), shares=None, boxes=None)
    assert as_density.class_counts == pytest.approx(result.class_counts, abs=6)
    assert sum(as_density.class_counts.values()) == pytest.approx(result.count, rel=1e-4)


def test_an_empty_image_counts_zero_of_each_class(counter):
    assert counter.predict(np.full((64, 64, 3), 150, np.uint8)).class_counts == dict.fromkeys(NAMES.values(), 0)


def test_the_tables_hold_the_classes_as_text(counted):
    counts, objects = counted.to_dataframe(), counted.objects()
    assert list(counts) == ["image", "count", *(f"count_{name}" for name in NAMES.values()), "note"]
    assert (counts.filter(like="count_").sum(axis=1) == counts["count"]).all()
    assert objects["class"].value_counts()["=1+1"] == counts["count_=1+1"].sum()
    assert ",'=1+1\n" in (counted.folder / "objects.csv").read_text() and "<b>" not in counted._repr_html_()


def test_overlays_and_geojson_show_the_classes(counter, counted):
    result = counter.predict(NEW.image)
    drawn = {colour for _, colour in result.overlay().getcolors(10**6)}
    assert {ImageColor.getrgb(colour) for colour in result.colours.values()} <= drawn and len(result.colours) == 3
    assert "<b>:" not in result._repr_html_() and "rare, &lt;b&gt;" in result._repr_html_()
    feature = json.loads((counted.folder / "geojson/scene_100.png.geojson").read_text())["features"][0]
    assert feature["properties"]["classification"]["name"] == counted.objects()["class"][0]


def test_evaluate_scores_each_class_or_only_the_picked(counted, tmp_path):
    figures, dots = dotcount.evaluate(counted.folder, tmp_path / "dots.csv"), pd.read_csv(tmp_path / "dots.csv")
    assert figures["objects_=1+1"] == (dots["class"] == "=1+1").sum() and figures["mean_class_f1"] > 80
    picked = dotcount.evaluate(counted.folder, tmp_path / "dots.csv", classes="BROWN", overlays=False)
    assert picked[["f1@point", "count_error"]].tolist() == figures[["f1@point_brown", "count_error_brown"]].tolist()


def test_labels_prints_classes_that_read_back_the_same(write, tmp_path):
    write("images/a.png"), write("images/b.png")
    write("dots.csv", "image,x,y,class\na.png,5,5,=A\na.png,9,9,=a \na.png,20,9,\nb.png,,,\n")
    printed = CliRunner().invoke(cli.app, ["labels", str(tmp_path / "images"), str(tmp_path / "dots.csv")]).stdout
    assert printed == "image,x,y,class\na.png,5.0,5.0,'=A\na.png,9.0,9.0,'=A\na.png,20.0,9.0,unclassified\nb.png,,,\n"
    assert dotcount.read_labels(tmp_path / "images", write("again.csv", printed)).classes == {
        "=A": 2,
        "unclassified": 1,
    }


def test_one_picked_class_or_a_name_for_each_object_gives_no_classes(write, tmp_path):
    write("images/a.png")
    labels = write("dots.csv", "image,x,y,label\n" + "".join(f"a.png,{n + 2},5,cell {n}\n" for n in range(60)))
    assert dotcount.read_labels(tmp_path / "images", labels).counted_classes == []
    assert dotcount.read_labels(tmp_path / "images", labels, "cell 1").counted_classes == []
    assert dotcount.read_labels(tmp_path / "images", labels, ["cell 1", "cell 2"]).counted_classes == [
        "cell 1",
        "cell 2",
    ]


def test_checked_labels_keep_their_classes(counter, counted, tmp_path, write):
    labels = write("checked.csv", "image,x,y,class\nscene_100.png,5,5,BROWN\nscene_100.png,9,9,new\n")
    counts = Counter(counter.model, counter.report).predict_folder(tmp_path / "images", counted.folder, checked=labels)
    first = counts.to_dataframe().iloc[0]
    assert first[["count", "count_brown", "count_new", "checked"]].tolist() == [2, 1, 1, "yes"]


@pytest.mark.parametrize(
    ("pixels", "unwanted"),
    [([(0.85, 0.5, 0.8), (0.5, 0.2, 0.7), (1, 0.95, 1)], "#ff00ff"), ([(0.9, 0.9, 0.3), (0.6, 0.6, 0.1)], "#ffff00")],
)
def test_marks_do_not_take_the_images_own_colours(pixels, unwanted):
    colours = standing_out(np.array(pixels), 3)
    assert unwanted not in colours and len(set(colours)) == 3
