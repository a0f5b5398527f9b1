"""From a public repository's files to our layout. Each function fills `out` with the images that `names` lists."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from skimage.measure import label, regionprops

from dotcount.data.metrics import centres
from dotcount.formats.images import image_geometry, read_image
from dotcount.formats.readers import read_marks

Conversion = Callable[[Path, Path, Sequence[str]], None]
Labelled = tuple[Path, np.ndarray, np.ndarray | None]  # the image, its dots and its boxes


def subfolder(name: str) -> Conversion:
    def convert(source: Path, out: Path, names: Sequence[str]) -> None:
        shutil.move(source / name, out)

    return convert


def per_image(read: Callable[[Path, str], Labelled]) -> Conversion:
    """A conversion to SPLIT/images/, SPLIT/dots.csv and SPLIT/boxes.csv."""

    def convert(source: Path, out: Path, names: Sequence[str]) -> None:
        tables: dict[Path, list[pd.DataFrame]] = {}
        for target in (out / name for name in names):
            image, dots, boxes = read(source, target.stem)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image, target)
            for file, rows, columns in (("dots.csv", dots, "x y"), ("boxes.csv", boxes, "x1 y1 x2 y2")):
                if rows is not None:
                    table = pd.DataFrame(rows.round(1), [target.name] * len(rows), columns.split())
                    tables.setdefault(target.parents[1] / file, []).append(table)
        for path, parts in tables.items():
            pd.concat(parts).to_csv(path, index_label="image")

    return convert


@per_image
def nuclei(source: Path, stem: str) -> Labelled:
    (folder,) = (source / "stage1_train").glob(f"{stem}*")
    masks = [np.asarray(Image.open(file).convert("L")) > 0 for file in sorted(folder.glob("masks/*.png"))]
    return next(folder.glob("images/*.png")), *_measure([np.argwhere(mask) for mask in masks if mask.any()])


@per_image
def larvae(source: Path, stem: str) -> Labelled:
    folder = source / "data/FlyLarvae_dataset"
    regions = regionprops(label(read_image(folder / f"Labels/{stem}_mask.png") @ (1, 256, 65536), connectivity=2))
    return folder / f"Images/{stem}.png", *_measure([region.coords for region in regions if region.area >= 8])


@per_image
def cars(source: Path, stem: str) -> Labelled:
    return _yolo(source / f"{stem}.png", source / f"{stem}.txt")


@per_image
def colonies(source: Path, stem: str) -> Labelled:
    (image,) = source.glob(f"data/images/*/{stem}.jpeg")
    return _yolo(image, source / "data/labels" / image.parent.name / f"{stem}.txt")


@per_image
def bees(source: Path, stem: str) -> Labelled:
    folder = source / "data/honeybee"
    return folder / f"img/{stem}.jpg", read_marks(folder / f"gt-dots/dots{stem[-3:]}.png")[0].points, None


def _yolo(image: Path, labels: Path) -> Labelled:
    boxes = np.asarray(read_marks(labels)[0].boxes).clip(0, 1) * np.tile(image_geometry(image)[:2], 2)
    return image, centres(boxes).round(2), boxes.round(2)  # many lie on a tie in the next digit


def _measure(objects: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Centroids and boxes of objects given as their pixels' rows and columns."""
    pixels = [cells[:, ::-1] for cells in objects]
    return np.array([xy.mean(0) + 0.5 for xy in pixels]), np.array([[*xy.min(0), *xy.max(0) + 1] for xy in pixels])
