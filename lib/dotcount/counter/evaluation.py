"""Scoring a results folder against labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.counter.journal import Entry, Journal
from dotcount.counter.saved_region import load_region
from dotcount.data.metrics import count_error, f1, hits, mae, match_boxes, match_points, rmse
from dotcount.data.sample import mean_size
from dotcount.errors import InputError, first_few, say
from dotcount.files import PathLike
from dotcount.formats.labels import Labels, match_labels
from dotcount.formats.regions import Region
from dotcount.formats.spreadsheet import read_csv

CROWD_RADIUS_PX = 8.0  # when nothing tells the objects' size
BOX_OVERLAPS = (0.5, 0.7)
POINT, BOX = slice(0, 2), slice(2, 6)  # columns of an image's objects; a box that is not known is NaN


@dataclass(frozen=True)
class Comparison:
    """One image's result beside its labels."""

    count: float
    found: np.ndarray  # [K,6]
    true: np.ndarray  # [N,6]


def evaluate(
    folder: PathLike, labels: PathLike, radius: float | None = None, classes: Sequence[str] | str | None = None
) -> pd.Series:
    """Count error, point F1 within `radius` (half the object size by default), and box F1 if both sides have boxes.

    Only the labels within the region that was counted are scored.
    """
    folder = Path(folder)
    counts, objects = _read_tables(folder)
    journal = Journal(folder)
    read = _read_labels(folder, journal.job, list(counts.index), Path(labels), classes)
    region = load_region(folder, journal.job["region"]) if journal.job.get("region") else None
    truth = _true_objects(read, region)
    rows, found = objects.groupby(level=0).indices, objects.to_numpy()
    images = {name: Comparison(counts[name], found[rows.get(name, [])], true) for name, true in truth.items()}

    true_boxes = np.concatenate(list(truth.values()))[:, BOX]
    has_true_boxes = len(true_boxes) > 0 and not np.isnan(true_boxes).any()
    if radius is None:
        size = mean_size(true_boxes) if has_true_boxes else journal.job.get("object_size")
        radius = size / 2 if size else CROWD_RADIUS_PX
    figures = _point_figures(list(images.values()), radius)
    if has_true_boxes and not np.isnan(found).any():
        figures |= _box_figures(list(images.values()))

    if len(images) < len(counts):
        say(f"{len(counts) - len(images):,} counted images have no labels, and are left out.")
    if uncounted := read.passed_over:
        figures["uncounted_images"] = len(uncounted)
        say(f"{len(uncounted):,} labelled image(s) were not counted, so are left out: {first_few(uncounted)}")
    figures |= _training_figures(journal, images, radius)
    return pd.Series(figures, name="value").rename_axis("metric")


def _read_tables(folder: Path) -> tuple[pd.Series, pd.DataFrame]:
    try:
        counts = read_csv(folder / "counts.csv").set_index("image")["count"].astype(float)
        objects = read_csv(folder / "objects.csv").set_index("image")[["x", "y", "x1", "y1", "x2", "y2"]].astype(float)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{folder}: needs counts.csv and objects.csv as `dotcount predict` writes them ({error})"
        ) from error
    if counts.isna().any() or counts.index.hasnans or counts.index.has_duplicates:
        raise InputError(f"{folder / 'counts.csv'}: each image needs exactly one row, with its name and its count")
    return counts, objects


def _read_labels(
    folder: Path, job: Entry, counted: Sequence[str], labels: Path, classes: Sequence[str] | str | None
) -> Labels:
    images = (folder.resolve() / job.get("images", "")).resolve()
    paths = {name: images if images.is_file() else images / name for name in counted}
    channel = job.get("model_channel") if job.get("channel") is None else job["channel"]
    read = match_labels(paths, labels, classes, partly=True, channel=channel)
    if not classes and job.get("classes") and len(read.classes) > 1:  # score the model on what it was fitted to count
        return match_labels(paths, labels, job["classes"], partly=True, channel=channel)
    return read


def _true_objects(read: Labels, region: Region | None) -> dict[str, np.ndarray]:
    truth = {}
    for name, marks in read.marks.items():
        boxes = np.full((len(marks.points), 4), np.nan) if marks.boxes is None else marks.boxes
        objects = np.hstack([marks.points, boxes])
        truth[name] = objects if region is None else objects[region.contains(marks.points)]
    if outside := sum(len(marks.points) - len(truth[name]) for name, marks in read.marks.items()):
        say(f"{outside:,} dots lie outside the region that was counted, and are left out.")
    return truth


def _point_figures(images: Sequence[Comparison], radius: float) -> dict[str, float]:
    predicted, true = [image.count for image in images], [len(image.true) for image in images]
    matches = [match_points(image.found[:, POINT], image.true[:, POINT], radius) for image in images]
    return {
        "images": len(images),
        "objects": sum(true),
        "mae": mae(predicted, true),
        "rmse": rmse(predicted, true),
        "count_error": count_error(predicted, true),
        "radius_px": radius,
        "f1@point": _f1(images, matches),
    }


def _box_figures(images: Sequence[Comparison]) -> dict[str, float]:
    figures = {}
    for overlap in BOX_OVERLAPS:
        matches = [match_boxes(image.found[:, BOX], image.true[:, BOX], overlap) for image in images]
        figures[f"f1@{overlap}"] = _f1(images, matches)
    return figures


def _f1(images: Sequence[Comparison], matches: Sequence[np.ndarray]) -> float:
    found, true = sum(len(image.found) for image in images), sum(len(image.true) for image in images)
    return f1(sum(map(hits, matches)), found, true)


def _training_figures(journal: Journal, images: Mapping[str, Comparison], radius: float) -> dict[str, float]:
    """If the model was fitted on some of the images: how many, and the figures of the others."""
    if not journal.job.get("trained_on"):
        say("The model does not record its image files. If it was fitted on some of these, the figures flatter it.")
        return {}
    digests = set(journal.job["trained_on"])
    seen = {name for name, entry in journal.images.items() if entry.get("digest") in digests} & images.keys()
    if not seen:
        return {}
    say(
        f"{len(seen):,} of the {len(images):,} images are the model's own training images, "
        f"so the figures flatter it: {first_few(sorted(seen))}"
    )
    figures: dict[str, float] = {"training_images": len(seen)}
    if unseen := [image for name, image in images.items() if name not in seen]:
        of_unseen = _point_figures(unseen, radius)
        figures |= {f"unseen_{metric}": of_unseen[metric] for metric in ("count_error", "f1@point")}
    return figures
