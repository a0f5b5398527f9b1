"""Tables with a row for each image and no dots: its true count, or the group that it belongs to."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from dotcount.errors import InputError
from dotcount.formats.naming import ImageNames
from dotcount.formats.readers.marks import read_text
from dotcount.formats.readers.table import GROUP, IMAGE, Table, find_table
from dotcount.formats.spreadsheet import unguard

COUNT = ("count", "counts", "truecount", "manualcount", "total", "number", "n")
CLASS_PREFIX = "count_"


def read_counts(path: Path, images: Mapping[str, Path]) -> pd.DataFrame | None:
    """The columns image, written, region, count and any count_CLASS. None unless the file holds counts and no dots.

    `image` is None for a name that is not among `images`. A row with a blank count was not counted, and is left out.
    """
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return None
    text = read_text(path)
    if find_table(path, text, headings_only=True) or not (table := find_table(path, text, [(IMAGE, COUNT)])):
        return None
    columns = {"count": table.columns((COUNT,))[0]}
    for column, heading in enumerate(table.headings):
        if heading.lower().startswith(CLASS_PREFIX):
            columns[CLASS_PREFIX + heading[len(CLASS_PREFIX) :]] = column
    region = table.column("region")
    rows = _rows(table, images).assign(region="" if region is None else table.text(region).map(unguard))
    for name, column in columns.items():
        cells = table.text(column)
        if (marked := cells.str.fullmatch(r"[1-9]\d?\d?[.,]\d{3}")).any():
            raise table.error(marked.idxmax(), f"{cells[marked].iloc[0]} could be thousands or a decimal")
        rows[name] = table.numbers(column)
    rows = rows.dropna(subset="count")
    for is_wrong, cause in (
        (rows["count"] < 0, "a count below 0"),
        (rows.written == "", "a count with no image name"),
        (rows.dropna(subset="image").duplicated(["image", "region"]), "a second count of this image; keep one"),
    ):
        if is_wrong.any():
            raise table.error(is_wrong.idxmax(), cause)
    return rows


def read_groups(path: Path, images: Mapping[str, Path]) -> dict[str, str]:
    """The group of each image that the file names."""
    table = find_table(path, read_text(path), [(IMAGE, GROUP)])
    if table is None:
        raise InputError(f"{path}: groups need the column image, and one of {', '.join(GROUP)}")
    rows = _rows(table, images).assign(group=table.text(table.columns((GROUP,))[0])).dropna(subset="image")
    rows = rows[rows.group != ""].drop_duplicates(["image", "group"])
    if (again := rows.duplicated("image")).any():
        raise table.error(again.idxmax(), "this image is in another group already")
    return dict(zip(rows.image, rows.group))


def _rows(table: Table, images: Mapping[str, Path]) -> pd.DataFrame:
    written, names = table.text(table.columns((IMAGE,))[0]).map(unguard), ImageNames(images)
    found = {name: names.written_as(name, str(table.path)) for name in written.unique() if name}
    return pd.DataFrame({"image": np.array([found.get(name) for name in written], object), "written": written})
