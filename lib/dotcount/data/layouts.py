"""The folder layout of each kind of data set. A loader yields its samples, named by their path in the folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.data.sample import Sample
from dotcount.formats.images import find_images, read_image
from dotcount.formats.labels import match_labels
from dotcount.formats.readers import read_marks
from dotcount.formats.readers.arrays import load_mat
from dotcount.formats.readers.marks import read_text

Split = Iterator[tuple[str, Sample]]  # "train" or "test", and a sample
QNRF_MAX_SIDE = 2048  # its photographs reach 9,999 px
VISAL_TRAINING_IMAGES = 32  # or the first, of the two seagull images
BRCA_CLASSES = np.array(["lymphocyte", "tumour", "stromal"], object)  # numbered from 1 in its files


def shanghaitech(folder: Path) -> Split:
    for split in ("train", "test"):
        for image in sorted((folder / f"{split}_data/images").glob("IMG_*.jpg")):
            labels = next(image.parent.parent.glob("ground?truth"), folder) / f"GT_{image.stem}.mat"
            yield split, _sample(folder, image, labels)


def ucf_cc_50(folder: Path) -> Split:
    for image in sorted(folder.glob("[0-9]*.jpg")):
        yield "train", _sample(folder, image, folder / f"{image.stem}_ann.mat")


def ucf_qnrf(folder: Path) -> Split:
    for split in ("Train", "Test"):
        for image in sorted((folder / split).glob("img_*.jpg")):
            sample = _sample(folder, image, image.with_name(f"{image.stem}_ann.mat"))
            yield split.lower(), sample.zoomed(min(1, QNRF_MAX_SIDE / sample.size.max()))


def trancos(folder: Path) -> Split:
    for split, listing in (("train", "trainval"), ("test", "test")):
        for name in read_text(folder / f"image_sets/{listing}.txt").split():
            image = folder / "images" / name
            sample = _sample(folder, image, image.with_suffix(".txt"))
            mask = load_mat(image.with_name(f"{image.stem}mask.mat"))["BW"] > 0
            x, y = np.minimum(sample.points, sample.size - 1).astype(int).T
            yield split, Sample(sample.name, sample.image, sample.points[mask[y, x]], mask=mask)


def small_objects(folder: Path) -> Split:
    for split in ("train", "test"):
        here = folder / split
        dots = pd.read_csv(here / "dots.csv", index_col="image", dtype={"image": str})
        boxes = pd.read_csv(here / "boxes.csv", index_col="image") if (here / "boxes.csv").exists() else None
        for name, path in find_images(here / "images").items():
            points = dots[dots.index == name].dropna().to_numpy(float)
            true = None if boxes is None else boxes[boxes.index == name].to_numpy(float)
            yield split, Sample(f"{split}/images/{name}", read_image(path), points, true)


def visal(folder: Path) -> Split:
    """The SOD paper's fly, fish and seagull sets: img/*NNN.*, gt-dots/dotsNNN.png, gt-bbox/bbox_all_NNN.mat."""
    labels = match_labels(find_images(folder / "img"), folder / "gt-dots")
    for n, (name, path) in enumerate(labels.paths.items()):
        content = load_mat(folder / f"gt-bbox/bbox_all_{path.stem[-3:]}.mat")
        rows = next(value for key, value in content.items() if not key.startswith("__")).reshape(-1, 4).astype(float)
        boxes = np.hstack([rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2]) - 0.5
        split = "train" if n < min(VISAL_TRAINING_IMAGES, len(labels.paths) // 2) else "test"
        yield split, Sample(f"img/{name}", read_image(path), labels.marks[name].points, boxes)


def brca_m2c(folder: Path) -> Split:
    """Patches of breast tissue, each with a text file of `row column class` lines."""
    for split, listing in (("train", "train"), ("train", "val"), ("test", "test")):
        for name in read_text(folder / f"brca_ds_{listing}.txt").split():
            text = read_text(folder / "labels" / f"{Path(name).stem}_gt_class_coords.txt")
            y, x, kind = np.array(text.split(), int).reshape(-1, 3).T
            image, points = read_image(folder / "images" / name), np.column_stack([x, y]) + 0.5
            patient = "-".join(name.split("-")[:3])
            yield split, Sample(f"images/{name}", image, points, classes=BRCA_CLASSES[kind - 1], group=patient)


def _sample(folder: Path, image: Path, labels: Path) -> Sample:
    """A benchmark's dots all count, however far outside the image they lie."""
    pixels = read_image(image)
    points = np.clip(read_marks(labels)[0].points, 0, pixels.shape[1::-1])
    return Sample(image.relative_to(folder).as_posix(), pixels, points)
