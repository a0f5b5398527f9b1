"""The memory of a results folder: which model wrote it, and one line per finished image."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotcount.formats.images import RESULTS_MARKER


def read_journal(folder: Path) -> Iterator[dict[str, Any]]:
    """The header, then the entries. A line that an interruption cut short is left out."""
    if (folder / RESULTS_MARKER).exists():
        with open(folder / RESULTS_MARKER, encoding="utf-8") as lines:
            for line in lines:
                with suppress(ValueError):
                    yield json.loads(line)


def append_to_journal(folder: Path, entry: dict[str, Any]) -> None:
    with open(folder / RESULTS_MARKER, "a", encoding="utf-8") as journal:
        journal.write("\n" + json.dumps(entry))  # the line break comes first, to end any line that was cut short
