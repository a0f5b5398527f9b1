"""Pictures of images with dots and boxes. Most data sets' photographs are shown only when asked for."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from dotcount.data.datasets import GENERATED, is_present, load_dataset
from dotcount.data.metrics import match_boxes
from dotcount.experiments.object_run import example_window
from dotcount.experiments.row import Row
from dotcount.experiments.run import Data
from dotcount.formats.images import read_image

HIT, FALSE_ALARM, MISS = "#0aa1f5", "#ff7f0e", "#2ecc40"
MAY_BE_SHOWN = ("nuclei_fluorescence", "nuclei_histology", "nuclei_brightfield", "aerial_cars")  # CC0 and CC BY


def photograph(data: Data, name: str, wanted: bool) -> np.ndarray | None:
    """A data set's image, if it is wanted, generated, or the reader's own."""
    if isinstance(data, str) and not wanted and data not in GENERATED:
        return None
    dataset = load_dataset(data) if isinstance(data, str) else data.load()
    return next(sample.image for part in dataset.parts.values() for sample in part if sample.name == name)


def canvas(ax: Axes, size: Any, title: str = "", image: np.ndarray | None = None) -> Axes:
    """Axes in the pixels of an image."""
    if image is not None:
        ax.imshow(image, extent=(0, size[0], size[1], 0))
    ax.set(xlim=(0, size[0]), ylim=(size[1], 0), xticks=[], yticks=[], aspect="equal")
    ax.set_title(title, fontsize=10)
    return ax


def draw_polygons(ax: Axes, polygons: Any, colour: str, **style: Any) -> None:
    ax.add_collection(PolyCollection(polygons, facecolors="none", edgecolors=colour, **{"linewidths": 1, **style}))


def draw_boxes(ax: Axes, boxes: np.ndarray, colour: str, **style: Any) -> None:
    draw_polygons(ax, boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], colour, **style)


def draw_outcomes(panels: Mapping[str, Row], *, across: int, photographs: bool) -> Figure | None:
    """Part of a test image for each titled row that has a record, with its boxes marked by whether they match."""
    measured = {title: row for title, row in panels.items() if "example" in (row.first_record or {})}
    if not measured:
        return None
    across = min(across, len(measured))
    down = math.ceil(len(measured) / across)
    figure = plt.figure(figsize=(max(3.8 * across, 7), 0.5 + 3.9 * down))
    for number, (title, row) in enumerate(measured.items(), 1):
        _draw_outcome(figure.add_subplot(down, across, number), row, title, photographs)
    key = {"found (IoU 0.5 or more)": (HIT, "-"), "false alarm": (FALSE_ALARM, "-"), "missed": (MISS, "--")}
    handles = [Line2D([], [], color=colour, ls=line, label=name) for name, (colour, line) in key.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_classes(row: Row, *, photographs: bool) -> None:
    """A test image's true dots beside those that were found, coloured by class."""
    example = (row.first_record or {}).get("example", {})
    if "dots" not in example:  # a set with true boxes keeps those instead
        return
    image = photograph(row.runs[0].dataset, example["name"], photographs)
    figure, axes = plt.subplots(1, 2, figsize=(10, 5.4))
    for ax, (kind, title) in zip(axes, {"true": "labelled", "found": row.name}.items()):
        canvas(ax, example["size"], title, image)
        for name, dots in example["dots"][kind].items():
            ax.scatter(*np.reshape(dots, (-1, 2)).T, s=22, edgecolors="white", linewidths=0.5, label=name)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)


def _draw_outcome(ax: Axes, row: Row, title: str, photographs: bool) -> None:
    example = (row.first_record or {})["example"]
    found, true = (np.reshape(example["boxes"][key], (-1, 4)) for key in (row.output, "true"))
    x1, y1, x2, y2 = example.get("window") or example_window(true, np.array(example["size"])).tolist()
    canvas(ax, example["size"], title).set(xlim=(x1, x2), ylim=(y2, y1))
    if (part := _part_of_photograph(row, example["name"], (x1, y1, x2, y2), photographs)) is not None:
        ax.imshow(part, extent=(x1, x2, y2, y1))
    matches = match_boxes(found, true, 0.5)
    draw_boxes(ax, found[matches >= 0], HIT)
    draw_boxes(ax, found[matches < 0], FALSE_ALARM)
    draw_boxes(ax, np.delete(true, matches[matches >= 0], 0), MISS, linestyles="--")


def _part_of_photograph(row: Row, name: str, window: tuple[int, ...], wanted: bool) -> np.ndarray | None:
    """Where its licence allows, the part is kept with the results, so that the figure can be drawn without the data."""
    x1, y1, x2, y2 = window
    data = row.runs[0].dataset
    kept = row.folder / "figures" / f"{data}-{Path(name).stem}-{x1}-{y1}.jpg" if data in MAY_BE_SHOWN else None
    if kept and kept.exists():
        return read_image(kept)
    image = photograph(data, name, wanted or (kept is not None and is_present(str(data))))
    if image is None:
        return None
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[y1:y2, x1:x2]).save(kept, quality=85)
    return image[y1:y2, x1:x2]
