"""What every reader yields. Readers only translate and declare; `placing.py` puts the dots on their image."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dotcount.errors import InputError

KNOWN_FORMATS = (
    "CSV with the columns image,x,y (or x1,y1,x2,y2), one 'x y' text file per image, napari points, ImageJ results, "
    "Cell Counter XML, QuPath GeoJSON, CVAT for images XML, Label Studio JSON, LabelMe, DotDotGoose, COCO, "
    "Pascal VOC, YOLO, DeepForest, dot masks, ShanghaiTech and UCF .mat, TRANCOS"
)

# "shown" is after the image's EXIF turn and "stored" before it. "likely shown" gives way to the size in the file.
Frame = Literal["shown", "stored", "likely shown", "unknown"]
# "fractions" are of the width and height. "calibrated" is the unit in which ImageJ shows the image, such as microns.
Units = Literal["pixels", "fractions", "calibrated", "likely pixels", "likely calibrated"]
Shape = tuple[Any, Any]  # a class, and vertices [N,2]


class UnknownFormat(InputError):
    def __init__(self, path: Path, cause: str = "not a known label format") -> None:
        super().__init__(f"{path}: {cause}. Known formats: {KNOWN_FORMATS}")


class NotAnObject(InputError):
    def __init__(self, path: Path, kind: str) -> None:
        super().__init__(f"{path}: a {kind} is not read as one object; use points, boxes, ellipses or polygons")


class NothingFinished(InputError):
    """A table of dots in which all labelling is still under way."""


@dataclass(eq=False)
class Marks:
    """The objects that one file gives for one image. None at all means that the image is labelled as empty."""

    image: str | None  # as written in the file; None when the file is named after its image
    points: np.ndarray  # [K,2]
    classes: Any = ""  # one name, or K of them
    boxes: np.ndarray | None = None  # [K,4], NaN where an object has none
    lines: np.ndarray | None = None  # [K], for error messages
    frame: Frame = "shown"
    units: Units = "pixels"
    slices: np.ndarray | None = None  # [K], the plane of a stack that each dot is on; the first is 0
    shift_px: np.ndarray | None = None  # [K], to add to x and y once they are in pixels
    size: tuple[Any, Any] | None = None  # the width and height that the file believes the image to have
    image_hint: str | None = None  # a name that goes stale, so counts only if the file is named after no image
    parts: np.ndarray | None = None  # [P,4], the rectangles that are labelled, if not the whole image is
    group: str = ""  # the plate, patient or site that the file gives for the image

    @classmethod
    def of_shapes(cls, image: str | None, shapes: Iterable[Shape], **more: Any) -> "Marks":
        """One vertex is a dot; several give a box, with a dot in its middle."""
        names, extents = [], []
        for name, vertices in shapes:
            xs, ys = zip(*((float(x), float(y)) for x, y in vertices))
            names.append(str(name))
            extents.append((min(xs), min(ys), max(xs), max(ys)))
        boxes = np.array(extents).reshape(-1, 4)
        is_dot = (boxes[:, :2] == boxes[:, 2:]).all(axis=1, keepdims=True)
        return cls(image, (boxes[:, :2] + boxes[:, 2:]) / 2, names, np.where(is_dot, np.nan, boxes), **more)

    @property
    def class_names(self) -> np.ndarray:
        """[K], each object's class."""
        return np.broadcast_to(np.asarray(self.classes, object), len(self.points))

    def select(self, keep: np.ndarray) -> "Marks":
        """The objects that a mask [K] or an array of indices picks."""
        arrays = {field: getattr(self, field) for field in ("points", "boxes", "lines", "slices", "shift_px")}
        kept = {field: array[keep] for field, array in arrays.items() if array is not None}
        return replace(self, classes=self.class_names[keep], **kept)

    def where(self, file: Path, index: int = 0) -> str:
        """The place of an object in its file, for a message."""
        if self.lines is None or not len(self.lines):
            return str(file)
        return f"{file}, line {self.lines[index]}"


def join_groups(parts: Iterable[tuple[Any, Shape]]) -> list[Shape]:
    """From (group, shape) pairs. Shapes of one class in one group are parts of one object; None is no group."""
    objects: dict[tuple, list] = defaultdict(list)
    for index, (group, (name, vertices)) in enumerate(parts):
        key = (name, "alone", index) if group is None else (name, "group", group)
        objects[key].extend(vertices)
    return [(key[0], vertices) for key, vertices in objects.items()]


def slice_numbers(positions: np.ndarray) -> np.ndarray:
    """One number for each position [K,D] along a stack's axes. In a stack with one axis, it is the position itself."""
    positions = positions.astype(int)
    return np.ravel_multi_index(tuple(positions.T), positions.max(axis=0, initial=0) + 1)


def plain_name(name: str) -> str:
    """What two spellings of a class's, region's or group's name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the encoding is not UTF-8; save it as UTF-8 ('CSV UTF-8')") from error
