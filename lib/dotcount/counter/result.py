"""What a counter found in one image."""

import base64
import io
from dataclasses import dataclass, field
from functools import cached_property
from html import escape

import numpy as np
import pandas as pd
from PIL import Image

from dotcount.counter.overlay import OVERLAY_SIDE, Overlay
from dotcount.formats.calibration import Calibration
from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster
from dotcount.formats.regions import Region
from dotcount.learning.model import Found

OBJECT_COLUMNS = ["x", "y", "x1", "y1", "x2", "y2", "score"]
BETWEEN_REGIONS = "; "  # in the column region of an object that lies in several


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
    shares: np.ndarray | None = field(default=None, repr=False)  # [K], what each adds to the count; None for a density
    classes: np.ndarray | None = field(default=None, repr=False)  # [K], each object's class, if there are several
    colours: dict[str, str] = field(default_factory=dict, repr=False)  # every class, with its colour in overlays
    region: Region | None = field(default=None, repr=False)
    calibration: Calibration = field(default=Calibration(), repr=False)

    @property
    def class_counts(self) -> dict[str, float]:
        """The count of each class, which add up to `count`."""
        return self._counts(slice(None))[1]

    def region_counts(self) -> pd.DataFrame:
        """A row for each named region, or for the one that has no name: region, area, count, classes, area_unit."""
        if self.region is None:
            return pd.DataFrame(columns=["region", "area", "count", "area_unit"])
        height, width = self.image.shape[:2]
        members, rows = self.region.members(self._counted_places[0]), []
        for name, part in (self.region.parts or {"": self.region}).items():
            count, by_class = self._counts(members.get(name, slice(None)))
            row = {"region": name, "area": part.area(width, height) * self.calibration.pixel_area, "count": count}
            rows.append(row | {f"count_{kind}": n for kind, n in by_class.items()})
        return pd.DataFrame(rows).assign(area_unit=self.calibration.area_unit)

    def rows(self) -> np.ndarray:
        """[K,7]: x, y, x1, y1, x2, y2, score."""
        boxes = np.full((len(self.points), 4), np.nan) if self.boxes is None else self.boxes
        return np.column_stack([self.points, boxes, self.scores])

    def further_columns(self) -> dict[str, np.ndarray]:
        """Those of class, region, map_x and map_y that apply, [K] each."""
        columns = {} if self.classes is None else {"class": self.classes}
        if self.region is not None and self.region.parts:
            columns["region"] = names = np.full(len(self.points), "", object)
            for name, inside in self.region.members(self.points).items():
                names[inside] = [earlier + BETWEEN_REGIONS + name if earlier else name for earlier in names[inside]]
        if self.calibration.transform is not None:
            columns["map_x"], columns["map_y"] = self.calibration.to_map(self.points).T
        return columns

    def to_dataframe(self) -> pd.DataFrame:
        """One row per object."""
        table = pd.DataFrame(self.rows(), columns=OBJECT_COLUMNS).assign(**self.further_columns())
        table.insert(0, "image", self.name)
        return table

    def overlay(self, side: int = OVERLAY_SIDE) -> Image.Image:
        """The image, at most `side` pixels long, with a box or a dot on each object, the region and a legend."""
        overlay = Overlay(self.image, self.levels, side)
        colours = self.colours or {"": overlay.colours(1)[0]}
        for name, colour in colours.items():
            in_class = slice(None) if self.classes is None else self.classes == name
            if self.boxes is None:
                overlay.dots(self.points[in_class], colour)
            else:
                overlay.boxes(self.boxes[in_class], colour)
        if self.region is not None and not self.region.parts:
            overlay.outline(self.region)
        elif self.region is not None:
            for part, (name, count) in zip(
                self.region.parts.values(), self.region_counts()[["region", "count"]].values
            ):
                overlay.outline(part, f"{name}: {count:,.0f}")
        by_class = [(f"{name}: {count:,.0f}", colours[name]) for name, count in self.class_counts.items()]
        remarks = [("see the note", None)] if self.note else []
        overlay.legend([(f"count: {self.count:,.0f}", colours.get("")), *by_class, *remarks])
        return overlay.picture

    def _repr_html_(self) -> str:
        by_class = "".join(f", {count:,.0f} {escape(name)}" for name, count in self.class_counts.items())
        note = f" ({escape(self.note)})" if self.note else ""
        caption = f"<p>{escape(self.name)}: <b>{self.count:,.0f}</b> objects{by_class}{note}</p>"
        return caption + picture_html(self.overlay(1600), "the objects found")

    @cached_property
    def _counted_places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return Found(self.points, self.scores, self.boxes, self.density, self.shares).counted_places(self.cell)

    def _counts(self, places: np.ndarray | slice) -> tuple[float, dict[str, float]]:
        """The count, and each class's, at some of the counted places."""
        _, weights, owners = self._counted_places
        number = round if isinstance(self.count, int) else float
        by_class = {}
        if self.classes is not None:
            classes = np.append(self.classes, next(iter(self.colours)))[owners[places]]  # with no point, the commonest
            by_class = {name: number(weights[places][classes == name].sum()) for name in self.colours}
        return number(weights[places].sum()), by_class


def picture_html(picture: Image.Image, description: str) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    source = "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
    return f'<img src="{source}" alt="{escape(description)}" style="min-width: min(400px, 100%); max-width: 100%">'
