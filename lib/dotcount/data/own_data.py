"""A reader's own images and labels as a data set for the experiments."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dotcount.data.datasets import Dataset, divide
from dotcount.data.sample import Sample
from dotcount.errors import InputError
from dotcount.files import PathLike, as_path, not_found, visible_files
from dotcount.formats.images import read_image
from dotcount.formats.labels import read_labels

TEST_EVERY = 4  # without test images of their own, every fourth image is one
LEAST_IMAGES = TEST_EVERY


@dataclass(frozen=True)
class OwnData:
    """A folder of images and its labels, in any format that `fit` reads, and perhaps a second pair to test on."""

    images: PathLike
    labels: PathLike
    test_images: PathLike | None = None
    test_labels: PathLike | None = None
    object_size: float | None = None  # in pixels; the small-object methods need it unless the labels are boxes

    def __post_init__(self) -> None:
        if not self.images or not self.labels or (self.test_images is None) != (self.test_labels is None):
            raise InputError("a folder of images needs its labels, and labels need their images; give both")
        for path in self._paths():
            if not path.exists():
                raise not_found(path)

    def __str__(self) -> str:
        return os.fspath(self.images)

    def load(self) -> Dataset:
        samples = _read(self.images, self.labels)
        if self.test_images is not None and self.test_labels is not None:
            splits = [("train", sample) for sample in samples]
            splits += [("test", sample) for sample in _read(self.test_images, self.test_labels)]
        elif len(samples) < LEAST_IMAGES:
            raise InputError(f"{self}: {len(samples)} labelled images are too few to test on some; give {LEAST_IMAGES}")
        else:
            splits = [("train" if n % TEST_EVERY else "test", sample) for n, sample in enumerate(samples, 1)]
        return divide(splits, {}, self.object_size)

    def checksum(self) -> str:
        """Of every file's content, so that a changed image or dot outdates the records."""
        digest = hashlib.sha256()
        for path in self._paths():
            for file in visible_files(path) if path.is_dir() else [path]:
                digest.update(file.name.encode() + file.read_bytes())
        return digest.hexdigest()[:16]

    def _paths(self) -> list[Path]:
        given = (self.images, self.labels, self.test_images, self.test_labels)
        return [as_path(path) for path in given if path is not None]


def _read(images: PathLike, labels: PathLike) -> list[Sample]:
    read = read_labels(images, labels)
    boxes = [marks.boxes for marks in read.marks.values() if len(marks.points)]
    boxed = all(rows is not None and not np.isnan(rows).any() for rows in boxes)
    samples = []
    for name, marks in read.marks.items():
        if marks.parts is not None:
            raise InputError(f"{labels}: {name} is labelled only in part, but an experiment needs whole images")
        classes = marks.class_names if read.counted_classes else None
        sample = Sample(name, read_image(read.paths[name]), marks.points, classes=classes, group=marks.group)
        if boxed:
            sample = replace(sample, boxes=marks.boxes if len(marks.points) else np.zeros((0, 4)))
        if sample.image.dtype != np.uint8:
            sample = replace(sample, image=sample.levels.unit(sample.image))
        samples.append(sample)
    return samples
