"""Counting a folder of images into counts.csv, objects.csv and overlays, in a way that survives interruption."""

import csv
import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from dotcount.counter.counting import count_image
from dotcount.counter.fanout import fan_out
from dotcount.counter.journal import append_to_journal, read_journal
from dotcount.counter.report import Report
from dotcount.errors import InputError, say
from dotcount.files import replacing
from dotcount.formats.images import RESULTS_MARKER, find_images
from dotcount.formats.regions import Region
from dotcount.formats.spreadsheet import guard, read_csv
from dotcount.learning.model import Model

OUTPUTS = ("counts.csv", "objects.csv", "overlays")


@dataclass(frozen=True)
class FolderResult:
    folder: Path
    failed: dict[str, str]  # images that could not be counted, and why

    def to_dataframe(self) -> pd.DataFrame:
        """One row per counted image."""
        return read_csv(self.folder / "counts.csv")

    def objects(self) -> pd.DataFrame:
        return read_csv(self.folder / "objects.csv")

    def _repr_html_(self) -> str:
        problems = "".join(f"<p>Not counted: {escape(why)}</p>" for why in self.failed.values())
        return self.to_dataframe().to_html(index=False, max_rows=20) + problems


def count_folder(
    model: Model,
    report: Report,
    fingerprint: str,
    images: Path,
    out: Path,
    *,
    region: Any = None,
    channel: int | None = None,
    overlays: bool = True,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> FolderResult:
    """Count what `out` does not hold yet. Only `overwrite` replaces the results of another model, region or folder."""
    paths = find_images(images)
    region = None if region is None else Region(region)
    job = {
        "model": fingerprint,
        "region": region and hashlib.sha256(region.fingerprint()).hexdigest()[:16],
        "channel": channel,
        "images": os.path.relpath(images.resolve(), out.resolve()),
        "object_size": report.object_size,
        "classes": report.classes,
    }
    _claim(out, job, overwrite)
    stamps = {name: _stamp(path) for name, path in paths.items()}
    finished = {entry["image"]: entry["stamp"] for entry in read_journal(out) if "image" in entry}
    todo = [
        (name, path.absolute())
        for name, path in paths.items()
        if finished.get(name) != stamps[name] or (overlays and not _overlay_path(out, name).exists())
    ]
    if len(todo) < len(paths):
        say(f"{len(paths) - len(todo):,} of {len(paths):,} images were counted already.")

    failed = {}
    work = partial(_count_one, model, report, region, channel, overlays)
    try:
        with closing(fan_out(work, todo, scheduler, threads=2)) as answers:
            for (name, _), answer in tqdm(answers, "counting", len(todo), leave=False, unit="image"):
                if isinstance(answer, str):
                    failed[name] = answer
                    say(f"Not counted: {answer}")
                    continue
                entry, overlay = answer
                if overlay:
                    with replacing(_overlay_path(out, name)) as scratch:
                        scratch.write_bytes(overlay)
                append_to_journal(out, {"image": name, "stamp": stamps[name], **entry})
    finally:
        _write_tables(out, stamps)
    return FolderResult(out, failed)


def _count_one(
    model: Model, report: Report, region: Region | None, channel: int | None, overlays: bool, image: tuple[str, Path]
) -> tuple[dict[str, Any], bytes] | str:
    """An image's journal entry and overlay, or what is wrong with it."""
    overlay = io.BytesIO()
    try:
        result = count_image(model, report, image[1], region=region, channel=channel)
        if overlays:
            result.overlay().save(overlay, "JPEG", quality=90, subsampling=0)
    except InputError as error:
        return str(error) if str(image[1]) in str(error) else f"{image[1]}: {error}"
    line = "%.2f,%.2f,%.2f,%.2f,%.2f,%.2f,%.3f"
    objects = [(line % tuple(row)).replace("nan", "") for row in result.rows().tolist()]
    return {"count": round(result.count, 2), "objects": objects}, overlay.getvalue()


def _claim(out: Path, job: dict[str, Any], overwrite: bool) -> None:
    entries = read_journal(out)
    before = next(entries, None)
    if before == job and not overwrite:
        return
    if before is None and not overwrite and (taken := [name for name in OUTPUTS if (out / name).exists()]):
        raise InputError(f"{out} has a {taken[0]} already; choose another folder, or replace it with --overwrite")
    earlier = [entry["image"] for entry in entries]
    if before is not None and earlier and not overwrite:
        differing = next(key for key in job if before.get(key) != job[key]).replace("images", "image folder")
        raise InputError(f"{out} holds results for another {differing}; choose another folder, or use --overwrite")
    for path in (_overlay_path(out, name) for name in earlier):
        if path.resolve().is_relative_to(out.resolve() / "overlays"):
            path.unlink(missing_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / RESULTS_MARKER).unlink(missing_ok=True)
    append_to_journal(out, job)


def _write_tables(out: Path, stamps: dict[str, list[int]]) -> None:
    """Every finished image, by name. One that has changed since is left out; one that was moved away is kept."""
    entries = {
        entry["image"]: (entry["count"], "\n".join(entry["objects"]))
        for entry in read_journal(out)
        if "image" in entry and stamps.get(entry["image"], entry["stamp"]) == entry["stamp"]
    }

    def rows() -> Iterator[tuple[str, float, str]]:
        for name, (count, objects) in sorted(entries.items()):
            csv.writer(cell := io.StringIO()).writerow([guard(name)])
            yield cell.getvalue().removesuffix("\r\n"), count, objects

    with replacing(out / "counts.csv") as scratch, open(scratch, "w", encoding="utf-8", errors="replace") as table:
        table.write("image,count\n")
        table.writelines(f"{name},{count}\n" for name, count, _ in rows())
    with replacing(out / "objects.csv") as scratch, open(scratch, "w", encoding="utf-8", errors="replace") as table:
        table.write("image,x,y,x1,y1,x2,y2,score\n")
        table.writelines(f"{name},{line}\n" for name, _, objects in rows() for line in objects.splitlines())


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.exists() else []


def _overlay_path(out: Path, name: str) -> Path:
    return out / "overlays" / f"{name}.jpg"
