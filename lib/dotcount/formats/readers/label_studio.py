"""Label Studio's full JSON export. Coordinates are percentages of the image as shown."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from dotcount.formats.images import IMAGE_SUFFIXES
from dotcount.formats.readers.marks import Marks, NotAnObject, Shape

# Results that describe an image or a shape, and mark no object of their own.
DESCRIPTIONS = ("choices", "textarea", "rating", "number", "taxonomy", "datetime", "relation")


def read_label_studio(path: Path, tasks: list[dict[str, Any]]) -> Iterator[Marks]:
    for task in tasks:
        annotations = task.get("annotations", task.get("completions", []))
        finished = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        if finished:
            best = max(reversed(finished), key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at", "")))
            yield Marks.of_shapes(_image_name(task), _shapes(path, best["result"]), units="fractions")


def is_json_min(tasks: list[dict[str, Any]]) -> bool:
    """The short export, which does not say what kind each shape is."""
    return "annotation_id" in tasks[0] or "original_width" in str(tasks[0])


def _shapes(path: Path, results: list[dict[str, Any]]) -> list[Shape]:
    # Where the classes have a control of their own, a shape's class is a second result with the same id.
    classes = {result.get("id"): result["value"]["labels"] for result in results if result["type"] == "labels"}
    drawn = [result for result in results if result["type"] not in (*DESCRIPTIONS, "labels")]
    if set(classes) - {result.get("id") for result in drawn}:
        raise NotAnObject(path, "label without a shape")
    shapes = []
    for result in drawn:
        names = result["value"].get(result["type"]) or classes.get(result.get("id")) or [""]
        shapes.append((names[0], _vertices_percent(path, result) / 100))
    return shapes


def _vertices_percent(path: Path, result: dict[str, Any]) -> np.ndarray:
    value, kind = result["value"], result["type"].removesuffix("labels")
    if kind in ("keypoint", "ellipse"):
        return np.array([(value["x"], value["y"])])
    if kind == "polygon":
        return np.array(value["points"])
    if kind != "rectangle":
        raise NotAnObject(path, f"{kind} shape")
    # A rectangle turns about its first corner, and is a rectangle in pixels but not in percent.
    size = np.array([result.get("original_width", 1), result.get("original_height", 1)])
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * (value["width"], value["height"]) * size
    angle = np.radians(value.get("rotation", 0))
    turned = corners @ [(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))]
    return turned / size + (value["x"], value["y"])


def _image_name(task: dict[str, Any]) -> str:
    """From a link to an upload, to a local file (?d=PATH) or to a server (PATH?signature)."""
    links = [re.sub(r"^.*\?d=|\?.*$", "", unquote(str(link))) for link in task["data"].values()]
    link = next((link for link in links if Path(link).suffix.lower() in IMAGE_SUFFIXES), links[0])
    return re.sub(r"^.*/upload/(\d+/)?", "", link)
