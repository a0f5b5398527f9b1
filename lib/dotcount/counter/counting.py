"""Counting one image with a model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.counter.report import Report
from dotcount.counter.result import Result
from dotcount.errors import InputError
from dotcount.files import PathLike
from dotcount.formats.images import MIN_SIDE, as_image, open_image
from dotcount.formats.levels import Levels
from dotcount.formats.regions import Region
from dotcount.learning.model import Model
from dotcount.learning.tiling import find_all


def count_image(
    model: Model, report: Report, image: PathLike | np.ndarray, *, region: Any = None, channel: int | None = None
) -> Result:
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
    levels = Levels.of(pixels)
    found, cell = find_all(model, pixels, region, levels)
    each_counts_one = found.shares is not None and (found.shares == 1).all()
    count = len(found.points) if each_counts_one else found.count
    density = found.density * np.float32(count / max(found.density.sum(dtype=float), 1e-9))
    return Result(Path(name).name, count, found.points, found.scores, found.boxes, density, cell, pixels, levels)
