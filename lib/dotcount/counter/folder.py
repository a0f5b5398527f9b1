"""Counting a folder of images into counts.csv, objects.csv and overlays, in a way that survives interruption."""

import hashlib
import io
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from dotcount.counter import model_file
from dotcount.counter.counting import count_image, count_labels, given_magnification
from dotcount.counter.fanout import fan_out
from dotcount.counter.folder_result import FolderResult
from dotcount.counter.geojson import for_maps, for_qupath
from dotcount.counter.journal import Entry
from dotcount.counter.report import Report
from dotcount.counter.results_folder import ResultsFolder, locked
from dotcount.counter.tables import REGIONS_TABLE, entry_of
from dotcount.errors import OUT_OF_MEMORY, InputError, first_few, is_out_of_memory, say
from dotcount.files import PathLike, as_path, file_digest, file_stamp
from dotcount.formats.images import find_images, image_geometry
from dotcount.formats.labels import match_labels
from dotcount.formats.readers.marks import Marks, NothingFinished
from dotcount.formats.region_files import Regions, without_masks
from dotcount.formats.regions import Region
from dotcount.learning.devices import pick_device
from dotcount.learning.familiarity import is_unfamiliar
from dotcount.learning.model import Model

THREADS = 2  # one can decode or draw while the other counts
EACH_ITS_OWN = "one for each image"  # stands for the region in a job


class Answer(NamedTuple):
    entry: Entry
    files: dict[str, bytes]  # by their kind
    region: Region | None


@dataclass(frozen=True)
class Task:
    """What is to be done with each image. It travels to a Dask worker once."""

    paths: Mapping[str, Path]
    regions: Regions | None
    channel: int | None
    object_size: float | None
    files: list[str]  # the kinds that are wanted
    checked: Mapping[str, Marks] = field(default_factory=dict)  # labels that stand in for the model

    @property
    def has_region_table(self) -> bool:
        return self.regions is not None and (self.regions.shared is None or bool(self.regions.shared.parts))

    def region(self, name: str) -> Region | None:
        return None if self.regions is None else self.regions[name].for_one_thread()

    def labels_fingerprint(self, name: str) -> str | None:
        if (marks := self.checked.get(name)) is None:
            return None
        return hashlib.sha256(marks.points.tobytes() + repr(marks.class_names.tolist()).encode()).hexdigest()[:16]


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
    geojson: bool = False,
    checked: PathLike | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    worker_device: str | None = None,
) -> FolderResult:
    """Count what `out` does not hold yet. Only `overwrite` replaces the results of another model, region or folder.

    The images that are finished in the labels `checked` get those labels in place of the model's objects. With a Dask
    `scheduler`, each worker counts on its `worker_device`, by default the best that it has.
    """
    paths = {name: path.absolute() for name, path in without_masks(find_images(images), region).items()}
    regions = None if region is None else Regions(region, paths)
    files = [kind for kind, is_wanted in (("overlay", overlays), ("qupath", geojson)) if is_wanted]
    labels = _checked_labels(paths, checked, report.channel_to_count(channel))
    task = Task(paths, regions, channel, object_size, files, labels)
    if task.has_region_table and regions and Path(regions.source).resolve() == (out / REGIONS_TABLE).resolve():
        raise InputError(f"{regions.source} has the name of the table of the regions' counts; move it, or rename it")
    job = {
        "model": fingerprint,
        "region": regions and (regions.shared.fingerprint if regions.shared else EACH_ITS_OWN),
        "region_table": task.has_region_table,
        "channel": channel,
        "magnification": given_magnification(report, object_size),
        "images": os.path.relpath(images.resolve(), out.resolve()),
        "object_size": report.object_size,
        "classes": report.classes,
        "model_channel": report.channel,
        "trained_on": report.trained_on,
    }
    work: Callable[[str], Answer | str]
    if scheduler:
        work = partial(_count_on_worker, model_file.encode(model, report), worker_device, task)
    else:
        work = partial(_count_one, model, report, task)

    failed = {}
    with locked(out):
        results = ResultsFolder(out, job, geojson=geojson, overwrite=overwrite)
        try:
            names = [name for name in paths if not _is_finished(results, task, name)]
            if len(names) < len(paths):
                say(f"{len(paths) - len(names):,} of {len(paths):,} images were counted already.")
            with closing(fan_out(work, names, scheduler, threads=THREADS)) as answers:
                for name, answer in tqdm(answers, "counting", len(names), leave=False, unit="image"):
                    if isinstance(answer, str):
                        failed[name] = answer
                        say(f"Not counted: {answer}")
                    else:
                        results.add(name, *answer)
        finally:
            absent = results.finish(paths)
    if results.holds_old_results:
        raise InputError(f"not one image could be counted, so the results in {out} are left as they were")
    if absent:
        say(f"The tables keep {len(absent):,} image(s) that are no longer in {images}: {first_few(absent)}")
    entries = results.journal.images
    if strange := sorted(name for name, entry in entries.items() if is_unfamiliar(entry.get("note", ""))):
        say(
            f"{len(strange):,} of {len(entries):,} images are unlike the training images, so their counts may be far "
            f"out; the column note marks them: {first_few(strange)}"
        )
    return FolderResult(out, failed)


def _checked_labels(paths: Mapping[str, Path], labels: PathLike | None, channel: int | None) -> dict[str, Marks]:
    """Those of the images that are labelled all over."""
    try:
        marks = {} if labels is None else match_labels(paths, as_path(labels), partly=True, channel=channel).marks
    except NothingFinished:
        return {}
    return {name: of_image for name, of_image in marks.items() if of_image.parts is None}


def _is_finished(results: ResultsFolder, task: Task, name: str) -> bool:
    if name not in results.journal.images:
        return False
    try:
        return results.is_finished(name, task.paths[name], task.region(name), task.labels_fingerprint(name), task.files)
    except InputError:  # it has lost its region; counting it will say so
        results.forget(name)
        return False


def _count_one(model: Model, report: Report, task: Task, name: str) -> Answer | str:
    """The answer for an image, or why it was not counted."""
    path, files = task.paths[name], {}
    try:
        stamp, digest = file_stamp(path), file_digest(path)  # first, so that the next run sees a change made meanwhile
        region = task.region(name)
        if name in task.checked:
            result = count_labels(model, report, path, task.checked[name], region, task.channel)
        else:
            result = count_image(model, report, path, region=region, channel=task.channel, object_size=task.object_size)
        if "overlay" in task.files:
            result.overlay().save(overlay := io.BytesIO(), "JPEG", quality=90, subsampling=0)
            files["overlay"] = overlay.getvalue()
        if "qupath" in task.files:
            files["qupath"] = for_qupath(result, orientation=image_geometry(path)[2])
            if result.calibration.transform is not None:
                files["map"] = for_maps(result)
    except Exception as error:
        if is_out_of_memory(error):
            return f"{path}: {OUT_OF_MEMORY}"
        if isinstance(error, InputError | OSError):
            return str(error) if str(path) in str(error) else f"{path}: {error}"
        raise
    entry = {"stamp": stamp, "digest": digest, "checked": task.labels_fingerprint(name)}
    return Answer(entry | entry_of(result, with_regions=task.has_region_table), files, region)


def _count_on_worker(content: bytes, device: str | None, task: Task, name: str) -> Answer | str:
    """The model travels as the bytes of its file: pickled, it would be tied to the device of the sender."""
    return _count_one(*_load_on_worker(content, device), task, name)


@lru_cache(maxsize=1)
def _load_on_worker(content: bytes, device: str | None) -> tuple[Model, Report]:
    return model_file.decode(content, pick_device(device), name="the model")
