"""From label files of any known format to one checked table of dots."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from dotcount.errors import InputError, say
from dotcount.files import PathLike, visible_files
from dotcount.formats.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, find_images, image_geometry, open_image
from dotcount.formats.naming import ImageNames
from dotcount.formats.readers import READERS, read_marks
from dotcount.formats.readers.marks import Marks, UnknownFormat

MASK_NAME = re.compile(r"dots?\d*$|^dots[ _-]", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    """The labelled images by name. An image that nobody labelled is absent; an empty one has no points."""

    paths: dict[str, Path]
    marks: dict[str, Marks]
    classes: dict[str, int]  # every class in the files with its count, picked or not
    unlabelled: int
    passed_over: tuple[str, ...] = ()  # with `partly`: the labelled images that are not among those given

    def to_dataframe(self) -> pd.DataFrame:
        """The columns image, x and y. An empty image has one row with both blank."""
        points = [marks.points if len(marks.points) else np.full((1, 2), np.nan) for marks in self.marks.values()]
        names = pd.Series(list(self.marks)).repeat([len(part) for part in points]).reset_index(drop=True)
        x, y = np.concatenate(points).T
        return pd.DataFrame({"image": names, "x": x, "y": y})

    def check_images(self, channel: int | None = None) -> None:
        """Decode every labelled image, to refuse a damaged one now."""
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda path: open_image(path, channel).shape, self.paths.values()))

    def __str__(self) -> str:
        counts = [len(marks.points) for marks in self.marks.values()]
        text = f"{sum(counts):,} dots on {len(counts):,} images ({counts.count(0)} labelled as empty)"
        if self.unlabelled:
            text += f"; {self.unlabelled:,} unlabelled images are left out"
        if len(self.classes) > 1:
            listed = ", ".join(f"{name or '(none)'} ({count:,})" for name, count in self.classes.items())
            text += f"\nClasses: {listed}. Those picked with --class, or else all, are counted together."
        return text


def read_labels(images: PathLike, labels: PathLike, classes: Sequence[str] | str | None = None) -> Labels:
    """Read a label file, or a folder of them, for the images in a file or folder. `classes` picks some by name."""
    return match_labels(find_images(images), Path(labels), classes)


def match_labels(
    paths: Mapping[str, Path], labels: Path, classes: Sequence[str] | str | None = None, partly: bool = False
) -> Labels:
    """With `partly`, labels for other images are passed over, and images that are not on disk go unchecked."""
    files = _label_files(labels, paths)
    masks = {file.resolve() for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    paths = {name: path for name, path in paths.items() if not masks or path.resolve() not in masks}
    found: dict[str, Marks] = {}
    sources: dict[str, str] = {}
    passed_over = []
    for name, marks, file in _named_marks(files, paths, labels, partly):
        if name is None:
            passed_over.append(marks.image or file.name)
            continue
        source = f"{file}" + (f" (as {marks.image})" if marks.image else "")
        if name in found:
            raise InputError(f"{name} is labelled twice, in {sources[name]} and in {source}; keep one")
        unchecked = partly and marks.frame == "shown" and not paths[name].exists()
        found[name], sources[name] = marks if unchecked else _in_pixels(marks, paths[name], name, file), source
    if not found:
        raise InputError(f"{labels}: no labels for any of these images")
    points = np.concatenate([marks.points for marks in found.values()])
    if len(points) and points.max() <= 1:
        raise InputError(f"{labels}: the coordinates all lie between 0 and 1, so look normalised; pixels are needed")
    found, counts = _pick_classes(dict(sorted(found.items())), classes, labels)
    return Labels({name: paths[name] for name in found}, found, counts, len(paths) - len(found), tuple(passed_over))


def _label_files(labels: Path, images: Mapping[str, Path]) -> list[Path]:
    if labels.is_file():
        return [labels]
    if not labels.is_dir():
        raise InputError(f"{labels}: no such file or folder")
    everything = visible_files(labels)
    files = [file for file in everything if file.suffix.lower() in READERS and not file.name.endswith("mask.mat")]
    if any(file.suffix.lower() != ".txt" or file.stem[-1].isdigit() for file in files):
        return files
    counted = {path.resolve() for path in images.values()}
    pictures = [file for file in everything if file.suffix.lower() in IMAGE_SUFFIXES]
    masks = [file for file in pictures if MASK_NAME.search(file.stem)]
    if not (files := masks or files or [file for file in pictures if file.resolve() not in counted]):
        raise UnknownFormat(labels)
    return files


def _named_marks(
    files: list[Path], paths: Mapping[str, Path], labels: Path, partly: bool
) -> Iterator[tuple[str | None, Marks, Path]]:
    names, skipped = ImageNames(paths), []
    for file in files:
        try:
            read = read_marks(file)
        except UnknownFormat:
            if file == labels or names.named_like(file):
                raise
            skipped.append(file.name)  # a note or a list that lies among the labels
            continue
        for marks in read:
            where = _where(file, marks, 0)
            name = names.named_like(file) if marks.image is None else names.written_as(marks.image, where)
            if name is None and marks.image is None and file == labels and len(paths) == 1:
                name = next(iter(paths))
            if name is not None or partly:
                yield name, marks, file
            elif marks.image is None:
                raise InputError(f"{file}: its image was not found; name the file after it, or add an image column")
            else:
                raise InputError(f"{where}: the image {marks.image} was not found")
    if len(skipped) == len(files):
        raise UnknownFormat(labels)
    if skipped:
        say(f"Not labels, so passed over: {', '.join(skipped[:5])}")


def _in_pixels(marks: Marks, image: Path, name: str, file: Path) -> Marks:
    """The marks in pixels of the image as shown."""
    width, height, turn = image_geometry(image)
    size, frame = np.array([width, height]), marks.frame
    if marks.size and all(marks.size) and (believed := [round(float(n)) for n in marks.size]) != [width, height]:
        if turn < 5 or believed != [height, width]:
            raise InputError(f"{file}: made for {believed[0]} x {believed[1]} pixels, but {name} is {width} x {height}")
        frame = "stored"

    def convert(xy: np.ndarray) -> np.ndarray:
        if frame == "fraction":
            return xy * size
        if frame == "imagej":
            return xy * _pixels_per_unit(image) + 0.5
        if frame == "stored":
            xy = xy[:, ::-1] if turn >= 5 else xy
            return np.where([turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)], size - xy, xy)
        return xy

    points = inside_image(convert(marks.points), size, name, lambda index: _where(file, marks, index))
    boxes = marks.boxes
    if boxes is not None:
        boxes = np.sort(convert(boxes.reshape(-1, 2)).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    return replace(marks, points=points, boxes=boxes, frame="shown", size=(width, height))


def inside_image(points: np.ndarray, size: np.ndarray, name: str, where: Callable[[int], str]) -> np.ndarray:
    """Dots slightly outside their image move to its border. Those farther out are refused."""
    slack = np.maximum(0.03 * size, 3)
    outside = ~((points >= -slack) & (points <= size + slack)).all(1)
    stray = outside.sum() <= len(points) // 200 and (np.abs(points / size - 0.5) < 0.75).all()  # a slip of the hand
    if outside.any() and not stray:
        swapped = ((points >= 0) & (points <= size[::-1] + 1)).all()
        x, y = points[outside][0]
        raise InputError(
            f"{where(int(outside.argmax()))}: {outside.sum()} of {len(points)} dots fall outside {name} "
            f"({size[0]} x {size[1]}), the first at ({x:g}, {y:g}); "
            + ("x and y seem to be swapped" if swapped else "were they made on another image, or in other units?")
        )
    return np.clip(points, 0, size)


def _pixels_per_unit(image: Path) -> np.ndarray:
    """ImageJ measures in the unit that a TIFF is calibrated in, and takes 72 per inch to mean none."""
    if image.suffix.lower() not in TIFF_SUFFIXES:
        return np.ones(2)
    with tifffile.TiffFile(image) as tiff:
        page = tiff.pages.first
        scale = np.array(page.get_resolution())
        return np.ones(2) if (scale <= 0).any() or (page.resolutionunit == 2 and scale[0] == 72) else scale


def _pick_classes(
    found: dict[str, Marks], wanted: Sequence[str] | str | None, labels: Path
) -> tuple[dict[str, Marks], dict[str, int]]:
    def plain(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold()

    every = [np.broadcast_to(np.asarray(marks.classes, object), len(marks.points)) for marks in found.values()]
    codes, names = pd.factorize(np.concatenate(every))
    counts = dict(zip(names, np.bincount(codes).tolist()))
    if not wanted:
        return found, counts
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if unknown := [name for name in wanted if plain(name) not in map(plain, names)]:
        raise InputError(f"{labels}: no class is called {unknown[0]}; it has {', '.join(names) or 'no classes'}")
    picked = np.isin([plain(name) for name in names], [plain(name) for name in wanted])[codes]
    return {
        name: Marks(name, marks.points[keep], boxes=None if marks.boxes is None else marks.boxes[keep], size=marks.size)
        for (name, marks), keep in zip(found.items(), np.split(picked, np.cumsum([len(part) for part in every])))
    }, counts


def _where(file: Path, marks: Marks, index: int) -> str:
    return f"{file}, line {marks.lines[index]}" if marks.lines is not None and len(marks.lines) else str(file)
