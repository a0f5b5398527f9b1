"""Stopwatches for the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch

Benchmark = Callable[..., dict[str, float]]


def times(*code: object) -> Callable[[Benchmark], Benchmark]:
    """Names what a benchmark runs from a string or another process, so that a change there outdates its record."""

    def mark(benchmark: Benchmark) -> Benchmark:
        vars(benchmark)["timed_code"] = code
        return benchmark

    return mark


def seconds(work: Callable[[], object], budget: float = 1.0, warm_up: bool = True) -> float:
    """The median time of as many calls as fit in the budget, at least one."""
    if warm_up:
        work()
    times: list[float] = []
    while sum(times) < budget:
        _wait_for_gpu()
        start = time.perf_counter()
        work()
        _wait_for_gpu()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def race(ours: Callable[[], object], peer: Callable[[], object]) -> dict[str, float]:
    our_seconds, peer_seconds = seconds(ours), seconds(peer)
    return {"ms": 1000 * our_seconds, "peer_ms": 1000 * peer_seconds, "speedup": peer_seconds / our_seconds}


def process(*arguments: object) -> dict[str, float]:
    """The time and peak memory of a new Python process."""
    import psutil

    start, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise RuntimeError(f"python {arguments} ended with status {child.returncode}")
    return {"seconds": time.perf_counter() - start, "peak_gb": peak / 1e9}


def _wait_for_gpu() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
