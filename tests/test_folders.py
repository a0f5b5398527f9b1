import io
import json
import os
import shutil
import sys
from pathlib import Path

import dotcount
import numpy as np
import pandas as pd
import pytest
import torch
from dotcount import cli
from dotcount.counter import folder
from dotcount.counter.counter import Counter
from dotcount.counter.counting import count_image
from dotcount.counter.report import Report
from dotcount.detector.model import Detector
from PIL import Image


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
    seen, stop = [], ["scene_103.png"]

    def watched(model, report, path, **options):
        if path.name in stop:
            raise KeyboardInterrupt
        seen.append(path.name)
        return count_image(model, report, path, **options)

    monkeypatch.setattr(folder, "count_image", watched)
    with pytest.raises(KeyboardInterrupt):
        counter.predict_folder(images, tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/counts.csv")) == 3
    with open(tmp_path / "out/.dotcount.jsonl", "a") as journal:
        journal.write('\n{"image": "cut sho')
    seen.clear()
    stop.clear()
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


def test_predict_in_a_new_offline_process_names_a_damaged_image(counter, model_file, images, tmp_path, write, python):
    write("images/bad.jpg", b"\xff\xd8\xff")
    write("images/=1+1.png")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "none")}
    done = python("-m", "dotcount", "predict", model_file, images, "--device", "cpu", "-o", tmp_path / "out", **offline)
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


@pytest.fixture
def count(counter, images, tmp_path):
    """Count the images into out/, and give counts.csv by image."""

    def count(**options):
        return counter.predict_folder(images, tmp_path / "out", **options).to_dataframe().set_index("image")

    return count


def test_a_renamed_or_moved_image_is_counted_once(count, images, tmp_path):
    total = count()["count"].sum()
    (images / "scene_100.png").rename(images / "renamed.png")
    (images / "day 2").mkdir()
    shutil.copy(images / "scene_101.png", images / "day 2")  # as a move between disks does, with a new time
    (images / "scene_101.png").unlink()
    counts = count()
    assert counts["count"].sum() == total and len(counts) == 5 and "day 2/scene_101.png" in counts.index
    assert len(list((tmp_path / "out/overlays").rglob("*.jpg"))) == 5

    (images / "renamed.png").unlink()  # an image that leaves the folder keeps its row, and the old name stays gone
    counts = count()
    assert counts["count"].sum() == total and counts.query("note != ''").index.tolist() == ["renamed.png"]


def test_images_of_one_size_and_time_that_swap_names_swap_counts(count, images):
    for number, name in ((100, "a.bmp"), (101, "b.bmp")):
        Image.open(images / f"scene_{number}.png").save(images / name)
        os.utime(images / name, (0, 0))
    before = count()["count"]
    for old, new in (("a.bmp", "spare"), ("b.bmp", "a.bmp"), ("spare", "b.bmp")):
        (images / old).rename(images / new)
    after = count()["count"]
    assert (after["a.bmp"], after["b.bmp"]) == (before["b.bmp"], before["a.bmp"]) and before["a.bmp"] != before["b.bmp"]


def test_a_linked_folder_is_counted_once(count, images, write):
    write("images/day 2/a.png")
    write("elsewhere/b.png")
    for link, target in (("current", "day 2"), ("more", "../elsewhere"), ("more again", "../elsewhere"), ("up", "..")):
        (images / link).symlink_to(target)
    assert [name for name in count().index if "/" in name] == ["day 2/a.png", "more/b.png"]


@pytest.mark.parametrize("table", ["counts.csv", "objects.csv"])
def test_an_edited_table_is_never_written_over(count, tmp_path, table, refused, capsys):
    before, path = count(), tmp_path / "out" / table
    edited = "".join(path.read_text().splitlines(keepends=True)[:-1])
    path.write_text(edited)
    with refused(f"{table} has been edited"):
        count()
    assert path.read_text() == edited
    path.rename(path.with_name("corrected.csv"))
    assert count().equals(before) and "5 of 5 images were counted already" in capsys.readouterr().err


@pytest.fixture
def meanwhile(monkeypatch):
    """Have something happen while one image is being counted."""

    def arrange(event):
        def counting(model, report, path, **options):
            if path.name == "scene_102.png":
                event()
            return count_image(model, report, path, **options)

        monkeypatch.setattr(folder, "count_image", counting)

    return arrange


def test_an_edit_during_a_run_is_kept_too(count, meanwhile, tmp_path, write, refused):
    count(overlays=False)
    meanwhile(lambda: write("out/counts.csv", "by hand"))
    with refused("has been edited"):
        count()
    assert (tmp_path / "out/counts.csv").read_text() == "by hand"


def test_a_second_run_into_the_folder_is_refused(count, counter, meanwhile, images, tmp_path, refused):
    def second_run():
        with refused("another run is counting"):
            counter.predict_folder(images / "scene_100.png", tmp_path / "out", overwrite=True)

    meanwhile(second_run)
    assert len(count()) == 5


def test_overwriting_loses_nothing_if_nothing_can_be_counted(count, refused):
    before = count()
    with refused("left as they were"):
        count(overwrite=True, region=np.ones((9, 9)))
    assert count().equals(before)


@pytest.mark.parametrize("content", [None, b"damaged"])
def test_a_changed_image_loses_its_old_overlay(count, tmp_path, write, content):
    count()
    write("images/scene_100.png", content)
    assert count(overlays=False)["count"].get("scene_100.png", 0) == 0
    assert sorted(path.name[:9] for path in (tmp_path / "out/overlays").iterdir()) == [
        f"scene_10{n}" for n in range(1, 5)
    ]


def test_the_longest_names_get_counts_and_overlays_of_their_own(count, tmp_path, write, capsys):
    for ending in "ab":
        write(f"images/{'é' * 125}{ending}.png")
    assert len(count()) == len(list((tmp_path / "out/overlays").iterdir())) == 7
    count()
    assert "7 of 7 images were counted already" in capsys.readouterr().err


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


OUT_OF_MEMORY = {
    "numpy": lambda *_: np.empty(2**60, np.uint8),
    "torch on a CPU": lambda *_: torch.empty(2**60, dtype=torch.uint8),
    "torch on a GPU": raising(torch.OutOfMemoryError("Tried to allocate 2.00 GiB")),
}


@pytest.mark.parametrize("kind", OUT_OF_MEMORY)
def test_running_out_of_memory_costs_one_image(counter, meanwhile, images, tmp_path, kind):
    meanwhile(OUT_OF_MEMORY[kind])
    done = counter.predict_folder(images, tmp_path / "out")
    assert len(done.to_dataframe()) == 4 and "ran out of memory" in done.failed["scene_102.png"]


@pytest.mark.parametrize("kind", OUT_OF_MEMORY)
def test_the_command_line_does_not_call_lack_of_memory_damage(model_file, images, monkeypatch, kind):
    monkeypatch.setattr(Detector, "restore", OUT_OF_MEMORY[kind])
    monkeypatch.setattr(sys, "argv", ["dotcount", "predict", str(model_file), str(images), "-o", str(images / "out")])
    with pytest.raises(SystemExit, match="dotcount: ran out of memory"):
        cli.main()


@pytest.fixture
def released(tmp_path):
    """A model, images and results of version 0.1, with the image's time as it was."""
    copy = shutil.copytree(Path(__file__).parent / "version_0_1", tmp_path / "released")
    entry = json.loads((copy / "detector_counts/.dotcount.jsonl").read_text().splitlines()[-1])
    os.utime(copy / "images/scene.png", ns=(0, entry["stamp"][1]))
    return dotcount.load(copy / "detector.model", "cpu"), copy / "images", copy / "detector_counts"


def test_results_of_version_0_1_carry_on(released, write, capsys):
    counter, images, out = released
    objects = (out / "objects.csv").read_text()
    write("released/images/blank.png")
    assert counter.predict_folder(images, out, overlays=False).to_dataframe()["count"].tolist() == [0, 27]
    assert "1 of 2 images were counted already" in capsys.readouterr().err
    assert (out / "objects.csv").read_text() == objects


def test_results_of_version_0_1_follow_a_renamed_image(released):
    counter, images, out = released
    (images / "scene.png").rename(images / "renamed.png")
    assert counter.predict_folder(images, out).to_dataframe()["image"].tolist() == ["renamed.png"]


def test_edited_results_of_version_0_1_are_kept(released, refused):
    counter, images, out = released
    (out / "counts.csv").write_text("image,count\nscene.png,28\n")
    with refused("has been edited"):
        counter.predict_folder(images, out)
    assert (out / "counts.csv").read_text().endswith("28\n")
