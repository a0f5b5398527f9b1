import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from dotcount.data import conversions, datasets, layouts
from scipy.io import savemat

DOTS = np.array([[13.0, 9.0], [80.0, 33.0]])


@pytest.fixture
def mirror(tmp_path, write, monkeypatch):
    """A local server with a two-image ShanghaiTech A. Yields its archive."""
    info = np.empty((1, 1), object)
    info[0, 0] = {"location": DOTS}
    for split in ("train", "test"):
        write(f"source/top/part_A/{split}_data/images/IMG_1.jpg")
        savemat(write(f"source/top/part_A/{split}_data/ground-truth/GT_IMG_1.mat", b""), {"image_info": info})
    expected = datasets.facts(datasets.divide(list(layouts.shanghaitech(tmp_path / "source/top/part_A")), {}, None))
    archive = shutil.make_archive(tmp_path / "served/archive", "zip", tmp_path / "source")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(datasets, "ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}/archive.zip")
    monkeypatch.setattr(datasets, "committed_facts", lambda name: expected)
    monkeypatch.setattr(datasets, "_split_list", lambda name: {})
    monkeypatch.setenv("DOTCOUNT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    datasets.load_dataset.cache_clear()
    yield tmp_path / archive
    server.shutdown()
    datasets.load_dataset.cache_clear()


def test_download(mirror):
    training, test = datasets.load_dataset("shanghaitech_a").split("test")
    assert len(training) == len(test) == 1 and (test[0].points == DOTS - 0.5).all()


@pytest.mark.parametrize("fault", ["cut off", "gone", "incomplete"])
def test_a_broken_download_leaves_nothing(mirror, tmp_path, refused, fault):
    if fault == "incomplete":
        shutil.rmtree(tmp_path / "source/top/part_A/test_data")
        shutil.make_archive(mirror.with_suffix(""), "zip", tmp_path / "source")
    else:
        mirror.unlink() if fault == "gone" else mirror.write_bytes(mirror.read_bytes()[:900])
    with refused("could not get shanghaitech_a"):
        datasets.load_dataset("shanghaitech_a")
    assert not datasets.is_present("shanghaitech_a") and not [p for p in (tmp_path / "data").rglob("*") if p.is_file()]


def test_a_set_without_a_source_says_where_to_put_it(tmp_path, monkeypatch, refused):
    monkeypatch.setenv("DOTCOUNT_DATA", str(tmp_path))
    with refused("get it from .* put it in .*TRANCOS"):
        datasets.load_dataset("trancos")


def test_committed_facts_are_the_published_ones():
    counts = {name: tuple(datasets.committed_facts(name).values())[:2] for name in list(datasets.SOURCES)[:3]}
    assert counts == {
        "shanghaitech_a": (300 + 182, 162_413 + 78_862),
        "shanghaitech_b": (400 + 316, 49_151 + 39_121),
        "ucf_cc_50": (50, 63_974),
    }


def test_what_is_scored_is_never_trained_on():
    dataset = datasets.load_dataset("generated_objects")
    for part in ("validation", "test"):
        training, scored = dataset.split(part)
        assert scored and not set(training) & {*scored, *dataset.parts["test"]}
    assert dataset.parts["train"][0].dots_only().boxes is None


def test_qnrf_images_are_capped_with_their_dots(tmp_path, write, monkeypatch):
    monkeypatch.setattr(layouts, "QNRF_MAX_SIDE", 48)
    savemat(write("Test/img_0001.jpg").with_name("img_0001_ann.mat"), {"annPoints": DOTS})
    ((split, sample),) = layouts.ucf_qnrf(tmp_path)
    assert split == "test" and sample.size.tolist() == [48, 32] and np.allclose(sample.points, (DOTS - 0.5) / 2)


def test_trancos_masks_apply_to_dots(tmp_path, write):
    write("image_sets/trainval.txt", "a.jpg\n"), write("image_sets/test.txt", ""), write("images/a.txt", "13 9\n80 33")
    savemat(write("images/a.jpg").with_name("amask.mat"), {"BW": np.tile(np.arange(96) < 50, (64, 1))})
    ((_, sample),) = layouts.trancos(tmp_path)
    assert sample.points.tolist() == [[12.5, 8.5]] and sample.mask.sum() == 64 * 50


def test_the_sod_papers_layout(tmp_path, write):
    (mask := np.zeros((64, 96), np.uint8))[8, 12] = 255
    for n in ("001", "002"):
        write(f"img/gull{n}.jpg"), write(f"gt-dots/dots{n}.png", mask)
        savemat(write(f"gt-bbox/bbox_all_{n}.mat", b""), {"bbox_all": [[13, 9, 4, 6]]})
    (first, sample), (second, _) = layouts.visal(tmp_path)
    assert (first, second) == ("train", "test") and sample.boxes.tolist() == [[10.5, 5.5, 14.5, 11.5]]


@pytest.mark.parametrize("kind", ["nuclei", "larvae", "cars"])
def test_conversions_give_centroids_and_boxes(tmp_path, write, kind):
    (mask := np.zeros((64, 96), np.uint8))[8:16, 12:36] = 255
    write("stage1_train/abc/images/abc.png"), write("stage1_train/abc/masks/1.png", mask)
    write("data/FlyLarvae_dataset/Images/ab.png"), write("data/FlyLarvae_dataset/Labels/ab_mask.png", mask)
    write("ab.png"), write("ab.txt", "0 0.25 0.1875 0.25 0.125")
    getattr(conversions, kind)(tmp_path, tmp_path / "out", ["train/images/ab.png"])
    assert pd.read_csv(tmp_path / "out/train/dots.csv").to_numpy().tolist() == [["ab.png", 24, 12]]
    assert pd.read_csv(tmp_path / "out/train/boxes.csv").to_numpy().tolist() == [["ab.png", 12, 8, 36, 16]]
