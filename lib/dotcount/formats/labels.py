"""From label files of any known format to one checked table of dots."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.errors import InputError, say
from dotcount.files import PathLike, as_path, not_found, visible_files
from dotcount.formats.images import IMAGE_SUFFIXES, find_images, open_image
from dotcount.formats.naming import ImageNames
from dotcount.formats.placing import place
from dotcount.formats.readers import READERS, read_marks
from dotcount.formats.readers.lines import CLASS_LIST
from dotcount.formats.readers.marks import Marks, UnknownFormat, plain_name

MASK_NAME = re.compile(r"dots?\d*$|^dots[ _-]", re.IGNORECASE)
UNCLASSIFIED = "unclassified"  # the class of a dot that has none, among others that have one
MOST_CLASSES = 50  # a column with more values numbers the objects, or the like, and does not classify them


@dataclass(frozen=True)
class Labels:
    """The labelled images by name. An image that nobody labelled is absent; an empty one has no points."""

    paths: dict[str, Path]
    marks: dict[str, Marks]
    classes: dict[str, int]  # every class in the files with its count, picked or not
    unlabelled: int
    on_other_slices: int  # dots that are left out
    passed_over: tuple[str, ...]  # with `partly`: the labelled images that are not among those given

    @property
    def repeats(self) -> int:
        """How many dots lie exactly on an earlier one."""
        return sum(int(pd.DataFrame(marks.points).duplicated().sum()) for marks in self.marks.values())

    @cached_property
    def counted_classes(self) -> list[str]:
        return classes_to_tell_apart(marks.class_names for marks in self.marks.values())

    def to_dataframe(self) -> pd.DataFrame:
        """The columns image, x and y, and class if there are several. An empty image has a row with only its name."""
        points = [marks.points if len(marks.points) else np.full((1, 2), np.nan) for marks in self.marks.values()]
        names = pd.Series(list(self.marks)).repeat([len(part) for part in points]).reset_index(drop=True)
        x, y = np.concatenate(points).T
        table = pd.DataFrame({"image": names, "x": x, "y": y})
        if self.counted_classes:
            table.loc[table.x.notna(), "class"] = np.concatenate([marks.class_names for marks in self.marks.values()])
        return table

    def check_images(self, channel: int | None = None) -> None:
        """Decode every labelled image, to refuse a damaged one now."""
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda path: open_image(path, channel).shape, self.paths.values()))

    def __str__(self) -> str:
        counts = [len(marks.points) for marks in self.marks.values()]
        text = f"{sum(counts):,} dots on {len(counts):,} images ({counts.count(0)} labelled as empty)"
        if in_part := sum(marks.parts is not None for marks in self.marks.values()):
            text += f"; {in_part:,} of them are labelled in part"
        if self.unlabelled:
            text += f"; {self.unlabelled:,} unlabelled images are left out"
        if self.on_other_slices:
            text += f"; {self.on_other_slices:,} dots on other slices are left out"
        if repeats := self.repeats:
            text += f"\nExact repeats of another dot: {repeats:,}. Each counts as one more object."
        if len(self.classes) > 1:
            listed = ", ".join(f"{name} ({count:,})" for name, count in list(self.classes.items())[:MOST_CLASSES])
            text += f"\nClasses: {listed}."
            if len(self.classes) > MOST_CLASSES and not self.counted_classes:
                text += f" With {len(self.classes):,}, over the limit of {MOST_CLASSES}, they are not told apart."
        return text


def classes_to_tell_apart(classes_by_image: Iterable[np.ndarray]) -> list[str]:
    """Commonest first: none, or two and more."""
    counts = Counter(name for classes in classes_by_image for name in classes.tolist())
    return [name for name, _ in counts.most_common()] if 1 < len(counts) <= MOST_CLASSES else []


def read_labels(
    images: PathLike, labels: PathLike, classes: Sequence[str] | str | None = None, channel: int | None = None
) -> Labels:
    """Read a label file, or a folder of them, for the images in a file or folder.

    `classes` picks some by name, and `channel` the dots on one slice of a stack, counting from 0.
    """
    return match_labels(find_images(images), as_path(labels), classes, channel=channel)


def match_labels(
    paths: Mapping[str, Path],
    labels: Path,
    classes: Sequence[str] | str | None = None,
    partly: bool = False,
    channel: int | None = None,
) -> Labels:
    """With `partly`, labels for other images are passed over, and images that are not on disk go unchecked."""
    files = _label_files(labels, paths)
    if masks := {file.resolve() for file in files if file.suffix.lower() in IMAGE_SUFFIXES}:
        paths = {name: path for name, path in paths.items() if path.resolve() not in masks}
    found: dict[str, Marks] = {}
    sources: dict[str, str] = {}
    passed_over = []
    on_other_slices = 0
    for name, marks, file in _named_marks(files, paths, labels, partly):
        if name is None:
            passed_over.append(marks.image or file.name)
            continue
        source = f"{file} (as {marks.image})" if marks.image else str(file)
        if name in found:
            raise InputError(f"{name} is labelled twice, in {sources[name]} and in {source}; keep one")
        sources[name] = source
        usable_as_written = marks.frame != "stored" and marks.units in ("pixels", "likely pixels")
        if partly and usable_as_written and not paths[name].exists():
            found[name] = marks
        else:
            found[name] = place(marks, file, image=paths[name], name=name, channel=channel)
        on_other_slices += len(marks.points) - len(found[name].points)
    if not found:
        raise InputError(f"{labels}: no labels for any of these images")
    points = np.concatenate([marks.points for marks in found.values()])
    if len(points) and points.max() <= 1:
        raise InputError(f"{labels}: the coordinates all lie between 0 and 1, so look normalised; pixels are needed")
    found, class_counts = _pick_classes(dict(sorted(found.items())), classes, labels)
    return Labels(
        paths={name: paths[name] for name in found},
        marks=found,
        classes=class_counts,
        unlabelled=len(paths) - len(found),
        on_other_slices=on_other_slices,
        passed_over=tuple(passed_over),
    )


def _label_files(labels: Path, images: Mapping[str, Path]) -> list[Path]:
    if labels.is_file():
        return [labels]
    if not labels.is_dir():
        raise not_found(labels)
    everything = [file for file in visible_files(labels) if file.name != CLASS_LIST]
    files = [file for file in everything if file.suffix.lower() in READERS and not file.name.endswith("mask.mat")]
    may_all_be_notes = all(file.suffix.lower() == ".txt" and not file.stem[-1].isdigit() for file in files)
    if not may_all_be_notes:
        return files
    counted = {path.resolve() for path in images.values()}
    pictures = [file for file in everything if file.suffix.lower() in IMAGE_SUFFIXES]
    masks = [file for file in pictures if MASK_NAME.search(file.stem)]
    files = masks or files or [file for file in pictures if file.resolve() not in counted]
    if not files:
        raise UnknownFormat(labels)
    return files


def _named_marks(
    files: list[Path], paths: Mapping[str, Path], labels: Path, partly: bool
) -> Iterator[tuple[str | None, Marks, Path]]:
    """Each image's name, its marks and their file. With `partly`, the name of another image is None."""
    names = ImageNames(paths)
    only_image = next(iter(paths)) if len(paths) == 1 and labels.is_file() else None
    skipped: dict[str, UnknownFormat] = {}
    for file in files:
        try:
            read = read_marks(file)
        except UnknownFormat as error:
            if file == labels or names.named_like(file):
                raise
            skipped[str(file.relative_to(labels))] = error  # a note or a list that lies among the labels
            continue
        for marks in read:
            written = marks.image or marks.image_hint
            name = None if marks.image else names.named_like(file)
            if name is None:
                name = names.written_as(written, marks.where(file)) if written else only_image
            if name is None and not partly:
                raise _image_not_found(marks, file)
            yield name, marks, file
    if len(skipped) == len(files):
        raise skipped.popitem()[1] if len(files) == 1 else UnknownFormat(labels)
    if skipped:
        say(f"Not labels, so passed over: {', '.join(list(skipped)[:5])}")


def _image_not_found(marks: Marks, file: Path) -> InputError:
    if marks.image is None and not marks.image_hint:
        message = f"{file}: its image was not found; name the file after it, or add an image column"
    else:
        message = f"{marks.where(file)}: the image {marks.image or marks.image_hint} was not found"
    if marks.slices is not None and marks.slices.any():
        message += "; if its slices are a sequence of files, open and mark each file on its own"
    return InputError(message)


def _pick_classes(
    found: dict[str, Marks], wanted: Sequence[str] | str | None, labels: Path
) -> tuple[dict[str, Marks], dict[str, int]]:
    """The marks of the wanted classes, or of all, and the count of every class. Each class gets one spelling."""
    as_written: Counter[str] = Counter()
    for marks in found.values():
        as_written.update(marks.class_names.tolist())
    first_spelling: dict[str, str] = {}
    spelling, counts = {}, Counter[str]()
    for name, count in as_written.items():
        tidy = " ".join(name.split()) or (UNCLASSIFIED if len(as_written) > 1 else "")
        spelling[name] = first_spelling.setdefault(plain_name(tidy), tidy)
        counts[spelling[name]] += count
    if any(name != tidy for name, tidy in spelling.items()):
        found = {
            name: replace(of_image, classes=[spelling[c] for c in of_image.class_names])
            for name, of_image in found.items()
        }
    if not wanted:
        return found, dict(counts)
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if unknown := [name for name in wanted if plain_name(name) not in first_spelling]:
        raise InputError(f"{labels}: no class is called {unknown[0]}; it has {', '.join(counts) or 'no classes'}")
    picked = [first_spelling[plain_name(name)] for name in wanted]
    return {name: marks.select(np.isin(marks.class_names, picked)) for name, marks in found.items()}, dict(counts)
