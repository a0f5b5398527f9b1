"""counts.csv and objects.csv: written from a folder's journal, and never over someone's edits."""

import csv
import hashlib
import io
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dotcount.counter.journal import Journal
from dotcount.errors import InputError
from dotcount.files import file_digest, replacing
from dotcount.formats.spreadsheet import guard

TABLES = ("counts.csv", "objects.csv")
ABSENT_NOTE = "no longer in the image folder"


def write_tables(folder: Path, journal: Journal, absent: Collection[str]) -> None:
    """A row for every image of the journal, by name. Those that are `absent` from the image folder get a note."""
    refuse_edits(folder, journal)  # someone may have saved a table while the images were counted
    for table, lines in zip(TABLES, (_count_lines(journal, absent), _object_lines(journal))):
        with replacing(folder / table) as scratch:
            with open(scratch, "wb") as file:
                file.writelines(_encoded(lines))
            journal.add_table(file_digest(scratch))


def refuse_edits(folder: Path, journal: Journal) -> None:
    if not journal.table_digests:
        _adopt_tables_of_version_0_1(folder, journal)
    for path in (folder / table for table in TABLES):
        if path.exists() and file_digest(path) not in journal.table_digests:
            raise InputError(
                f"{path} has been edited since dotcount wrote it. Rename it to keep the edits, then run again: "
                "nothing that is counted already needs counting anew"
            )


def _adopt_tables_of_version_0_1(folder: Path, journal: Journal) -> None:
    """That version kept no digests, but its journal tells what it wrote."""
    counts = ["image,count\n"]
    counts += [_csv_line(guard(name), entry["count"]) for name, entry in sorted(journal.images.items())]
    for table, lines in zip(TABLES, (counts, _object_lines(journal))):
        if (folder / table).exists():
            digest = hashlib.sha256()
            for line in _encoded(lines):
                digest.update(line)
            journal.add_table(digest.hexdigest())


def _count_lines(journal: Journal, absent: Collection[str]) -> Iterator[str]:
    yield "image,count,note\n"
    for name, entry in sorted(journal.images.items()):
        notes = [entry.get("note", ""), ABSENT_NOTE if name in absent else ""]
        yield _csv_line(guard(name), entry["count"], "; ".join(note for note in notes if note))


def _object_lines(journal: Journal) -> Iterator[str]:
    yield "image,x,y,x1,y1,x2,y2,score\n"
    for name, entry in sorted(journal.images.items()):
        cell = _csv_line(guard(name)).removesuffix("\n")
        yield "".join(f"{cell},{line}\n" for line in entry["objects"].splitlines())


def _csv_line(*cells: object) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _encoded(lines: Iterable[str]) -> Iterator[bytes]:
    return (line.encode(errors="replace") for line in lines)
