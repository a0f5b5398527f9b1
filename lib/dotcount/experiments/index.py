"""The index of results, collected from what the rendered notebooks show."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd

from dotcount.experiments.claims import CONTRADICTED, HEADINGS, REPRODUCED, UNDECIDED
from dotcount.experiments.tables import markdown

HOW_TO_READ = """\
## How to read a verdict

A gap is counted in its claim's favour. Its 95% interval allows both for other test images and for other seeds. A claim
is **reproduced** when the interval lies above 0, **contradicted** when it lies below 0, and otherwise **not
distinguishable**. No verdict is given under three seeds. Where the paper's gap lies inside the interval, our result is
compatible with the paper's, even if it cannot confirm it. No interval is widened for the number of claims.

MAE is the mean absolute error of an image's count, and RMSE its root mean square. At the `cpu` scale the crowd networks
have a frozen backbone and a narrow decoder, so a verdict speaks of those networks and not of the paper's. Where a table
was measured at both scales, the one with more seeds comes first, and the summary above counts its verdicts.
[Reproducing](../docs/reproducing.md) explains the scales. `run_all.sh` writes this page.
"""


@dataclass(frozen=True)
class Page:
    """An executed notebook. Its metadata names its `subject`, and its `source` in that paper."""

    name: str
    notebook: Any
    folder: str = ""

    @property
    def title(self) -> str:
        return self.notebook.cells[0].source.partition("# ")[2].partition("\n")[0]

    @property
    def subject(self) -> str:
        return self.notebook.metadata["dotcount"]["subject"]

    @property
    def scale(self) -> str | None:
        return next(self._facts("scale"), None)

    @property
    def completeness(self) -> int:
        return next(self._facts("completeness"), 0)

    @property
    def answer(self) -> str:
        return next(self._facts("answer"), "")

    @property
    def claims(self) -> list[dict[str, str]]:
        return list({claim["claim"]: claim for claims in self._facts("claims") for claim in claims}.values())

    def tagged(self, tag: str) -> str:
        """The Markdown that the cells with this tag show."""
        cells = (cell for cell in self.notebook.cells if tag in cell.metadata.get("tags", []))
        shown = (output.get("data", {}).get("text/markdown") for cell in cells for output in cell.outputs)
        return "\n\n".join(filter(None, shown))

    def _facts(self, name: str) -> Iterator[Any]:
        return (fact for cell in self.notebook.cells for fact in facts_of(cell, name))


def facts_of(cell: Any, name: str) -> Iterator[Any]:
    """What the tables, verdicts and answers that a cell shows say of themselves."""
    for output in cell.get("outputs", []):
        facts = output.get("metadata", {}).get("text/markdown", {}).get("dotcount", {})
        if name in facts:
            yield facts[name]


def index_text(pages: Sequence[Page]) -> str:
    """A summary of each subject's claims, then each page's answer, table and verdicts.

    A notebook with a page at both scales has its more complete one first, and only that one counts in the summary.
    """
    subjects = [(subject, list(group)) for subject, group in groupby(pages, key=lambda page: page.subject)]
    leading = [next(scales) for _, scales in groupby(pages, key=lambda page: page.name)]
    summaries = [
        f"**{subject}.** {_summary([page for page in group if page in leading])}"
        for subject, group in subjects
        if any(page.claims for page in group)
    ]
    parts = ["# Results", *summaries, HOW_TO_READ]
    for subject, group in sorted(subjects, key=lambda pair: not any(page.claims for page in pair[1])):
        parts.append(f"## {subject}")
        for page in group:
            source, link = page.notebook.metadata["dotcount"].get("source"), f"{page.folder}/{page.name}"
            heading = f"### {source}: {page.title}" if source else f"### {page.title}"
            parts.append(heading if page in leading else f"#### At the `{page.scale}` scale")
            parts.append(f"{page.answer} [Page]({link}.html), [notebook]({link}.ipynb).".strip())
            parts += [
                page.tagged("table"),
                markdown(pd.DataFrame(page.claims, columns=HEADINGS)) if page.claims else "",
            ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def fill_in_excerpts(text: str, pages: Sequence[Page]) -> str:
    """Between <!-- NAME --> and <!-- /NAME -->, put what the notebooks' cells tagged NAME show."""

    def filled(match: re.Match[str]) -> str:
        shown = "\n\n".join(filter(None, (page.tagged(match[1]) for page in pages)))
        return f"<!-- {match[1]} -->\n{shown}\n<!-- /{match[1]} -->" if shown else match[0]

    return re.sub(r"<!-- ([\w-]+) -->\n.*?<!-- /\1 -->", filled, text, flags=re.DOTALL)


def _summary(pages: Sequence[Page]) -> str:
    claims = [claim for page in pages for claim in page.claims]

    def having(verdict: str) -> list[dict[str, str]]:
        return [claim for claim in claims if claim["verdict"].startswith(verdict)]

    def listed(verdict: str) -> str:
        return "; ".join(claim["claim"] for claim in having(verdict)).replace("*", r"\*") or "none"

    undecided = having(UNDECIDED)
    inside = Counter(claim["paper's gap inside?"] for claim in undecided)
    unjudged = Counter(claim["verdict"] for claim in claims if not claim["95% interval"])
    for verdict in (REPRODUCED, CONTRADICTED):
        del unjudged[verdict]
    stand_in = " on stand-in data" if any("stand-in" in claim["verdict"] for claim in claims) else ""
    still_open = f"{len(undecided)} gave a gap too small to tell from chance"
    if inside["yes"] + inside["no"]:
        still_open += f" (the paper's gap lies inside {inside['yes']} of those intervals, and outside {inside['no']})"
    still_open += "".join(f'; {number} read "{verdict}"' for verdict, number in unjudged.items())
    return (
        f"Of {len(claims)} claims, {len(having(REPRODUCED))} held{stand_in} and {len(having(CONTRADICTED))} did not."
        "\n\n"
        f"- What held: {listed(REPRODUCED)}.\n- What did not: {listed(CONTRADICTED)}.\n- What is open: {still_open}."
    )
