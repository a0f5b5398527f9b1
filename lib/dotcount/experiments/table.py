"""What a table is: rows, each the mean over seeds of some runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from dotcount.experiments.records import Run

SCALES = ("demo", "cpu", "full")
MOST_SEEDS = 5


@dataclass(frozen=True)
class Row:
    name: str
    runs: tuple[Run, ...]  # of seed 0: one run, or one per fold
    metrics: tuple[str, ...] = ("mae", "rmse")
    seeds: int = 1  # how many are run unless more are asked for; the table shows all that have a record
    output: str = ""  # which of the run's outputs, where one training is scored in several ways
    note: str = ""

    @property
    def dataset(self) -> str:
        return self.runs[0].dataset

    def with_seed(self, seed: int) -> Iterator[Run]:
        return (run.with_seed(seed) for run in self.runs)
