"""ImageJ's results table, and the XML of Fiji's Cell Counter. Both ignore an image's EXIF turn."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd
import tifffile

from dotcount.errors import InputError
from dotcount.formats.images import TIFF_SUFFIXES
from dotcount.formats.readers.marks import Marks, Units, slice_numbers
from dotcount.formats.readers.table import CLASS, DOT, Table

MICRONS_PER_CM = 10_000
STACK_AXES = ("ch", "slice", "frame")
OWN_COLUMNS = (*STACK_AXES, "count", "width", "height")  # here they leave the meaning of X and Y clear


def wrote(table: Table) -> bool:
    """Whether this is ImageJ's table, whose row numbers are headed by one space. R and pandas write no space."""
    columns = table.columns(DOT)
    if not columns:
        return False
    capital_x = table.headings[columns[0]].startswith("X")
    if table.heading_row.startswith(" " + table.separator):
        return capital_x or has_measurements(table)
    return capital_x and has_measurements(table) and table.image_column() in (None, table.column("label"))


def has_measurements(table: Table) -> bool:
    return table.column("area", "mean", "counter") is not None


def read_results(table: Table) -> Marks:
    """One object for each row, NaN for a row that has none."""
    if table.column("length") is not None:
        raise InputError(f"{table.path}: the column Length shows that lines were measured; measure only the objects")
    points = table.coordinates(table.columns(DOT))
    marks = Marks(None, points, frame="stored", units=_units(table), shift_px=np.full(len(points), 0.5))
    if (area := table.column("area")) is not None:
        # A point counts from the middle of the first pixel, but the centroid of an area from its corner.
        marks.shift_px = np.where(table.numbers(area) > 0, 0, 0.5)
    if (counter := table.without("label").column(*CLASS)) is not None:
        marks.classes = table.text(counter).to_numpy()
    if axes := [column for name in STACK_AXES if (column := table.column(name)) is not None]:
        positions = np.stack([table.numbers(column) for column in axes], axis=1)
        marks.slices = slice_numbers(np.fmax(positions - 1, 0))
    return marks


def image_names(table: Table) -> pd.Series | None:
    column, label = table.image_column(), table.column("label")
    if column is not None and column != label:
        return table.text(column)
    if label is not None:
        return table.text(label).str.replace(":.*", "", regex=True)  # the name of a selection or slice may follow
    return None


def _units(table: Table) -> Units:
    if table.column("x") is None:  # it was renamed to X_px
        return "pixels"
    # An area in pixels is a whole number. ImageJ gives the column decimals, even a point's 0.000, only under a scale.
    area = table.column("area")
    if area is not None and table.text(area).str.contains(r"[.,]\d\d").any():
        return "calibrated"
    return "likely calibrated"


def read_cell_counter(root: Element) -> Marks:
    """Its markers are whole pixels, whatever the calibration."""
    shapes, slices = [], []
    for kind in root.iter("Marker_Type"):
        for marker in kind.iter("Marker"):
            middle = [float(marker.findtext(axis, "")) + 0.5 for axis in ("MarkerX", "MarkerY")]
            shapes.append((kind.findtext("Name") or kind.findtext("Type"), [middle]))
            slices.append(max(int(marker.findtext("MarkerZ", "1")) - 1, 0))
    image = root.findtext(".//Image_Filename", "").strip().removeprefix("Counter Window - ")
    return Marks.of_shapes(image or None, shapes, frame="stored", slices=np.array(slices, int))


def calibration(image: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """The pixels per unit along x and y, and the origin in pixels, that ImageJ takes from an image file, if any."""
    if image.suffix.lower() not in TIFF_SUFFIXES:
        return None
    with tifffile.TiffFile(image) as tiff:
        page, metadata = tiff.pages.first, tiff.imagej_metadata or {}
        scale, unit = np.array(page.get_resolution(), float), page.resolutionunit
    if (scale <= 0).any() or (unit == tifffile.RESUNIT.INCH and scale[0] == 72):  # 72 per inch means none
        return None
    in_cm = unit == tifffile.RESUNIT.CENTIMETER or metadata.get("unit") == "cm"
    limit_cm = 0.0001 if metadata else 0.001  # a pixel up to this size is shown in microns
    if in_cm and (metadata.get("unit") == "um" or 1 / scale[0] <= limit_cm):
        scale /= MICRONS_PER_CM
    origin = np.array([metadata.get("xorigin", 0), metadata.get("yorigin", 0)], float)
    if metadata.get("inverty"):
        scale[1] = -scale[1]
        origin[1] = origin[1] or page.imagelength - 1
    return None if (scale == 1).all() and not origin.any() else (scale, origin)
