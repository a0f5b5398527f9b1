"""Labels saved by annotation tools as JSON or XML."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES
from dotcount.formats.readers.marks import Marks, UnknownFormat, read_text


def read_json(path: Path) -> Iterator[Marks]:
    match json.loads(read_text(path)):
        case {"shapes": list()} as document:
            yield _labelme(path, document)
        case {"points": dict(images), "classes": _}:
            yield from _dotdotgoose(images)
        case {"images": list(), "annotations": list()} as document:
            yield from _coco(path, document)
        case [{"data": dict()}, *_] as tasks:
            yield from _label_studio(path, tasks)
        case _:
            raise UnknownFormat(path)


def read_xml(path: Path) -> Iterator[Marks]:
    root = ElementTree.parse(path).getroot()
    if root.tag == "CellCounter_Marker_File":
        yield _cell_counter(root)
    elif root.tag == "annotations" and root.find("track") is None:
        yield from _cvat(path, root)
    else:
        raise UnknownFormat(path)


def _labelme(path: Path, document: dict[str, Any]) -> Marks:
    shapes = []
    for shape in document["shapes"]:
        kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
        if kind == "circle":
            radius = np.linalg.norm(points[1] - points[0])
            points = np.array([points[0] - radius, points[0] + radius])
        elif kind in ("line", "linestrip"):
            raise _not_an_object(path, kind)
        shapes += [(shape["label"], part) for part in (points[:, None] if kind == "points" else [points])]
    return Marks.of_shapes(None, shapes, size=(document.get("imageWidth"), document.get("imageHeight")))


def _dotdotgoose(images: dict[str, Any]) -> Iterator[Marks]:
    for image, classes in images.items():
        shapes = [(name, [(dot["x"], dot["y"])]) for name, dots in classes.items() for dot in dots]
        yield Marks.of_shapes(image, shapes, frame="stored")


def _coco(path: Path, document: dict[str, Any]) -> Iterator[Marks]:
    names = {category["id"]: category["name"] for category in document.get("categories", [])}
    shapes = defaultdict(list)
    for entry in document["annotations"]:
        if entry.get("iscrowd"):
            raise _not_an_object(path, f"crowd region (annotation {entry.get('id')})")
        keypoints = entry.get("keypoints") or []
        vertices = [keypoints[n : n + 2] for n in range(0, len(keypoints), 3) if keypoints[n + 2]][:1]
        if not vertices:
            x, y, width, height = map(float, entry["bbox"])
            vertices = [(x, y), (x + width, y + height)]
        shapes[entry["image_id"]].append((names.get(entry.get("category_id"), entry.get("category_id", "")), vertices))
    if orphans := set(shapes) - {image["id"] for image in document["images"]}:
        raise InputError(f"{path}: annotations refer to image id {orphans.pop()}, which the file does not list")
    for image in document["images"]:
        yield Marks.of_shapes(image["file_name"], shapes[image["id"]], size=(image.get("width"), image.get("height")))


def _label_studio(path: Path, tasks: list[dict[str, Any]]) -> Iterator[Marks]:
    for task in tasks:
        finished = [a for a in task.get("annotations", task.get("completions", [])) if not a.get("was_cancelled")]
        if not finished:
            continue
        shapes = []
        for result in max(finished[::-1], key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at", "")))[
            "result"
        ]:
            value, kind = result.get("value", {}), result["type"].removesuffix("labels")
            name = (value.get(result["type"]) or [""])[0]
            if kind in ("keypoint", "ellipse"):
                shapes.append((name, np.array([(value["x"], value["y"])]) / 100))
            elif kind == "polygon":
                shapes.append((name, np.array(value["points"]) / 100))
            elif kind == "rectangle":  # it turns about its first corner, in pixels
                size = np.array([result.get("original_width", 1), result.get("original_height", 1)])
                corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * (value["width"], value["height"]) * size
                turned = corners @ (1, 1j) * np.exp(1j * np.radians(value.get("rotation", 0)))
                shapes.append((name, (np.c_[turned.real, turned.imag] / size + (value["x"], value["y"])) / 100))
            elif kind == "brush":
                raise _not_an_object(path, "brush stroke")
        links = [re.sub(r"^.*\?d=|\?.*$", "", unquote(str(link))) for link in task["data"].values()]
        link = next((link for link in links if Path(link).suffix.lower() in IMAGE_SUFFIXES), links[0])
        yield Marks.of_shapes(re.sub(r"^.*/upload/(\d+/)?([0-9a-f]{8}-)?", "", link), shapes, frame="fraction")


def _cell_counter(root: Any) -> Marks:
    shapes = [
        (kind.findtext("Name") or kind.findtext("Type"), [[float(dot.findtext(f"Marker{a}")) + 0.5 for a in "XY"]])
        for kind in root.iter("Marker_Type")
        for dot in kind.iter("Marker")
    ]
    return Marks.of_shapes(root.findtext(".//Image_Filename"), shapes)


def _cvat(path: Path, root: Any) -> Iterator[Marks]:
    for image in root.iter("image"):
        shapes: list[tuple[str, Any]] = []
        for shape in image:
            at, name = shape.attrib, shape.get("label", "")
            if shape.tag == "points":
                shapes += [(name, [pair.split(",")]) for pair in at["points"].split(";")]
            elif shape.tag == "polygon":
                shapes.append((name, [pair.split(",") for pair in at["points"].split(";")]))
            elif shape.tag == "box":
                shapes.append((name, [(at["xtl"], at["ytl"]), (at["xbr"], at["ybr"])]))
            elif shape.tag == "ellipse":
                shapes.append((name, [(at["cx"], at["cy"])]))
            elif shape.tag != "tag":
                raise _not_an_object(path, shape.tag)
        yield Marks.of_shapes(image.attrib["name"], shapes, size=(image.get("width"), image.get("height")))


def _not_an_object(path: Path, kind: str) -> InputError:
    return InputError(f"{path}: a {kind} does not mark one object; use points, boxes, ellipses or polygons")
