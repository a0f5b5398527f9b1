"""CSV in which file names stay text when a spreadsheet opens it."""

import re
from pathlib import Path

import pandas as pd

_FORMULA = r"'*[=+\-@\t\r]"


def guard(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return "'" + name if re.match(_FORMULA, name) else name


def unguard(name: str) -> str:
    return name[1:] if re.match("'" + _FORMULA, name) else name


def to_csv(table: pd.DataFrame, header: bool = True, decimals: int = 3) -> str:
    names = {name: guard(name) for name in table["image"].unique()}
    table = table.assign(image=table["image"].map(names)).round(decimals)
    return table.to_csv(index=False, header=header, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """A table that we wrote, with its names as they were."""
    table = pd.read_csv(path, dtype={"image": str}, keep_default_na=False, na_values=[""])
    return table.assign(image=table["image"].map({name: unguard(name) for name in table["image"].unique()}))
