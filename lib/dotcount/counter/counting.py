"""Counting one image with a model."""

import os
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from dotcount.counter.overlay import standing_out
from dotcount.counter.report import Report
from dotcount.counter.result import Result
from dotcount.errors import InputError
from dotcount.files import PathLike, as_path
from dotcount.formats.calibration import Calibration, read_calibration
from dotcount.formats.images import MIN_SIDE, open_image
from dotcount.formats.labels import UNCLASSIFIED
from dotcount.formats.levels import Levels, mended
from dotcount.formats.margins import without_margins
from dotcount.formats.pixels import Raster, as_image
from dotcount.formats.readers.marks import Marks, plain_name
from dotcount.formats.region_files import region_of
from dotcount.formats.regions import Region
from dotcount.learning import familiarity
from dotcount.learning.magnification import Counted, View, count_at, count_at_best, resized
from dotcount.learning.model import Model

CROWD_OBJECT_PX = 24  # stands in for the object size, which a crowd model has not, when margins are looked for
MOST_RESIZING = 8  # how many times larger or smaller than the trained size a given object size may be


@dataclass(frozen=True)
class _Opened:
    name: str
    pixels: Raster
    region: Region | None
    calibration: Calibration


def count_image(
    model: Model,
    report: Report,
    image: PathLike | np.ndarray,
    *,
    region: Any = None,
    channel: int | None = None,
    object_size: float | None = None,
) -> Result:
    magnification = given_magnification(report, object_size)
    opened = _open(image, region, report.channel_to_count(channel))
    pixels, region = opened.pixels, opened.region

    size = object_size or report.object_size or CROWD_OBJECT_PX
    picture, corner = without_margins(pixels, size)
    levels = own_levels = Levels.of(picture)
    picture, notes = mended(picture, levels), []
    if not len(levels.sample):
        notes = ["the image holds no data"]
    elif model.appearance is not None:
        picture, levels, notes = model.appearance.match(picture, levels, size)
    view = View(picture, levels, corner, pixels.shape)
    if magnification is None:
        counted = count_at_best(model, view, region, report.image_sides)
    else:
        counted = count_at(model, view, region, magnification)

    if levels.spread and not familiarity.is_unfamiliar(*notes, counted.note):
        notes += _unfamiliarity(model, view, region, (report.object_size or size) * counted.magnification)

    found = counted.found
    each_counts_one = found.shares is not None and (found.shares == 1).all()
    count = len(found.points) if each_counts_one else found.count
    return Result(
        name=opened.name,
        count=count,
        points=found.points,
        scores=found.scores,
        boxes=found.boxes,
        density=found.density * np.float32(count / max(found.density.sum(dtype=float), 1e-9)),
        cell=counted.cell,
        image=pixels,
        levels=own_levels,
        magnification=counted.magnification,
        note="; ".join(filter(None, [*notes, counted.note])),
        shares=found.shares,
        classes=_classes(model, view, counted),
        colours=dict(zip(model.classifier.names, report.colours)) if model.classifier else {},
        region=region,
        calibration=opened.calibration,
    )


def count_labels(
    model: Model, report: Report, image: PathLike, marks: Marks, region: Any, channel: int | None
) -> Result:
    """An image's labels in place of what the model would find."""
    opened = _open(image, region, report.channel_to_count(channel))
    if report.classes and any(marks.class_names):  # the model was fitted on only these
        picked = set(map(plain_name, report.classes))
        marks = marks.select(np.array([plain_name(name) in picked for name in marks.class_names], bool))
    if opened.region is not None:
        marks = marks.select(opened.region.contains(marks.points))
    levels, classes, colours = Levels.of(opened.pixels), None, {}
    if model.classifier is not None:
        spellings = {plain_name(name): name for name in model.classifier.names}
        named = [
            spellings.setdefault(plain_name(name or UNCLASSIFIED), name or UNCLASSIFIED) for name in marks.class_names
        ]
        spare = [colour for colour in standing_out(np.zeros((0, 3)), len(spellings)) if colour not in report.colours]
        classes, colours = np.array(named, object), dict(zip(spellings.values(), cycle([*report.colours, *spare])))
    ones = np.ones(len(marks.points))
    return Result(
        name=opened.name,
        count=len(ones),
        points=marks.points,
        scores=ones,
        boxes=None,
        density=np.full((1, 1), len(ones), np.float32),
        cell=max(opened.pixels.shape[:2]),
        image=opened.pixels,
        levels=levels,
        shares=ones,
        classes=classes,
        colours=colours,
        region=opened.region,
        calibration=opened.calibration,
    )


def _open(image: PathLike | np.ndarray, region: Any, channel: int | None) -> _Opened:
    path = as_path(image) if isinstance(image, str | os.PathLike) else None
    if path is not None and path.is_dir():
        raise InputError(f"{image} is a folder; count it with predict_folder")
    pixels = as_image(image, channel) if path is None else open_image(path, channel)
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_SIDE:
        raise InputError(f"{path or 'image'}: {width} x {height} is too small; each side needs {MIN_SIDE} pixels")
    if region is not None:
        region = region_of(region, path)
        region.bounds(width, height)
    if path is None:
        return _Opened("image", pixels, region, Calibration())
    return _Opened(path.name, pixels, region, read_calibration(path))


def _classes(model: Model, view: View, counted: Counted) -> np.ndarray | None:
    if model.classifier is None:
        return None
    picture = view.picture if counted.magnification == 1 else resized(view.picture, 1 / counted.magnification)
    factors = np.divide(picture.shape[1::-1], view.picture.shape[1::-1])
    return model.classifier.classes_of(picture, view.levels, (counted.found.points - view.corner) * factors)


def _unfamiliarity(model: Model, view: View, region: Region | None, object_size: float) -> list[str]:
    if model.familiarity is None:
        return []
    contains = None if region is None else lambda points: region.contains(points + view.corner)
    is_strange = model.familiarity.strangeness(view.picture, view.levels, object_size, contains) > 1
    return [familiarity.NOTE] if is_strange else []


def given_magnification(report: Report, object_size: float | None) -> float | None:
    if object_size is None:
        return None
    if report.object_size is None:
        raise InputError("a crowd model counts objects of all sizes, and takes no object size")
    least, most = report.object_size / MOST_RESIZING, report.object_size * MOST_RESIZING
    if not least <= object_size <= most:
        raise InputError(f"for this model the object size must be {least:.1f} to {most:.0f} pixels, not {object_size}")
    return object_size / report.object_size
