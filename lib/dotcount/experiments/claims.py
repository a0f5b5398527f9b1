"""A claim, and the verdict that the records give on it."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from dotcount.experiments.statistics import Gap
from dotcount.experiments.tables import Shown, markdown

LEAST_SEEDS = 3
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

    def cells(self) -> dict[str, str]:
        """A line of the table of verdicts."""
        cells = {"claim": self.text, "our gap": "", "95% interval": "", "paper's gap": "", "paper's gap inside?": ""}
        if self.published is not None:
            cells["paper's gap"] = f"{self.published:+.1f}"
        if self.gap:
            digits = 2 if max(abs(self.gap.low), abs(self.gap.high)) < 2 else 1
            cells["our gap"] = f"{self.gap.value:+.{digits}f} {self.unit}".strip()
        if self.gap and self.is_judged:
            cells["95% interval"] = f"{self.gap.low:+.{digits}f} to {self.gap.high:+.{digits}f}"
            if self.published is not None:
                cells["paper's gap inside?"] = "yes" if self.gap.low <= self.published <= self.gap.high else "no"
        return cells | {"verdict": self.full_verdict}

    def __str__(self) -> str:
        """The verdict with its evidence, for use in a sentence."""
        cells = self.cells()
        interval = f", 95% interval {cells['95% interval']}" if cells["95% interval"] else ""
        return f"{self.full_verdict} ({cells['our gap']}{interval})" if self.gap else self.full_verdict

    def _repr_markdown_(self) -> str:
        return f"{self.text}: {self}".replace("*", r"\*")


def table_of(claims: Iterable[Claim]) -> Shown:
    lines = [claim.cells() for claim in claims]
    return Shown(markdown(pd.DataFrame(lines)), {"claims": lines})


def verdict_on(gap: Gap) -> str:
    if gap.low > 0:
        return REPRODUCED
    return CONTRADICTED if gap.high < 0 else UNDECIDED
