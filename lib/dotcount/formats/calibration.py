"""What a TIFF says of its pixels in the world: how large they are and, on a map, where they lie."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from dotcount.formats.images import TIFF_SUFFIXES
from dotcount.formats.orientation import TURNED
from dotcount.formats.tiff import ORIENTATION_TAG

LONGITUDE_AND_LATITUDE, WEB_MERCATOR, USER_DEFINED = 4326, 3857, 32767  # EPSG codes
EARTH_RADIUS_M, ECCENTRICITY_SQUARED = 6_378_137, 0.00669438  # of WGS 84
METRES_PER_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # by EPSG code: metres, feet and survey feet
GEOGRAPHIC, PIXEL_IS_POINT = 2, 2  # values of GeoTIFF's keys
MICRONS = ("um", "µm", "μm", "micron", "microns", "\\u00b5m")
LEAST_PIXELS_PER_CM = 1000  # a coarser resolution in centimetres is mostly a setting for print


@dataclass(frozen=True, eq=False)
class Calibration:
    pixel_area: float = 1.0
    area_unit: str = "px^2"
    transform: np.ndarray | None = None  # [2,3], from a pixel's x, y and 1 to the map's x and y
    epsg: int | None = None  # the map's coordinate system

    def to_map(self, points: np.ndarray) -> np.ndarray:
        assert self.transform is not None
        return points @ self.transform[:, :2].T + self.transform[:, 2]

    def to_pixels(self, places: np.ndarray) -> np.ndarray:
        assert self.transform is not None
        return np.linalg.solve(self.transform[:, :2], (places - self.transform[:, 2]).T).T


def read_calibration(path: Path) -> Calibration:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return Calibration()
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        transform = _transform(page)
        if transform is None:
            return _of_microscope(tiff)
        return _of_map(transform, page.geotiff_tags or {}, middle=(page.imagewidth / 2, page.imagelength / 2))


def _transform(page: Any) -> np.ndarray | None:
    """None also for an image that is only tied to a map at some points, or is turned by its orientation tag."""
    matrix, scale, tie = (page.tags.valueof(f"Model{name}Tag") for name in ("Transformation", "PixelScale", "Tiepoint"))
    if page.tags.valueof(ORIENTATION_TAG, 1) in TURNED:
        return None
    if matrix is not None:
        transform = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]].astype(float)
    elif scale is not None and tie is not None:
        column, row, _, x, y = np.ravel(tie)[:5]
        transform = np.array([[scale[0], 0, x - column * scale[0]], [0, -scale[1], y + row * scale[1]]], float)
    else:
        return None
    if (page.geotiff_tags or {}).get("GTRasterTypeGeoKey") == PIXEL_IS_POINT:  # it counts from a pixel's middle
        transform[:, 2] -= transform[:, :2].sum(1) / 2
    return transform if np.linalg.det(transform[:, :2]) else None


def _of_map(transform: np.ndarray, keys: dict[str, Any], middle: tuple[float, float]) -> Calibration:
    area, y = abs(float(np.linalg.det(transform[:, :2]))), float(transform[1] @ (*middle, 1))
    in_degrees = keys.get("GTModelTypeGeoKey") == GEOGRAPHIC
    code = int(keys.get("GeographicTypeGeoKey" if in_degrees else "ProjectedCSTypeGeoKey", USER_DEFINED))
    epsg = None if code == USER_DEFINED else code
    if in_degrees:
        area *= (math.pi / 180) ** 2 * _square_metres_per_square_radian(math.radians(y))
    elif epsg == WEB_MERCATOR:  # its metres are true at the equator alone
        latitude = math.atan(math.sinh(y / EARTH_RADIUS_M))
        area *= math.cos(latitude) / EARTH_RADIUS_M**2 * _square_metres_per_square_radian(latitude)
    elif (unit := keys.get("ProjLinearUnitsGeoKey")) in METRES_PER_UNIT:
        area *= METRES_PER_UNIT[unit] ** 2
    elif code // 100 not in (326, 327):  # UTM is always in metres
        return Calibration(area, "map units^2", transform, epsg)
    return Calibration(area, "m^2", transform, epsg)


def _square_metres_per_square_radian(latitude: float) -> float:
    squashed = 1 - ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    return EARTH_RADIUS_M**2 * (1 - ECCENTRICITY_SQUARED) * math.cos(latitude) / squashed**2


def _of_microscope(tiff: tifffile.TiffFile) -> Calibration:
    """OME, Aperio, ImageJ or plain TIFF. A resolution in inches is a setting for print, and is passed over."""
    page = tiff.pages.first
    sizes = [re.search(rf'PhysicalSize{axis}="([\d.eE+-]+)"', tiff.ome_metadata or "") for axis in "XY"]
    if sizes[0] and sizes[1]:
        unit = re.search(r'PhysicalSizeXUnit="(.+?)"', tiff.ome_metadata or "")
        return _in_unit(float(sizes[0][1]) * float(sizes[1][1]), unit[1] if unit else "um")
    if tiff.is_svs and (microns := re.search(r"MPP = ([\d.]+)", page.description)):
        return _in_unit(float(microns[1]) ** 2, "um")
    pixels_per_unit = np.array(page.get_resolution(), float)
    if not (pixels_per_unit > 0).all():
        return Calibration()
    if (unit_name := (tiff.imagej_metadata or {}).get("unit", "pixel")) not in ("pixel", "pixels"):
        return _in_unit(1 / pixels_per_unit.prod(), str(unit_name))
    if page.resolutionunit == tifffile.RESUNIT.CENTIMETER and pixels_per_unit.min() >= LEAST_PIXELS_PER_CM:
        return _in_unit(1e8 / pixels_per_unit.prod(), "um")
    return Calibration()


def _in_unit(pixel_area: float, unit: str) -> Calibration:
    return Calibration(float(pixel_area), f"{'um' if unit.lower() in MICRONS else unit}^2")
