"""A fitted counter: predicting with it, saving it and loading it."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from dotcount.counter.crowd import CrowdModel
from dotcount.counter.result import Result
from dotcount.detector.model import Detector
from dotcount.errors import InputError
from dotcount.files import PathLike, replacing
from dotcount.formats.images import MIN_SIDE, as_image, open_image
from dotcount.formats.levels import Levels
from dotcount.formats.regions import Region
from dotcount.learning.devices import pick_device
from dotcount.learning.model import Model
from dotcount.learning.tiling import find_all
from dotcount.sod.pipeline import SuperpixelModel

if TYPE_CHECKING:
    from dotcount.counter.folder import FolderResult

FORMAT = 1
MODELS: dict[str, type[Model]] = {model.method: model for model in (Detector, CrowdModel, SuperpixelModel)}


@dataclass(frozen=True)
class Report:
    """How a counter came about, and how far to trust it."""

    reason: str = ""  # why this method
    object_size: float | None = None
    scored_on: str = ""  # what the next three were measured on
    objects: int = 0
    count_error: float | None = None  # percent
    point_f1: float | None = None
    channel: int | None = None
    classes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Counter:
    model: Model
    report: Report = Report()

    @property
    def method(self) -> str:
        return self.model.method

    def predict(self, image: PathLike | np.ndarray, region: Any = None, channel: int | None = None) -> Result:
        """Count one image, given as a file or an array, or only a `region` of it (a mask or a polygon)."""
        channel = self.report.channel if channel is None else channel
        if isinstance(image, str | os.PathLike):
            if os.path.isdir(image):
                raise InputError(f"{image} is a folder; count it with predict_folder")
            name, pixels = str(image), open_image(image, channel)
        else:
            name, pixels = "image", as_image(image, channel)
        height, width = pixels.shape[:2]
        if min(height, width) < MIN_SIDE:
            raise InputError(f"{name}: {width} x {height} is too small; each side needs {MIN_SIDE} pixels")
        if region is not None:
            region = region if isinstance(region, Region) else Region(region)
            region.bounds(width, height)
        levels = Levels.of(pixels)
        found, cell = find_all(self.model, pixels, region, levels)
        count = len(found.points) if found.shares is not None and (found.shares == 1).all() else found.count
        density = found.density * np.float32(count / max(found.density.sum(dtype=float), 1e-9))
        return Result(Path(name).name, count, found.points, found.scores, found.boxes, density, cell, pixels, levels)

    def predict_folder(self, images: PathLike, out: PathLike, **options: Any) -> "FolderResult":
        """Count every image in a folder into `out`. See `dotcount.counter.folder.count_folder` for the options."""
        from dotcount.counter.folder import count_folder

        return count_folder(self, Path(images), Path(out), **options)

    def to_bytes(self) -> bytes:
        settings, weights = self.model.state()
        header = {"format": FORMAT, "method": self.method, "settings": settings, "report": asdict(self.report)}
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
        return save(tensors, {"dotcount": json.dumps(header)})

    def fingerprint(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()[:16]

    def save(self, path: PathLike) -> None:
        """Write one safetensors file with the weights and all settings. If that fails, an older file stays whole."""
        check_destination(Path(path))
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    def __repr__(self) -> str:
        report = self.report
        lines = [f"Method: {self.method} ({report.reason})."]
        if report.object_size:
            lines.append(f"Object size: {report.object_size:.0f} px.")
        if report.scored_on:
            lines.append(
                f"On {report.scored_on} with {report.objects:,} objects: counts are out by "
                f"{report.count_error:.1f}%, point F1 is {report.point_f1:.1f}. Unfamiliar scenes will do worse."
            )
        return "\n".join(lines)


def check_destination(path: Path) -> None:
    """Refuse, before any training, a place where a model cannot be saved or would replace something else."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file such as {path / 'model.safetensors'}")
    if path.exists() and path.stat().st_size and path.suffix != ".safetensors":
        try:
            with safe_open(path, "pt"):
                pass
        except SafetensorError as error:
            raise InputError(f"{path} exists and is not a model; choose another name") from error
    if not os.access(
        existing := next(folder for folder in path.absolute().parents if folder.exists()), os.W_OK | os.X_OK
    ):
        raise InputError(f"{path}: cannot write in {existing}")


def load(path: PathLike, device: str | None = None) -> Counter:
    """Read a saved counter. Needs no network, and unpickles nothing."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such model file")
    place = pick_device(device)
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["dotcount"])
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["format"] <= FORMAT:
            return Counter(
                MODELS[header["method"]].restore(header["settings"], weights, place), Report(**header["report"])
            )
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: not a dotcount model, or a damaged one ({str(error)[:200]})") from error
    raise InputError(
        f"{path}: saved by a newer dotcount (format {header['format']}, this reads {FORMAT}); please upgrade"
    )
