"""Run records: one JSON file per run, written whole or not at all."""

import hashlib
import json
import subprocess
import time
from abc import ABC, abstractmethod
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from dotcount.data.datasets import REPOSITORY, committed_facts
from dotcount.errors import InputError
from dotcount.files import write_text
from dotcount.learning.devices import describe_device
from dotcount.learning.model import from_plain

Record = dict[str, Any]
FORMAT = 1


@dataclass(frozen=True)
class Run(ABC):
    """Everything that decides a result, apart from the code and the data, which `version` and a checksum stand for."""

    dataset: str
    seed: int = field(default=0, kw_only=True)

    def with_seed(self, seed: int) -> Self:
        return replace(self, seed=seed)

    @property
    @abstractmethod
    def version(self) -> int:
        """Raised whenever a change to the code changes what this kind of run measures."""

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def measure(self, device: torch.device) -> Record: ...

    @property
    def needs_gpu(self) -> bool:
        return False

    @property
    def file_name(self) -> str:
        """Hashes only what differs from the defaults, so that a setting added later leaves old records in place."""
        digest = hashlib.sha256(repr(_changed(self)).encode()).hexdigest()[:10]
        return f"{self.dataset}-{self.label}-{digest}.json"

    def is_current(self, record: Record) -> bool:
        try:
            same = from_plain(type(self), record["config"]) == self
        except TypeError:  # it has a setting that is gone
            return False
        return same and (record["version"], record["checksum"]) == (self.version, self._checksum())

    def execute(self, device: torch.device) -> Record:
        start, commit = time.perf_counter(), _commit()
        measured = self.measure(device)
        return {
            "format": FORMAT,
            "config": asdict(self),
            "version": self.version,
            "checksum": self._checksum(),
            "commit": commit,
            "date": date.today().isoformat(),
            "device": describe_device(device),
            "versions": {name: version(name) for name in ("torch", "torchvision", "timm", "numpy", "scikit-image")},
            "seconds": time.perf_counter() - start,
            **measured,
        }

    def _checksum(self) -> object:
        return committed_facts(self.dataset).get("checksum")


def read_record(folder: Path, run: Run) -> Record | None:
    path = folder / "runs" / run.file_name
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error}); delete it to run it again") from error
    if record["format"] > FORMAT:
        raise InputError(f"{path}: written by a newer dotcount (format {record['format']}); please upgrade")
    return record


def write_record(folder: Path, run: Run, record: Record) -> None:
    """One line per entry, so that a diff shows which changed."""
    lines = [
        f"{json.dumps(key)}:{json.dumps(value if key == 'config' else _rounded(value), separators=(',', ':'))}"
        for key, value in record.items()
    ]
    write_text(folder / "runs" / run.file_name, "{\n" + ",\n".join(lines) + "\n}\n")


def _rounded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _changed(config: Any) -> Any:
    if not is_dataclass(config):
        return float(config) if type(config) is int else config
    values = {one.name: (getattr(config, one.name), one.default) for one in fields(config)}
    return {
        name: _changed(now) for name, (now, default) in sorted(values.items()) if default is MISSING or now != default
    }


def _commit() -> str:
    try:
        command = ["git", "-C", str(REPOSITORY), "describe", "--always", "--dirty"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
