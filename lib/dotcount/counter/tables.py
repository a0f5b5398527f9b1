"""The tables of a results folder: written from its journal, and never over someone's edits."""

import csv
import hashlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dotcount.counter.journal import Entry, Journal
from dotcount.counter.result import OBJECT_COLUMNS, Result
from dotcount.errors import InputError
from dotcount.files import file_digest, replacing
from dotcount.formats.spreadsheet import csv_line, unguard

TABLES = ("counts.csv", "objects.csv")
REGIONS_TABLE = "regions.csv"  # only with named regions, or one for each image
FURTHER_COLUMNS = ("class", "region", "map_x", "map_y")
OBJECT_LINE = "%.2f,%.2f,%.2f,%.2f,%.2f,%.2f,%.3f"
ABSENT_NOTE = "no longer in the image folder"


def entry_of(result: Result, *, with_regions: bool) -> Entry:
    """What the tables need of a result, as the journal keeps it."""
    lines = [(OBJECT_LINE % tuple(row)).replace("nan", "") for row in result.rows().tolist()]
    further = result.further_columns()
    for name, column in further.items():
        values = column.tolist()
        cells = {value: f"{value:.11g}" if name.startswith("map") else csv_line(value) for value in set(values)}
        lines = [f"{line},{cells[value]}" for line, value in zip(lines, values)]
    entry = {"count": round(result.count, 2), "objects": lines, "columns": list(further), "note": result.note}
    entry |= {"classes": {name: round(count, 2) for name, count in result.class_counts.items()}}
    if with_regions:
        entry["regions"] = result.region_counts().to_dict("records")
    return entry | {"magnification": result.magnification}


def write_tables(folder: Path, journal: Journal, absent: Collection[str]) -> None:
    """A row for every image of the journal, by name. Those that are `absent` from the image folder get a note."""
    tables = dict(zip(TABLES, (_count_lines(journal, absent), _object_lines(journal))))
    if journal.job.get("region_table"):
        tables[REGIONS_TABLE] = _region_lines(journal)
    refuse_edits(folder, journal, tables)  # someone may have saved a table while the images were counted
    for table, lines in tables.items():
        with replacing(folder / table) as scratch:
            with open(scratch, "wb") as file:
                file.writelines(_encoded(lines))
            journal.add_table(file_digest(scratch))


def refuse_edits(folder: Path, journal: Journal, tables: Iterable[str]) -> None:
    if not journal.table_digests:
        _adopt_tables_of_version_0_1(folder, journal)
    for path in (folder / table for table in tables):
        if path.exists() and file_digest(path) not in journal.table_digests:
            raise InputError(
                f"{path} has been edited since dotcount wrote it. Rename it to keep the edits, then run again: "
                "nothing that is counted already needs counting anew"
            )


def _adopt_tables_of_version_0_1(folder: Path, journal: Journal) -> None:
    """That version kept no digests, but its journal tells what it wrote."""
    counts = ["image,count\n"]
    counts += [csv_line(name, entry["count"]) + "\n" for name, entry in sorted(journal.images.items())]
    for table, lines in zip(TABLES, (counts, _object_lines(journal))):
        if (folder / table).exists():
            digest = hashlib.sha256()
            for line in _encoded(lines):
                digest.update(line)
            journal.add_table(digest.hexdigest())


def _count_lines(journal: Journal, absent: Collection[str]) -> Iterator[str]:
    classes, any_checked = _classes(journal), any(entry.get("checked") for entry in journal.images.values())
    headings = ["image", "count", *(f"count_{name}" for name in classes), "note"]
    yield csv_line(*headings, *(["checked"] if any_checked else [])) + "\n"
    for name, entry in sorted(journal.images.items()):
        by_class = [entry["classes"].get(kind, 0) for kind in classes]
        note = "; ".join(filter(None, [entry.get("note"), ABSENT_NOTE if name in absent else ""]))
        checked = ["yes" if entry.get("checked") else "no"] if any_checked else []
        yield csv_line(name, entry["count"], *by_class, note, *checked) + "\n"


def _object_lines(journal: Journal) -> Iterator[str]:
    used = {column for entry in journal.images.values() for column in entry.get("columns", [])}
    further = [column for column in FURTHER_COLUMNS if column in used]
    yield csv_line("image", *OBJECT_COLUMNS, *further) + "\n"
    for name, entry in sorted(journal.images.items()):
        lines, present = entry["objects"].splitlines(), entry.get("columns", [])
        if present != further:  # only some images lie on a map, or have named regions
            lines = [_widened(line, present, further) for line in lines]
        cell = csv_line(name)
        yield "".join(f"{cell},{line}\n" for line in lines)


def _widened(line: str, present: list[str], wanted: list[str]) -> str:
    cells = dict(zip([*OBJECT_COLUMNS, *present], next(csv.reader([line]))))
    for name in {"class", "region"} & set(present):
        cells[name] = csv_line(unguard(cells[name]))
    return ",".join(cells.get(name, "") for name in [*OBJECT_COLUMNS, *wanted])


def _region_lines(journal: Journal) -> Iterator[str]:
    by_class = [f"count_{name}" for name in _classes(journal)]
    yield csv_line("image", "region", "area", "count", *by_class, "area_unit") + "\n"
    for name, entry in sorted(journal.images.items()):
        for row in entry.get("regions", []):
            counts = [round(row.get(column, 0), 2) for column in ("count", *by_class)]
            yield csv_line(name, row["region"], float(f"{row['area']:.7g}"), *counts, row["area_unit"]) + "\n"


def _classes(journal: Journal) -> list[str]:
    return list(dict.fromkeys(name for entry in journal.images.values() for name in entry.get("classes", {})))


def _encoded(lines: Iterable[str]) -> Iterator[bytes]:
    return (line.encode(errors="replace") for line in lines)
