"""A row of a table: its runs, and the records that there are of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dotcount.experiments.records import Record, format_1_records, read_record
from dotcount.experiments.run import Run
from dotcount.experiments.statistics import Columns, Metric, evaluate


@dataclass(frozen=True)
class Job:
    """A run that has no current record, and where its record goes."""

    run: Run
    path: Path
    code: str
    row: "Row"


@dataclass(eq=False)
class Row:
    table: str
    name: str
    folder: Path  # of its scale
    runs: Sequence[Run]  # of seed 0: one run, or one for each fold
    seeds: int  # how many are trained; the table shows all that have a record
    metrics: Sequence[str]
    output: str  # which of the run's outputs it shows, where one training is scored in several ways
    needs_gpu: bool
    note: str
    records: dict[int, list[Record]] = field(default_factory=dict)  # for each complete seed, those of its folds
    outdated: bool = False  # whether they are from other code or data, there being no current ones
    jobs: list[Job] = field(default_factory=list)

    @property
    def dataset(self) -> str:
        return str(self.runs[0].dataset)

    @property
    def first_record(self) -> Record | None:
        return self.records[min(self.records)][0] if self.records else None

    def columns(self, output: str | None = None) -> dict[int, Columns]:
        """For each seed, the per-image columns of all its folds, and the means of their figures."""
        by_seed: dict[int, Columns] = {}
        for seed, folds in self.records.items():
            parts = [record.get("images", {}).get(self.output if output is None else output, {}) for record in folds]
            figures = {name: np.mean([one["figures"][name] for one in folds]) for name in folds[0]["figures"]}
            by_seed[seed] = figures | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return by_seed

    def values(self, metric: Metric, output: str | None = None) -> dict[int, float]:
        """A metric for each seed. An outdated record may lack what it needs."""
        try:
            return {seed: float(evaluate(metric, columns)) for seed, columns in self.columns(output).items()}
        except KeyError:
            if self.outdated:
                return {}
            raise

    def state(self, metric: Metric) -> str:
        """What a reader must know of its numbers, if anything."""
        if not self.values(metric):
            return "not measured; needs a GPU" if self.needs_gpu else "not measured"
        return "outdated" if self.outdated else ""

    def refresh(self, *, fresh: bool = False) -> None:
        """Look for records, and list the runs that lack a current one; with `fresh`, all runs."""
        code, checksum = self.runs[0].code_digest(), self.runs[0].data_checksum()
        current: list[dict[int, Record]] = []
        earlier: list[dict[int, Record]] = []
        self.jobs = []
        for run in self.runs:
            paths = sorted(self.folder.glob(f"runs/{run.file_prefix()}-seed*.json"))
            found = sorted(map(read_record, paths), key=lambda record: record["date"])
            earlier.append({record["config"]["seed"]: record for record in found})
            same = [record for record in found if (record["code"], record["checksum"]) == (code, checksum)]
            current.append({record["config"]["seed"]: record for record in same})
            for seed in range(self.seeds):
                if fresh or seed not in current[-1]:
                    path = self.folder / "runs" / f"{run.file_prefix()}-seed{seed}-{code}.json"
                    self.jobs.append(Job(replace(run, seed=seed), path, code, self))
        self.records = _complete_seeds(current) or _complete_seeds(earlier) or self._format_1_seeds()
        self.outdated = bool(self.records) and not _complete_seeds(current)

    def _format_1_seeds(self) -> dict[int, list[Record]]:
        by_seed: dict[int, list[Record]] = {}
        for record in format_1_records(self.folder, self.table, self.name, self.dataset):
            by_seed.setdefault(record["config"]["seed"], []).append(record)
        return {seed: folds for seed, folds in by_seed.items() if len(folds) == len(self.runs)}


def _complete_seeds(folds: list[dict[int, Record]]) -> dict[int, list[Record]]:
    return {seed: [fold[seed] for fold in folds] for seed in sorted(folds[0]) if all(seed in fold for fold in folds)}
