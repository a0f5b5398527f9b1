"""Pictures of images with dots and boxes. Most data sets' photographs are shown only when asked for."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dotcount.data.datasets import GENERATED, load_dataset
from dotcount.data.metrics import match_boxes
from dotcount.experiments.records import Record
from dotcount.experiments.run import Data

HIT, FALSE_ALARM, MISS = "#0173b2", "#d55e00", "#029e73"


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


def draw_outcome(ax: Axes, record: Record | None, output: str, title: str, photographs: bool, side: int = 400) -> None:
    """The middle of a record's example image: matched boxes blue, false alarms orange, missed objects dashed green."""
    if record is None:
        canvas(ax, (1, 1), f"{title}: not measured")
        return
    example = record["example"]
    found, true = (np.reshape(example["boxes"][key], (-1, 4)) for key in (output, "true"))
    matches = match_boxes(found, true, 0.5)
    canvas(ax, example["size"], title, photograph(record["config"]["dataset"], example["name"], photographs))
    draw_boxes(ax, found[matches >= 0], HIT)
    draw_boxes(ax, found[matches < 0], FALSE_ALARM)
    draw_boxes(ax, np.delete(true, matches[matches >= 0], 0), MISS, linestyles="--")
    span = np.minimum(side, example["size"])
    x, y = np.clip(np.median(true[:, :2], 0) - span / 2, 0, example["size"] - span)
    ax.set(xlim=(x, x + span[0]), ylim=(y + span[1], y))
