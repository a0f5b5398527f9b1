"""Text without headings, one file per image: 'x y' in pixels, or YOLO's boxes, polygons and poses in fractions."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from dotcount.errors import InputError
from dotcount.formats.readers.marks import Marks, UnknownFormat, read_text

CLASS_LIST = "classes.txt"
MAX_FRACTION = 1.5  # a YOLO box may reach beyond its image
Rows = dict[int, list[float]]  # by line


def read_lines(path: Path, text: str) -> Marks:
    rows = _read_rows(path, text)
    if rows and len(next(iter(rows.values()))) != 2:
        return _read_yolo(path, rows)
    for line, row in rows.items():
        if len(row) != 2:
            raise InputError(f"{path}, line {line}: expected two numbers, x and y")
    marks = Marks(None, np.reshape(list(rows.values()), (-1, 2)), lines=np.array(list(rows)))
    if any(path.with_name(path.stem + ending).exists() for ending in ("mask.mat", "dots.png")):
        marks.points -= 0.5  # TRANCOS, whose first pixel has its middle at 1
    elif "\t" in text:  # as ImageJ saves "XY Coordinates"
        marks.frame, marks.units = "unknown", "likely pixels"
    return marks


def _read_rows(path: Path, text: str) -> Rows:
    rows = {}
    for line, row in enumerate(text.splitlines(), start=1):
        if cells := re.sub("[,;]", " ", row.partition("#")[0]).split():
            try:
                rows[line] = [float(cell) for cell in cells]
            except ValueError:
                if not rows:
                    raise UnknownFormat(path) from None
                raise InputError(f"{path}, line {line}: {row.strip()!r} is not a row of numbers") from None
    return rows


def _read_yolo(path: Path, rows: Rows) -> Marks:
    names, keypoint_shape = _yolo_settings(path.parent)
    shapes, like_poses = [], 0
    for line, (class_id, *numbers) in rows.items():
        keypoints = np.empty((0, 2))
        if keypoint_shape and len(numbers) > 4:
            keypoints = _visible_keypoints(numbers[4:], keypoint_shape, f"{path}, line {line}")
            numbers = numbers[:4]
        if len(numbers) < 4 or len(numbers) % 2 or max(numbers) > MAX_FRACTION or class_id % 1:
            raise InputError(
                f"{path}, line {line}: neither 'x y' nor YOLO's 'class x y width height' in fractions "
                "(a pose needs kpt_shape in data.yaml)"
            )
        vertices = np.reshape(numbers, (-1, 2))
        if len(keypoints):
            vertices = keypoints[:1]
        elif len(vertices) == 2:
            middle, size = vertices
            vertices = np.array([middle - size / 2, middle + size / 2])
        elif _like_a_pose(vertices):
            like_poses += 1
        shapes.append((names.get(int(class_id), int(class_id)), vertices))
    if like_poses > len(rows) / 2:
        raise InputError(f"{path}: its lines look like poses rather than polygons; give their kpt_shape in data.yaml")
    return Marks.of_shapes(None, shapes, lines=np.array(list(rows)), units="fractions")


def _visible_keypoints(numbers: list[float], shape: tuple[int, int], where: str) -> np.ndarray:
    """A keypoint is x, y and perhaps its visibility. One that was not placed is all zeros, or has visibility 0."""
    if len(numbers) != shape[0] * shape[1]:
        raise InputError(f"{where}: the numbers after the box do not fit kpt_shape {list(shape)} of data.yaml")
    keypoints = np.reshape(numbers, shape)
    visible = (keypoints[:, :2] > 0).any(axis=1) & (keypoints[:, 2:] > 0).all(axis=1)
    return keypoints[visible, :2]


def _like_a_pose(pairs: np.ndarray) -> bool:
    """Read as a middle, a size and keypoints, the box holds the keypoints. A polygon's second corner would be in it."""
    in_box = (np.abs(pairs - pairs[0]) <= pairs[1] / 2).all(axis=1)
    not_placed = (pairs == 0).all(axis=1)
    return bool((in_box | not_placed)[2:].all() and not in_box[1])


def _yolo_settings(folder: Path) -> tuple[dict[int, str], tuple[int, int] | None]:
    """The class names and the shape of a pose's keypoints, from beside the labels or up to two folders above."""
    places = (folder, *folder.absolute().parents[:2])
    settings_file = next((place / "data.yaml" for place in places if (place / "data.yaml").exists()), None)
    class_file = next((place / CLASS_LIST for place in places if (place / CLASS_LIST).exists()), None)
    names, keypoint_shape = _read_settings(settings_file) if settings_file else ({}, None)
    if class_file:
        names = dict(enumerate(read_text(class_file).splitlines()))
    return names, keypoint_shape


def _read_settings(path: Path) -> tuple[dict[int, str], tuple[int, int] | None]:
    try:
        settings: Any = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from error
    names = settings.get("names", []) if isinstance(settings, dict) else None
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(str(number).isdecimal() for number in names):
        raise InputError(f"{path}: expected 'names:' with a list of the classes, or with their numbers and names")
    names = {int(number): name for number, name in names.items()}
    match settings.get("kpt_shape"):
        case None:
            return names, None
        case [int(count), 2 | 3 as numbers_each]:
            return names, (count, numbers_each)
        case _:
            raise InputError(f"{path}: kpt_shape should be [number of keypoints, 2 or 3]")
