"""Counting one image with a model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.counter.report import Report
from dotcount.counter.result import Result
from dotcount.errors import InputError
from dotcount.files import PathLike
from dotcount.formats.images import MIN_SIDE, open_image
from dotcount.formats.levels import Levels, mended
from dotcount.formats.margins import without_margins
from dotcount.formats.pixels import as_image
from dotcount.formats.regions import Region
from dotcount.learning.magnification import View, count_at, count_at_best
from dotcount.learning.model import Model

CROWD_OBJECT_PX = 24  # stands in for the object size, which a crowd model has not, when margins are looked for
MOST_RESIZING = 8  # how many times larger or smaller than the trained size a given object size may be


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
    channel = report.channel if channel is None else channel
    if isinstance(image, str | os.PathLike):
        if os.path.isdir(image):
            raise InputError(f"{image} is a folder; count it with predict_folder")
        name, pixels = str(image), open_image(image, channel)
    else:
        name, pixels = "image", as_image(image, channel)
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_SIDE:
        raise InputError(f"{name}: {width} x {height} is too small; each side needs {MIN_SIDE} pixels")
    if region is not None:
        region = region if isinstance(region, Region) else Region(region)
        region.bounds(width, height)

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
        counted = count_at_best(model, view, region)
    else:
        counted = count_at(model, view, region, magnification)

    found = counted.found
    each_counts_one = found.shares is not None and (found.shares == 1).all()
    count = len(found.points) if each_counts_one else found.count
    return Result(
        name=Path(name).name,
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
    )


def given_magnification(report: Report, object_size: float | None) -> float | None:
    if object_size is None:
        return None
    if report.object_size is None:
        raise InputError("a crowd model counts objects of all sizes, and takes no object size")
    least, most = report.object_size / MOST_RESIZING, report.object_size * MOST_RESIZING
    if not least <= object_size <= most:
        raise InputError(f"for this model the object size must be {least:.1f} to {most:.0f} pixels, not {object_size}")
    return object_size / report.object_size
