"""The arguments of `fit`, whether files or arrays, as checked samples."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dotcount.data.metrics import spacing
from dotcount.data.sample import Sample
from dotcount.errors import InputError, say
from dotcount.formats.images import MIN_SIDE, open_image
from dotcount.formats.labels import read_labels
from dotcount.formats.levels import Levels, mended
from dotcount.formats.margins import without_margins
from dotcount.formats.pixels import Raster, as_image, shown
from dotcount.formats.placing import inside_image
from dotcount.formats.regions import Region

MAX_LABELLED_PIXELS = 3_000_000_000  # all are held in memory


def read_samples(
    images: Any, labels: Any, classes: Sequence[str] | str | None, channel: int | None, region: Any
) -> list[Sample]:
    region = None if region is None else Region(region)
    if isinstance(images, str | os.PathLike):
        labelled = _from_files(images, labels, classes, channel, whole=region is None)
    else:
        labelled = _from_arrays(images, labels, channel)
    samples, outside = [], 0
    for name, image, points in labelled:
        height, width = image.shape[:2]
        x1, y1, x2, y2 = (0, 0, width, height) if region is None else region.bounds(width, height)
        if min(x2 - x1, y2 - y1) < MIN_SIDE:
            raise InputError(f"{name}: {x2 - x1} x {y2 - y1} is too small; each side needs {MIN_SIDE} pixels")
        picture, (left, top) = without_margins(image, _rough_object_size(points, min(width, height)))
        x1, y1 = max(x1, left), max(y1, top)
        x2, y2 = min(x2, left + picture.shape[1]), min(y2, top + picture.shape[0])
        if min(x2 - x1, y2 - y1) < MIN_SIDE:
            raise InputError(f"{name}: the region lies in its blank margin")
        _check_total((x2 - x1) * (y2 - y1))
        kept = ((points >= (x1, y1)) & (points <= (x2, y2))).all(1)
        mask = None
        if region is not None:
            kept, mask = kept & region.contains(points), region.window(x1, y1, x2, y2)
        outside += int(np.count_nonzero(~kept))
        levels = Levels.of(picture)
        if not len(levels.sample):
            raise InputError(f"{name}: the image holds no data")
        pixels = shown(mended(picture, levels)[y1 - top : y2 - top, x1 - left : x2 - left])
        samples.append(Sample(name, pixels, points[kept] - (x1, y1), mask=mask, whole=levels))
    if outside:
        say(f"{outside:,} dots lie outside the region or in a blank margin, and are left out.")
    if not any(len(sample.points) for sample in samples):
        raise InputError("there is not one dot to learn from")
    return samples


def _rough_object_size(points: np.ndarray, shorter_side: int) -> float:
    """Enough to tell margins by, before the size can be measured: objects are small, and seldom overlap."""
    gap = float(np.median(spacing(points))) if len(points) > 1 else np.inf
    return max(min(gap, shorter_side / 12), 4)


def _from_files(
    images: Any, labels: Any, classes: Sequence[str] | str | None, channel: int | None, whole: bool
) -> Iterator[tuple[str, Raster, np.ndarray]]:
    if isinstance(labels, pd.DataFrame):
        with tempfile.TemporaryDirectory() as folder:
            labels.to_csv(file := Path(folder, "DataFrame.csv"), index=False)
            read = read_labels(images, file, classes, channel)
    elif isinstance(labels, str | os.PathLike):
        read = read_labels(images, labels, classes, channel)
    else:
        raise InputError("with images on disk, the labels must be a file, a folder or a DataFrame with image, x and y")
    say(str(read))
    if whole:
        _check_total(sum(int(np.prod(marks.size or 0)) for marks in read.marks.values()))
    for name, marks in read.marks.items():
        yield name, open_image(read.paths[name], channel), marks.points


def _from_arrays(images: Any, labels: Any, channel: int | None) -> Iterator[tuple[str, Raster, np.ndarray]]:
    if isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)):
        images, labels = [images], [labels]
    if isinstance(labels, str | os.PathLike) or len(images) != len(labels):
        raise InputError(f"{len(images)} images as arrays need as many arrays of dots, [K,2] each")
    for n, (pixels, dots) in enumerate(zip(images, labels)):
        name = f"image {n}"
        image = (
            open_image(pixels, channel) if isinstance(pixels, str | os.PathLike) else as_image(pixels, channel, name)
        )
        points = np.asarray(dots, float) if len(dots) else np.zeros((0, 2))
        if points.ndim != 2 or points.shape[1] != 2:
            raise InputError(f"{name}: its dots have shape {points.shape}, not [K,2]")
        if len(points) > 1 and points.max() <= 1:
            raise InputError(f"{name}: its dots all lie between 0 and 1, so look normalised; pixels are needed")
        yield name, image, inside_image(points, np.array(image.shape[1::-1]), name, lambda index: f"dot {index}")


def _check_total(pixels: int) -> None:
    if pixels > MAX_LABELLED_PIXELS:
        raise InputError(
            f"the labelled images have {pixels:,} pixels, over the limit of {MAX_LABELLED_PIXELS:,}; "
            "use fewer, or name the labelled part with --region"
        )
