"""A part of an image, given as a mask or as polygons."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES
from dotcount.formats.masks import LOSSY_SUFFIXES, read_mask, split_alpha
from dotcount.formats.readers import imagej
from dotcount.formats.readers.marks import read_text
from dotcount.formats.readers.table import DOT, find_table
from dotcount.formats.readers.tools import labelme_outline

MIN_CORNERS = 3


class Region:
    """From a mask (array or image file; non-zero inside), a polygon [N,2], a CSV of its corners, or LabelMe."""

    def __init__(self, source: Any) -> None:
        self.mask: np.ndarray | None = None
        self.polygons: list[np.ndarray] = []
        self.size: tuple[int, int] | None = None  # of the image that it was drawn on, if known
        self.name = str(source) if isinstance(source, str | os.PathLike) else "the region"
        if isinstance(source, str | os.PathLike):
            self._read(Path(source))
        elif (array := np.asarray(source)).ndim == 2 and array.shape[1] == 2:
            self.polygons = [array.astype(float)]
        else:
            self.mask = _inside(*split_alpha(array, self.name), name=self.name)
        if self.mask is not None:
            self.size = self.mask.shape[1], self.mask.shape[0]
        elif min(map(len, self.polygons), default=0) < MIN_CORNERS:
            raise InputError(f"{self.name}: a polygon needs at least three corners")
        elif not np.isfinite(np.concatenate(self.polygons)).all():
            raise InputError(f"{self.name}: a corner of the polygon is not a number")

    def _read(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            values, painted = read_mask(path)
            if suffix in LOSSY_SUFFIXES:  # its black is not quite 0 near an edge
                brightness = values.max(axis=2, keepdims=True)
                values = brightness > brightness.max() / 2
            self.mask = _inside(values, painted, name=self.name)
        elif suffix == ".json":
            self.polygons, self.size = _read_labelme(path)
        else:
            self.polygons = [_read_corners(path)]

    def bounds(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The rectangle that holds the region, in an image of this size. Refuses a region that does not fit it."""
        if self.size is not None and self.size != (width, height):
            raise InputError(f"{self.name} is for {self.size[0]} x {self.size[1]}, the image {width} x {height}")
        if self.mask is None:
            corners = np.concatenate(self.polygons).clip(0, (width, height))
            (x1, y1), (x2, y2) = np.floor(corners.min(0)), np.ceil(corners.max(0))
        else:
            x1, y1, x2, y2 = Image.fromarray(self.mask).getbbox() or (0, 0, 0, 0)
        if x2 - x1 < 2 or y2 - y1 < 2:
            raise InputError(f"{self.name} covers none of the image ({width} x {height}); corners are in pixels")
        return int(x1), int(y1), int(x2), int(y2)

    def contains(self, points: np.ndarray) -> np.ndarray:
        if self.mask is not None:
            x, y = np.minimum(points.astype(int), np.array(self.mask.shape[::-1]) - 1).T
            return self.mask[y, x]
        from skimage.measure import points_in_poly

        return np.any([points_in_poly(points, polygon) for polygon in self.polygons], axis=0)

    def window(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        """The region as a mask of this rectangle."""
        if self.mask is not None:
            return self.mask[y1:y2, x1:x2]
        mask = Image.new("1", (x2 - x1, y2 - y1))
        for polygon in self.polygons:
            ImageDraw.Draw(mask).polygon((polygon - (x1, y1)).ravel().tolist(), 1)
        return np.asarray(mask)

    def fingerprint(self) -> bytes:
        if self.mask is not None:
            return np.packbits(self.mask).tobytes()
        return b"".join(polygon.tobytes() for polygon in self.polygons)


def _inside(values: np.ndarray, painted: np.ndarray | None, name: str) -> np.ndarray:
    """What is neither zero nor transparent. On a transparent layer with only black paint, that paint."""
    inside = np.asarray(values.any(axis=2))
    if painted is not None:
        inside &= painted
        return inside if inside.any() else painted
    if inside.all() and (values != values[0, 0]).any():
        raise InputError(f"{name}: no part of the mask is 0 or transparent; make all that is outside the region black")
    return inside


def _read_corners(path: Path) -> np.ndarray:
    table = find_table(path, read_text(path)) if path.suffix.lower() in (".csv", ".tsv", ".txt") else None
    if table is None or not (columns := table.columns(DOT)):
        raise InputError(f"{path}: a region is a mask image, a CSV of corners with the columns x,y, or a LabelMe file")
    if imagej.wrote(table):
        raise InputError(f"{path}: ImageJ's coordinates may be in calibrated units; save the selection as a mask")
    if (image_column := table.image_column()) is not None:
        raise InputError(
            f"{path}: the column {table.headings[image_column]} names images, but one region applies to them all; "
            "give one polygon, with only the columns x,y"
        )
    fix = "give one polygon, with only the columns x,y, or several in a mask or LabelMe file"
    for column, heading in enumerate(table.headings):
        cells = table.text(column)
        cells = cells[cells != ""]
        if column not in columns and 1 < cells.nunique() < len(cells):  # neither one name nor a number for each corner
            raise InputError(f"{path}: the column {heading} seems to tell several polygons apart; {fix}")
    corners = table.coordinates(columns)
    has_corner = ~np.isnan(corners[:, 0])
    lines = table.cells.index[has_corner].to_numpy()
    blocks = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    if sum(len(block) >= MIN_CORNERS for block in blocks) > 1:
        raise InputError(f"{path}: its blank rows seem to tell several polygons apart; {fix}")
    return corners[has_corner]


def _read_labelme(path: Path) -> tuple[list[np.ndarray], tuple[int, int] | None]:
    """The outlines, and the size of the image that they were drawn on."""
    text = read_text(path)
    try:
        document = json.loads(text)
        outlines = [(shape, labelme_outline(shape)) for shape in document["shapes"]]
        size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a LabelMe file with polygons, rectangles or circles ({error})") from error
    polygons = []
    for shape, outline in outlines:
        if outline is None or outline.shape[1:] != (2,) or shape.get("label") == "__ignore__":
            raise InputError(
                f"{path}: the {shape.get('shape_type')} '{shape.get('label')}' is no area to count in; "
                "keep only the polygons, rectangles and circles that are"
            )
        polygons.append(outline)
    return polygons, size if all(size) else None
