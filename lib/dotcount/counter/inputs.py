"""The arguments of `fit`, whether files or arrays, as checked samples."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dotcount.data.sample import Sample
from dotcount.errors import InputError, say
from dotcount.formats.images import MIN_SIDE, Raster, as_image, open_image
from dotcount.formats.labels import read_labels
from dotcount.formats.levels import Levels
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
        _check_total((x2 - x1) * (y2 - y1))
        kept, mask = (
            (points, None) if region is None else (points[region.contains(points)], region.window(x1, y1, x2, y2))
        )
        outside += len(points) - len(kept)
        samples.append(Sample(name, image[y1:y2, x1:x2], kept - (x1, y1), mask=mask, whole=Levels.of(image)))
    if outside:
        say(f"{outside:,} dots lie outside the region, and are left out.")
    if not any(len(sample.points) for sample in samples):
        raise InputError("there is not one dot to learn from")
    return samples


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
