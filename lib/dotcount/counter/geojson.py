"""A result as GeoJSON: in pixels for QuPath, or in a GeoTIFF's map coordinates for QGIS."""

import json
from typing import Any

import numpy as np
from PIL import ImageColor

from dotcount.counter.result import Result
from dotcount.formats.orientation import stored_points

BOX_RING = [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]  # the columns of a box that make each corner


def for_qupath(result: Result, orientation: int) -> bytes:
    """Detections, each a box or else a point. QuPath ignores an EXIF turn, so they are turned back."""
    size = np.array(result.image.shape[1::-1])
    vertices = result.points[:, None] if result.boxes is None else result.boxes[:, BOX_RING]
    vertices = stored_points(vertices.reshape(-1, 2), orientation, size).reshape(vertices.shape).round(2)
    columns, features = result.further_columns(), []
    for n, (corners, score) in enumerate(zip(vertices.tolist(), result.scores.astype(float).round(3).tolist())):
        properties: dict[str, Any] = {"objectType": "detection", "measurements": {"score": score}}
        if result.classes is not None:
            name = result.classes[n]
            properties["classification"] = {"name": name, "color": ImageColor.getrgb(result.colours[name])}
        if "region" in columns:
            properties["name"] = columns["region"][n]
        kind, coordinates = ("Point", corners[0]) if len(corners) == 1 else ("Polygon", [corners])
        features.append(_feature(kind, coordinates, properties))
    return _collection(features)


def for_maps(result: Result) -> bytes:
    """Points. The member `crs` has left GeoJSON's standard, but it is how QGIS and GDAL learn the map's system."""
    table = result.to_dataframe()
    places = table[["map_x", "map_y"]].to_numpy().tolist()
    properties = table.drop(columns=["x1", "y1", "x2", "y2", "map_x", "map_y"]).round(3).to_dict("records")
    features = [_feature("Point", place, of_object) for place, of_object in zip(places, properties)]
    if (epsg := result.calibration.epsg) is None:
        return _collection(features)
    return _collection(features, crs={"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{epsg}"}})


def _feature(kind: str, coordinates: list, properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def _collection(features: list[dict[str, Any]], **more: Any) -> bytes:
    return json.dumps({"type": "FeatureCollection", **more, "features": features}).encode()
