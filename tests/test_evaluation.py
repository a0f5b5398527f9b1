import shutil

import dotcount
import numpy as np
import pandas as pd
import pytest
from dotcount.counter.counter import Counter
from dotcount.counter.report import Report
from dotcount.files import file_digest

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
    (out / ".dotcount-region.npz").unlink()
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
