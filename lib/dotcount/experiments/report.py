"""Tables as Markdown: for the notebooks, the index of results, and the README's headline figures."""

import re
from pathlib import Path

import pandas as pd

from dotcount.data.datasets import REPOSITORY
from dotcount.experiments.claims import verdicts
from dotcount.experiments.study import Study
from dotcount.files import write_text

SECTIONS = {  # table: its notebook, and what it reproduces
    "adscnet": ("03_adscnet", "ADSCNet: the method, Figs. 3 and 5"),
    "batch_size": ("04_batch_size_and_bn", "ADSCNet Fig. 4: batch size and batch norm"),
    "em_iterations": ("05_em_iterations", "ADSCNet Table 2: EM iterations"),
    "label_noise": ("06_label_noise", "ADSCNet Fig. 6: label noise"),
    "sc_across_models": ("07_sc_across_models", "ADSCNet Table 3: SC across models"),
    "dilation": ("08_dilation", "ADSCNet Table 5: dilation"),
    "counting_benchmarks": ("09_counting_benchmarks", "ADSCNet Table 4: benchmarks"),
    "sod_f1": ("10_small_object_detection", "SOD Table 1 and its studies, on stand-in data"),
    "boxes_from_dots": ("11_boxes_from_dots", "Ours: boxes from dots"),
    "best_counter": ("12_best_counter", "Ours: a better crowd counter"),
    "speed": ("13_speed", "Ours: speed"),
}
CELL = ["metric", "measured", "sd", "published", "note"]
INTRODUCTION = """# Results

Every claim of both papers, with the verdict that the run records give. `run_all.sh` writes this page.

A verdict is *reproduced* or *contradicted* when the 95% interval of a paired bootstrap over test images and seeds
lies on one side of 0, and *not distinguishable* otherwise. It is *indicative* with fewer than three seeds, or below
the `full` scale: there the networks are smaller than the paper's, so a contradiction speaks about those networks and
not about the paper's. Numbers in a claim's brackets are the paper's gaps in MAE. Many are 1 to 3, which 182 test
images cannot resolve. [Reproducing](../docs/reproducing.md) explains the scales.

Without a table: {extras}.
"""


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(str(cell).replace("*", r"\*") for cell in line) + " |" for line in lines)


def wide(table: pd.DataFrame, columns: str = "metric") -> pd.DataFrame:
    """One line per row, with "mean ± deviation (published)" in each cell."""
    cells = table.assign(cell=[_cell(*line) for line in table[CELL].to_numpy()])
    spread = cells.pivot_table("cell", "row", columns, aggfunc=_joined, sort=False)  # type: ignore[arg-type]
    return (
        spread.reindex(index=table.row.unique(), columns=table[columns].unique())
        .fillna("")
        .rename_axis("")
        .reset_index()
    )


def _joined(cells: pd.Series) -> str:
    """The figures of one cell, saying "not measured" once if that is true of them all."""
    if all(cell.startswith("not measured") for cell in cells):
        return (
            "not measured " + " / ".join(filter(None, (cell.removeprefix("not measured").strip() for cell in cells)))
        ).strip()
    return " / ".join(cells)


def _cell(metric: str, measured: float, sd: float, published: float, note: str) -> str:
    if "published only" in note:
        return f"({published:g})"
    decimals = 0 if abs(measured) >= 1000 else 1 if abs(measured) >= 5 or "@" in metric else 2
    text = "not measured" if pd.isna(measured) else f"{measured:,.{decimals}f}"
    text += f" ± {sd:.1f}" * pd.notna(sd) + f" ({published:g})" * pd.notna(published)
    return text + " outdated" * ("outdated" in note)


def best_scale(name: str) -> Study:
    """The `full` table once its first data set has every row; until then, the `cpu` one."""
    full = Study(name, "full")
    complete = all(full.records(row) for row in full.rows if row.dataset == full.rows[0].dataset)
    return full if complete else Study(name, "cpu")


def write_index() -> None:
    def links(scale: str, notebook: str) -> str:
        return f"[{notebook}]({scale}/notebooks/{notebook}.ipynb) ([HTML]({scale}/notebooks/{notebook}.html))"

    parts = [
        INTRODUCTION.format(extras=" and ".join(links("full", n) for n in ("01_quickstart", "02_self_correction")))
    ]
    for name, (notebook, title) in SECTIONS.items():
        study = best_scale(name)
        table = f"[table]({study.scale}/tables/{name}.csv)"
        parts.append(f"## {title}\n\n{links(study.scale, notebook)}, {table}. {study.conditions()}\n")
        if len(judged := verdicts(study)):
            parts.append(markdown(judged) + "\n")
    write_text(REPOSITORY / "results/README.md", "\n".join(parts))


def headlines() -> str:
    crowds, best, boxes = (best_scale(name) for name in ("adscnet", "best_counter", "boxes_from_dots"))
    ours = best.table.query("row == 'Best' and dataset == 'shanghaitech_a' and metric in ('mae', 'rmse')")
    counts = wide(pd.concat([crowds.table, ours.assign(row=f"Ours (`{best.scale}`)")]))
    shown = ["Superpixel", "Faster R-CNN, 3000", "True dots, fixed box", "Detector", "Detector, as a user"]
    f1 = (
        boxes.table.query("metric in ('f1@0.5', 'f1@0.7')")
        .set_index("row")
        .loc[shown]
        .reset_index()
        .assign(sd=float("nan"))
    )
    seeds = f"{f1.seeds.min()} to {f1.seeds.max()} seeds"
    return (
        f"Counting crowds, with the paper's figures in brackets. {crowds.conditions()}\n\n"
        f"{markdown(counts.rename(columns=str.upper))}\n\n"
        f"Boxes from dots, as F1 at IoU 0.5 / 0.7 on the test splits; Superpixel is the SOD paper's method. "
        f"“As a user” means off-centre dots and no size given. "
        f"Scale `{boxes.scale}`; {seeds}.\n\n{markdown(wide(f1, 'dataset'))}\n"
    )


def speeds() -> str:
    study = Study("speed", "full")
    lines = [
        (name, ", ".join(f"{line[0]} {_cell(*line)}" for line in part[CELL].to_numpy()))
        if part.seeds.any()
        else (name, "not measured")
        for name, part in study.table.groupby("row", sort=False)
    ]
    return f"{markdown(pd.DataFrame(lines, columns=['path', 'measured']))}\n\n{study.conditions()}\n"


def fill_in(page: Path, name: str, text: str) -> None:
    """Replace what stands between <!-- name --> and <!-- /name -->."""
    block = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.DOTALL)
    write_text(page, block.sub(lambda _: text, page.read_text(encoding="utf-8")))


if __name__ == "__main__":
    write_index()
    fill_in(REPOSITORY / "README.md", "headlines", headlines())
    fill_in(REPOSITORY / "docs/speed.md", "speed", speeds())
