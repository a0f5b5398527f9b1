"""A claim, and the verdict that the records give on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from dotcount.experiments.row import Row
from dotcount.experiments.statistics import Gap, Metric, Term, estimate_gap
from dotcount.experiments.tables import Shown, markdown

LEAST_SEEDS = 3
HEADINGS = ["claim", "our gap", "95% interval", "paper's gap", "paper's gap inside?", "verdict"]
REPRODUCED, CONTRADICTED, UNDECIDED = "reproduced", "contradicted", "not distinguishable"


@dataclass(frozen=True)
class Claim:
    text: str
    verdict: str
    gap: Gap | None = None  # in the claim's favour
    unit: str = ""
    published: float | None = None  # the paper's gap
    stand_in: bool = False  # judged on other data than the paper's

    @property
    def is_judged(self) -> bool:
        return self.verdict in (REPRODUCED, CONTRADICTED, UNDECIDED)

    @property
    def full_verdict(self) -> str:
        return f"{self.verdict} on stand-in data" if self.stand_in and self.is_judged else self.verdict

    @property
    def in_words(self) -> str:
        """What follows "is" in a sentence."""
        reasons = {"needs a GPU": "untested for want of a GPU", "outdated": "not judged on outdated records"}
        return reasons.get(self.verdict, self.full_verdict.replace("no verdict", "not judged"))

    def cells(self) -> dict[str, str]:
        """A line of the table of verdicts."""
        cells = dict.fromkeys(HEADINGS, "") | {"claim": self.text, "verdict": self.full_verdict}
        if self.published is not None:
            cells["paper's gap"] = f"{self.published:+.1f}"
        if self.gap:
            digits = 2 if abs(self.gap.value) < 1 and self.gap.high - self.gap.low < 2 else 1
            cells["our gap"] = f"{self.gap.value:+.{digits}f} {self.unit}".strip()
        if self.gap and self.is_judged:
            cells["95% interval"] = f"{self.gap.low:+.{digits}f} to {self.gap.high:+.{digits}f}"
            if self.published is not None:
                cells["paper's gap inside?"] = "yes" if self.gap.low <= self.published <= self.gap.high else "no"
        return cells

    def __str__(self) -> str:
        """The verdict with its evidence, for use in a sentence."""
        cells = self.cells()
        interval = f", 95% interval {cells['95% interval']}" if cells["95% interval"] else ""
        return f"{self.in_words} ({cells['our gap']}{interval})" if self.gap else self.in_words

    def _repr_markdown_(self) -> str:
        return f"{self.text}: {self}".replace("*", r"\*")


def table_of(claims: Iterable[Claim]) -> Shown:
    lines = [claim.cells() for claim in claims]
    return Shown(markdown(pd.DataFrame(lines)), {"claims": lines})


def judge(
    parts: Sequence[tuple[float, Row, Metric]], *, offset: float, output: str | None, demo: bool
) -> tuple[str, Gap | None]:
    """The verdict on whether `offset` plus the weighted sum of some rows' metrics is above 0, and that sum."""
    if any(row.needs_gpu and not row.records for _, row, _ in parts):
        return "needs a GPU", None
    if not all(row.values(metric, output) for _, row, metric in parts):
        return "not measured", None
    if any(row.outdated for _, row, _ in parts):
        return "outdated", None
    terms = [
        Term(weight, metric, row.columns(output), images=f"{row.dataset} {row.runs[0].score_on}")
        for weight, row, metric in parts
    ]
    gap = estimate_gap(terms, offset)
    if demo:
        return "no verdict at the demo scale", gap
    if min(len(term.seeds) for term in terms) < LEAST_SEEDS:
        return f"no verdict under {LEAST_SEEDS} seeds", gap
    return verdict_on(gap), gap


def verdict_on(gap: Gap) -> str:
    if gap.low > 0:
        return REPRODUCED
    return CONTRADICTED if gap.high < 0 else UNDECIDED
