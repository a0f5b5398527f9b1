"""The widget's side in the kernel. test_browser.py drives the whole of it."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import dotcount
import numpy as np
import pandas as pd
import pytest
import tifffile
from dotcount.counter import fitting
from dotcount.counter.counter import Counter
from dotcount.counter.inputs import read_samples
from dotcount.counter.stages import Recipes
from dotcount.counter.widget import dots_file
from dotcount.data.scenes import Scene, draw_scene
from dotcount.detector.recipe import DetectorRecipe
from dotcount.files import file_digest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image


@pytest.fixture
def opened(write, tmp_path):
    for name in ("a.png", "b.png", "=c.png"):
        write(f"images/{name}")
    return lambda **options: dotcount.label(tmp_path / "images", tmp_path / "dots.csv", **options).labelling


def dot(x, y, name="", suggested=False):
    return [x, y, name, suggested]


def change(session, image, **changes):
    return session.answer({"kind": "change", "image": image, "change": changes})[0]


def sheet(session, image):
    return session.answer({"kind": "sheet", "image": image})[0]


def test_only_finished_images_and_parts_are_trained_on(opened, tmp_path, refused):
    session, labelled = opened(), partial(read_samples, tmp_path / "images", tmp_path / "dots.csv", None, None, None)
    change(session, "a.png", add=[dot(5, 5), dot(70, 50)])
    with refused("no image or part is finished"):
        labelled()
    change(session, "a.png", add_parts=[[0, 0, 40, 30]])
    change(session, "b.png", add=[dot(9, 9)])
    change(session, "=c.png", done=True)
    samples = {sample.name: (sample.size.tolist(), sample.points.tolist()) for sample in labelled()}
    assert samples == {"a.png": ([40, 30], [[5, 5]]), "=c.png": ([96, 64], [])}
    assert "\n'=c.png," in (tmp_path / "dots.csv").read_text()


NAMES = st.sampled_from(["", "live", "=SUM(A1)", 'a "b", c', "007", "NA", "µ"])
DOTS = st.lists(st.tuples(st.integers(8, 380), st.integers(8, 250), NAMES), unique_by=lambda own: own[:2], max_size=6)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(DOTS, st.booleans())
def test_a_new_kernel_finds_what_was_clicked_even_if_it_was_sent_twice(opened, tmp_path, clicks, done):
    (tmp_path / "dots.csv").unlink(missing_ok=True)
    session, dots = opened(), [(x / 4, y / 4, name, False) for x, y, name in clicks]
    for own in [*dots, *dots]:
        change(session, "=c.png", add=[own])
    change(session, "=c.png", done=done)
    found = sheet(opened(), "=c.png")
    assert (found["dots"], found["done"]) == (dots, done)


def test_two_tabs_lose_none_of_each_others_dots(opened):
    def click(session, y):
        return [change(session, "a.png", add=[dot(x, y)]) for x in range(20)]

    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(click, [opened(), opened()], [5, 9]))
    assert len(sheet(opened(), "a.png")["dots"]) == 40 and any(reply["stale"] for own in replies for reply in own)


def test_what_else_the_file_holds_is_kept(opened, write, tmp_path):
    write(
        "dots.csv",
        "My plates\nFile;X;Y;Plate;Remark\nimages\\A.PNG;5,5;6;P1;a, b\nelsewhere.png;1;2;P2;\nb.png;;;P3;\n",
    )
    session = opened()
    change(session, "a.png", remove=[dot(5.5, 6)], add=[dot(7, 8)])
    change(session, "a.png", add=[dot(20, 20)])
    assert (tmp_path / "dots.csv").read_text().splitlines() == [
        "My plates",
        "image,x,y,class,finished,finished_part,Plate,Remark",
        'images\\A.PNG,7,8,,yes,,P1,"a, b"',
        "images\\A.PNG,20,20,,yes,,P1,",
        "elsewhere.png,1.0,2.0,,yes,,P2,",
        "b.png,,,,yes,,P3,",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "image,x1,y1,x2,y2\na.png,1,1,9,9\n",
        " ,Label,X,Y\n1,a.png,5,5\n",
        "name,total\na,5\n",
        "image,x,y\na.png,5,oops",
    ],
)
def test_a_file_that_it_cannot_load_is_never_overwritten(opened, write, refused, text):
    session, labels = opened(), write("dots.csv", text)
    assert "error" in change(session, "a.png", add=[dot(5, 5)])
    with refused("dots.csv"):
        opened()
    assert labels.read_text() == text


def test_a_failed_save_leaves_the_file_whole_and_can_be_repeated(opened, tmp_path, monkeypatch):
    session = opened()
    change(session, "a.png", add=[dot(5, 5)])
    before = (tmp_path / "dots.csv").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(dots_file.os, "fsync", lambda file: dots_file.os.stat("/no/such/disk"))
        assert "error" in change(session, "a.png", remove=[dot(5, 5)], add=[dot(9, 9)])
    assert (tmp_path / "dots.csv").read_text() == before
    change(session, "a.png", remove=[dot(5, 5)], add=[dot(9, 9)])
    assert sheet(opened(), "a.png")["dots"] == [(9, 9, "", False)]


@pytest.mark.parametrize("kind", ["16 bits", "turned", "tiled"])
def test_a_window_shows_the_pixel_that_fit_reads_there(tmp_path, kind):
    pixels = np.zeros((2100, 2600), np.uint16)
    pixels[1501, 2302], pixels[:600] = 4000, 4000
    if kind == "turned":
        (exif := Image.Exif())[274] = 6
        Image.fromarray(np.rot90(pixels // 16).astype(np.uint8)).save(path := tmp_path / "a.png", exif=exif)
    else:
        tifffile.imwrite(path := tmp_path / "a.tif", pixels, tile=(256, 256) if kind == "tiled" else None)
    session = dotcount.label(path, tmp_path / "dots.csv").labelling
    assert session.answer({"kind": "open", "image": path.name})[0]["size"] == (2600, 2100)
    reply, (content,) = session.answer(
        {"kind": "window", "image": path.name, "box": [2290.5, 1490, 2700, 1520], "factor": 1}
    )
    bright = np.argwhere(np.asarray(Image.open(io.BytesIO(content)))[..., 0] > 200)
    assert (bright[:, ::-1] + reply["corner"]).tolist() == [[2302, 1501]]


def test_a_models_dots_are_labels_only_once_accepted(counter, images, tmp_path, write):
    write("images/z odd.png", draw_scene(Scene(contrast=200, size=6, objects=(200, 200)), 0).image // 2)
    labels = write("mine.csv", "image,x,y\nscene_100.png,5,5\n")
    session = dotcount.label(images, labels, counter).labelling
    assert (session.current, session.order[-1]) == ("z odd.png", "scene_100.png")
    first, *rest = rings = sheet(session, "scene_101.png")["suggestions"]
    assert len(rings) == counter.predict(images / "scene_101.png").count and "101" not in labels.read_text()

    change(session, "scene_101.png", suggestions=rings, remove=[first])
    assert list(dotcount.read_labels(images, labels).marks) == ["scene_100.png"]
    change(session, "scene_101.png", remove=rest, add=[dot(x, y) for x, y, *_ in rest], done=True)
    table = counter.predict_folder(images, tmp_path / "out", checked=labels, overlays=False).to_dataframe()
    assert table.query("checked == 'yes'")["count"].tolist() == [1, len(rest)] and len(table) == 6
    assert dotcount.evaluate(tmp_path / "out", tmp_path / "dots.csv", overlays=False)["images"] == 3

    change(session, "scene_100.png", done=False)
    table = counter.predict_folder(images, tmp_path / "out", checked=labels, overlays=False).to_dataframe()
    assert table.checked[0] == "no" and table["count"][0] > 10


def test_fit_goes_on_from_a_model_and_scores_it_on_the_new_images(counter, images, tmp_path, monkeypatch):
    monkeypatch.setattr(
        fitting, "fit_further", partial(fitting.fit_further, recipes=Recipes(DetectorRecipe().lasting(100)))
    )
    earlier = Counter(counter.model, replace(counter.report, trained_on=[file_digest(images / "scene_100.png")]))
    before = earlier.to_bytes()
    later = dotcount.fit(images, tmp_path / "dots.csv", start_from=earlier, device="cpu")
    assert earlier.to_bytes() == before != later.to_bytes()
    assert later.report.objects == (pd.read_csv(tmp_path / "dots.csv").image != "scene_100.png").sum()
    assert "4 new image" in later.report.scored_on and len(later.report.trained_on) == 5
    unseen = draw_scene(Scene(), 200)
    assert later.predict(unseen.image).count == pytest.approx(len(unseen.points), abs=2)


def test_a_wrong_path_says_where_paths_start(tmp_path, write, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(write("home/images/a.png").parents[1]))
    for images, labels in (("imgs", "dots.csv"), ("~/images", "nowhere/dots.csv")):
        with refused(f"no such file or folder; paths start from {tmp_path}$"):
            dotcount.label(images, labels)
    assert dotcount.label("~/images", "~/dots.csv").labelling.order == ["a.png"]
