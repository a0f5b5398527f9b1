"""A fitted counter: predicting with it, saving it and loading it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dotcount.counter import model_file
from dotcount.counter.counting import count_image
from dotcount.counter.folder import count_folder
from dotcount.counter.folder_result import FolderResult
from dotcount.counter.report import Report
from dotcount.counter.result import Result
from dotcount.files import PathLike, as_path, replacing
from dotcount.learning.devices import pick_device
from dotcount.learning.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Counter:
    model: Model
    report: Report = Report()
    file_fingerprint: str | None = None  # of the file that it was loaded from, which may be of an older format

    @property
    def method(self) -> str:
        return self.model.method

    @property
    def classes(self) -> list[str]:
        """Those that it tells apart; none if it counts one kind of object."""
        return self.model.classifier.names if self.model.classifier else []

    def predict(
        self,
        image: PathLike | np.ndarray,
        region: Any = None,
        channel: int | None = None,
        object_size: float | None = None,
    ) -> Result:
        """Count one image, given as a file or an array, or only a `region` of it.

        A region is a mask, a polygon, a dict of those by name, or a file or folder that holds one for this image.
        A detector finds the magnification by itself, unless `object_size` gives the objects' size in this image.
        """
        return count_image(self.model, self.report, image, region=region, channel=channel, object_size=object_size)

    def predict_folder(self, images: PathLike, out: PathLike, **options: Any) -> FolderResult:
        """Count every image in a folder into `out`. See `dotcount.counter.folder.count_folder` for the options."""
        return count_folder(self.model, self.report, self.fingerprint(), as_path(images), as_path(out), **options)

    def to_bytes(self) -> bytes:
        return model_file.encode(self.model, self.report)

    def fingerprint(self) -> str:
        """What tells this model from any other, so that a results folder holds the counts of one."""
        return self.file_fingerprint or model_file.fingerprint(self.to_bytes())

    def save(self, path: PathLike) -> None:
        """Write one safetensors file with the weights and all settings. If that fails, an older file stays whole."""
        model_file.check_destination(as_path(path))
        with replacing(as_path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    def __repr__(self) -> str:
        return f"Method: {self.method} ({self.report.reason}).\n{self.report}".rstrip()


def load(path: PathLike, device: str | None = None) -> Counter:
    """Read a saved counter and verify it. Needs no network, and unpickles nothing."""
    content = model_file.read(as_path(path))
    model, report = model_file.decode(content, pick_device(device), name=path)
    return Counter(model, report, model_file.fingerprint(content))
