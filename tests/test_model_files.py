import json
from pathlib import Path

import dotcount
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from dotcount.counter import model_file as files
from dotcount.data.metrics import hits, match_points
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

RELEASED = Path(__file__).parent / "version_0_1"
METHODS = ["detector", "adscnet", "superpixel"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def small_model():
    return dotcount.load(RELEASED / "detector.model", "cpu").to_bytes()


@pytest.mark.parametrize("method", METHODS)
def test_format_1_opens_whole_and_counts_as_it_did(method, tmp_path):
    counter = dotcount.load(RELEASED / f"{method}.model", "cpu")
    saved, loaded = load_file(RELEASED / f"{method}.model"), counter.model.state()[1]
    assert sum(map(torch.numel, saved.values())) == sum(map(torch.numel, loaded.values()))
    assert (counter.method, counter.report.objects, counter.report.scored_on) == (method, 48, "2 held-out images")

    result = counter.predict(RELEASED / "images/scene.png")
    count = pd.read_csv(RELEASED / f"{method}_counts/counts.csv")["count"].item()
    points = pd.read_csv(RELEASED / f"{method}_counts/objects.csv")[["x", "y"]].to_numpy()
    assert result.count == pytest.approx(count, rel=0.02)  # some processors compute in bf16, and others in fp32
    radius_px = 16 if method == "adscnet" else 1  # a density map now gives a point for each object, not for each peak
    assert hits(match_points(result.points, points, radius_px)) >= 0.9 * len(points)

    counter.save(tmp_path / "new.safetensors")
    assert (
        dotcount.load(tmp_path / "new.safetensors", "cpu").predict(RELEASED / "images/scene.png").count == result.count
    )


@pytest.mark.parametrize("method", ["detector", "crowd"])
def test_format_2_opens_whole_and_counts_as_it_did(method):
    stem = RELEASED.with_name("version_0_2") / method
    counter = dotcount.load(stem.with_suffix(".model"), "cpu")
    saved, loaded = load_file(stem.with_suffix(".model")), safetensors.torch.load(counter.to_bytes())
    assert saved.keys() == loaded.keys() and all(torch.equal(saved[name], loaded[name]) for name in saved)
    assert counter.method == method and counter.model.appearance and counter.model.familiarity

    result, objects = counter.predict(stem.with_suffix(".png")), pd.read_csv(stem.with_suffix(".csv"))
    assert result.count == pytest.approx(len(objects), rel=0.04)  # bf16 may tip one object over the threshold
    radius_px = 4 if method == "crowd" else 1
    assert hits(match_points(result.points, objects[["x", "y"]].to_numpy(), radius_px)) >= 0.8 * len(objects)
    if method == "detector":
        assert result.class_counts == pytest.approx(objects["class"].value_counts().to_dict(), abs=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("damage", ["zeros", "ones", "noise"])
def test_format_1_with_damaged_weights_is_refused(method, damage, write, refused):
    content = (RELEASED / f"{method}.model").read_bytes()
    kept = 8 + int.from_bytes(content[:8], "little")
    length = len(content) - kept
    filling = {"zeros": bytes(length), "ones": b"\xff" * 512, "noise": np.random.default_rng(0).bytes(512)}[damage]
    with refused("damaged model"):
        dotcount.load(write("damaged", content[: -len(filling)] + filling))


def test_format_1_with_one_wiped_block_is_refused(write, refused):
    content = bytearray((RELEASED / "detector.model").read_bytes())
    content[102_400:106_496] = bytes(4096)
    with refused("damaged model"):
        dotcount.load(write("damaged", bytes(content)))


@given(place=st.floats(0.1, 1, exclude_max=True), bit=st.integers(0, 7))
def test_one_flipped_bit_in_the_weights_is_noticed(small_model, place, bit):
    content = bytearray(small_model)
    content[int(place * len(content))] ^= 1 << bit
    with pytest.raises(dotcount.InputError, match="checksum"):
        files.decode(bytes(content), CPU, "model")


@pytest.mark.parametrize(("old", "new"), [(b'\\"objects\\": 48', b'\\"objects\\": 49'), (b'at\\": 2', b'at\\": 1')])
def test_the_checksum_covers_the_header(small_model, old, new, refused):
    with refused("checksum"):
        files.decode(small_model.replace(old, new), CPU, "model")


def test_wrong_and_newer_files_are_refused(small_model, write, refused):
    for content in ("", "image,x,y", small_model[:5000]):
        with refused("not a dotcount model"):
            dotcount.load(write("wrong", content))
    save_file({}, path := write("newer", b""), {"dotcount": json.dumps({"format": 99})})
    with refused("newer dotcount"):
        dotcount.load(path)


def test_saving_replaces_only_a_model_of_ours(small_model, tmp_path, write, refused):
    counter = dotcount.load(ours := write("ours.safetensors", small_model))
    counter.save(ours)
    save_file({"weight": torch.ones(3)}, theirs := tmp_path / "model.safetensors")
    for path in (theirs, write("dots.csv", "image,x,y"), write("notes.safetensors", "by hand")):
        before = path.read_bytes()
        with refused("exists and is not a model"):
            counter.save(path)
        assert path.read_bytes() == before


def test_a_failed_save_leaves_the_old_file(small_model, tmp_path, write, monkeypatch):
    def full_disk(path, content):
        path.write_text("half")
        raise OSError("no space left")

    counter = dotcount.load(path := write("m.safetensors", small_model))
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError):
        counter.save(path)
    assert path.read_bytes() == small_model and list(tmp_path.iterdir()) == [path]
