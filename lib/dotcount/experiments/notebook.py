"""What every notebook does: check its parameters, set the style of its figures, and state its answer."""

import ast
import os
import warnings
from collections import Counter
from collections.abc import Iterable

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from IPython import get_ipython

from dotcount.errors import InputError
from dotcount.experiments.claims import Claim
from dotcount.experiments.study import Study
from dotcount.experiments.tables import Shown, by_dataset, heading, markdown


def start() -> None:
    """Set the style of figures, and stop on a misspelt parameter, about which papermill itself only warns."""
    shell = get_ipython()
    check_parameters(shell.user_ns["In"][1:] if shell else [])
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    warnings.filterwarnings("ignore", "IProgress not found")  # our progress bars are plain text
    sns.set_theme("notebook", "whitegrid", "colorblind", rc={"figure.dpi": 80, "figure.constrained_layout.use": True})


def check_parameters(cells: list[str]) -> None:
    """`cells` are those run so far: the parameters cell, then the one that papermill injected, if any."""
    if len(cells) > 1 and cells[1].startswith("# Parameters\n"):
        known, given = _assigned_names(cells[0]), _assigned_names(cells[1])
        if unknown := sorted(given - known):
            raise InputError(f"this notebook has no parameter {unknown[0]}; it has {', '.join(sorted(known))}")


def show(content: str | pd.DataFrame) -> Shown:
    """Markdown, or a DataFrame as a table."""
    return Shown(content if isinstance(content, str) else markdown(content))


def published(study: Study, metric: str) -> Shown:
    """The paper's own figures, with a column for each of its data sets, and ours beside any that we have too."""
    lines = study.lines().query("metric == @metric").dropna(subset="published")
    if lines.empty:
        return Shown("")
    lines = lines.assign(note="")
    return Shown(f"{markdown(by_dataset(lines, list(lines.dataset.unique())))}\n\n{heading(metric)}, as published.")


def answer(text: str) -> Shown:
    """The answer to the notebook's title, which its page and the index put first."""
    return Shown(f"**Answer.** {text}", {"answer": text})


def tally(claims: Iterable[Claim]) -> str:
    """Several verdicts in a few words, such as "reproduced in 1 and not distinguishable in 2 of 3 comparisons"."""
    verdicts = Counter(claim.in_words for claim in claims)
    if len(verdicts) < 2:
        return next((f"{verdict} in all {n} comparisons" for verdict, n in verdicts.items()), "not measured")
    parts = [f"{verdict} in {n}" for verdict, n in verdicts.most_common()]
    return f"{', '.join(parts[:-1])} and {parts[-1]} of {verdicts.total()} comparisons"


def save_figure(study: Study, name: str) -> None:
    """Keep the current figure as a file too, for pages that link to it."""
    folder = study.results / study.scale / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    plt.savefig(folder / f"{name}.png", dpi=100, metadata={"Software": None})


def _assigned_names(cell: str) -> set[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
