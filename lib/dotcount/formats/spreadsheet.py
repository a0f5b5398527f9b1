"""CSV in which the names of files, classes and regions stay text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

NAME_COLUMNS = ("image", "class", "region", "area_unit")
_FORMULA = r"'*[=+\-@\t\r]"


def guard(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return "'" + name if re.match(_FORMULA, name) else name


def unguard(name: str) -> str:
    return name[1:] if re.match("'" + _FORMULA, name) else name


def csv_line(*cells: object) -> str:
    """One row, without its line break. Text is guarded."""
    line = io.StringIO()
    csv.writer(line).writerow([guard(cell) if isinstance(cell, str) else cell for cell in cells])
    return "" if cells == ("",) else line.getvalue().removesuffix("\r\n")


def to_csv(table: pd.DataFrame, header: bool = True, decimals: int = 3) -> str:
    return _with_names(table, guard).round(decimals).to_csv(index=False, header=header, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """A table that we wrote, with its names as they were."""
    table = pd.read_csv(path, dtype=dict.fromkeys(NAME_COLUMNS, str), keep_default_na=False, na_values=[""])
    return _with_names(table, unguard)


def _with_names(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    columns = [table[name] for name in NAME_COLUMNS if name in table]
    return table.assign(**{c.name: c.map({name: change(name) for name in c.dropna().unique()}) for c in columns})
