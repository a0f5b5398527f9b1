"""Running a model over an image of any size, a window at a time."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from tqdm import tqdm

from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster, missing, shown
from dotcount.formats.regions import Mask
from dotcount.learning.model import Found, Model

MAX_DENSITY_CELLS = 16_000_000  # the density map of a larger image is summed into coarser cells


class Area(Protocol):
    def contains(self, points: np.ndarray) -> np.ndarray: ...


def find_all(model: Model, image: Raster, region: Area | None, levels: Levels) -> tuple[Found, float]:
    """The objects in an image, or in a region of it, and the side of the density map's cells in pixels.

    Windows overlap by the model's halo, and each answers for its core alone. They share one grid and one contrast
    setting, so a core's output is what a pass over the whole image would give there.
    """
    height, width = image.shape[:2]
    rows, columns = math.ceil(height / model.cell), math.ceil(width / model.cell)
    pool = math.ceil(math.sqrt(rows * columns / MAX_DENSITY_CELLS))
    density = np.zeros((math.ceil(rows / pool), math.ceil(columns / pool)), np.float32)
    parts: list[Found] = []
    windows = [(y, x) for y in _spans(height, model) for x in _spans(width, model)]
    for (ys, top, bottom), (xs, left, right) in tqdm(windows, "tiles", leave=False, delay=5, disable=len(windows) < 5):
        pixels = image[ys, xs]
        if parts and missing(pixels).all():
            continue
        found = model.find(shown(pixels), levels).moved(xs.start, ys.start)
        x, y = found.points.T
        in_core = (x >= left) & ((x < right) | (right == width)) & (y >= top) & ((y < bottom) | (bottom == height))
        parts.append(found[in_core if region is None else in_core & region.contains(found.points)].without_density())

        down = np.arange(round(top / model.cell), math.ceil(bottom / model.cell))
        across = np.arange(round(left / model.cell), math.ceil(right / model.cell))
        core = found.density[np.ix_(down - round(ys.start / model.cell), across - round(xs.start / model.cell))]
        if region is not None:
            middles = (np.stack(np.meshgrid(across, down), -1).reshape(-1, 2) + 0.5) * model.cell
            core = core * region.contains(np.minimum(middles, (width - 0.5, height - 0.5))).reshape(core.shape)
        np.add.at(density, np.ix_(down // pool, across // pool), core)
    return Found.joined(parts, density), model.cell * pool


def find_in(model: Model, sample: Sample) -> Found:
    region = None if sample.mask is None else Mask(sample.mask)
    return find_all(model, sample.dots_only().image, region, sample.levels)[0]


def _spans(length: int, model: Model) -> Iterator[tuple[slice, int, int]]:
    """Along one axis: each window, and the start and end of its core. Cores are of about equal length."""
    pieces = 1 if length <= model.tile + 2 * model.halo else math.ceil(length / model.tile)
    step = math.ceil(length / pieces / model.align) * model.align
    for start in range(0, length, step):
        yield slice(max(start - model.halo, 0), start + step + model.halo), start, min(start + step, length)
