"""What every reader yields. Readers only translate; `labels.py` finds the images and checks the dots."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dotcount.errors import InputError

KNOWN_FORMATS = (
    "CSV with the columns image,x,y (or x1,y1,x2,y2), one 'x y' text file per image, napari points, ImageJ results, "
    "Cell Counter XML, CVAT for images XML, Label Studio JSON, LabelMe, DotDotGoose, COCO, YOLO, DeepForest, "
    "dot masks, ShanghaiTech and UCF .mat, TRANCOS"
)


class UnknownFormat(InputError):
    def __init__(self, path: Path, cause: str = "not a known label format") -> None:
        super().__init__(f"{path}: {cause}. Known formats: {KNOWN_FORMATS}")


@dataclass(eq=False)
class Marks:
    """The objects that one file gives for one image. None at all means that the image is labelled as empty."""

    image: str | None  # as written in the file; None when the file is named after its image
    points: np.ndarray  # [K,2]
    classes: Any = ""  # one name, or K of them
    boxes: np.ndarray | None = None  # [K,4], NaN where an object has none
    lines: np.ndarray | None = None  # [K], for error messages
    # "stored": before the EXIF turn. "imagej": in the image's calibrated units, from the middle of the first pixel.
    frame: Literal["shown", "stored", "fraction", "imagej"] = "shown"
    size: tuple[Any, Any] | None = None  # the width and height that the file believes the image to have

    @classmethod
    def of_shapes(cls, image: str | None, shapes: Iterable[tuple[Any, Any]], **more: Any) -> "Marks":
        """From (class, vertices) pairs. One vertex is a dot; several give a box, with a dot in its middle."""
        names, boxes = [], []
        for name, vertices in shapes:
            xs, ys = zip(*((float(x), float(y)) for x, y in vertices))
            names.append(str(name))
            boxes.append((min(xs), min(ys), max(xs), max(ys)))
        return cls.of_boxes(image, np.array(boxes).reshape(-1, 4), names, **more)

    @classmethod
    def of_boxes(cls, image: str | None, boxes: np.ndarray, classes: Any = "", **more: Any) -> "Marks":
        flat = (boxes[:, :2] == boxes[:, 2:]).all(1, keepdims=True)
        return cls(image, (boxes[:, :2] + boxes[:, 2:]) / 2, classes, np.where(flat, np.nan, boxes), **more)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the encoding is not UTF-8; save it as UTF-8 ('CSV UTF-8')") from error
