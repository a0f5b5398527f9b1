"""A results folder beside the truth, image by image. The truth is labels, or only a count for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from dotcount.counter.journal import Journal
from dotcount.counter.saved_region import load_region
from dotcount.errors import InputError, say
from dotcount.formats.image_tables import CLASS_PREFIX, read_counts
from dotcount.formats.labels import match_labels
from dotcount.formats.readers.marks import Marks, plain_name
from dotcount.formats.readers.progress import in_parts
from dotcount.formats.regions import Polygons, Region
from dotcount.formats.spreadsheet import read_csv

POINT, BOX = slice(0, 2), slice(2, 6)  # columns of an image's objects; a box that is not known is NaN
Counts = tuple[float, float]  # counted, and true


@dataclass(frozen=True)
class Objects:
    rows: np.ndarray  # [K,6]
    classes: np.ndarray  # [K]; blank if there are none

    def __getitem__(self, keep: np.ndarray) -> "Objects":
        return Objects(self.rows[keep], self.classes[keep])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def points(self) -> np.ndarray:
        return self.rows[:, POINT]


@dataclass(frozen=True)
class Comparison:
    """One image's result beside its truth."""

    path: Path
    counts: Counts
    by_class: Mapping[str, Counts] = field(default_factory=dict)
    by_region: Mapping[str, Counts] = field(default_factory=dict)
    found: Objects | None = None  # these two are None if the truth is only a count
    true: Objects | None = None
    outlines: Sequence[Region] = ()  # of what was scored


class SavedResults:
    """The tables of a results folder, which a user may have edited, and its journal."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.journal = folder, Journal(folder)
        try:
            counts, objects = read_csv(folder / "counts.csv"), read_csv(folder / "objects.csv")
            self.classes = [name[len(CLASS_PREFIX) :] for name in counts if name.startswith(CLASS_PREFIX)]
            self.counts = counts.set_index("image")[["count", *(CLASS_PREFIX + c for c in self.classes)]].astype(float)
            names = (
                objects["class"].fillna("").to_numpy(object)
                if "class" in objects
                else np.full(len(objects), "", object)
            )
            self.objects = Objects(objects[["x", "y", "x1", "y1", "x2", "y2"]].to_numpy(float), names)
            self.rows_of = objects.groupby("image").indices
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{folder}: needs counts.csv and objects.csv as `dotcount predict` writes them ({error})"
            ) from error
        if self.counts["count"].isna().any() or self.counts.index.hasnans or self.counts.index.has_duplicates:
            raise InputError(f"{folder / 'counts.csv'}: each image needs exactly one row, with its name and its count")
        job = self.journal.job
        images = (folder.resolve() / job.get("images", "")).resolve()
        self.paths = {name: images if images.is_file() else images / name for name in self.counts.index}
        self.channel = job.get("model_channel") if job.get("channel") is None else job["channel"]
        self.checked = {name for name, entry in self.journal.images.items() if entry.get("checked")}

    def compare(self, truth: Path, classes: Sequence[str]) -> tuple[dict[str, Comparison], list[str]]:
        """The images that have both a count and a truth, and the names of those that have only a truth."""
        if (table := read_counts(truth, self.paths)) is not None:
            return self._with_counts(table, truth, classes), list(table.written[table.image.isna()].unique())
        read = match_labels(self.paths, truth, classes, partly=True, channel=self.channel)
        if not classes and (fitted := self.journal.job.get("classes")) and len(read.classes) > 1:
            present = [name for name in fitted if plain_name(name) in map(plain_name, read.classes)]
            read = match_labels(self.paths, truth, present or fitted, partly=True, channel=self.channel)
        spelling = self._spellings(classes)
        is_classified = any(plain_name(name) in spelling for name in read.classes)
        images = {name: self._with_dots(name, marks, classes, is_classified) for name, marks in read.marks.items()}
        if outside := sum(len(marks.points) - images[name].counts[1] for name, marks in read.marks.items()):
            say(f"{outside:,.0f} dots lie outside the region that was counted, and are left out.")
        return images, list(read.passed_over)

    def _spellings(self, picked: Sequence[str]) -> dict[str, str]:
        """The model's classes, or the picked ones of them, by their plain names."""
        spelling = {plain_name(name): name for name in self.classes}
        if unknown := [name for name in picked if spelling and plain_name(name) not in spelling]:
            raise InputError(f"the model has no class {unknown[0]}; it has {', '.join(self.classes)}")
        return {key: name for key, name in spelling.items() if not picked or key in map(plain_name, picked)}

    def _counted(self, counts: Mapping[str, float], picked: Sequence[str]) -> tuple[float, dict[str, float]]:
        by_class = {name: counts.get(CLASS_PREFIX + name, 0) for name in self._spellings(picked).values()}
        return sum(by_class.values()) if picked and by_class else counts["count"], by_class

    def _region_counts(self, image: str, picked: Sequence[str]) -> dict[str, float]:
        rows = self.journal.images.get(image, {}).get("regions", [])
        return {row["region"]: self._counted(row, picked)[0] for row in rows if row["region"]}

    def _with_dots(self, name: str, marks: Marks, picked: Sequence[str], is_classified: bool) -> Comparison:
        spelling = self._spellings(picked)
        renamed = {written: spelling.get(plain_name(written), written) for written in set(marks.class_names.tolist())}
        boxes = np.full((len(marks.points), 4), np.nan) if marks.boxes is None else marks.boxes
        true = Objects(
            np.hstack([marks.points, boxes]), np.array([renamed[written] for written in marks.class_names], object)
        )
        found = self.objects[self.rows_of.get(name, np.zeros(0, int))]
        if picked and spelling:
            found = found[np.isin(found.classes, list(spelling.values()))]
        count, class_counts = self._counted(self.counts.loc[name], picked)
        outlines, by_region = [], {}
        if fingerprint := self.journal.region_of(name):
            outlines.append(region := load_region(self.folder, fingerprint))
            true, counted = true[region.contains(true.points)], self._region_counts(name, picked)
            by_region = {part: (counted[part], int(n.sum())) for part, n in region.members(true.points).items()}
        if marks.parts is not None:  # each object there stands for an equal share of the image's count
            outlines.append(Polygons(shapely.box(*marks.parts.T), "the finished part"))
            share, found = count / max(len(found), 1), found[in_parts(found.points, marks.parts)]
            count, by_region = share * len(found), {}
            class_counts = {kind: share * np.sum(found.classes == kind) for kind in class_counts}
        by_class = {kind: (n, int(np.sum(true.classes == kind))) for kind, n in class_counts.items() if is_classified}
        return Comparison(self.paths[name], (count, len(true)), by_class, by_region, found, true, outlines)

    def _with_counts(self, table: pd.DataFrame, truth: Path, picked: Sequence[str]) -> dict[str, Comparison]:
        columns = {plain_name(name[len(CLASS_PREFIX) :]): name for name in table if name.startswith(CLASS_PREFIX)}
        scored = {name: columns[key] for key, name in self._spellings(picked).items() if key in columns}
        images = {}
        for name, rows in table.dropna(subset="image").groupby("image"):
            total = rows[rows.region == ""] if (rows.region == "").any() else rows
            count, class_counts = self._counted(self.counts.loc[name], picked)
            regions = {plain_name(region): (region, n) for region, n in self._region_counts(name, picked).items()}
            named = rows[rows.region != ""]
            if unknown := [region for region in named.region if plain_name(region) not in regions]:
                raise InputError(f"{truth}: {name} was not counted in a region called {unknown[0]}")
            has_picked = bool(picked) and all(plain_name(kind) in columns for kind in picked)
            true = rows[[columns[plain_name(kind)] for kind in picked]].sum(axis=1) if has_picked else rows["count"]
            by_region = {
                region: (n, true[line]) for line, (region, n) in named.region.map(plain_name).map(regions).items()
            }
            if (total.region != "").all():  # the truth covers only these regions
                count, class_counts = sum(n for n, _ in by_region.values()), {}
            by_class = {kind: (n, total[scored[kind]].sum()) for kind, n in class_counts.items() if kind in scored}
            images[name] = Comparison(self.paths[name], (count, true[total.index].sum()), by_class, by_region)
        if not images:
            raise InputError(f"{truth}: no count for any of these images")
        return images
