"""QuPath's GeoJSON, one file per image. Coordinates are pixels of the image as stored, from its corner."""

from pathlib import Path
from typing import Any

import numpy as np

from dotcount.errors import InputError
from dotcount.formats.readers.marks import Marks, NotAnObject, Shape, UnknownFormat, slice_numbers

OWN_PROPERTIES = {"objectType", "object_type", "classification", "isLocked"}  # a map's GeoJSON has none of these
DETECTIONS = ("detection", "cell")


def read_qupath(path: Path, features: list[dict[str, Any]]) -> Marks:
    shapes: list[Shape] = []
    planes, drawn_outlines = [], []
    for feature in features:
        properties, geometry = feature.get("properties") or {}, feature["geometry"]
        if OWN_PROPERTIES.isdisjoint(properties):
            raise UnknownFormat(path, "this GeoJSON is not QuPath's, so may be in map units")
        role = properties.get("objectType", properties.get("object_type", "annotation"))
        classification = properties.get("classification") or {}
        name = classification.get("name") or ": ".join(classification.get("names", []))
        if role not in ("annotation", *DETECTIONS):
            raise NotAnObject(path, role)
        if name.endswith("*") or properties.get("childObjects"):  # QuPath leaves Region* and Ignore* out of counts
            raise _an_area(path, name)
        for vertices in _objects(path, geometry, role):
            if role == "annotation" and len(vertices) > 1:
                drawn_outlines.append(len(shapes))
            shapes.append((name, vertices))
            planes.append([geometry.get("plane", {}).get(axis, 0) for axis in "zt"])
    marks = Marks.of_shapes(None, shapes, frame="stored", slices=slice_numbers(np.reshape(planes, (-1, 2))))
    for index in drawn_outlines:
        name, outline = shapes[index]
        if _encloses_others(np.array(outline), marks, index):
            raise _an_area(path, name)
    return marks


def _objects(path: Path, geometry: dict[str, Any], role: str) -> list[list]:
    """The vertices of each object. A polygon's first ring is its outline; the rest are holes."""
    match geometry["type"]:
        case "Point":
            return [[geometry["coordinates"]]]
        case "MultiPoint":
            return [[point] for point in geometry["coordinates"]]
        case "Polygon":
            return [geometry["coordinates"][0]]
        case "MultiPolygon" if role in DETECTIONS:  # an annotation in pieces may be several objects, merged
            return [[corner for rings in geometry["coordinates"] for corner in rings[0]]]
        case kind:
            raise NotAnObject(path, f"{kind} {role}")


def _encloses_others(outline: np.ndarray, marks: Marks, index: int) -> bool:
    """Whether another object lies in this one. Neighbours that merely overlap reach beyond its box."""
    from skimage.measure import points_in_poly  # slow to import

    assert marks.boxes is not None and marks.slices is not None
    top_left, bottom_right = np.fmin(marks.boxes[:, :2], marks.points), np.fmax(marks.boxes[:, 2:], marks.points)
    within = ((top_left >= top_left[index]) & (bottom_right <= bottom_right[index])).all(axis=1)
    within &= marks.slices == marks.slices[index]
    within[index] = False
    return bool(points_in_poly(marks.points[within], outline).any())


def _an_area(path: Path, name: str) -> InputError:
    return InputError(
        f"{path}: an annotation ({name or 'unclassified'}) marks an area rather than one object; "
        "select and export only the objects, and give the area with --region"
    )
