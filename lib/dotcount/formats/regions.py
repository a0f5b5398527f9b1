"""A part of an image, given as a mask or as polygons."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES, as_image, read_image
from dotcount.formats.readers import read_marks
from dotcount.formats.readers.marks import read_text


class Region:
    """From a mask (array or image file; non-zero inside), a polygon [N,2], a CSV of its corners, or LabelMe."""

    def __init__(self, source: Any) -> None:
        self.mask: np.ndarray | None = None
        self.polygons: list[np.ndarray] = []
        self.name = str(source) if isinstance(source, str | os.PathLike) else "the region"
        if not isinstance(source, str | os.PathLike):
            array = np.asarray(source)
            if array.ndim == 2 and array.shape[1] == 2:
                self.polygons = [array.astype(float)]
            else:
                self.mask = np.asarray(as_image(array, name=self.name).any(2))
        elif (path := Path(source)).suffix.lower() in IMAGE_SUFFIXES:
            self.mask = np.asarray(read_image(path).any(2))
        elif path.suffix.lower() == ".json":
            self.polygons = _labelme_polygons(path)
        else:
            self.polygons = [marks.points for marks in read_marks(path)]
        if self.mask is None and min(map(len, self.polygons), default=0) < 3:
            raise InputError(f"{self.name}: a polygon needs at least three corners")

    def bounds(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The rectangle that holds the region, in an image of this size. Refuses a region that does not fit it."""
        if self.mask is None:
            corners = np.concatenate(self.polygons).clip(0, (width, height))
            (x1, y1), (x2, y2) = np.floor(corners.min(0)), np.ceil(corners.max(0))
        elif self.mask.shape != (height, width):
            raise InputError(
                f"{self.name} is {self.mask.shape[1]} x {self.mask.shape[0]}, the image {width} x {height}"
            )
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
        return (
            b"".join(part.tobytes() for part in self.polygons)
            if self.mask is None
            else np.packbits(self.mask).tobytes()
        )


def _labelme_polygons(path: Path) -> list[np.ndarray]:
    try:
        shapes = [
            (shape["shape_type"], np.array(shape["points"], float)) for shape in json.loads(read_text(path))["shapes"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: not a LabelMe file with polygons or rectangles ({error})") from error
    return [
        xy[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]] if len(xy) == 2 else xy
        for kind, xy in shapes
        if kind in ("polygon", "rectangle")
    ]
