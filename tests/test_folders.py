import io

import dotcount
import numpy as np
import pandas as pd
import pytest
from dotcount.counter import folder
from dotcount.counter.counter import Counter
from dotcount.counter.report import Report
from dotcount.data.scenes import save_scenes


@pytest.fixture
def images(tmp_path):
    save_scenes(tmp_path, range(100, 105))
    return tmp_path / "images"


def test_a_folder_gives_each_image_its_own_count(counter, images, write):
    write("images/deep/=empty, 1.png")
    for _ in range(2):  # the second time, its own overlays lie among the images
        done = counter.predict_folder(images, images / "out")
    counts = done.to_dataframe().set_index("image")["count"]
    assert (
        len(counts) == 6 and counts["deep/=empty, 1.png"] == 0 and (images / "out/overlays/scene_100.png.jpg").exists()
    )
    for name, objects in done.objects().groupby("image"):
        assert np.allclose(objects.iloc[:, 1:], counter.predict(images / name).rows(), atol=0.006)


def test_an_interrupted_run_keeps_what_it_finished_and_carries_on(counter, images, tmp_path, monkeypatch):
    predict, seen, stop = folder.count_image, [], ["scene_103.png"]

    def watched(model, report, path, **options):
        if path.name in stop:
            raise KeyboardInterrupt
        seen.append(path.name)
        return predict(model, report, path, **options)

    monkeypatch.setattr(folder, "count_image", watched)
    with pytest.raises(KeyboardInterrupt):
        counter.predict_folder(images, tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/counts.csv")) == 3
    with open(tmp_path / "out/.dotcount.jsonl", "a") as journal:
        journal.write('\n{"image": "cut sho')
    seen.clear(), stop.clear()
    (images / "scene_100.png").write_bytes((images / "scene_101.png").read_bytes())
    counts = counter.predict_folder(images, tmp_path / "out").to_dataframe()["count"]
    assert sorted(seen) == [f"scene_10{n}.png" for n in (0, 3, 4)] and len(counts) == 5 and counts[0] == counts[1]


def test_other_results_are_not_mixed_in_or_overwritten(counter, images, tmp_path, write, refused):
    counter.predict_folder(images, out := tmp_path / "out")
    other, before = Counter(counter.model, Report("another")), (out / "objects.csv").read_text()
    with refused("another model"):
        other.predict_folder(images, out)
    with refused("another region"):
        counter.predict_folder(images, out, region=[(0, 0), (50, 0), (0, 50)])
    with refused("has a counts.csv already"):
        counter.predict_folder(images, write("mine/counts.csv", "by hand").parent)
    assert (out / "objects.csv").read_text() == before
    assert len(other.predict_folder(images / "scene_100.png", out, overwrite=True).to_dataframe()) == 1


def test_evaluate(tmp_path, write):
    write("counts.csv", "image,count\na.png,2\nb.png,0\n")
    write("objects.csv", "image,x,y,x1,y1,x2,y2,score\na.png,15,15,10,10,20,20,1\na.png,55,55,50,50,60,60,1\n")
    labels = write("boxes.csv", "image,x1,y1,x2,y2\na.png,10,10,20,26\nb.png,,,,\n")
    figures = dotcount.evaluate(tmp_path, labels)[["mae", "count_error", "f1@point", "f1@0.5", "f1@0.7"]]
    assert figures.tolist() == pytest.approx([0.5, 100, 200 / 3, 200 / 3, 0])


def test_predict_in_a_new_offline_process_names_a_damaged_image(counter, model_file, images, tmp_path, write, python):
    write("images/bad.jpg", b"\xff\xd8\xff"), write("images/=1+1.png")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "none")}
    done = python("-m", "dotcount", "predict", model_file, images, "-o", tmp_path / "out", **offline)
    assert done.returncode == 1 and "bad.jpg" in done.stderr and "Traceback" not in done.stderr and not done.stdout
    counts = pd.read_csv(tmp_path / "out/counts.csv")
    assert counts.image[0] == "'=1+1.png" and counts["count"][1] == counter.predict(images / "scene_100.png").count
    assert dotcount.evaluate(tmp_path / "out", tmp_path / "dots.csv")["f1@point"] > 85


def test_labels_prints_the_dots_without_torch(images, tmp_path, python):
    done = python("-X", "importtime", "-m", "dotcount", "labels", images, tmp_path / "dots.csv")
    assert " torch" not in done.stderr and pd.read_csv(io.StringIO(done.stdout)).equals(
        pd.read_csv(tmp_path / "dots.csv")
    )
    done = python("-m", "dotcount", "labels", images, tmp_path / "nowhere.csv")
    assert done.returncode == 1 and done.stderr == f"dotcount: {tmp_path / 'nowhere.csv'}: no such file or folder\n"


def test_evaluate_scores_the_classes_that_the_model_counts(counter, images, tmp_path, write):
    Counter(counter.model, Report(classes=["live"])).predict_folder(images / "scene_100.png", tmp_path / "out")
    labels = write("both.csv", "image,x,y,class\nscene_100.png,5,5,live\nscene_100.png,9,9,dead\n")
    assert dotcount.evaluate(tmp_path / "out", labels)["objects"] == 1
