"""Figures that several notebooks draw. They show a model's output alone unless asked for the photographs."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from dotcount.data.datasets import GENERATED, load_dataset
from dotcount.data.metrics import match_boxes
from dotcount.experiments.records import Record
from dotcount.experiments.study import Study

HIT, FALSE_ALARM, MISS = "#0173b2", "#d55e00", "#029e73"


def beside_published(table: pd.DataFrame, metric: str = "mae", ax: Axes | None = None) -> Axes:
    """A bar for each row's measured value, with its deviation over seeds, and one for the published value."""
    rows = table[table.metric == metric]
    ax = ax or plt.subplots(figsize=(7, 1.2 + 0.42 * len(rows)))[1]
    shown = [column for column in ("measured", "published") if rows[column].notna().any()] or ["measured"]
    colours = {"measured": HIT, "published": "0.5"}
    sns.barplot(rows.melt("row", shown, "source"), x="value", y="row", hue="source", palette=colours, orient="y", ax=ax)
    for bars in ax.containers:
        ax.bar_label(bars, fmt="%.1f", label_type="center", color="white", fontsize=9)  # type: ignore[arg-type]
    ax.errorbar(rows.measured, np.arange(len(rows)) - 0.2 * (len(shown) - 1), xerr=rows.sd, fmt="none", color="0.1")
    ax.set(xlabel=metric.upper(), ylabel="")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def trend(table: pd.DataFrame, xlabel: str, metric: str = "mae") -> Axes:
    """A line for each family of rows named like "CSRNet, batch 4", against the number in the name."""
    rows = table[table.metric == metric]
    rows = rows.join(rows.row.str.extract(r"(?P<method>.*), \D*(?P<x>\d+)")).astype({"x": int})
    ax = plt.subplots(figsize=(6, 3.5))[1]
    if rows.measured.notna().any():
        sns.lineplot(rows, x="x", y="measured", hue="method", marker="o", ax=ax)
    else:
        ax.text(0.5, 0.5, "not measured", ha="center", transform=ax.transAxes)
    ax.set(xlabel=xlabel, ylabel=metric.upper(), xticks=rows.x.unique())
    return ax


def predicted_against_true(study: Study, names: list[str]) -> None:
    _, axes = plt.subplots(1, len(names), figsize=(3.7 * len(names), 3.7), sharex=True, sharey=True, squeeze=False)
    for ax, name in zip(axes[0], names):
        for columns in study.images(study.row(name))[:1]:
            sns.scatterplot(x=columns["true"], y=columns["count"], s=18, ax=ax)
        ax.axline((0, 0), slope=1, color="0.4", lw=1)
        ax.set(title=name, xlabel="true count", ylabel="predicted count")


def photograph(dataset: str, name: str, wanted: bool) -> np.ndarray | None:
    """A data set's image, if it is generated or the user has asked for it."""
    if not wanted and dataset not in GENERATED:
        return None
    return next(sample.image for part in load_dataset(dataset).parts.values() for sample in part if sample.name == name)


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
