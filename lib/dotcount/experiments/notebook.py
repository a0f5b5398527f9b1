"""What every notebook does: check its parameters, and show tables, verdicts and figures."""

import ast
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython import get_ipython
from IPython.display import Markdown, display

from dotcount.data.datasets import REPOSITORY
from dotcount.errors import InputError
from dotcount.experiments.claims import verdicts
from dotcount.experiments.report import markdown, wide
from dotcount.experiments.study import Study


def start() -> None:
    """Set the style of figures, and stop on a misspelt parameter, about which papermill itself only warns."""
    shell = get_ipython()
    check_parameters(shell.user_ns["In"][1:] if shell else [])
    warnings.filterwarnings("ignore", "IProgress not found")  # our progress bars are plain text
    sns.set_theme("notebook", "whitegrid", "colorblind", rc={"figure.dpi": 80, "figure.autolayout": True})


def check_parameters(cells: list[str]) -> None:
    """`cells` are those run so far: the parameters cell, then the one that papermill injected, if any."""
    if len(cells) > 1 and cells[1].startswith("# Parameters\n"):
        known, given = (
            {n.id for n in ast.walk(ast.parse(c)) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
            for c in cells[:2]
        )
        if unknown := sorted(given - known):
            raise InputError(f"this notebook has no parameter {unknown[0]}; it has {', '.join(sorted(known))}")


def write(text: str) -> None:
    display(Markdown(text))


def show_table(study: Study, query: str = "seeds >= 0", columns: str = "metric") -> None:
    """The lines of the table that match a pandas query."""
    table = study.table.query(query)
    legend = " Published figures are in brackets." * bool(table.published.count())
    legend += " ± is the deviation over seeds." * bool(table.sd.count())
    write(
        f"{markdown(wide(table, columns))}\n\n{study.conditions(table)}{legend}" if len(table) else "Not at this scale."
    )


def show_frame(table: pd.DataFrame) -> None:
    write(markdown(table))


def show_verdicts(study: Study) -> None:
    judged = verdicts(study)
    unsettled = judged.verdict.str.startswith("not distinguishable").sum()
    caveat = (
        f"\n\nFor {unsettled} of these, the test images and seeds at hand cannot resolve a gap of the size measured."
    )
    write(markdown(judged) + caveat * bool(unsettled))


def save_figure(scale: str, name: str, results: str | None = None) -> None:
    """Keep the current figure as a file too, for pages that link to it."""
    folder = Path(results or REPOSITORY / "results") / scale / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    plt.savefig(folder / f"{name}.png", dpi=100, metadata={"Software": None})
