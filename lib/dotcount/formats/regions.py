"""A part of an image: polygons, a mask, or several of those with a name each."""

import copy
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import shapely
from PIL import Image, ImageDraw

from dotcount.errors import InputError

Bounds = tuple[int, int, int, int]  # x1, y1, x2, y2
Size = tuple[int, int]  # width and height
MIN_CORNERS = 3
NUDGE = np.array([3e-7, 1e-7])  # gives a point on the edge between two named regions to one of them


class Region(ABC):
    source: str  # for messages
    size: Size | None = None  # of the image that it was drawn on, if known
    parts: Mapping[str, "Region"] = {}  # by name, if it has names

    @abstractmethod
    def contains(self, points: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def window(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        """The region as a mask of this rectangle."""

    @abstractmethod
    def area(self, width: int, height: int) -> float:
        """The pixels that it covers of an image of this size."""

    @abstractmethod
    def outlines(self, step: int) -> list[np.ndarray]:
        """Lines [N,2] round it, true to about `step` pixels."""

    @abstractmethod
    def _extent(self) -> Sequence[float]: ...

    @abstractmethod
    def _content(self) -> bytes: ...

    def bounds(self, width: int, height: int) -> Bounds:
        """The rectangle that holds the region, in an image of this size. Refuses a region that does not fit it."""
        if self.size is not None and self.size != (width, height):
            raise InputError(f"{self.source} is for {self.size[0]} x {self.size[1]}, the image {width} x {height}")
        corners = np.reshape(self._extent(), (2, 2)).clip(0, (width, height))
        (x1, y1), (x2, y2) = np.floor(corners[0]), np.ceil(corners[1])
        if not (x2 - x1 >= 2 and y2 - y1 >= 2 and self.area(width, height) >= 2):
            raise InputError(f"{self.source} covers none of the image ({width} x {height}); corners are in pixels")
        return int(x1), int(y1), int(x2), int(y2)

    def pieces(self) -> list["Region"]:
        """Its separate pieces, as far as they are cheap to tell."""
        return [self]

    def for_one_thread(self) -> "Region":
        """Itself, or a copy if two threads must not query it at once."""
        return self

    def members(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """For each named part, which points lie in it. Where parts overlap, a point lies in several."""
        inside = {name: part.contains(points + NUDGE) for name, part in self.parts.items()}
        on_outer_edge = ~np.any([np.zeros(len(points), bool), *inside.values()], axis=0)
        for name, part in self.parts.items():
            inside[name][on_outer_edge] = part.contains(points[on_outer_edge])
            on_outer_edge &= ~inside[name]
        return inside

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._content()).hexdigest()[:16]


class Polygons(Region):
    def __init__(self, shapes: Sequence[shapely.Geometry], source: str, size: Size | None = None) -> None:
        self.shapes, self.source, self.size = list(shapes), source, size
        areas = shapely.make_valid(self.shapes, method="structure", keep_collapsed=False)  # an outline may cross itself
        self.union = shapely.union_all(areas)

    @classmethod
    def of_corners(cls, polygons: Sequence[Any], source: str, size: Size | None = None) -> Self:
        if min(map(len, polygons), default=0) < MIN_CORNERS:
            raise InputError(f"{source}: a polygon needs at least three corners")
        if not np.isfinite(np.concatenate(polygons)).all():
            raise InputError(f"{source}: a corner of the polygon is not a number")
        # Closed by hand, so that the corners stay just as they were given.
        return cls([shapely.Polygon(np.vstack([corners, corners[0]])) for corners in polygons], source, size)

    def contains(self, points: np.ndarray) -> np.ndarray:
        return shapely.intersects_xy(self.union, points)

    def window(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        mask = Image.new("1", (x2 - x1, y2 - y1))
        for polygon in sorted(shapely.get_parts(self.union), key=lambda one: -one.envelope.area):  # islands last
            for n, ring in enumerate(shapely.get_rings(polygon)):  # the first is its outline, the rest are holes
                corners = shapely.get_coordinates(ring) - (x1, y1)
                ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=int(n == 0))
        return np.asarray(mask)

    def area(self, width: int, height: int) -> float:
        return float(self.union.intersection(shapely.box(0, 0, width, height)).area)

    def outlines(self, step: int) -> list[np.ndarray]:
        return [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(self.union))]

    def pieces(self) -> list[Region]:
        return [Polygons([polygon], self.source, self.size) for polygon in shapely.get_parts(self.union)]

    def for_one_thread(self) -> Region:
        return copy.deepcopy(self)

    def _extent(self) -> Sequence[float]:
        return np.nan_to_num(self.union.bounds).tolist()

    def _content(self) -> bytes:
        rings = shapely.get_rings(shapely.get_parts(self.shapes))
        return b"".join(shapely.get_coordinates(ring)[:-1].tobytes() for ring in rings)


class Mask(Region):
    """`inside` [h,w] may be only the rectangle of the image, from `corner` on, that holds the region."""

    def __init__(self, inside: np.ndarray, source: str = "", corner: Size = (0, 0), size: Size | None = None) -> None:
        self.inside, self.source, self.corner = inside, source, np.array(corner)
        self.size = size or (inside.shape[1], inside.shape[0])

    def contains(self, points: np.ndarray) -> np.ndarray:
        pixels = np.minimum(points.astype(int), np.subtract(self.size, 1)) - self.corner  # type: ignore[arg-type]
        found = ((pixels >= 0) & (pixels < self.inside.shape[::-1])).all(1)
        found[found] = self.inside[pixels[found, 1], pixels[found, 0]]
        return found

    def window(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        left, top = self.corner.tolist()
        return np.asarray(Image.fromarray(self.inside).crop((x1 - left, y1 - top, x2 - left, y2 - top)))

    def area(self, width: int, height: int) -> float:
        return float(np.count_nonzero(self.inside))

    def outlines(self, step: int) -> list[np.ndarray]:
        from skimage.measure import find_contours  # slow to import

        lines = find_contours(np.pad(self.inside[::step, ::step], 1))
        return [(line[:, ::-1] - 1) * step + 0.5 + self.corner for line in lines]

    def _extent(self) -> Sequence[float]:
        return (np.tile(self.corner, 2) + (Image.fromarray(self.inside).getbbox() or 0)).tolist()

    def _content(self) -> bytes:
        is_whole = self.size == self.inside.shape[::-1]
        return np.packbits(self.inside).tobytes() + (b"" if is_whole else str(self._extent()).encode())


class NamedRegions(Region):
    def __init__(self, parts: Mapping[str, Region], source: str) -> None:
        self.parts, self.source = parts, source
        sizes = {part.size for part in parts.values()} - {None}
        if len(sizes) > 1 or not parts:
            raise InputError(f"{source}: named regions need one or more polygons, or masks of one size")
        self.size = sizes.pop() if sizes else None

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.any([part.contains(points) for part in self.parts.values()], axis=0)

    def window(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        mask = np.zeros((y2 - y1, x2 - x1), bool)
        for part in self.parts.values():
            mask |= part.window(x1, y1, x2, y2)
        return mask

    def area(self, width: int, height: int) -> float:
        """Overlaps count twice."""
        return sum(part.area(width, height) for part in self.parts.values())

    def outlines(self, step: int) -> list[np.ndarray]:
        return [line for part in self.parts.values() for line in part.outlines(step)]

    def pieces(self) -> list[Region]:
        polygons = [part.union for part in self.parts.values() if isinstance(part, Polygons)]
        return Polygons(polygons, self.source, self.size).pieces() if len(polygons) == len(self.parts) else [self]

    def for_one_thread(self) -> Region:
        return NamedRegions({name: part.for_one_thread() for name, part in self.parts.items()}, self.source)

    def _extent(self) -> Sequence[float]:
        extents = np.array([part._extent() for part in self.parts.values()])
        return [*extents[:, :2].min(0), *extents[:, 2:].max(0)]

    def _content(self) -> bytes:
        return repr([(name, part.fingerprint) for name, part in self.parts.items()]).encode()


def region_to_bytes(region: Region) -> bytes:
    arrays: dict[str, Any] = {"names": np.array(list(region.parts), str)}
    for n, part in enumerate(region.parts.values() or [region]):
        if isinstance(part, Mask):
            arrays |= {f"mask{n}": part.inside, f"place{n}": np.array([part.corner, part.size])}
        elif isinstance(part, Polygons):
            arrays[f"polygons{n}"] = np.frombuffer(shapely.GeometryCollection(part.shapes).wkb, np.uint8)
    np.savez_compressed(content := io.BytesIO(), **arrays)
    return content.getvalue()


def region_from_bytes(content: bytes, source: str) -> Region:
    arrays = np.load(io.BytesIO(content))

    def part(n: int) -> Region:
        if f"mask{n}" in arrays:
            corner, size = map(tuple, arrays[f"place{n}"].tolist())
            return Mask(arrays[f"mask{n}"], source, corner, size)
        return Polygons(shapely.from_wkb(arrays[f"polygons{n}"].tobytes()).geoms, source)

    names = arrays["names"].tolist()
    return NamedRegions({name: part(n) for n, name in enumerate(names)}, source) if names else part(0)
