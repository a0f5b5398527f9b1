"""Tables as Markdown, with one number and its spread to a cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import pandas as pd

from dotcount.experiments.row import Row

COLUMNS = ["row", "dataset", "metric", "measured", "sd", "seeds", "published", "note"]
FINE = ("ms", "peer_ms", "speedup", "times_static", "seconds", "peak_gb", "megapixels_per_s")  # two decimals below 5
PUBLISHED_ONLY = "published only"
HEADINGS = {
    "mae": "MAE",
    "rmse": "RMSE",
    "count_error": "count error (%)",
    "ms_per_step": "ms per step",
    "fit_seconds": "seconds to fit",
    "marked": "marked as unfamiliar (%)",
    "held_out_error": "error that fit measured (%)",
    "ms": "time (ms)",
    "peer_ms": "peer's time (ms)",
    "speedup": "times as fast as the peer",
    "seconds": "time (s)",
    "peak_gb": "peak memory (GB)",
    "megapixels_per_s": "megapixels a second",
    "peer_fit_seconds": "peer's seconds to its best F1",
    "training_speedup": "times as fast to that F1",
    "predicting_speedup": "times as fast to predict",
}


@dataclass(frozen=True)
class Shown:
    """Markdown for a notebook. The index of results collects its `facts` from the rendered page."""

    text: str
    facts: dict[str, Any] = field(default_factory=dict)

    def _repr_markdown_(self) -> tuple[str, dict[str, Any]]:
        return self.text, {"dotcount": self.facts}

    def __repr__(self) -> str:
        return self.text


def heading(metric: str) -> str:
    kind, _, matching = metric.partition("@")
    if not matching:
        return HEADINGS.get(metric, metric.replace("_", " "))
    if kind.startswith("peer_"):
        return f"peer's {heading(metric.removeprefix('peer_'))}"
    kind = "F1" if kind == "f1" else kind
    if ":" in matching:
        return f"{kind}, {matching.partition(':')[2]}"
    if matching == "point":
        return f"point {kind}"
    return f"{kind} within {matching[:-2]} px" if matching.endswith("px") else f"{kind} at IoU {matching}"


def markdown(table: pd.DataFrame) -> str:
    """Columns that are blank throughout are left out."""
    table = table.fillna("").astype(str)
    table = table.loc[:, (table != "").any()]
    lines = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(_as_text, line)) + " |" for line in lines)


def by_metric(lines: pd.DataFrame) -> pd.DataFrame:
    """A line for each row, with a column for each metric, and the paper's figure in a column beside it."""
    several = lines.dataset.nunique() > 1
    rows = []
    for (dataset, name), of_row in lines.groupby(["dataset", "row"], sort=False):
        cells = {"data": dataset if several else "", "method": name}
        for line in of_row.itertuples():
            cells[heading(line.metric)] = _measured(line)
            cells[f"paper's {heading(line.metric)}"] = _published(line)
        notes = [note for note in of_row.note.unique() if note != PUBLISHED_ONLY]
        rows.append(cells | {"seeds": of_row.seeds.max() or "", "note": "; ".join(filter(None, notes))})
    table = pd.DataFrame(rows, dtype=object)
    return table[[*table.columns.drop(["seeds", "note"]), "seeds", "note"]]


def by_dataset(lines: pd.DataFrame, datasets: Sequence[str]) -> pd.DataFrame:
    """One metric: a line for each row, with a column for each data set, and the paper's figure beside it."""
    columns = [name for dataset in datasets for name in (dataset, f"{dataset}, paper")]
    table = pd.DataFrame("", index=pd.Index(lines.row.unique(), name="method"), columns=columns)
    for line in lines.itertuples():
        outdated = " (outdated)" if "outdated" in line.note else ""
        table.loc[line.row, line.dataset] = (_measured(line) or _reason(line)) + outdated
        table.loc[line.row, f"{line.dataset}, paper"] = _published(line)
    return table.reset_index()


def conditions(lines: pd.DataFrame, rows: Sequence[Row], scale: str) -> str:
    """The scale, images, seeds and hardware behind some lines of a table."""
    measured = lines.dropna(subset="measured")
    if measured.empty:
        return f"Scale `{scale}`: not measured."
    rows = [row for row in rows if (row.name, row.dataset) in set(zip(measured.row, measured.dataset))]
    parts = {"cross-validated" if len(row.runs) > 1 else row.runs[0].score_on for row in rows}
    seeds = " to ".join(map(str, sorted({measured.seeds.min(), measured.seeds.max()})))
    devices = sorted({record["device"] for row in rows for folds in row.records.values() for record in folds})
    spread = " ± is the standard deviation over seeds." if measured.sd.count() else ""
    return (
        f"Scale `{scale}`; {' and '.join(sorted(parts))} images of {', '.join(measured.dataset.unique())}; "
        f"{seeds} seed(s); {' and '.join(devices)}.{spread}"
    )


def _measured(line: Any) -> str:
    if pd.isna(line.measured):
        return ""
    digits = 0 if abs(line.measured) >= 1000 else 2 if abs(line.measured) < 5 and line.metric in FINE else 1
    spread = f"\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{line.sd:.{digits}f}" if line.sd > 0 else ""
    return f"{line.measured:,.{digits}f}{spread}"


def _reason(line: Any) -> str:
    return next((reason for reason in ("needs a GPU", "not measured") if reason in line.note), "")


def _published(line: Any) -> str:
    return "" if pd.isna(line.published) else f"{line.published:g}"


def _as_text(cell: str) -> str:
    return escape(cell, quote=False).replace("*", r"\*").replace("|", r"\|")
