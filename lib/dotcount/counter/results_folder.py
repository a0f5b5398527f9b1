"""The folder that `predict` writes into: whose results it holds, and which of them still fit their images."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dotcount.counter.journal import Entry, Journal
from dotcount.counter.saved_region import remove_regions, save_region
from dotcount.counter.tables import REGIONS_TABLE, TABLES, refuse_edits, write_tables
from dotcount.errors import InputError, say
from dotcount.files import file_digest, file_stamp, replacing
from dotcount.formats.regions import Region

LOCK_FILE = ".dotcount.lock"
MAX_NAME_BYTES = 255  # on the common file systems
# The files that an image may get: the folder and the ending of each kind.
OWN_FILES = {"overlay": ("overlays", ".jpg"), "qupath": ("geojson", ".geojson"), "map": ("geojson", ".map.geojson")}
# The parts of a job that decide its counts, and the words for them. The rest only describes the model.
DECIDING = {
    "model": "model",
    "region": "region",
    "channel": "channel",
    "images": "image folder",
    "magnification": "object size",
}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system frees the lock if this one is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another run is counting into {folder}; wait for it, or choose another folder") from error
    with lock:
        yield


class ResultsFolder:
    """A locked folder, opened for one job. Only `overwrite` replaces the results of another."""

    def __init__(self, path: Path, job: Entry, *, geojson: bool, overwrite: bool) -> None:
        self.path, self.job = path, job
        self.journal = Journal(path)
        self.tables = (*TABLES, REGIONS_TABLE) if job["region_table"] else TABLES
        # Results are overwritten only once there is a new one, so that a mistaken option costs nothing.
        self.holds_old_results = overwrite and (bool(self.journal.images) or any((path / t).exists() for t in TABLES))
        if self.holds_old_results:
            return
        if not overwrite:
            self._refuse_other_results(geojson=geojson)
        if not self.journal.images:
            self._start_afresh()

    def is_finished(
        self, name: str, image: Path, region: Region | None, checked: str | None, files: Collection[str]
    ) -> bool:
        """Whether the folder holds all that is wanted of a counted image. That of an older version is removed.

        `checked` is the fingerprint of the labels that are to stand for it, and `files` are the kinds that it needs.
        """
        if self.holds_old_results:
            return False
        entry = self.journal.images[name]
        same_part = self.journal.region_of(name) == (region and region.fingerprint)
        try:
            if not same_part or entry.get("checked") != checked or self._has_changed(name, image):
                self.forget(name)
                return False
        except (FileNotFoundError, PermissionError):
            return False  # counting it will name the cause
        save_region(self.path, region)
        return all(os.path.exists(self._own_file(name, kind)) for kind in files)

    def add(self, name: str, entry: Entry, files: Mapping[str, bytes], region: Region | None) -> None:
        if self.holds_old_results:
            self._start_afresh()
        if name not in self.journal.images:
            self._remove_files(name)
        save_region(self.path, region)
        if "qupath" in files:
            self.journal.add_geojson()
        for kind, content in files.items():
            try:
                with replacing(self._own_file(name, kind)) as scratch:
                    scratch.write_bytes(content)
            except OSError as error:
                say(f"{name} is counted, but its {kind} file could not be saved: {error.strerror}")
        self.journal.add_image(name, entry | {"region": region and region.fingerprint})

    def forget(self, name: str) -> None:
        if name in self.journal.images and not self.holds_old_results:
            self._remove_files(name)
            self.journal.forget_image(name)

    def finish(self, images: Mapping[str, Path]) -> list[str]:
        """Write the tables. Returns the counted images that are no longer among `images`, whose rows are kept."""
        if self.holds_old_results:
            return []
        entries = self.journal.images
        present = {mark for name in images if name in entries for mark in _identities(entries[name])}
        for name in entries.keys() - images.keys():
            if _identities(entries[name])[0] in present:  # it was renamed or moved, and has a row under its new name
                self.forget(name)
        absent = entries.keys() - images.keys()
        write_tables(self.path, self.journal, absent)
        return sorted(absent)

    def _refuse_other_results(self, *, geojson: bool) -> None:
        advice = "choose another folder, or use --overwrite"
        not_ours = [] if self.journal.job else [*self.tables, "overlays"]
        if geojson and not self.journal.has_geojson:
            not_ours.append("geojson")
        for name in not_ours:
            if (self.path / name).exists():
                raise InputError(f"{self.path} has a {name} already; {advice}")
        if self.journal.images:
            for key, words in DECIDING.items():
                if self.journal.job.get(key) != self.job[key]:
                    raise InputError(f"{self.path} holds results for another {words}; {advice}")
        refuse_edits(self.path, self.journal, self.tables)

    def _start_afresh(self) -> None:
        for name in self.journal.images:
            self._remove_files(name)
        for table in {*self.tables, *([REGIONS_TABLE] if self.journal.job.get("region_table") else [])}:
            (self.path / table).unlink(missing_ok=True)
        self.journal.restart(self.job)
        remove_regions(self.path)
        self.holds_old_results = False

    def _has_changed(self, name: str, image: Path) -> bool:
        """The file is read only if its stamp has changed, as it does when a folder is copied."""
        entry, stamp = self.journal.images[name], file_stamp(image)
        if stamp == entry["stamp"]:
            return False
        digest = file_digest(image)
        # Version 0.1 kept no digest, and only the size and time of modification as the stamp.
        same = digest == entry["digest"] if "digest" in entry else stamp[:2] == entry["stamp"]
        if same:
            self.journal.restamp_image(name, stamp, digest)
        return not same

    def _remove_files(self, name: str) -> None:
        for kind, (folder, _) in OWN_FILES.items():
            path = self._own_file(name, kind)
            is_ours = kind == "overlay" or self.journal.has_geojson
            if is_ours and os.path.isfile(path) and path.resolve().is_relative_to((self.path / folder).resolve()):
                path.unlink()

    def _own_file(self, name: str, kind: str) -> Path:
        folder, ending = OWN_FILES[kind]
        return file_named_after(name, self.path / folder, ending)


def file_named_after(name: str, folder: Path, ending: str) -> Path:
    """NAME and the ending. Where that is too long for a file, the start of the name and a hash that keeps it apart."""
    path = folder / f"{name}{ending}"
    encoded = os.fsencode(path.name)
    if len(encoded) <= MAX_NAME_BYTES:
        return path
    ending = f"-{hashlib.sha256(encoded).hexdigest()[:16]}{ending}"
    return path.with_name(encoded[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending)


def _identities(entry: Entry) -> list[object]:
    """What tells an image under another name, best first: its digest, or else its size, time and count together."""
    size, modified = entry["stamp"][:2]
    rough = (size, modified, round(entry["count"]))
    return [entry["digest"], rough] if "digest" in entry else [rough]
