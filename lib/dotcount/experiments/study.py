"""A study: the rows that a notebook defines, their table, and the claims that they settle."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from dotcount.adscnet.recipes import SCALES, Recipe
from dotcount.data.datasets import GENERATED, REPOSITORY, SOURCES, folds_of
from dotcount.errors import InputError, say
from dotcount.experiments import tables
from dotcount.experiments.claims import LEAST_SEEDS, Claim, judge, table_of
from dotcount.experiments.crowd_run import CrowdRun
from dotcount.experiments.notebook_cells import run_experiment_cells
from dotcount.experiments.row import Row
from dotcount.experiments.run import Data, Run
from dotcount.experiments.running import describe_cost, possible_jobs, train_missing
from dotcount.experiments.statistics import Metric
from dotcount.experiments.tables import PUBLISHED_ONLY, Shown
from dotcount.files import PathLike, write_text
from dotcount.learning.devices import pick_device

ERRORS = ("mae", "rmse", "count_error", "ms_per_step")  # the metrics of which less is better
Weights = Mapping[str | tuple[str, Metric], float]  # a row, or a row and its own metric, to its weight in a gap


class Study:
    """One table at one scale. With no scale it shows the most complete committed results, and trains nothing.

    `seeds` is the number that each row is trained with: three by default, and one at the `demo` scale.
    `data` is for the rows that name none: by default ShanghaiTech A, or generated crowds at the `demo` scale.
    `same_on_cpu` says that a CPU is enough for the `full` scale, which the `cpu` scale then shares.
    `stand_in` says that the data are not the paper's, which every verdict then repeats.
    """

    def __init__(
        self,
        name: str,
        scale: str | None = None,
        *,
        seeds: int | None = None,
        data: Data | None = None,
        metrics: Sequence[str] = ("mae", "rmse", "bias"),
        same_on_cpu: bool = False,
        stand_in: bool = False,
        results: PathLike | None = None,
    ) -> None:
        if scale not in (None, *SCALES):
            raise InputError(f"the scale must be {', '.join(SCALES)}; not {scale!r}")
        self.name, self.trains, self.seeds = name, scale is not None, seeds
        self.metrics, self.stand_in = metrics, stand_in
        self.results = Path(results or REPOSITORY / "results")
        self.scale = scale or self._scale_to_show()
        if same_on_cpu and self.scale == "cpu":
            self.scale = "full"
        self.data = data or ("generated_crowds" if self.scale == "demo" else "shanghaitech_a")
        self.rows: list[Row] = []
        self.claims: dict[str, Claim] = {}

    def add(
        self,
        name: str,
        method: Recipe | Run,
        data: Data | None = None,
        *,
        score_on: str = "test",
        seeds: int | None = None,
        metrics: Sequence[str] | None = None,
        output: str = "",
        needs_gpu: bool = False,
        note: str = "",
    ) -> None:
        """Add a row, in place of any with this name and data. `method` is a recipe, or a run with its own data."""
        run = CrowdRun(data or self.data, method, score_on=score_on) if isinstance(method, Recipe) else method
        if isinstance(run.dataset, str) and run.dataset not in (*SOURCES, *GENERATED):
            raise InputError(f"no data set is called {run.dataset}; use OwnData, or one of {', '.join(SOURCES)}")
        folds = folds_of(run.dataset) if isinstance(run.dataset, str) else []
        row = Row(
            table=self.name,
            name=name,
            folder=self.results / self.scale,
            runs=[replace(run, score_on=fold) for fold in folds] or [run],
            seeds=self.seeds or (1 if self.scale == "demo" else seeds or LEAST_SEEDS),
            metrics=metrics or self.metrics,
            output=output,
            needs_gpu=needs_gpu or (self.scale == "full" and isinstance(run, CrowdRun)),
            note=note,
        )
        row.refresh()
        self.rows = [other for other in self.rows if (other.name, other.dataset) != (name, row.dataset)] + [row]

    def run(self, device: str | None = None) -> Self:
        """Train the runs that have no current record, if a scale was given, and write the table."""
        try:
            if self.trains:
                train_missing(self.rows, device=device)
        finally:
            self.save()
        if not self.trains and (jobs := possible_jobs(self.rows, gpu=torch.cuda.is_available())):
            say(f'Set scale = "{self.scale}" to train what is missing: {describe_cost(jobs, pick_device(device))}.')
        return self

    def save(self) -> None:
        """Read the records again, and write the table's CSV file."""
        for row in self.rows:
            row.refresh()
        lines = self.lines()
        if lines.measured.notna().any() or self.trains:
            text = lines.round({"measured": 2, "sd": 2}).to_csv(index=False, lineterminator="\n", float_format="%.10g")
            write_text(self.results / self.scale / "tables" / f"{self.name}.csv", text)

    def keep_results_in(self, results: PathLike) -> None:
        self.results = Path(results)
        for row in self.rows:
            row.folder = self.results / self.scale

    def row(self, name: str, dataset: Data | None = None) -> Row:
        for row in self.rows:
            if row.name == name and (dataset is None or row.dataset == str(dataset)):
                return row
        raise InputError(f"{self.name} has no row {name!r}; it has {', '.join({row.name: 0 for row in self.rows})}")

    def per_seed(self, metric: Metric = "mae", output: str | None = None) -> pd.DataFrame:
        """The columns row, dataset, seed and value."""
        values = [
            (row.name, row.dataset, seed, value)
            for row in self.rows
            if callable(metric) or output or metric in row.metrics
            for seed, value in row.values(metric, output).items()
        ]
        return pd.DataFrame(values, columns=["row", "dataset", "seed", "value"])

    def lines(self) -> pd.DataFrame:
        """The table with a line for each row and metric, as in its CSV file but not rounded."""
        path = REPOSITORY / "data/published" / f"{self.name}.csv"
        published = {tuple(line[:3]): line[3] for line in pd.read_csv(path).to_numpy()} if path.exists() else {}
        lines: list[tuple] = []
        for row in self.rows:
            for metric in row.metrics:
                values = pd.Series(row.values(metric), dtype=float)
                theirs = published.pop((row.name, row.dataset, metric), np.nan)
                notes = "; ".join(filter(None, (row.note, row.state(metric))))
                lines.append((row.name, row.dataset, metric, values.mean(), values.std(), len(values), theirs, notes))
        if self.scale != "demo" and isinstance(self.data, str):
            lines += [(*key, np.nan, np.nan, 0, theirs, PUBLISHED_ONLY) for key, theirs in published.items()]
        return pd.DataFrame(lines, columns=tables.COLUMNS)

    def table(
        self,
        metrics: Sequence[str] | str | None = None,
        rows: Sequence[str] | None = None,
        datasets: Sequence[str] | None = None,
    ) -> Shown:
        """Ours and the paper's figures in separate columns. One metric, given as a string, is spread over data sets."""
        lines = self.lines()
        wanted = {"metric": [metrics] if isinstance(metrics, str) else metrics, "row": rows, "dataset": datasets}
        for column, values in wanted.items():
            lines = lines if values is None else lines[lines[column].isin(values)]
        if lines.empty:
            return Shown("Not part of this scale.")
        spread = isinstance(metrics, str)
        wide = tables.by_dataset(lines, list(lines.dataset.unique())) if spread else tables.by_metric(lines)
        title = f"{tables.heading(str(metrics))}. " if spread else ""
        facts = {"scale": self.scale, "completeness": _completeness_of(self.lines())}
        return Shown(f"{tables.markdown(wide)}\n\n{title}{tables.conditions(lines, self.rows, self.scale)}", facts)

    def compare(self, better: str, worse: str, *, metric: str = "mae", text: str | None = None, **more: Any) -> Claim:
        """The claim that one row beats another. `published` and `on` are as for `claim`."""
        sign = -1 if metric in ERRORS else 1
        return self.claim(text or f"{better} beats {worse}", {better: sign, worse: -sign}, metric=metric, **more)

    def claim(
        self,
        text: str,
        weights: Weights,
        *,
        metric: Metric = "mae",
        on: Sequence[Data] | None = None,
        published: float | None = None,
        offset: float = 0,
        output: str | None = None,
        unit: str | None = None,
        absolute: bool = False,
    ) -> Claim:
        """The claim that `offset` plus a weighted sum of rows' metrics, averaged over the data sets `on`, is above 0.

        `published` is the paper's value of that sum. `absolute` marks a claim about the level of an error, which only
        the paper's own networks can test.
        """
        datasets: Sequence[Data | None] = on or [None]
        parts = []
        for dataset in datasets:
            for key, weight in weights.items():
                name, own_metric = (key, metric) if isinstance(key, str) else key
                parts.append((weight / len(datasets), self.row(name, dataset), own_metric))
        if absolute and self.scale != "full":
            verdict, gap = "not testable at this scale", None
        else:
            verdict, gap = judge(parts, offset=offset, output=output, demo=self.scale == "demo")
        if unit is None:
            unit = "points" if "@" in str(metric) else tables.heading(metric) if isinstance(metric, str) else ""
        stand_in = self.stand_in or any(row.dataset not in SOURCES for _, row, _ in parts)
        self.claims[text] = Claim(text, verdict, gap, unit, published, stand_in)
        return self.claims[text]

    def verdicts(self) -> Shown:
        """Every claim so far. A gap is counted in its claim's favour."""
        return table_of(self.claims.values())

    def _scale_to_show(self) -> str:
        """That named by $DOTCOUNT_SHOW if it has results, or else the most complete."""
        if (wanted := os.environ.get("DOTCOUNT_SHOW")) and self._completeness(wanted):
            return wanted
        return "full" if self._completeness("full") >= max(self._completeness("cpu"), 1) else "cpu"

    def _completeness(self, scale: str) -> int:
        path = self.results / scale / "tables" / f"{self.name}.csv"
        return _completeness_of(pd.read_csv(path)) if path.exists() else 0


def _completeness_of(lines: pd.DataFrame) -> int:
    return int(lines.seeds.clip(upper=LEAST_SEEDS).sum())


def reproduce(
    names: Sequence[str],
    scale: str,
    results: PathLike | None = None,
    *,
    minutes: float | None = None,
    seeds: int | None = None,
    fresh: bool = False,
    scheduler: str | None = None,
    device: str | None = None,
) -> list[Study]:
    """Train and write the named tables, or all, as the notebooks define them. `seeds` overrides their own number."""
    studies = defined_studies(scale, seeds)
    if unknown := [name for name in names if name not in studies]:
        raise InputError(f"no table is called {unknown[0]}; there are {', '.join(studies)}")
    chosen = [studies[name] for name in names or studies]
    if results is not None:
        for study in chosen:
            study.keep_results_in(results)
    try:
        rows = [row for study in chosen if study.trains for row in study.rows]
        train_missing(rows, device=device, minutes=minutes, fresh=fresh, scheduler=scheduler)
    finally:
        for study in chosen:
            study.save()
    return chosen


def defined_studies(scale: str | None, seeds: int | None = None) -> dict[str, Study]:
    """Every study that the notebooks' experiment cells make, by name."""
    studies: dict[str, Study] = {}
    for path in sorted((REPOSITORY / "notebooks").glob("[0-9]*.ipynb")):
        variables = run_experiment_cells(path, {"scale": scale} | ({"seeds": seeds} if seeds else {}))
        studies |= {value.name: value for value in variables.values() if isinstance(value, Study)}
    return studies
