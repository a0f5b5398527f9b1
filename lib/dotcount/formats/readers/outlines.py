"""Regions that were drawn as outlines: a CSV of corners, LabelMe, and the GeoJSON of QuPath or of a map."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import shapely.geometry

from dotcount.errors import InputError
from dotcount.formats.calibration import LONGITUDE_AND_LATITUDE, read_calibration
from dotcount.formats.images import image_geometry
from dotcount.formats.orientation import show_points
from dotcount.formats.readers import imagej, qupath
from dotcount.formats.readers.marks import plain_name, read_text
from dotcount.formats.readers.table import DOT, Table, find_table
from dotcount.formats.readers.tools import labelme_outline
from dotcount.formats.regions import MIN_CORNERS, NamedRegions, Polygons, Region
from dotcount.formats.spreadsheet import unguard

NAME = ("region", "regionname", "roi", "name", "well", "zone", "plot", "label")  # headings, and GeoJSON properties
UNNAMED = "unnamed"  # an outline with no name, among others that have one
NAME_EACH = "give each polygon its own name in a column called region"
SLIP_SHARE = 0.02  # of a freehand outline's area, that loops made by a slip of the hand may hold
KINDS = "a region is a mask image, a CSV of corners with the columns x,y, a LabelMe file or GeoJSON"


def read_corners(path: Path) -> dict[str | None, Region]:
    """The region of each image as it is written in the file; under None if the file names no images."""
    table = find_table(path, read_text(path)) if path.suffix.lower() in (".csv", ".tsv", ".txt") else None
    if table is None or not (columns := table.columns(DOT)):
        raise InputError(f"{path}: {KINDS}")
    if imagej.wrote(table):
        raise InputError(f"{path}: ImageJ's coordinates may be in calibrated units; save the selection as a mask")
    image_column, name_column = table.image_column(), table.column(*NAME)
    name_column = None if name_column == image_column else name_column
    rows = pd.DataFrame(table.coordinates(columns), table.cells.index, ["x", "y"])
    for key, column in (("image", image_column), ("name", name_column)):
        rows[key] = "" if column is None else table.text(column).map(unguard)
    rows = rows.dropna()
    if rows.empty or (image_column is not None and (rows.image == "").any()):
        raise InputError(f"{path}: every corner needs an x, a y and, in a column of images, its image's name")
    if name_column is not None and table.column("region") is None and rows.name.is_unique:
        rows["name"], name_column = "", None  # it numbers the corners
    _refuse_hidden_polygons(table, rows, known={*columns, image_column, name_column})

    outlines: dict[str | None, list[tuple[str, Any]]] = defaultdict(list)
    for (image, name), corners in rows.groupby(["image", "name"], sort=False):
        if len(corners) < MIN_CORNERS:
            raise table.error(corners.index[0], "a polygon needs at least three corners, with one image and one name")
        polygon = Polygons.of_corners([corners[["x", "y"]].to_numpy()], str(path))
        if _is_tangled(polygon):
            raise table.error(corners.index[0], f"the outline from here crosses itself, as several would; {NAME_EACH}")
        outlines[image or None].append((name, polygon.shapes[0]))
    return {image: _named(shapes, path) for image, shapes in outlines.items()}


def _refuse_hidden_polygons(table: Table, rows: pd.DataFrame, known: set[int | None]) -> None:
    """Corners of one image and name that are really those of several polygons would be joined into a tangle."""
    polygon = rows.groupby(["image", "name"], sort=False).ngroup()
    corners = polygon.groupby(polygon).size()
    for column, heading in enumerate(table.headings):
        cells = table.text(column)[rows.index]
        values = cells[cells != ""].groupby(polygon).agg(["nunique", "size"])
        if column not in known and ((values["nunique"] > 1) & (values["nunique"] < values["size"])).any():
            raise InputError(f"{table.path}: the column {heading} seems to tell several polygons apart; {NAME_EACH}")
    blocks = ((np.diff(rows.index, prepend=0) > 1) | (polygon.diff() != 0)).cumsum()
    whole_blocks = (polygon.groupby([polygon, blocks]).size() >= MIN_CORNERS).groupby(level=0).sum()
    if (whole_blocks[corners.index] > 1).any():
        raise InputError(f"{table.path}: its blank rows, or others between, seem to part several polygons; {NAME_EACH}")


def _is_tangled(polygon: Polygons) -> bool:
    """Whether the outline's crossings cut it into more than one piece of any size."""
    lines = shapely.get_parts(shapely.node(polygon.shapes[0].boundary))
    areas = shapely.area(shapely.get_parts(shapely.polygonize(lines)))
    return bool(len(areas) > 1 and areas.max() < (1 - SLIP_SHARE) * areas.sum())


def read_labelme(path: Path) -> Region:
    text = read_text(path)
    try:
        document = json.loads(text)
        outlines = [(shape, labelme_outline(shape)) for shape in document["shapes"]]
        size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a LabelMe file with polygons, rectangles or circles ({error})") from error
    shapes = []
    for shape, outline in outlines:
        if outline is None or outline.shape[1:] != (2,) or shape.get("label") == "__ignore__":
            raise InputError(
                f"{path}: the {shape.get('shape_type')} '{shape.get('label')}' is no area to count in; "
                "keep only the polygons, rectangles and circles that are"
            )
        shapes.append((str(shape.get("label") or ""), Polygons.of_corners([outline], str(path)).shapes[0]))
    return _named(shapes, path, size if all(size) else None)


def is_geojson(path: Path) -> bool:
    return path.suffix.lower() == ".geojson" or bool(re.search(r'"type"\s*:\s*"Feature', read_text(path)))


def read_geojson(path: Path, image: Path) -> Region:
    """QuPath's is in pixels as stored. Any other is in the map coordinates of a GeoTIFF, or else in pixels."""
    text = read_text(path)
    try:
        document = json.loads(text)
        features = document if isinstance(document, list) else document.get("features", [document])
        crs = "" if isinstance(document, list) else str(document.get("crs") or "")
        shapes = [shape for feature in features if (shape := _area_of(path, feature))]
        from_qupath = any(qupath.OWN_PROPERTIES & set(feature.get("properties") or ()) for feature in features)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: not GeoJSON with polygons ({error})") from error

    width, height, orientation = image_geometry(image)
    turn = orientation if from_qupath else 1
    to_pixels: Any = partial(show_points, orientation=turn, shown_size=np.array([width, height]))
    calibration = read_calibration(image)
    if crs and calibration.transform is None:
        raise InputError(f"{path} is in map coordinates, but {image} does not say where on the map it lies")
    if calibration.transform is not None and not from_qupath:
        code = re.search(r"EPSG\D+(\d+)", crs)
        epsg = int(code[1]) if code else LONGITUDE_AND_LATITUDE  # as GeoJSON's standard has it
        in_degrees = all(np.abs(shape.bounds).max() <= 180 for _, shape in shapes)
        if (crs or in_degrees) and calibration.epsg not in (epsg, None):
            raise InputError(f"{path} is in EPSG:{epsg}; export it in EPSG:{calibration.epsg}, which {image} has")
        to_pixels = calibration.to_pixels
    return _named([(name, shapely.transform(shape, to_pixels)) for name, shape in shapes], path)


def _area_of(path: Path, feature: Mapping[str, Any]) -> tuple[str, shapely.Geometry] | None:
    """A feature's name and shape, unless it is an object that was exported along with the areas."""
    properties = {str(key).lower(): value for key, value in (feature.get("properties") or {}).items()}
    shape = shapely.geometry.shape(feature.get("geometry", feature))
    if properties.get("objecttype", properties.get("object_type")) in qupath.DETECTIONS or "Point" in shape.geom_type:
        return None
    kind = (properties.get("classification") or {}).get("name") or ""
    name = next((str(properties[key]) for key in (*NAME, "id") if properties.get(key) not in (None, "")), kind)
    if "Polygon" not in shape.geom_type or kind == "Ignore*":
        raise InputError(f"{path}: the {shape.geom_type} '{name}' is no area to count in; keep only those that are")
    return name, shapely.force_2d(shape)


def _named(shapes: list[tuple[str, shapely.Geometry]], path: Path, size: tuple[int, int] | None = None) -> Region:
    """Shapes of one name, in whatever letter case, are one region."""
    if not shapes:
        raise InputError(f"{path} holds no polygon")
    if not any(name.strip() for name, _ in shapes):
        return Polygons([shape for _, shape in shapes], str(path), size)
    spellings: dict[str, str] = {}
    by_name = defaultdict(list)
    for name, shape in shapes:
        by_name[spellings.setdefault(plain_name(name), " ".join(name.split()) or UNNAMED)].append(shape)
    return NamedRegions({name: Polygons(polygons, str(path), size) for name, polygons in by_name.items()}, str(path))
