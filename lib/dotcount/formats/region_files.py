"""Regions as users give them: one for all images or one for each, as arrays, a file or a folder of files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.errors import InputError, first_few
from dotcount.files import as_path, not_found, visible_files
from dotcount.formats.images import IMAGE_SUFFIXES
from dotcount.formats.naming import ImageNames
from dotcount.formats.readers.outlines import is_geojson, read_corners, read_geojson, read_labelme
from dotcount.formats.region_masks import mask_of_array, read_region_mask
from dotcount.formats.regions import NamedRegions, Polygons, Region

TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
MASK_NAME = re.compile(r"[ _-](mask|regions?|roi)$", re.IGNORECASE)
JSON_SUFFIXES = {".json", ".geojson"}


class Regions:
    """The region of each of these images. Files in a folder are read only when their image is asked for."""

    def __init__(self, source: Any, images: Mapping[str, Path]) -> None:
        self.images = images
        self.shared: Region | None = None  # the one that all images have, if so
        self.own: dict[str, Region | Path] = {}
        self.for_other_images: list[str] = []
        self.source = "the region"
        if not isinstance(source, str | os.PathLike):
            self.shared = _of_arrays(source)
            return
        path = as_path(source)
        self.source = str(path)
        if path.is_dir():
            self._find_files(path)
        elif not path.is_file():
            raise not_found(path)
        elif path.suffix.lower() in TABLE_SUFFIXES:
            self._read_table(path)
        elif path.suffix.lower() in JSON_SUFFIXES and is_geojson(path):
            self.own = dict.fromkeys(images, path)  # its place in each image depends on that image's own coordinates
        else:
            self.shared = _read_file(path, None)
        if self.shared is None and not self.own:
            named = f"; it names {first_few(self.for_other_images)}" if self.for_other_images else ""
            raise InputError(f"{path} holds no region for {'these images' if images else 'an array'}{named}")

    def get(self, name: str) -> Region | None:
        region = self.own.get(name, self.shared)
        return _read_file(region, self.images[name]) if isinstance(region, Path) else region

    def __getitem__(self, name: str) -> Region:
        if (region := self.get(name)) is None:
            raise InputError(f"{self.images[name]}: {self.source} holds no region for it; add one, or move the image")
        return region

    def _find_files(self, folder: Path) -> None:
        names, counted = ImageNames(self.images), {path.resolve() for path in self.images.values()}
        files = [file for file in visible_files(folder) if file.resolve() not in counted]
        outlines = [file for file in files if file.suffix.lower() in JSON_SUFFIXES | TABLE_SUFFIXES - {".txt"}]
        # LabelMe's files often lie beside copies of their images, which are no masks.
        for file in outlines or [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]:
            self._add(names.named_like(file), file, str(file.relative_to(folder)))

    def _read_table(self, path: Path) -> None:
        names = ImageNames(self.images)
        for written, region in read_corners(path).items():
            if written is None:
                self.shared = region
            else:
                self._add(names.written_as(written, str(path)), region, written)

    def _add(self, image: str | None, region: Region | Path, written: str) -> None:
        if image is None:
            self.for_other_images.append(written)
        elif image in self.own:
            raise InputError(f"{self.source}: {image} is given a region twice, the second time as {written}; keep one")
        else:
            self.own[image] = region


def without_masks(images: Mapping[str, Path], source: Any) -> dict[str, Path]:
    """The images, less the region's masks, which may lie in a subfolder or beside them as NAME_mask.png."""
    if not isinstance(source, str | os.PathLike):
        return dict(images)
    place = as_path(source).resolve()
    among = {name for name, path in images.items() if path.resolve().is_relative_to(place)}
    if len(among) == len(images):
        among = {name for name in among if MASK_NAME.search(images[name].stem)}
    return {name: path for name, path in images.items() if name not in among}


def region_of(source: Any, image: Path | None = None) -> Region:
    """The region of one image, which is an array if there is no path."""
    if isinstance(source, Region):
        return source
    name = "" if image is None else image.absolute().as_posix()
    return Regions(source, {} if image is None else {name: image})[name]


def _of_arrays(source: Any) -> Region:
    if isinstance(source, Mapping):
        return NamedRegions({str(name): _of_array(part) for name, part in source.items()}, "the region")
    return _of_array(source)


def _of_array(source: Any) -> Region:
    array = np.asarray(source)
    if array.ndim == 2 and array.shape[1] == 2:
        return Polygons.of_corners([array.astype(float)], "the region")
    return mask_of_array(array, "the region")


def _read_file(path: Path, image: Path | None) -> Region:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return read_region_mask(path)
    if suffix in JSON_SUFFIXES:
        return read_geojson(path, image) if image is not None and is_geojson(path) else read_labelme(path)
    region, *others = read_corners(path).values()
    if others:
        raise InputError(f"{path} names several images, so give that file itself and not its folder")
    return region
