import shutil

import dotcount
import numpy as np
import pandas as pd
import pytest
from dotcount.counter.counter import Counter
from dotcount.counter.report import Report
from dotcount.files import file_digest
from dotcount.formats.images import find_images
from PIL import Image

LEFT_HALF = [(0, -1), (96, -1), (96, 193), (0, 193)]


def test_the_figures(tmp_path, write):
    write("counts.csv", "image,count\na.png,2\nb.png,0\n")
    write("objects.csv", "image,x,y,x1,y1,x2,y2,score\na.png,15,15,10,10,20,20,1\na.png,55,55,50,50,60,60,1\n")
    labels = write("boxes.csv", "image,x1,y1,x2,y2\na.png,10,10,20,26\nb.png,,,,\n")
    figures = dotcount.evaluate(tmp_path, labels)[["mae", "count_error", "f1@point", "f1@0.5", "f1@0.7"]]
    assert figures.tolist() == pytest.approx([0.5, 100, 200 / 3, 200 / 3, 0])


def test_the_classes_that_the_model_counts_are_scored(counter, images, tmp_path, write):
    Counter(counter.model, Report(classes=["live"])).predict_folder(images / "scene_100.png", tmp_path / "out")
    labels = write("both.csv", "image,x,y,class\nscene_100.png,5,5,live\nscene_100.png,9,9,dead\n")
    assert dotcount.evaluate(tmp_path / "out", labels)["objects"] == 1


@pytest.mark.parametrize("kind", ["polygon", "mask", "polygon file", "mask file"])
def test_only_the_region_is_scored(counter, images, tmp_path, write, kind):
    mask = np.tile(np.arange(192) < 96, (192, 1))
    region = {
        "polygon": LEFT_HALF,
        "mask": mask,
        "polygon file": write("regions/left.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in LEFT_HALF)),
        "mask file": write("regions/left.png", mask),
    }[kind]
    counter.predict_folder(images, tmp_path / "out", region=region, overlays=False)
    shutil.rmtree(tmp_path / "regions")
    figures = dotcount.evaluate(tmp_path / "out", tmp_path / "dots.csv")
    assert figures["objects"] == (pd.read_csv(tmp_path / "dots.csv").x < 96).sum()
    assert figures["count_error"] < 15 and figures["f1@point"] > 85


def test_a_lost_region_is_refused_until_predict_saves_it_again(counter, images, tmp_path, refused):
    counter.predict_folder(images, out := tmp_path / "out", region=LEFT_HALF)
    shutil.rmtree(out / ".dotcount-regions")
    with refused("within a region"):
        dotcount.evaluate(out, tmp_path / "dots.csv")
    counter.predict_folder(images, out, region=LEFT_HALF)
    assert dotcount.evaluate(out, tmp_path / "dots.csv")["f1@point"] > 85


def test_training_images_are_named_and_the_others_scored_apart(counter, images, tmp_path, capsys):
    fitted = Counter(counter.model, Report(trained_on=[file_digest(images / "scene_101.png")]))
    fitted.predict_folder(images, tmp_path / "out")
    figures = dotcount.evaluate(tmp_path / "out", tmp_path / "dots.csv")
    assert "training images, so the figures flatter it: scene_101.png" in capsys.readouterr().err

    pd.read_csv(tmp_path / "dots.csv").query("image != 'scene_101.png'").to_csv(tmp_path / "new.csv", index=False)
    unseen = dotcount.evaluate(tmp_path / "out", tmp_path / "new.csv")
    assert figures["training_images"] == 1 and "training_images" not in unseen
    assert figures[["unseen_count_error", "unseen_f1@point"]].tolist() == unseen[["count_error", "f1@point"]].tolist()


def test_labelled_images_that_were_not_counted_are_named(counter, images, tmp_path, write, capsys):
    write("images/scene_100.png", b"damaged")
    (images / "scene_101.png").unlink()
    counter.predict_folder(images, tmp_path / "out")
    figures = dotcount.evaluate(tmp_path / "out", tmp_path / "dots.csv")
    assert figures[["images", "uncounted_images"]].tolist() == [3, 2]
    assert "left out: scene_100.png, scene_101.png" in capsys.readouterr().err


@pytest.fixture
def by_hand(tmp_path, write):
    """A results folder with two images, in which one object is missed and two are false."""
    write("a.png"), write("b.png")
    write("out/counts.csv", "image,count\na.png,3\nb.png,1\n")
    rows = [f"{name},{x},{x},,,,,1\n" for name, x in (("a.png", 10), ("a.png", 30), ("a.png", 50), ("b.png", 20))]
    write("out/objects.csv", "image,x,y,x1,y1,x2,y2,score\n" + "".join(rows))
    write("out/.dotcount.jsonl", '{"model": "", "images": ".."}')
    write("dots.csv", "image,x,y\na.png,10,10\na.png,30,30\na.png,80,50\nb.png,,\n")
    return tmp_path / "out"


def test_a_row_for_each_image_a_plot_and_overlays(by_hand, tmp_path):
    figures = dotcount.evaluate(by_hand, tmp_path / "dots.csv")
    assert figures[["bias", "precision", "recall"]].tolist() == pytest.approx([0.5, 50, 200 / 3])
    rows = pd.read_csv(by_hand / "evaluation/images.csv")
    assert rows[["count", "true", "missed", "false_alarms"]].values.tolist() == [[3, 3, 1, 1], [1, 0, 0, 1]]
    assert Image.open(by_hand / "evaluation/counts.png").width > 300
    assert sorted(path.name for path in by_hand.glob("evaluation/overlays/*")) == ["a.png.jpg", "b.png.jpg"]
    assert list(find_images(tmp_path)) == ["a.png", "b.png"]
    overlay = np.asarray(dotcount.Evaluation(by_hand, tmp_path / "dots.csv").overlay("a.png"))
    assert (overlay[50, 72:89] == (255, 32, 0)).all(1).any()  # the ring round the missed object


def test_an_edited_evaluation_is_kept(by_hand, tmp_path, write, capsys):
    dotcount.evaluate(by_hand, tmp_path / "dots.csv")
    dotcount.evaluate(by_hand, tmp_path / "dots.csv", overlays=False)
    assert not list(by_hand.glob("evaluation/overlays/*"))
    edited = write("out/evaluation/images.csv", "my notes")
    assert dotcount.evaluate(by_hand, tmp_path / "dots.csv")["mae"] == 0.5
    assert edited.read_text() == "my notes" and "not saved" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["image,count\na.png,4\nb.png,0\nc.png,9", "Plates\n\nCount;File\n4;A.PNG\n\n0;b\n9;c"]
)
def test_the_truth_may_be_only_counts(by_hand, write, text):
    figures = dotcount.evaluate(by_hand, write("truth.csv", text))
    assert figures[["mae", "count_error", "bias", "uncounted_images"]].tolist() == [1, 50, 0, 1]
    assert "f1@point" not in figures and (by_hand / "evaluation/counts.png").exists()


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a.png,4\nA.png,5", "second count"), ("a.png,TNTC", "not a number"), ('a.png,"1,200"', "thousands")],
)
def test_counts_that_could_be_misread_are_refused(by_hand, write, refused, rows, message):
    with refused(message):
        dotcount.evaluate(by_hand, write("truth.csv", "image,count\n" + rows))


def test_only_the_finished_part_is_scored(by_hand, write):
    text = "image,x,y,finished,finished_part\na.png,,,,0 0 40 40\na.png,10,10,yes,\na.png,80,50,no,\nb.png,5,5,no,\n"
    figures = dotcount.evaluate(by_hand, write("part.csv", text))
    assert figures[["images", "objects", "bias", "recall"]].tolist() == [1, 1, 1, 100]
