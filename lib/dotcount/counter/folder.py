"""Counting a folder of images into counts.csv, objects.csv and overlays, in a way that survives interruption."""

import io
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from dotcount.counter import model_file
from dotcount.counter.counting import count_image, given_magnification
from dotcount.counter.fanout import fan_out
from dotcount.counter.journal import Entry
from dotcount.counter.report import Report
from dotcount.counter.results_folder import ResultsFolder, locked
from dotcount.counter.saved_region import region_fingerprint
from dotcount.errors import OUT_OF_MEMORY, InputError, first_few, is_out_of_memory, say
from dotcount.files import file_digest, file_stamp
from dotcount.formats.images import find_images
from dotcount.formats.regions import Region
from dotcount.formats.spreadsheet import read_csv
from dotcount.learning.devices import pick_device
from dotcount.learning.model import Model

THREADS = 2  # one can decode or draw while the other counts
OBJECT_LINE = "%.2f,%.2f,%.2f,%.2f,%.2f,%.2f,%.3f"

Answer = tuple[Entry, bytes | None] | str  # an image's journal entry and overlay, or why it was not counted


@dataclass(frozen=True)
class FolderResult:
    folder: Path
    failed: dict[str, str]  # images that could not be counted, and why

    def to_dataframe(self) -> pd.DataFrame:
        """One row per counted image."""
        return read_csv(self.folder / "counts.csv").astype({"note": "string"}).fillna({"note": ""})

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
    object_size: float | None = None,
    overlays: bool = True,
    overwrite: bool = False,
    scheduler: str | None = None,
    worker_device: str | None = None,
) -> FolderResult:
    """Count what `out` does not hold yet. Only `overwrite` replaces the results of another model, region or folder.

    With a Dask `scheduler`, each worker counts on its `worker_device`, by default the best that it has.
    """
    paths = find_images(images)
    options: dict[str, Any] = {"region": None if region is None else Region(region), "channel": channel}
    options["object_size"] = object_size
    job = {
        "model": fingerprint,
        "region": None if region is None else region_fingerprint(options["region"]),
        "channel": channel,
        "magnification": given_magnification(report, object_size),
        "images": os.path.relpath(images.resolve(), out.resolve()),
        "object_size": report.object_size,
        "classes": report.classes,
        "model_channel": report.channel,
        "trained_on": report.trained_on,
    }
    work: Callable[[Path], Answer]
    if scheduler:
        work = partial(_count_on_worker, model_file.encode(model, report), worker_device, overlays, options)
    else:
        work = partial(_count_one, model, report, overlays, options)

    failed = {}
    with locked(out):
        results = ResultsFolder(out, job, region=region, overwrite=overwrite)
        try:
            names = {
                path.absolute(): name
                for name, path in paths.items()
                if not results.is_finished(name, path, needs_overlay=overlays)
            }
            if len(names) < len(paths):
                say(f"{len(paths) - len(names):,} of {len(paths):,} images were counted already.")
            with closing(fan_out(work, list(names), scheduler, threads=THREADS)) as answers:
                for path, answer in tqdm(answers, "counting", len(names), leave=False, unit="image"):
                    if isinstance(answer, str):
                        failed[names[path]] = answer
                        say(f"Not counted: {answer}")
                    else:
                        results.add(names[path], *answer)
        finally:
            absent = results.finish(paths)
    if results.holds_old_results:
        raise InputError(f"not one image could be counted, so the results in {out} are left as they were")
    if absent:
        say(f"The tables keep {len(absent):,} image(s) that are no longer in {images}: {first_few(absent)}")
    return FolderResult(out, failed)


def _count_one(model: Model, report: Report, overlays: bool, options: dict[str, Any], path: Path) -> Answer:
    overlay = io.BytesIO()
    try:
        stamp, digest = file_stamp(path), file_digest(path)  # first, so that the next run sees a change made meanwhile
        result = count_image(model, report, path, **options)
        if overlays:
            result.overlay().save(overlay, "JPEG", quality=90, subsampling=0)
    except Exception as error:
        if is_out_of_memory(error):
            return f"{path}: {OUT_OF_MEMORY}"
        if isinstance(error, InputError | OSError):
            return str(error) if str(path) in str(error) else f"{path}: {error}"
        raise
    objects = [(OBJECT_LINE % tuple(row)).replace("nan", "") for row in result.rows().tolist()]
    entry = {"stamp": stamp, "digest": digest, "count": round(result.count, 2), "objects": objects}
    entry |= {"magnification": result.magnification, "note": result.note}
    return entry, overlay.getvalue() or None


def _count_on_worker(content: bytes, device: str | None, overlays: bool, options: dict[str, Any], path: Path) -> Answer:
    """The model travels as the bytes of its file: pickled, it would be tied to the device of the sender."""
    model, report = _load_on_worker(content, device)
    return _count_one(model, report, overlays, options, path)


@lru_cache(maxsize=1)
def _load_on_worker(content: bytes, device: str | None) -> tuple[Model, Report]:
    return model_file.decode(content, pick_device(device), name="the model")
