"""A table with its records: running what is missing, and turning what is there into numbers."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from dotcount.counter.fanout import fan_out
from dotcount.data.datasets import REPOSITORY, is_obtainable
from dotcount.errors import InputError, say
from dotcount.experiments import best_counter, crowd_tables, object_tables, speed
from dotcount.experiments.records import Record, Run, read_record, write_record
from dotcount.experiments.statistics import Columns, metric_of
from dotcount.experiments.table import MOST_SEEDS, SCALES, Row
from dotcount.files import PathLike, write_text
from dotcount.learning.devices import pick_device

# In the order in which they are run when time is short.
TABLES: dict[str, Callable[[str], list[Row]]] = {
    "adscnet": crowd_tables.adscnet,
    "em_iterations": crowd_tables.em_iterations,
    "dilation": crowd_tables.dilation,
    "label_noise": crowd_tables.label_noise,
    "batch_size": crowd_tables.batch_size,
    "sc_across_models": crowd_tables.sc_across_models,
    "counting_benchmarks": crowd_tables.counting_benchmarks,
    "best_counter": best_counter.best_counter,
    "sod_f1": object_tables.sod_f1,
    "boxes_from_dots": object_tables.boxes_from_dots,
    "speed": speed.speed,
}
SAME_ON_A_CPU = ("sod_f1", "boxes_from_dots", "speed")  # their `cpu` scale is their `full` scale
COLUMNS = ["row", "dataset", "metric", "measured", "sd", "seeds", "published", "note"]


class Study:
    """One table at one scale."""

    def __init__(self, name: str, scale: str, results: PathLike | None = None) -> None:
        if name not in TABLES:
            raise InputError(f"no table is called {name}; there are {', '.join(TABLES)}")
        if scale not in SCALES:
            raise InputError(f"the scale must be {', '.join(SCALES)}; not {scale!r}")
        self.name, self.scale = name, "full" if scale == "cpu" and name in SAME_ON_A_CPU else scale
        self.folder = Path(results or REPOSITORY / "results") / self.scale
        self.rows = TABLES[name](self.scale)

    def run(self, seeds: int = 1) -> "Study":
        """Make the records that are missing or outdated and can be made here, and write the table."""
        return reproduce([self.name], self.scale, self.folder.parent, seeds=seeds)[0]

    def row(self, name: str, dataset: str | None = None) -> Row:
        return next(row for row in self.rows if row.name == name and dataset in (None, row.dataset))

    def records(self, row: Row) -> list[list[Record]]:
        """For each seed that is complete, the records of its folds."""
        seeds = [[read_record(self.folder, run) for run in row.with_seed(seed)] for seed in range(MOST_SEEDS)]
        return [[record for record in folds if record] for folds in seeds if all(folds)]

    def first_record(self, name: str, dataset: str | None = None) -> Record | None:
        return next((folds[0] for folds in self.records(self.row(name, dataset))), None)

    def images(self, row: Row) -> list[Columns]:
        """For each seed, the per-image columns of all its folds."""
        return [_columns(folds, row.output) for folds in self.records(row)]

    @cached_property
    def published(self) -> pd.DataFrame:
        """The papers' numbers for this table, also for rows and data that we do not run."""
        path = REPOSITORY / "data/published" / f"{self.name}.csv"
        return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["row", "dataset", "metric", "published"])

    @cached_property
    def table(self) -> pd.DataFrame:
        published = {tuple(line[:3]): line[3] for line in self.published.to_numpy()}
        lines: list[tuple] = []
        for row in self.rows:
            seeds = self.records(row)
            runs = [
                run.with_seed(record["config"]["seed"]).is_current(record)
                for folds in seeds
                for run, record in zip(row.runs, folds)
            ]
            notes = [row.note, "not measured" * (not seeds), "outdated" * (not all(runs))]
            notes += [
                "generated scenes" * row.dataset.startswith("generated"),
                seeds[0][0].get("note", "") if seeds else "",
            ]
            for metric in row.metrics:
                values = [_value(metric, folds, row.output) for folds in seeds]
                if metric == "ms_per_step":  # other work on the machine can only add to it
                    values = sorted(values)[:1]
                mean, sd = np.mean(values) if values else np.nan, np.std(values, ddof=1) if values[1:] else np.nan
                theirs = published.pop((row.name, row.dataset, metric), np.nan)
                lines.append(
                    (row.name, row.dataset, metric, mean, sd, len(values), theirs, "; ".join(filter(None, notes)))
                )
        if self.scale != "demo":
            lines += [(*key, np.nan, np.nan, 0, theirs, "published only") for key, theirs in published.items()]
        return pd.DataFrame(lines, columns=COLUMNS).round({"measured": 2, "sd": 2})

    def write(self) -> None:
        text = self.table.to_csv(index=False, lineterminator="\n", float_format="%.10g")
        write_text(self.folder / "tables" / f"{self.name}.csv", text)

    def conditions(self, lines: pd.DataFrame | None = None) -> str:
        """The data, scale, seeds and hardware behind the table, or behind some of its lines."""
        measured = (self.table if lines is None else lines).dropna(subset="measured")
        if measured.empty:
            return f"Scale `{self.scale}`: not measured."
        data = ", ".join(measured.dataset.unique()) + " (validation)" * all(
            "validation" in note for note in measured.note
        )
        seeds = " to ".join(map(str, sorted({measured.seeds.min(), measured.seeds.max()})))
        devices = sorted({record["device"] for row in self.rows for folds in self.records(row) for record in folds})
        return f"Scale `{self.scale}`; data: {data}; {seeds} seed(s); {' and '.join(devices)}."


def reproduce(
    names: Sequence[str],
    scale: str,
    results: PathLike | None = None,
    *,
    minutes: float | None = None,
    seeds: int = 1,
    fresh: bool = False,
    scheduler: str | None = None,
) -> list[Study]:
    """Run every row's first seed before any second one, and write the tables."""
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    studies = [Study(name, scale, results) for name in names or TABLES]
    wanted = {
        run: study.folder
        for seed in range(MOST_SEEDS)
        for study in studies
        for row in study.rows
        if seed < max(seeds, row.seeds)
        for run in row.with_seed(seed)
    }
    missing = [
        run
        for run, folder in wanted.items()
        if fresh or not ((old := read_record(folder, run)) and run.is_current(old))
    ]
    gpu = bool(scheduler) or torch.cuda.is_available()
    todo = [run for run in missing if is_obtainable(run.dataset) and (gpu or not run.needs_gpu)]
    say(
        f"{len(wanted) - len(missing)} run(s) reused from their records, {len(todo)} to run, "
        f"{len(missing) - len(todo)} left as they are for want of a GPU or of their data."
    )
    try:
        for run, record in fan_out(_execute, todo, scheduler, go_on=lambda: time.monotonic() < deadline):
            write_record(wanted[run], run, record)
            say(f"{run.file_name}: {record['seconds']:.0f} s")
    finally:
        for study in studies:
            study.write()
    return studies


def _execute(run: Run) -> Record:
    return run.execute(pick_device())


def _columns(folds: list[Record], output: str) -> Columns:
    parts = [record["images"][output] for record in folds]
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _value(metric: str, folds: list[Record], output: str) -> float:
    if metric in folds[0]["figures"]:
        return float(np.mean([record["figures"][metric] for record in folds]))
    return float(metric_of(metric, _columns(folds, output)))
