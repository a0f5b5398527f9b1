"""Counting an image whose objects are larger or smaller than those that the model learnt."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from PIL import Image

from dotcount.formats.levels import Levels
from dotcount.formats.pixels import LazyRaster, Raster, cropped, shown
from dotcount.learning.model import Found, Model, ScaleReading
from dotcount.learning.tiling import Area, find_all

LEAST, MOST = 0.5, 2.0  # the magnifications that are searched
BEYOND = 1.35  # one that seems this many times outside them is noted
SETTLED = 0.06  # the search ends at a step smaller than this, in log magnification
MOST_STEPS = 3
RESIZED_BY = (1.15, 4)  # the least and most, either way, by which an image is taken to have been resized
LEAST_LEANING = 0.2  # how far its reading must go toward that of a resized image, as a share of the way
MOST_MISREADING = 0.45  # in log magnification; more after a large change, whose blur misleads the gauge
LEAST_GAIN = 1.5  # this many times the sure detections, once resized back, outweigh an unusual reading
PROBE_PX = 2048  # a larger image is searched on a square of this side
FILTER_REACH = 2  # of bicubic resampling, in pixels


@dataclass(frozen=True)
class View:
    """A picture as the model is to see it, and where it lies in the user's image."""

    picture: Raster
    levels: Levels
    corner: tuple[int, int]
    image_shape: tuple[int, ...]


@dataclass(frozen=True)
class Counted:
    """What was found, in the pixels of the user's image."""

    found: Found
    cell: float  # the side of a density cell
    magnification: float
    note: str = ""


def count_at(model: Model, view: View, region: Area | None, magnification: float) -> Counted:
    """Count the picture resized by 1 / `magnification`."""
    picture = view.picture if magnification == 1 else resized(view.picture, 1 / magnification)
    factors = np.divide(view.picture.shape[1::-1], picture.shape[1::-1])
    placed = _Placed(region, factors, view.corner)
    found, cell = find_all(model, picture, None if region is None else placed, view.levels)
    cell *= magnification
    boxes = None if found.boxes is None else placed.in_image(found.boxes.reshape(-1, 2)).reshape(-1, 4)
    density = _spread_over_image(found.density, cell, view)
    return Counted(
        replace(found, points=placed.in_image(found.points), boxes=boxes, density=density), cell, magnification
    )


def count_at_best(model: Model, view: View, region: Area | None, training_sides: Sequence[int]) -> Counted:
    """Count at the trained size, and again at another only if that pass shows that the image is magnified.

    `training_sides` are the shorter and the longer side of the training images, if all had one size.
    """
    as_it_is = count_at(model, view, region, magnification=1.0)
    reading = as_it_is.found.scale
    if reading is None:
        return as_it_is
    probe = _probe(view, as_it_is.found.points)
    count_probe = partial(count_at, model, probe, region if probe is view else None)
    counted = _if_resized(model, count_probe, reading, view.picture.shape[:2], training_sides)
    counted = counted or _searched(model, count_probe, reading.log_magnification)
    if counted is None:
        return as_it_is
    if probe is view:
        return counted
    return replace(count_at(model, view, region, counted.magnification), note=counted.note)


def _searched(model: Model, count: Callable[[float], Counted], estimate: float) -> Counted | None:
    """The count at the magnification that the gauge settles on, or None if that is the trained one."""
    if not model.is_unusual(estimate, objects=math.inf):
        return None
    for _ in range(MOST_STEPS):  # a reading falls short on an unfamiliar scene, so the resized image is read again
        magnification = round(math.exp(_within_range(estimate)), 2)
        counted = count(magnification)
        tried, reading = math.log(magnification), cast(ScaleReading, counted.found.scale)
        estimate = tried + reading.log_magnification
        if abs(_within_range(estimate) - tried) < SETTLED:
            break
    if not model.is_unusual(estimate, reading.objects):
        return None
    note = _magnified(magnification)
    if not LEAST / BEYOND < math.exp(estimate) < MOST * BEYOND:
        note = f"unfamiliar: magnified more than the {LEAST:g} to {MOST:g} times that are searched; give --object-size"
    return replace(counted, note=note)


def _if_resized(
    model: Model,
    count: Callable[[float], Counted],
    first: ScaleReading,
    sides: Sequence[int],
    training_sides: Sequence[int],
) -> Counted | None:
    """An image of the training images' proportions mostly shows their field with more or fewer pixels.

    That gives its magnification exactly. The gauge need only tell it from another field, which it can even where
    objects vary too much in size for it to measure the magnification.
    """
    if not training_sides:
        return None
    short, long = sorted(sides)
    factor, reading = long / training_sides[1], first.log_magnification
    if abs(factor * training_sides[0] - short) > 1 or not RESIZED_BY[0] <= max(factor, 1 / factor) <= RESIZED_BY[1]:
        return None
    if reading / math.log(factor) < LEAST_LEANING / 2:  # not worth a second pass; the gauge may read half of a change
        return None
    counted = count(round(factor, 3))
    again = cast(ScaleReading, counted.found.scale)
    leans_enough = abs(reading) > LEAST_LEANING * abs(reading - again.log_magnification)
    agrees = not model.is_unusual(again.log_magnification, again.objects)
    if short != long and again.objects > LEAST_GAIN * first.objects:  # only squares share proportions by chance
        agrees = abs(again.log_magnification) < max(MOST_MISREADING, abs(math.log(factor)))
    return replace(counted, note=_magnified(factor)) if again.objects and leans_enough and agrees else None


def _magnified(magnification: float) -> str:
    return f"magnified {magnification:.3g} times against the training images"


def resized(image: Raster, zoom: float) -> Raster:
    """The image at another size. A window of it is what resizing the whole would give there."""
    old_height, old_width = image.shape[:2]
    height, width = max(round(old_height * zoom), 1), max(round(old_width * zoom), 1)
    reach = math.ceil(FILTER_REACH * max(1, 1 / zoom)) + 1

    def read(rows: slice, columns: slice) -> np.ndarray:
        x1, x2 = columns.start * old_width / width, columns.stop * old_width / width
        y1, y2 = rows.start * old_height / height, rows.stop * old_height / height
        left, top = max(int(x1) - reach, 0), max(int(y1) - reach, 0)
        pixels = shown(image[top : int(y2) + reach, left : int(x2) + reach])
        size = (columns.stop - columns.start, rows.stop - rows.start)
        box = (x1 - left, y1 - top, x2 - left, y2 - top)
        if pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC, box))
        channels = (Image.fromarray(pixels[..., n].astype(np.float32)) for n in range(3))
        values = np.dstack([np.asarray(channel.resize(size, Image.Resampling.BICUBIC, box)) for channel in channels])
        return values.clip(pixels.min(), pixels.max()).astype(pixels.dtype)

    return LazyRaster((height, width, 3), image.dtype, read)


@dataclass(frozen=True)
class _Placed:
    """A region of the user's image, asked about points of the resized picture."""

    region: Area | None
    factors: np.ndarray
    corner: tuple[int, int]

    def in_image(self, points: np.ndarray) -> np.ndarray:
        return points * self.factors + self.corner

    def contains(self, points: np.ndarray) -> np.ndarray:
        assert self.region is not None
        return self.region.contains(self.in_image(points))


def _within_range(log_magnification: float) -> float:
    return min(max(log_magnification, math.log(LEAST)), math.log(MOST))


def _probe(view: View, points: np.ndarray) -> View:
    """The view or, if it is large, the square of it in which most was found."""
    size = np.array(view.picture.shape[1::-1])
    if size.prod() <= PROBE_PX**2:
        return view
    middle = size / 2
    if len(points):
        squares, counts = np.unique((points - view.corner) // (PROBE_PX / 2), axis=0, return_counts=True)
        middle = (squares[counts.argmax()] + 0.5) * PROBE_PX / 2
    x1, y1 = np.clip(middle - PROBE_PX / 2, 0, np.maximum(size - PROBE_PX, 0)).astype(int).tolist()
    x2, y2 = np.minimum((x1 + PROBE_PX, y1 + PROBE_PX), size).tolist()
    picture = cropped(view.picture, x1, y1, x2, y2)
    return View(picture, view.levels, (0, 0), picture.shape)


def _spread_over_image(density: np.ndarray, cell: float, view: View) -> np.ndarray:
    """The picture's density map as a map of the whole image, to the nearest cell."""
    if view.picture.shape == view.image_shape:
        return density
    before = [round(start / cell) for start in view.corner[::-1]]
    lengths = [math.ceil(side / cell) for side in view.image_shape[:2]]
    after = [max(length - start - filled, 0) for length, start, filled in zip(lengths, before, density.shape)]
    return np.pad(density, list(zip(before, after)))
