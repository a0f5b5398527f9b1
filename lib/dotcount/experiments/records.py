"""Run records: one JSON file per run, written whole or not at all, and never replaced by other code's."""

import csv
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dotcount.data.datasets import REPOSITORY
from dotcount.errors import InputError
from dotcount.files import PathLike, write_text

Record = dict[str, Any]
FORMAT = 2


def read_record(path: PathLike) -> Record:
    """A record of any released format. One of format 1 has no `code`, so it is never current."""
    try:
        record = json.loads(Path(path).read_text(encoding="utf-8"))
        written_as = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error}); delete it to run it again") from error
    if written_as > FORMAT:
        raise InputError(f"{path}: written by a newer dotcount (format {written_as}); please upgrade")
    return record


def write_record(path: Path, record: Record) -> None:
    """One line per entry, so that a diff shows which changed."""
    lines = [
        f"{json.dumps(key)}:{json.dumps(value if key == 'config' else _rounded(value), separators=(',', ':'))}"
        for key, value in record.items()
    ]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def format_1_records(folder: Path, table: str, row: str, dataset: str) -> Iterator[Record]:
    """The records that release 0.1 wrote for this row, whose file names said nothing of it."""
    digests = _format_1_index().get((folder.name, table, row, dataset), "").split()
    for digest in digests:
        yield from map(read_record, folder.glob(f"runs/*-{digest}.json"))


@cache
def _format_1_index() -> dict[tuple[str, ...], str]:
    with open(REPOSITORY / "data/format_1_records.csv", encoding="utf-8", newline="") as lines:
        return {tuple(line[:4]): line[4] for line in csv.reader(lines)}


def _rounded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
