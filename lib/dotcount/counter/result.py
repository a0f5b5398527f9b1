"""What a counter found in one image."""

import base64
import io
import math
from dataclasses import dataclass, field
from html import escape

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster, pieces, shown

OVERLAY_SIDE = 4096  # larger images are shown reduced
MARK = (255, 0, 255)


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    count: float  # an int when it is the number of points
    points: np.ndarray = field(repr=False)  # [K,2], x and y
    scores: np.ndarray = field(repr=False)  # [K]
    boxes: np.ndarray | None = field(repr=False)  # [K,4], x1 y1 x2 y2; None for a density model
    density: np.ndarray = field(repr=False)  # objects per cell, summing to the count
    cell: float = field(repr=False)  # the side of a density cell, in pixels
    image: Raster = field(repr=False)
    levels: Levels = field(repr=False)
    magnification: float = 1.0  # the size of the objects against those of the training images, as found or given
    note: str = ""  # blank unless the count needs a look

    def rows(self) -> np.ndarray:
        """[K,7]: x, y, x1, y1, x2, y2, score."""
        boxes = np.full((len(self.points), 4), np.nan) if self.boxes is None else self.boxes
        return np.column_stack([self.points, boxes, self.scores])

    def to_dataframe(self) -> pd.DataFrame:
        """One row per object."""
        table = pd.DataFrame(self.rows(), columns=["x", "y", "x1", "y1", "x2", "y2", "score"])
        table.insert(0, "image", self.name)
        return table

    def overlay(self, side: int = OVERLAY_SIDE) -> Image.Image:
        """The image, at most `side` pixels long, with a box or a dot on each object."""
        height, width = self.image.shape[:2]
        factor = math.ceil(max(height, width) / side)
        picture = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
        for x, y, piece in pieces(self.image, multiple_of=factor):
            pixels = shown(piece)
            if pixels.dtype != np.uint8:
                pixels = (255 * self.levels.unit(pixels)).astype(np.uint8)
            picture.paste(Image.fromarray(pixels).reduce(factor), (x // factor, y // factor))
        pen = ImageDraw.Draw(picture)
        if self.boxes is None:
            for x, y in (self.points / factor).tolist():
                pen.ellipse((x - 2, y - 2, x + 2, y + 2), MARK)
        else:
            for x1, y1, x2, y2 in (self.boxes / factor).tolist():
                line_px = 2 if min(x2 - x1, y2 - y1) > 40 else 1
                pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=MARK, width=line_px)
        return picture

    def _repr_html_(self) -> str:
        picture = io.BytesIO()
        self.overlay(1600).save(picture, "JPEG", quality=88, subsampling=0)
        source = "data:image/jpeg;base64," + base64.b64encode(picture.getvalue()).decode()
        note = f" ({escape(self.note)})" if self.note else ""
        caption = f"<p>{escape(self.name)}: <b>{self.count:,.0f}</b> objects{note}</p>"
        return f'{caption}<img src="{source}" alt="the objects found" style="min-width: 400px">'
