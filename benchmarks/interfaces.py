"""Benchmarks of what a user waits for, through Python, the command line and a notebook."""

import math
from pathlib import Path

import dotcount
import numpy as np
import pandas as pd
import tifffile
from dotcount.data.metrics import match_boxes
from dotcount.data.sample import square_boxes
from dotcount.data.scenes import Scene, draw_scene
from dotcount.experiments.study import Study, defined_studies
from dotcount.formats.labels import read_labels
from PIL import Image

from benchmarks.methods import Figures, mosaic, quick_counter, scenes
from benchmarks.timing import process, race, seconds, times
from tests.references import dense_box_matches

DENSE = Scene(side=256, objects=(100, 100), size=14)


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


@times(dotcount.fit)
def fit(folder: Path, dots: int, interface: str) -> Figures:
    """A default fit."""
    images, labels = map(str, _labelled_images(folder, dots))
    if interface == "command line":
        return process("-m", "dotcount", "fit", images, labels, "-o", folder / "model.safetensors")
    return _call(folder, f"dotcount.fit({images!r}, {labels!r})", interface)


@times(dotcount.evaluate)
def evaluate(folder: Path, dots: int, interface: str) -> Figures:
    """With its plot and overlays."""
    images, labels = _labelled_images(folder, dots)
    quick_counter().predict_folder(images, out := folder / "out", overlays=False)
    if interface == "command line":
        return process("-m", "dotcount", "evaluate", out, labels)
    return _call(folder, f"dotcount.evaluate({str(out)!r}, {str(labels)!r})", interface)


@times(dotcount.load, dotcount.Counter.predict_folder)
def count_folder(folder: Path, images: int, interface: str, extras: bool = False) -> Figures:
    """`extras` are named regions and GeoJSON files."""
    (folder / "in").mkdir()
    for n in range(images):
        Image.fromarray(scenes()[n % 4].image[: 200 + n % 3 * 20]).save(folder / f"in/{n}.jpg")
    if not extras:
        return _predict(folder, interface)
    corners = [(f"well {n}", 60 * n + x, y) for n in range(4) for x, y in ((0, 0), (55, 0), (55, 190), (0, 190))]
    pd.DataFrame(corners, columns=["region", "x", "y"]).to_csv(folder / "wells.csv", index=False)
    quick_counter().save(model := folder / "model.safetensors")
    options = ["-o", folder / "out", "--region", folder / "wells.csv", "--geojson"]
    return process("-m", "dotcount", "predict", model, folder / "in", *options)


@times(dotcount.load, dotcount.Counter.predict_folder)
def count_huge(folder: Path, megapixels: int) -> Figures:
    (folder / "in").mkdir()
    side, tile = round(1000 * megapixels**0.5), mosaic(1)[:512, :512].copy()
    tiles = (tile for _ in range(math.ceil(side / 512) ** 2))
    tifffile.imwrite(folder / "in/huge.tif", tiles, shape=(side, side, 3), dtype="uint8", tile=(512, 512))
    return _predict(folder, "command line")


def overlay(folder: Path, megapixels: int) -> Figures:
    result = quick_counter().predict(mosaic(megapixels))
    return {"ms": 1000 * seconds(lambda: result.overlay().save(folder / "overlay.jpg"))}


@times(defined_studies, Study.lines)
def redraw() -> Figures:
    """Every table from the committed records, in a new process."""
    return process(
        "-c", "import dotcount.experiments.study as s; [one.lines() for one in s.defined_studies(None).values()]"
    )


def _predict(folder: Path, interface: str) -> Figures:
    counter, paths = quick_counter(), [str(folder / name) for name in ("model.safetensors", "in", "out")]
    counter.save(paths[0])
    if interface == "command line":
        return process("-m", "dotcount", "predict", paths[0], paths[1], "-o", paths[2])
    return _call(folder, "dotcount.load({!r}).predict_folder({!r}, {!r})".format(*paths), interface)


def _call(folder: Path, code: str, interface: str) -> Figures:
    """In this process, which has imported everything already, or in a new notebook."""
    if interface == "Python":
        return {"seconds": seconds(lambda: eval(code, {"dotcount": dotcount}), 1e-9, warm_up=False)}
    import nbformat

    cell = nbformat.v4.new_code_cell(f"import dotcount; {code}")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), folder / "call.ipynb")
    return process("-m", "papermill", folder / "call.ipynb", folder / "done.ipynb", "-k", "python3", "-l", "python")


def _labelled_images(folder: Path, dots: int) -> tuple[Path, Path]:
    """Images of up to 4 MP, tiled from one scene, with about this many dots between them."""
    scene, (images, labels) = draw_scene(DENSE, 0), (folder / "in", folder / "dots.csv")
    tiles = 8 if dots > 50_000 else 1
    shifts = DENSE.side * np.mgrid[:tiles, :tiles].reshape(2, -1).T
    points, tables = (scene.points + shifts[:, None]).reshape(-1, 2).round(1), []
    images.mkdir()
    for n in range(math.ceil(dots / len(points))):
        pixels = np.tile(scene.image, (tiles, tiles, 1))
        pixels[0, 0] = n % 256, n // 256, 0  # or they would be taken for copies of one image
        Image.fromarray(pixels).save(images / f"{n}.png", compress_level=1)
        tables.append(pd.DataFrame({"image": f"{n}.png", "x": points[:, 0], "y": points[:, 1]}))
    pd.concat(tables).to_csv(labels, index=False)
    return images, labels
