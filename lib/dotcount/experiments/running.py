"""Training what a set of rows lacks, here or on a Dask cluster, after saying what it will cost."""

import math
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from dotcount.counter.fanout import fan_out
from dotcount.data.datasets import is_obtainable, is_present
from dotcount.errors import say
from dotcount.experiments.records import Record, write_record
from dotcount.experiments.row import Job, Row
from dotcount.experiments.run import Run
from dotcount.learning.devices import pick_device


def possible_jobs(rows: Sequence[Row], *, gpu: bool) -> list[Job]:
    """The missing runs whose data, packages and device are at hand, each once, and first seeds before second ones."""
    jobs: dict[object, Job] = {}
    for job in sorted((job for row in rows for job in row.jobs), key=lambda job: job.run.seed):
        has_data = not isinstance(job.run.dataset, str) or is_obtainable(job.run.dataset)
        if has_data and job.run.is_installed() and (gpu or not job.row.needs_gpu):
            jobs.setdefault(job.path, job)
    return list(jobs.values())


def describe_cost(jobs: Sequence[Job], device: torch.device) -> str:
    def seconds(job: Job) -> float:
        known = [record["seconds"] for folds in job.row.records.values() for record in folds]
        return float(np.min(known)) if known else job.run.rough_seconds(device)

    minutes = math.ceil(sum(map(seconds, jobs)) / 60)
    text = f"{len(jobs)} run(s), which take roughly {minutes} minute(s) on the {device.type.upper()}"
    names = {job.run.dataset for job in jobs if isinstance(job.run.dataset, str)}
    if absent := sorted(name for name in names if not is_present(name)):
        text += f", after downloading {', '.join(absent)}"
    return text


def train_missing(
    rows: Sequence[Row],
    *,
    device: str | None = None,
    minutes: float | None = None,
    fresh: bool = False,
    scheduler: str | None = None,
) -> None:
    """No run is started after `minutes`. A scheduler's workers are taken to have GPUs, unless `device` is cpu."""
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    place = torch.device(device or "cuda") if scheduler else pick_device(device)
    for row in rows:
        row.refresh(fresh=fresh)
    jobs = possible_jobs(rows, gpu=place.type == "cuda")
    if waiting := len({job.path for row in rows for job in row.jobs}) - len(jobs):
        say(f"{waiting} run(s) are left for want of a GPU, their data or a package.")
    if jobs:
        say(f"Training {describe_cost(jobs, place)}. Each finished run is kept, so you can stop at any time.")
    work = partial(_execute, device)
    items = [(n, job.run) for n, job in enumerate(jobs)]
    for (n, _), record in fan_out(work, items, scheduler, go_on=lambda: time.monotonic() < deadline):
        job = jobs[n]
        write_record(job.path, {"format": record["format"], "code": job.code, **record})
        say(f"{job.row.name}, {job.row.dataset}, seed {job.run.seed}: {record['seconds']:.0f} s")


def _execute(device: str | None, item: tuple[int, Run]) -> Record:
    return item[1].execute(pick_device(device))
