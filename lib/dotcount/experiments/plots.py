"""Charts of a study's numbers. Each draws nothing where nothing was measured."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns

from dotcount.experiments.study import Study
from dotcount.experiments.tables import heading

OURS, PAPERS = "#0173b2", "#d55e00"


def seeds(study: Study, metric: str = "mae", rows: Sequence[str] | None = None, published: bool = True) -> None:
    """Each current seed as a point, their mean as a bar, and the paper's figure as a diamond, by data set."""
    values = study.per_seed(metric)
    shown = {(row.name, row.dataset) for row in study.rows if not row.outdated and (rows is None or row.name in rows)}
    values = values.loc[[key in shown for key in zip(values.row, values.dataset)]]
    if values.empty:
        return
    names, datasets = list(values.row.unique()), list(values.dataset.unique())
    size = (max(7.5, 2.5 + 2.2 * len(datasets)), 1.2 + 0.36 * len(names))
    figure, axes = plt.subplots(1, len(datasets), figsize=size, sharey=True, squeeze=False)
    theirs = study.lines().dropna(subset="published").query("metric == @metric and row in @names")
    for ax, dataset in zip(axes[0], datasets):
        ours = values[values.dataset == dataset]
        means = ours.groupby("row").value.mean()
        ax.scatter(ours.value, ours.row.map(names.index), color=OURS, alpha=0.6, label="one seed")
        ax.scatter(means, means.index.map(names.index), marker="|", s=260, color="0.1", label="mean")
        if published and len(paper := theirs[theirs.dataset == dataset]):
            ax.scatter(paper.published, paper.row.map(names.index), marker="D", color=PAPERS, label="paper")
        ax.set(xlabel=heading(metric), title=dataset, yticks=range(len(names)), yticklabels=names)
        ax.set_ylim(len(names) - 0.5, -0.5)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)


def learning_curves(study: Study, rows: Sequence[str] | None = None, dataset: str | None = None) -> None:
    """The count error on training crops, which all losses share; the band spans the seeds."""
    dataset = dataset or study.rows[0].dataset
    points = [
        {"method": row.name, "done": 100 * point["step"] / record["curve"][-1]["step"], "error": point["crop_error"]}
        for row in study.rows
        if row.dataset == dataset and (rows is None or row.name in rows)
        for folds in row.records.values()
        for record in folds
        for point in record["curve"]
    ]
    if points:
        ax = plt.subplots(figsize=(8, 3.6))[1]
        sns.lineplot(pd.DataFrame(points), x="done", y="error", hue="method", errorbar=("pi", 100), ax=ax)
        ax.set(xlabel="training done (%)", ylabel="count error per training crop", title=dataset)
        ax.set_ylim(0, 1.15 * max(point["error"] for point in points if point["done"] > 10))
        sns.move_legend(ax, "upper left", bbox_to_anchor=(1, 1), frameon=False, title=None)


def trend(study: Study, places: Mapping[str, tuple[str, float]], xlabel: str, *, logarithmic: bool = False) -> None:
    """MAE against a setting, with each seed as a point. `places` gives each row its line and its x."""
    values = study.per_seed("mae").query("row in @places")
    if values.empty:
        return
    values = values.assign(method=[places[name][0] for name in values.row], x=[places[name][1] for name in values.row])
    ax = plt.subplots(figsize=(7, 3.8))[1]
    sns.lineplot(values, x="x", y="value", hue="method", errorbar=None, ax=ax)
    sns.scatterplot(values, x="x", y="value", hue="method", alpha=0.6, legend=False, ax=ax)
    ticks = sorted(values.x.unique())
    ax.set(xlabel=xlabel, ylabel="MAE", xscale="log" if logarithmic else "linear")
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.legend(frameon=False)


def counted_against_labelled(study: Study, rows: Sequence[str]) -> None:
    """Every scored image, for the first seed of each row."""
    measured = [study.row(name) for name in rows if study.row(name).records]
    if not measured:
        return
    size = (3.6 * len(measured), 3.7)
    _, axes = plt.subplots(1, len(measured), figsize=size, sharex=True, sharey=True, squeeze=False)
    for ax, row in zip(axes[0], measured):
        columns = next(iter(row.columns().values()))
        ax.scatter(columns["true"], columns["count"], s=12, color=OURS)
        ax.axline((0, 0), slope=1, color="0.4", lw=1)
        ax.set(title=row.name, xlabel="labelled count", ylabel="predicted count")
