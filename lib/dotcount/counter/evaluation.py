"""Scoring a results folder against labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.counter.journal import read_journal
from dotcount.data.metrics import count_error, f1, hits, mae, match_boxes, match_points, rmse
from dotcount.data.sample import mean_size
from dotcount.errors import InputError, say
from dotcount.files import PathLike
from dotcount.formats.labels import match_labels
from dotcount.formats.spreadsheet import read_csv

CROWD_RADIUS = 8.0  # pixels, when nothing tells the objects' size


def evaluate(
    folder: PathLike, labels: PathLike, radius: float | None = None, classes: Sequence[str] | str | None = None
) -> pd.Series:
    """Count error, point F1 within `radius` (half the object size by default), and box F1 if both sides have boxes."""
    folder = Path(folder)
    try:
        counts = read_csv(folder / "counts.csv").set_index("image")["count"].astype(float)
        objects = read_csv(folder / "objects.csv").set_index("image")[["x", "y", "x1", "y1", "x2", "y2"]].astype(float)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{folder}: needs counts.csv and objects.csv as `dotcount predict` writes them ({error})"
        ) from error
    job = next(read_journal(folder), {})
    images = (folder.resolve() / job.get("images", "")).resolve()
    paths = {name: images if images.is_file() else images / name for name in counts.index}
    read = match_labels(paths, Path(labels), classes, partly=True)
    if not classes and job.get("classes") and len(read.classes) > 1:  # score the model on what it was fitted to count
        read = match_labels(paths, Path(labels), job["classes"], partly=True)
    truth = read.marks
    if len(truth) < len(counts):
        say(f"{len(counts) - len(truth):,} counted images have no labels, and are left out.")

    rows = objects.groupby(level=0).indices
    values = objects.to_numpy()
    found = [values[rows.get(name, [])] for name in truth]
    boxes = [np.full((len(m.points), 4), np.nan) if m.boxes is None else m.boxes for m in truth.values()]
    boxed = sum(map(len, boxes)) > 0 and not np.isnan(np.concatenate(boxes)).any()
    if radius is None:
        radius = (mean_size(np.concatenate(boxes)) if boxed else job.get("object_size") or 2 * CROWD_RADIUS) / 2
    predicted, true = counts[list(truth)].to_numpy(), [len(marks.points) for marks in truth.values()]
    totals = sum(map(len, found)), sum(true)
    matched = sum(hits(match_points(own[:, :2], marks.points, radius)) for own, marks in zip(found, truth.values()))
    figures = {
        "images": len(truth),
        "objects": sum(true),
        "mae": mae(predicted, true),
        "rmse": rmse(predicted, true),
        "count_error": count_error(predicted, true),
        "radius_px": radius,
        "f1@point": f1(matched, *totals),
    }
    if boxed and not np.isnan(values).any():
        for overlap in (0.5, 0.7):
            matched = sum(hits(match_boxes(own[:, 2:], theirs, overlap)) for own, theirs in zip(found, boxes))
            figures[f"f1@{overlap}"] = f1(matched, *totals)
    return pd.Series(figures, name="value").rename_axis("metric")
