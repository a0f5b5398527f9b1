"""Benchmarks of what a user waits for, through Python, the command line and a notebook."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from dotcount.data.metrics import match_boxes
from dotcount.data.sample import square_boxes
from dotcount.formats.labels import read_labels
from PIL import Image

from benchmarks.methods import Figures, mosaic, quick_counter, scenes
from benchmarks.timing import process, race, seconds
from tests.references import dense_box_matches


def start_up() -> Figures:
    return process("-m", "dotcount", "--help")


def read_dots(folder: Path, dots: int, interface: str) -> Figures:
    names = [f"{n}.png" for n in range(1 + dots // 10_000)]
    for name in names:
        Image.fromarray(scenes()[0].image).save(folder / name)
    x, y = np.random.default_rng(0).uniform(0, 256, (2, dots)).round(2)
    pd.DataFrame({"image": np.sort(np.resize(names, dots)), "x": x, "y": y}).to_csv(folder / "dots.csv", index=False)
    if interface == "command line":
        return process("-m", "dotcount", "labels", folder, folder / "dots.csv")
    return race(lambda: read_labels(folder, folder / "dots.csv"), lambda: pd.read_csv(folder / "dots.csv"))


def match(boxes: int) -> Figures:
    random = np.random.default_rng(0)
    true = square_boxes(random.uniform(0, 30 * boxes**0.5, (boxes, 2)), 20)
    found = true + random.normal(0, 2, true.shape)
    if boxes > 5000:  # the peer's matrices would take tens of gigabytes
        return {"ms": 1000 * seconds(lambda: match_boxes(found, true, 0.5))}
    return race(lambda: match_boxes(found, true, 0.5), lambda: dense_box_matches(found, true, 0.5))


def count_folder(folder: Path, images: int, interface: str) -> Figures:
    (folder / "in").mkdir()
    for n in range(images):
        Image.fromarray(scenes()[n % 4].image[: 200 + n % 3 * 20]).save(folder / f"in/{n}.jpg")
    return _predict(folder, interface)


def count_huge(folder: Path, megapixels: int) -> Figures:
    (folder / "in").mkdir()
    side, tile = round(1000 * megapixels**0.5), mosaic(1)[:512, :512].copy()
    tiles = (tile for _ in range(math.ceil(side / 512) ** 2))
    tifffile.imwrite(folder / "in/huge.tif", tiles, shape=(side, side, 3), dtype="uint8", tile=(512, 512))
    return _predict(folder, "command line")


def overlay(folder: Path, megapixels: int) -> Figures:
    result = quick_counter().predict(mosaic(megapixels))
    return {"ms": 1000 * seconds(lambda: result.overlay().save(folder / "overlay.jpg"))}


def redraw() -> Figures:
    """Every table from the committed records, in a new process."""
    return process(
        "-c", "import dotcount.experiments.study as s; [one.lines() for one in s.defined_studies(None).values()]"
    )


def _predict(folder: Path, interface: str) -> Figures:
    counter, paths = quick_counter(), [str(folder / name) for name in ("model.safetensors", "in", "out")]
    counter.save(paths[0])
    if interface == "Python":
        return {"seconds": seconds(lambda: counter.predict_folder(paths[1], paths[2]), 1e-9, warm_up=False)}
    if interface == "command line":
        return process("-m", "dotcount", "predict", paths[0], paths[1], "-o", paths[2])
    import nbformat

    cell = nbformat.v4.new_code_cell("import dotcount; dotcount.load({!r}).predict_folder({!r}, {!r})".format(*paths))
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), folder / "count.ipynb")
    return process("-m", "papermill", folder / "count.ipynb", folder / "done.ipynb", "-k", "python3", "-l", "python")
