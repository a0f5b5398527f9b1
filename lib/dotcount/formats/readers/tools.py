"""Labels saved by annotation tools as JSON or XML: LabelMe, DotDotGoose, COCO, CVAT and Pascal VOC."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dotcount.errors import InputError
from dotcount.formats.readers.imagej import read_cell_counter
from dotcount.formats.readers.label_studio import is_json_min, read_label_studio
from dotcount.formats.readers.marks import Frame, Marks, NotAnObject, Shape, UnknownFormat, join_groups, read_text
from dotcount.formats.readers.qupath import read_qupath

CIRCLE_CORNERS = 360  # a multiple of 4, so that the polygon has the circle's box


def read_json(path: Path) -> Iterator[Marks]:
    match json.loads(read_text(path)):
        case {"shapes": list()} as document:
            yield _labelme(path, document)
        case {"points": dict(images), "classes": _}:
            yield from _dotdotgoose(images)
        case {"images": list(), "annotations": list()} as document:
            yield from _coco(path, document)
        case {"type": "FeatureCollection", "features": features}:
            yield read_qupath(path, features)
        case [{"type": "Feature"}, *_] as features:
            yield read_qupath(path, features)
        case {"type": "Feature"} as feature:
            yield read_qupath(path, [feature])
        case [{"data": dict()}, *_] as tasks:
            yield from read_label_studio(path, tasks)
        case [dict(), *_] as tasks if is_json_min(tasks):
            raise UnknownFormat(path, "Label Studio's JSON-MIN is not read; export the full JSON")
        case _:
            raise UnknownFormat(path)


def read_xml(path: Path) -> Iterator[Marks]:
    root = ElementTree.parse(path).getroot()
    if root.tag == "CellCounter_Marker_File":
        yield read_cell_counter(root)
    elif root.tag == "annotations":
        yield from _cvat(path, root)
    elif root.tag == "annotation" and any(root.find(tag) is not None for tag in ("size", "filename", "object")):
        yield _pascal_voc(path, root)
    else:
        raise UnknownFormat(path)


def labelme_outline(shape: dict[str, Any]) -> np.ndarray | None:
    """The corners of a LabelMe shape that has an inside."""
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
    if kind == "circle":
        middle, on_rim = points
        angles = np.linspace(0, 2 * np.pi, CIRCLE_CORNERS, endpoint=False)
        return middle + np.linalg.norm(on_rim - middle) * np.column_stack([np.cos(angles), np.sin(angles)])
    if kind == "rectangle" and len(points) == 2:
        (x1, y1), (x2, y2) = points
        return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
    return points if kind in ("polygon", "rectangle", "oriented_rectangle") else None


def _labelme(path: Path, document: dict[str, Any]) -> Marks:
    parts: list[tuple[Any, Shape]] = []
    for shape in document["shapes"]:
        name, kind, group = shape["label"], shape.get("shape_type"), shape.get("group_id")
        if name in ("__ignore__", "_background_"):
            continue
        if kind in ("point", "points"):
            parts += [(group, (name, [point])) for point in shape["points"]]
        elif kind == "mask":  # its points are the corners of its box
            parts.append((group, (name, shape["points"])))
        elif (outline := labelme_outline(shape)) is not None:
            parts.append((group, (name, outline)))
        else:
            raise NotAnObject(path, kind)
    size = document.get("imageWidth"), document.get("imageHeight")
    hint = document.get("imagePath")
    return Marks.of_shapes(None, join_groups(parts), frame="likely shown", size=size, image_hint=hint)


def _dotdotgoose(images: dict[str, Any]) -> Iterator[Marks]:
    for image, classes in images.items():
        shapes = [(name, [(dot["x"], dot["y"])]) for name, dots in classes.items() for dot in dots]
        yield Marks.of_shapes(image, shapes, frame="stored")


def _coco(path: Path, document: dict[str, Any]) -> Iterator[Marks]:
    names = {category["id"]: category["name"] for category in document.get("categories", [])}
    from_label_studio = (document.get("info") or {}).get("contributor") == "Label Studio"
    # Any program may write COCO. Label Studio gives the stored size, but coordinates as shown.
    frame: Frame = "shown" if from_label_studio else "unknown"
    shapes = defaultdict(list)
    for entry in document["annotations"]:
        from_cvat = "occluded" in (entry.get("attributes") or {})  # it calls every mask a crowd
        if from_cvat:
            frame = "likely shown"
        if entry.get("ignore") or (entry.get("iscrowd") and not from_cvat):
            raise NotAnObject(path, f"crowd region or ignored area (annotation {entry.get('id')})")
        if from_label_studio and entry.get("keypoints"):
            raise InputError(f"{path}: Label Studio's COCO export keeps one keypoint per label; export the full JSON")
        category = entry.get("category_id", "")
        shapes[entry["image_id"]].append((names.get(category, category), _coco_vertices(entry)))
    if orphans := set(shapes) - {image["id"] for image in document["images"]}:
        raise InputError(f"{path}: annotations refer to image id {orphans.pop()}, which the file does not list")
    for image in document["images"]:
        size = image.get("width"), image.get("height")
        yield Marks.of_shapes(image["file_name"], shapes[image["id"]], frame=frame, size=size)


def _coco_vertices(entry: dict[str, Any]) -> list[tuple[float, float]]:
    """The first visible keypoint, or else the box."""
    for x, y, visibility in np.reshape(entry.get("keypoints") or [], (-1, 3)):
        if visibility:
            return [(x, y)]
    return _corners(*entry["bbox"])


def _cvat(path: Path, root: ElementTree.Element) -> Iterator[Marks]:
    if root.find("track") is not None:
        raise InputError(f"{path}: tracks through a video are not read; export as 'CVAT for images'")
    for image in root.iter("image"):
        parts: list[tuple[Any, Shape]] = []
        for shape in image:
            name = shape.get("label", "")
            if shape.tag == "points":  # one element holds the dots of many objects
                parts += [(None, (name, [dot])) for dot in _cvat_vertices(path, shape)]
            elif shape.tag != "tag":
                group = int(shape.get("group_id", 0)) or None
                parts.append((group, (name, _cvat_vertices(path, shape))))
        size = image.get("width"), image.get("height")
        yield Marks.of_shapes(image.attrib["name"], join_groups(parts), frame="likely shown", size=size)


def _cvat_vertices(path: Path, shape: ElementTree.Element) -> list[Any]:
    values = shape.attrib
    match shape.tag:
        case "points" | "polygon":
            return [pair.split(",") for pair in values["points"].split(";")]
        case "box":
            return [(values["xtl"], values["ytl"]), (values["xbr"], values["ybr"])]
        case "mask":
            return _corners(values["left"], values["top"], values["width"], values["height"])
        case "ellipse":
            return [(values["cx"], values["cy"])]
        case _:
            raise NotAnObject(path, shape.tag)


def _pascal_voc(path: Path, root: ElementTree.Element) -> Marks:
    shapes = []
    for entry in root.findall("object"):
        box = [entry.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        if None in box:
            raise InputError(f"{path}: an object lacks a bndbox with xmin, ymin, xmax and ymax")
        shapes.append((entry.findtext("name", "").strip(), [box[:2], box[2:]]))
    size = root.findtext("size/width"), root.findtext("size/height")
    hint = root.findtext("filename", "").strip()
    return Marks.of_shapes(None, shapes, frame="unknown", size=size, image_hint=hint)


def _corners(*box: Any) -> list[tuple[float, float]]:
    left, top, width, height = map(float, box)
    return [(left, top), (left + width, top + height)]
