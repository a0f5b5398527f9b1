"""Rows and columns as people save them: any separator, decimal commas, title rows, headings in any letter case."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.errors import InputError
from dotcount.formats.images import IMAGE_SUFFIXES

# The headings of each column, likeliest first, without case, spaces or punctuation.
IMAGE = (
    "image",
    "images",
    "imagepath",
    "imagename",
    "imagefile",
    "filename",
    "file",
    "img",
    "photo",
    "path",
    "imageid",
)
CLASS = ("class", "classname", "label", "labels", "category", "species", "type", "counter")
GROUP = ("group", "patient", "patientid", "plate", "plateid", "slide", "site")
DOT = (("x", "xpx", "xpixel", "xpixels"), ("y", "ypx", "ypixel", "ypixels"))
BOX = (("x1", "xmin"), ("y1", "ymin"), ("x2", "xmax"), ("y2", "ymax"))
NAPARI = (("axis1",), ("axis0",))
Headings = tuple[tuple[str, ...], ...]

SEPARATORS = ",;\t| "
MAX_TITLE_LINES = 100
MAX_TITLE_CHARACTERS = 100_000
SPARE_COLUMNS = 8  # read beyond the headings, to notice rows that are too long


@dataclass
class Table:
    path: Path
    heading_row: str  # as it stands in the file
    headings: list[str]
    separator: str
    cells: pd.DataFrame  # columns by position, rows by their line in the file

    def column(self, *names: str) -> int | None:
        """The column under the first of these headings that the table has."""
        for name in names:
            found = [column for column, heading in enumerate(self.headings) if _plain(heading) == name]
            if len(found) > 1:
                raise InputError(f"{self.path}: more than one column is called {self.headings[found[0]]}")
            if found:
                return found[0]
        return None

    def columns(self, wanted: Headings) -> list[int]:
        """All of the wanted columns, or none."""
        found = [column for names in wanted if (column := self.column(*names)) is not None]
        return found if len(found) == len(wanted) else []

    def image_column(self) -> int | None:
        """The column that names the images, known by its heading or else by the file endings in it."""
        if (column := self.column(*IMAGE)) is not None:
            return column
        for column in range(len(self.headings)):
            first = self.cells[column].first_valid_index()
            if first is not None and str(self.cells[column][first]).strip().lower().endswith(tuple(IMAGE_SUFFIXES)):
                return column
        return None

    def without(self, *names: str) -> "Table":
        """The table with these headings hidden."""
        return replace(self, headings=["" if _plain(heading) in names else heading for heading in self.headings])

    def text(self, column: int) -> pd.Series:
        """A column without the spaces round its cells; blank cells are ''."""
        codes, values = pd.factorize(self.cells[column].fillna(""))  # values repeat, so strip each only once
        return pd.Series(np.array([str(value).strip() for value in values], object)[codes], self.cells.index)

    def coordinates(self, columns: list[int]) -> np.ndarray:
        """Columns of numbers that belong together. A row is all NaN if blank, and refused if partly blank."""
        values = np.stack([self.numbers(column) for column in columns], axis=1)
        blank = np.isnan(values)
        partly = blank.any(axis=1) & ~blank.all(axis=1)
        if partly.any():
            heading = self.headings[columns[blank[partly][0].argmax()]]
            raise self.error(self.cells.index[partly][0], f"column {heading} is blank")
        return values

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats, NaN where blank."""
        cells = numbers = self.cells[column]
        if cells.dtype.kind not in "iuf":
            cells = cells.dropna().astype(str).str.strip()
            cells = cells[cells != ""]
            self._refuse_thousands(cells, self.headings[column])
            has_points = cells.str.contains(".", regex=False).any()  # beside them, a comma is no decimal mark
            numbers = pd.to_numeric(cells if has_points else cells.str.replace(",", "."), errors="coerce")
        bad = cells.notna() & ~np.isfinite(numbers.astype(float))
        if bad.any():
            raise self.error(bad.idxmax(), f"'{cells[bad].iloc[0]}' in column {self.headings[column]} is not a number")
        return numbers.reindex(self.cells.index).to_numpy(float)

    def error(self, line: object, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def _refuse_thousands(self, cells: pd.Series, heading: str) -> None:
        grouped = cells[cells.str.fullmatch(r"\d+([.,]\d{3}[.,]\d+|[\s'\xa0]\d{3}([.,]\d+)?)")]
        marked = cells[cells.str.contains("," if self.separator in ",\t" else "[.,]")]
        if len(grouped):
            line, cause = grouped.index[0], "has its thousands marked"
        elif 0 < len(marked) < len(cells) and marked.str.fullmatch(r"[1-9]\d?[.,]\d{3}").all():
            line, cause = marked.index[0], "could be thousands or a decimal"
        else:
            return
        raise self.error(
            line, f"{cells[line]} in column {heading} {cause}; save the numbers without a thousands separator"
        )


def find_table(
    path: Path, text: str, kinds: Sequence[Headings] = (DOT, BOX, NAPARI), *, headings_only: bool = False
) -> Table | None:
    """The table below the first row that has the headings of one of these kinds, if a row has."""
    for line, row in enumerate(text[:MAX_TITLE_CHARACTERS].split("\n")[:MAX_TITLE_LINES], start=1):
        for separator in SEPARATORS:
            headings = [cell.strip() for cell in next(csv.reader([row], delimiter=separator, skipinitialspace=True))]
            plain = set(map(_plain, headings))
            if any(all(plain.intersection(names) for names in wanted) for wanted in kinds):
                cells = pd.DataFrame() if headings_only else _read_cells(path, text, line, headings, separator)
                return Table(path, row, headings, separator, cells)
    return None


def _read_cells(path: Path, text: str, heading_line: int, headings: list[str], separator: str) -> pd.DataFrame:
    # pandas is quick with coordinates, but is left to read them only where no comma can be a decimal mark.
    left_to_pandas = {name for names in DOT + BOX + NAPARI for name in names} if separator == "," else set()
    body = "".join(text.split("\n", heading_line)[heading_line:])
    cells = pd.read_csv(
        io.StringIO(body),
        sep=separator,
        names=range(len(headings) + SPARE_COLUMNS),
        index_col=False,
        dtype={column: str for column, heading in enumerate(headings) if _plain(heading) not in left_to_pandas},
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    cells.index += heading_line + 1
    too_long = cells.iloc[:, len(headings) :].notna().any(axis=1)
    if too_long.any():
        raise InputError(f"{path}, line {too_long.idxmax()}: more cells than headings; are there decimal commas?")
    return cells.iloc[:, : len(headings)].dropna(how="all")


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()
