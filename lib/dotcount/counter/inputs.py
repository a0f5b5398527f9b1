"""The arguments of `fit`, whether files or arrays, as checked samples."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import shapely

from dotcount.data.metrics import spacing
from dotcount.data.sample import Sample
from dotcount.errors import InputError, first_few, say
from dotcount.files import as_path
from dotcount.formats.image_tables import read_groups
from dotcount.formats.images import MIN_SIDE, find_images, open_image
from dotcount.formats.labels import Labels, read_labels
from dotcount.formats.levels import Levels, mended
from dotcount.formats.margins import without_margins
from dotcount.formats.pixels import Raster, as_image, shown
from dotcount.formats.placing import inside_image
from dotcount.formats.readers.marks import plain_name
from dotcount.formats.region_files import Regions, region_of, without_masks
from dotcount.formats.regions import Polygons, Region

MAX_LABELLED_PIXELS = 3_000_000_000  # all are held in memory


@dataclass(frozen=True, eq=False)
class Labelled:
    """An image as it was given."""

    name: str
    image: Raster
    points: np.ndarray
    classes: np.ndarray | None = None
    group: str = ""
    regions: Sequence[Region] = ()  # the labelled part is what lies in all of these


def read_samples(
    images: Any, labels: Any, classes: Sequence[str] | str | None, channel: int | None, region: Any, groups: Any = None
) -> list[Sample]:
    if isinstance(images, str | os.PathLike):
        labelled = _from_files(images, _read(images, labels, classes, channel), channel, region, groups)
    else:
        labelled = _from_arrays(images, labels, channel, region, groups)
    samples, outside = [], 0
    for one in labelled:
        of_image = _labelled_parts(one)
        samples += of_image
        outside += len(one.points) - sum(len(sample.points) for sample in of_image)
    if outside > 0:
        say(f"{outside:,} dots lie outside the region or in a blank margin, and are left out.")
    if not any(len(sample.points) for sample in samples):
        raise InputError("there is not one dot to learn from")
    return samples


def _labelled_parts(one: Labelled) -> list[Sample]:
    """A sample for each separate piece of what was labelled, without the image's blank margins."""
    height, width = one.image.shape[:2]
    for region in one.regions:
        region.bounds(width, height)
    pieces: Sequence[Region | None] = one.regions[0].pieces() if one.regions else [None]
    picture, (left, top) = without_margins(one.image, _rough_object_size(one.points, min(width, height)))
    levels, samples = Levels.of(picture), []
    if not len(levels.sample):
        raise InputError(f"{one.name}: the image holds no data")
    for piece in pieces:
        if piece is not None and piece.area(width, height) < MIN_SIDE**2 / 2:
            continue
        x1, y1, x2, y2 = (0, 0, width, height) if piece is None else piece.bounds(width, height)
        x1, y1 = max(x1, left), max(y1, top)
        x2, y2 = min(x2, left + picture.shape[1]), min(y2, top + picture.shape[0])
        if min(x2 - x1, y2 - y1) < MIN_SIDE:
            continue
        _check_total((x2 - x1) * (y2 - y1))
        kept, mask = ((one.points >= (x1, y1)) & (one.points <= (x2, y2))).all(1), None
        if piece is not None:
            kept &= np.all([region.contains(one.points) for region in (piece, *one.regions[1:])], axis=0)
            mask = np.all([region.window(x1, y1, x2, y2) for region in (piece, *one.regions[1:])], axis=0)
        if mask is None or mask.any():
            pixels = shown(mended(picture, levels)[y1 - top : y2 - top, x1 - left : x2 - left])
            sample = Sample(one.name, pixels, one.points[kept] - (x1, y1), mask=mask, whole=levels, group=one.group)
            samples.append(sample if one.classes is None else replace(sample, classes=one.classes[kept]))
    if not samples:
        what = (
            "its labelled part is too small, or lies in a blank margin"
            if one.regions
            else f"{width} x {height} is too small"
        )
        raise InputError(f"{one.name}: {what}; each side needs {MIN_SIDE} pixels")
    return samples


def _rough_object_size(points: np.ndarray, shorter_side: int) -> float:
    """Enough to tell margins by, before the size can be measured: objects are small, and seldom overlap."""
    gap = float(np.median(spacing(points))) if len(points) > 1 else np.inf
    return max(min(gap, shorter_side / 12), 4)


def _read(images: Any, labels: Any, classes: Sequence[str] | str | None, channel: int | None) -> Labels:
    if isinstance(labels, pd.DataFrame):
        with tempfile.TemporaryDirectory() as folder:
            labels.to_csv(file := Path(folder, "DataFrame.csv"), index=False)
            return read_labels(images, file, classes, channel)
    if not isinstance(labels, str | os.PathLike):
        raise InputError("with images on disk, the labels must be a file, a folder or a DataFrame with image, x and y")
    return read_labels(images, labels, classes, channel)


def _from_files(images: Any, read: Labels, channel: int | None, region: Any, groups: Any) -> Iterator[Labelled]:
    say(str(read))
    regions = None if region is None else Regions(region, without_masks(find_images(images), region))
    if regions is None:
        _check_total(sum(int(np.prod(marks.size or 0)) for marks in read.marks.values() if marks.parts is None))
    elif regions.for_other_images:  # if it is a misspelling, an image would be taken as labelled all over
        raise InputError(
            f"{regions.source} has regions for images that were not found: {first_few(regions.for_other_images)}"
        )
    elif whole := [name for name in read.marks if regions.shared is None and name not in regions.own]:
        say(f"{len(whole):,} image(s) have no region, and are taken as labelled all over: {first_few(whole)}")
    group_of = _groups(read, groups)
    for name, marks in read.marks.items():
        parts = None if marks.parts is None else Polygons(shapely.box(*marks.parts.T), f"the finished part of {name}")
        areas = [area for area in (parts, regions.get(name) if regions else None) if area is not None]
        classes = marks.class_names if read.counted_classes else None
        yield Labelled(name, open_image(read.paths[name], channel), marks.points, classes, group_of[name], areas)


def _groups(read: Labels, given: Any) -> dict[str, str]:
    """Each labelled image's group: as given, or else as its labels say, or else its subfolder."""
    if isinstance(given, str | os.PathLike):
        given = read_groups(as_path(given), read.paths)
    if given is not None:
        if missing := [name for name in read.marks if not isinstance(given, Mapping) or name not in given]:
            raise InputError(f"the groups must name every labelled image, but lack {first_few(missing)}")
        groups = {name: str(given[name]) for name in read.marks}
    elif any(marks.group for marks in read.marks.values()):
        groups = {name: marks.group for name, marks in read.marks.items()}
    else:
        groups = {name: str(PurePosixPath(name).parent) for name in read.marks}
    groups = {name: plain_name(group) for name, group in groups.items()}
    with_dots = {groups[name] for name, marks in read.marks.items() if len(marks.points)}
    return groups if len(with_dots) > 1 else dict.fromkeys(groups, "")  # one group cannot be held out


def _from_arrays(images: Any, labels: Any, channel: int | None, region: Any, groups: Any) -> Iterator[Labelled]:
    if isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)):
        images, labels = [images], [labels]
    if isinstance(labels, str | os.PathLike) or len(images) != len(labels):
        raise InputError(f"{len(images)} images as arrays need as many arrays of dots, [K,2] each")
    if groups is not None and (isinstance(groups, str | os.PathLike | Mapping) or len(groups) != len(images)):
        raise InputError(f"{len(images)} images as arrays need a list of as many groups")
    groups = [""] * len(images) if groups is None or len(set(groups)) < 2 else groups
    regions = [] if region is None else [region_of(region)]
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
        points = inside_image(points, np.array(image.shape[1::-1]), name, lambda index: f"dot {index}")
        yield Labelled(name, image, points, group=str(groups[n]), regions=regions)


def _check_total(pixels: int) -> None:
    if pixels > MAX_LABELLED_PIXELS:
        raise InputError(
            f"the labelled images have {pixels:,} pixels, over the limit of {MAX_LABELLED_PIXELS:,}; "
            "use fewer, or name the labelled part with --region"
        )
