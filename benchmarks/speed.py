"""One benchmark as a run of a study."""

import inspect
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split
from dotcount.learning.devices import describe_device

ONLY_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@dataclass(frozen=True)
class SpeedRun(Run):
    benchmark: Callable[..., dict[str, float]]  # if its first parameter is `folder`, it is given a scratch folder
    arguments: tuple[Any, ...] = ()
    avx2: bool = False  # in a process that is held to what most laptops have, and so computes in fp32

    def rough_seconds(self, device: torch.device) -> float:
        return 15

    def device_for(self, wanted: torch.device) -> torch.device:
        return torch.device("cuda" if "cuda" in self.arguments else "cpu")

    def unnamed_code(self) -> Sequence[object]:
        return getattr(self.benchmark, "timed_code", ())

    def measure(self, data: Split, device: torch.device) -> Record:
        if not self.avx2:
            return _timed(self.benchmark, self.arguments, device)
        with patch.dict(os.environ, ONLY_AVX2), ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            return fresh.submit(_timed, self.benchmark, self.arguments, device).result()


def _timed(benchmark: Callable[..., dict[str, float]], arguments: tuple[Any, ...], device: torch.device) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        scratch = [Path(folder)] if "folder" in inspect.signature(benchmark).parameters else []
        return {"figures": benchmark(*scratch, *arguments), "device": describe_device(device)}
