"""The CSV that the widget edits. Each change is applied to what the file holds at that moment, and saved at once."""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from dotcount.errors import InputError
from dotcount.files import file_stamp, not_found, replacing
from dotcount.formats.naming import ImageNames
from dotcount.formats.placing import place
from dotcount.formats.readers import read_marks
from dotcount.formats.readers.marks import NothingFinished, read_text
from dotcount.formats.readers.progress import NO, SUGGESTED, YES, in_parts, read_progress
from dotcount.formats.readers.table import CLASS, DOT, GROUP, Table, find_table
from dotcount.formats.spreadsheet import csv_line, unguard

HEADINGS = ("image", "x", "y", "class", "finished", "finished_part")
LOCK_SECONDS = 10
Change = Mapping[str, Any]  # any of: suggestions, remove, add (dots); remove_parts, add_parts; done


class Dot(NamedTuple):
    x: float
    y: float
    class_name: str
    suggested: bool  # by a model, and not yet accepted
    other_cells: tuple[str, ...] | None = None  # in the file's other columns


@dataclass
class Sheet:
    """One image's rows."""

    written: str  # its name in the file
    other_cells: tuple[str, ...] = ()  # for a new row: blank, but for the image's group
    dots: list[Dot] = field(default_factory=list)
    parts: list[list[float]] = field(default_factory=list)  # the finished rectangles
    done: bool = False

    @property
    def is_begun(self) -> bool:
        return bool(self.dots or self.parts or self.done)

    def apply(self, change: Change) -> None:
        """A change that arrives twice, or after another tab's like it, does nothing more."""
        if not self.is_begun:
            self.dots = [Dot(*dot) for dot in change.get("suggestions", [])]
        leaving, arriving = ([Dot(*dot) for dot in change.get(key, [])] for key in ("remove", "add"))
        at = defaultdict(list)
        for index, dot in enumerate(self.dots):
            at[dot.x, dot.y].append(index)
        removed = [at[dot.x, dot.y].pop() if at[dot.x, dot.y] else None for dot in leaving]
        if len(leaving) == len(arriving):  # dots are moved, accepted or given another class
            pairs = [(dot, self.dots[index]) for dot, index in zip(arriving, removed) if index is not None]
            arriving = [dot._replace(other_cells=earlier.other_cells) for dot, earlier in pairs]
        else:
            arriving = [dot for dot in arriving if not at[dot.x, dot.y]]
        gone = set(removed)
        self.dots = [dot for index, dot in enumerate(self.dots) if index not in gone] + arriving
        self.parts = [part for part in self.parts if part not in change.get("remove_parts", [])]
        self.parts += [part for part in change.get("add_parts", []) if part not in self.parts]
        self.done = change.get("done", self.done)
        if self.done:
            self.parts = []
        # What is finished holds no open suggestion: the user accepted those that they saw.
        self.dots = [dot for dot, finished in zip(self.dots, self._finished()) if not (finished and dot.suggested)]

    def text(self) -> str:
        def row(x: object, y: object, dot_class: str, state: str, part: str, other: tuple[str, ...] | None) -> str:
            cells = self.other_cells if other is None else other
            return f"{_cell(self.written)},{x},{y},{_cell(dot_class)},{state},{part}{_other(cells)}\n"

        rows = [row("", "", "", YES, " ".join(map(str, part)), None) for part in self.parts]
        for dot, finished in zip(self.dots, self._finished()):
            state = SUGGESTED if dot.suggested else YES if finished else NO
            rows.append(row(dot.x, dot.y, dot.class_name, state, "", dot.other_cells))
        if not rows and (self.done or any(self.other_cells)):
            rows.append(row("", "", "", YES if self.done else NO, "", None))
        return "".join(rows)

    def _finished(self) -> list[bool]:
        if self.done or not self.parts:
            return [self.done] * len(self.dots)
        return in_parts(np.array([dot[:2] for dot in self.dots]).reshape(-1, 2), np.array(self.parts)).tolist()


class DotsFile:
    def __init__(self, path: Path, images: Mapping[str, Path], channel: int | None = None) -> None:
        if not path.parent.is_dir():
            raise not_found(path.parent)
        if path.suffix.lower() != ".csv" or path.is_dir():
            raise InputError(f"{path}: the dots are kept in a CSV file; {_how_to_convert(path)}")
        self.path, self.images, self.channel = path.resolve(), images, channel
        self.sheets: dict[str, Sheet] = {}  # by the image's name; rows of other images are kept too
        self._stamp: list[int] | None = []
        self.refresh()

    def sheet(self, image: str) -> Sheet:
        return self.sheets.get(image) or Sheet(image, ("",) * len(self._other_headings))

    def refresh(self) -> bool:
        """Read the file again if someone else has written it, and say whether they had."""
        stamp = file_stamp(self.path) if self.path.exists() else None
        if stamp == self._stamp:
            return False
        text = read_text(self.path) if stamp else ""
        self._title, self._other_headings, self.sheets = self._parse(text) if text.strip() else ("", [], {})
        self._texts: dict[str, str] = {}
        self._stamp = stamp
        return True

    def apply(self, image: str, change: Change) -> bool:
        """Save a change, and say whether the file held changes from elsewhere."""
        if self.path.exists() and not os.access(self.path, os.W_OK):
            raise InputError(f"{self.path} is read-only")
        with FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=LOCK_SECONDS):
            was_stale = self.refresh()
            self._stamp = []  # if saving fails, what is in memory is not believed
            self.sheets[image] = self.sheet(image)
            self.sheets[image].apply(change)
            self._texts.pop(image, None)
            self._texts |= {name: sheet.text() for name, sheet in self.sheets.items() if name not in self._texts}
            with replacing(self.path) as scratch, open(scratch, "w", encoding="utf-8", newline="") as file:
                file.write(self._title + ",".join(HEADINGS) + _other(tuple(self._other_headings)) + "\n")
                file.writelines(self._texts[name] for name in self.sheets)
                file.flush()
                os.fsync(file.fileno())
                with suppress(FileNotFoundError):
                    shutil.copymode(self.path, scratch)
            self._stamp = file_stamp(self.path)
        return was_stale

    def _parse(self, text: str) -> tuple[str, list[str], dict[str, Sheet]]:
        """The lines above the headings, the headings that are not ours, and the rows."""
        table, names = self._checked_table(text), ImageNames(self.images)
        image_column, class_column, group_column = table.image_column(), table.column(*CLASS), table.column(*GROUP)
        assert image_column is not None
        ours = {image_column, class_column, *table.columns(DOT), table.column("finished"), table.column("finishedpart")}
        others = [column for column in range(len(table.headings)) if column not in ours]
        points, progress, written = (
            table.coordinates(table.columns(DOT)),
            read_progress(table),
            table.text(image_column),
        )
        has_classes = class_column is not None and class_column != image_column
        classes = table.text(class_column).tolist() if has_classes else [""] * len(points)  # type: ignore[arg-type]
        states = [YES] * len(points) if progress is None else progress.finished.tolist()
        parts = [None] * len(points) if progress is None else progress.part.tolist()
        cells = list(zip(*(table.text(column) for column in others))) or [()] * len(points)

        sheets: dict[str, Sheet] = {}
        for as_written, rows in written.groupby(written, sort=False).indices.items():
            if not as_written:
                raise table.error(written.index[rows[0]], "a row with no image name would be lost; remove it")
            name = names.written_as(unguard(as_written), str(self.path)) or unguard(as_written)
            if name in sheets:
                raise InputError(f"{self.path}: {name} is there twice, once as {as_written}; keep one spelling")
            no_dot = [row for row in rows if np.isnan(points[row, 0]) and parts[row] is None]
            group = [
                max(cells[row][n] for row in rows) if column == group_column else "" for n, column in enumerate(others)
            ]
            sheets[name] = sheet = Sheet(unguard(as_written), cells[no_dot[0]] if no_dot else tuple(group))
            for row, (x, y) in zip(rows, points[rows].tolist()):
                if parts[row] is not None:
                    sheet.parts.append(parts[row].tolist())
                if not math.isnan(x):
                    sheet.dots.append(Dot(x, y, unguard(classes[row]), states[row] == SUGGESTED, cells[row]))
            sheet.done = not sheet.parts and all(states[row] == YES for row in rows)
        return text[: text.index(table.heading_row)], [table.headings[column] for column in others], sheets

    def _checked_table(self, text: str) -> Table:
        """Only a table of dots in pixels as shown is edited. Any other would change its meaning when saved."""
        table, names = find_table(self.path, text), ImageNames(self.images)
        refusal = InputError(
            f"{self.path} is not a table of image,x,y, so it is not edited; {_how_to_convert(self.path)}"
        )
        if table is None or table.image_column() is None or not table.columns(DOT):
            raise refusal
        with suppress(NothingFinished):
            for marks in read_marks(self.path):
                if marks.frame != "shown" or marks.boxes is not None:
                    raise refusal
                if name := names.written_as(marks.image or "", str(self.path)):
                    place(marks, self.path, self.images[name], name, self.channel)
        return table


@lru_cache(maxsize=1024)
def _cell(text: str) -> str:
    return csv_line(text)


@lru_cache(maxsize=1024)
def _other(cells: tuple[str, ...]) -> str:
    """Someone else's cells, as they were."""
    return "".join(',"' + cell.replace('"', '""') + '"' if set(cell) & set(',"\r\n') else "," + cell for cell in cells)


def _how_to_convert(path: Path) -> str:
    return f"name a new CSV file, or convert these labels with: dotcount labels IMAGES {path.name} > dots.csv"
