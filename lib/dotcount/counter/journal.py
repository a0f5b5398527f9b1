"""The memory of a results folder: a file of JSON lines that is only ever added to, so that a crash loses nothing.

The first line is the job: the model, region and image folder. Each later one tells of an image or of a table.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotcount.formats.images import RESULTS_MARKER

Entry = dict[str, Any]


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / RESULTS_MARKER
        self.job: Entry = {}
        self.images: dict[str, Entry] = {}  # by name: the count, the objects as CSV lines, and what identifies the file
        self.table_digests: set[str] = set()  # of every table that dotcount has written here
        self.has_geojson = False  # whether the folder of that name is dotcount's
        if self.path.exists():
            with open(self.path, "rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # an interruption may have cut the line short
                        self._apply(json.loads(line))

    def region_of(self, name: str) -> str | None:
        """The fingerprint of the region that an image was counted in. Version 0.1 kept only the job's."""
        return self.images.get(name, {}).get("region", self.job.get("region"))

    def restart(self, job: Entry) -> None:
        self.path.unlink(missing_ok=True)
        self.images, self.table_digests = {}, set()
        self._append(job)
        if self.has_geojson:
            self._append({"geojson": True})

    def add_image(self, name: str, entry: Entry) -> None:
        self._append({"image": name, **entry})

    def restamp_image(self, name: str, stamp: list[int], digest: str) -> None:
        self._append({"restamped": name, "stamp": stamp, "digest": digest})

    def forget_image(self, name: str) -> None:
        self._append({"forgotten": name})

    def add_table(self, digest: str) -> None:
        if digest not in self.table_digests:
            self._append({"table": digest})

    def add_geojson(self) -> None:
        if not self.has_geojson:
            self._append({"geojson": True})

    def _append(self, line: Entry) -> None:
        with open(self.path, "a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(line))  # the line break comes first, to end any line that was cut short
        self._apply(line)

    def _apply(self, line: Entry) -> None:
        match line:
            case {"model": _}:
                self.job = line
            case {"image": name, "objects": objects}:
                self.images[name] = line | {"objects": "\n".join(objects)}  # one string takes less memory than many
            case {"restamped": name, "stamp": stamp, "digest": digest} if name in self.images:
                self.images[name].update(stamp=stamp, digest=digest)
            case {"forgotten": name}:
                self.images.pop(name, None)
            case {"geojson": True}:
                self.has_geojson = True
            case {"table": digest}:
                self.table_digests.add(digest)
