"""One run: a method trained with one seed on one data set, and scored on images that it has not seen."""

import copy
import hashlib
import json
import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from importlib.metadata import version

import torch

from dotcount.data.datasets import GENERATED, REPOSITORY, committed_facts, load_dataset
from dotcount.data.own_data import OwnData
from dotcount.data.sample import Sample
from dotcount.data.scenes import draw_scene
from dotcount.experiments.code_digest import code_digest
from dotcount.experiments.records import FORMAT, Record
from dotcount.learning.devices import describe_device
from dotcount.learning.settings import as_plain

Data = str | OwnData  # the name of a known data set, or the reader's own


@dataclass(frozen=True, eq=False)
class Split:
    training: list[Sample]  # with their dots alone
    scored: list[Sample]
    object_size: float | None
    tuning: tuple[list[Sample], list[Sample]]  # `training` divided into images to fit and to choose settings on


@dataclass(frozen=True)
class Run(ABC):
    """Its fields are all that decides the result, apart from the code and the data."""

    dataset: Data
    score_on: str = field(default="test", kw_only=True)  # or validation, or a fold
    seed: int = field(default=0, kw_only=True)

    @abstractmethod
    def measure(self, data: Split, device: torch.device) -> Record:
        """The run's `figures`, and its `images`: for each of its outputs, columns with an entry for each image."""

    @abstractmethod
    def rough_seconds(self, device: torch.device) -> float:
        """What it may cost, for when no record tells."""

    def device_for(self, wanted: torch.device) -> torch.device:
        return wanted

    def is_installed(self) -> bool:
        """False if it needs a package that is absent."""
        return True

    def unnamed_code(self) -> Sequence[object]:
        """Functions that it runs without naming them, as in another process. They count in its `code_digest`."""
        return ()

    def unused_modules(self) -> tuple[str, ...]:
        """Modules that its code names, on branches that it never takes. They do not count in its `code_digest`."""
        return ()

    def settings_digest(self) -> str:
        """Only what differs from the defaults counts, so that a setting added later leaves records in place."""
        return _digest(as_plain(replace(self, seed=0), defaults=False))

    def code_digest(self) -> str:
        scenes = [draw_scene] if self.dataset in GENERATED else []
        roots = [replace(self, dataset=""), type(self).measure, *scenes, *self.unnamed_code()]
        return code_digest(*roots, without=self.unused_modules())

    def data_checksum(self) -> object:
        if isinstance(self.dataset, OwnData):
            return self.dataset.checksum()
        if self.dataset in GENERATED:
            return _digest(as_plain(GENERATED[self.dataset], defaults=False))
        return committed_facts(self.dataset).get("checksum")

    def file_prefix(self) -> str:
        return re.sub(r"\W+", "_", str(self.dataset))[-40:] + f"-{self.settings_digest()}"

    def execute(self, device: torch.device) -> Record:
        start, cpu_start, commit = time.perf_counter(), time.process_time(), _commit()
        device, checksum = self.device_for(device), self.data_checksum()
        data = _load_split(self.dataset, self.score_on, checksum)
        torch.manual_seed(self.seed)
        measured = copy.deepcopy(self).measure(data, device)  # a loss with a state starts every run afresh
        return {
            "format": FORMAT,
            "config": as_plain(self),
            "checksum": checksum,
            "commit": commit,
            "date": date.today().isoformat(),
            "device": describe_device(device),
            "versions": {name: version(name) for name in ("torch", "torchvision", "timm", "numpy", "scikit-image")},
            "seconds": time.perf_counter() - start,
            "cpu_seconds": time.process_time() - cpu_start,
            **measured,
        }


def images_to_test_on(name: str) -> list[Sample]:
    """For a run that also looks at another data set than its own."""
    return load_dataset(name).parts["test"]


def _digest(plain: object) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]


@lru_cache(maxsize=1)
def _load_split(data: Data, score_on: str, checksum: object) -> Split:
    dataset = data.load() if isinstance(data, OwnData) else load_dataset(data)
    training, scored = dataset.split(score_on)
    validation = [sample for sample in training if sample in dataset.parts.get("validation", [])]
    others = [sample.dots_only() for sample in training if sample not in validation]
    return Split([sample.dots_only() for sample in training], scored, dataset.object_size, (others, validation))


def _commit() -> str:
    """The commit, marked as dirty if the code or the notebooks differ from it."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(REPOSITORY), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        changed = git("status", "--porcelain", "--", "lib", "notebooks", "benchmarks")
        return git("rev-parse", "--short", "HEAD") + ("-dirty" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
