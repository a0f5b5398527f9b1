"""One benchmark as a run of a study."""

import inspect
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split


@dataclass(frozen=True)
class SpeedRun(Run):
    benchmark: Callable[..., dict[str, float]]  # if its first parameter is `folder`, it is given a scratch folder
    arguments: tuple[Any, ...] = ()

    def rough_seconds(self, device: torch.device) -> float:
        return 15

    def device_for(self, wanted: torch.device) -> torch.device:
        return torch.device("cuda" if "cuda" in self.arguments else "cpu")

    def measure(self, data: Split, device: torch.device) -> Record:
        with tempfile.TemporaryDirectory() as folder:
            scratch = [Path(folder)] if "folder" in inspect.signature(self.benchmark).parameters else []
            return {"figures": self.benchmark(*scratch, *self.arguments)}
