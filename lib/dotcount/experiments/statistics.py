"""Metrics from the per-image columns of records, and how sure a difference between two rows is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dotcount.data import metrics

Columns = dict[str, np.ndarray]  # one seed's: true, count, found and hits@..., one entry per image
Term = tuple[float, str, Sequence[Columns]]  # a weight, a metric, and a row's seeds
RESAMPLES = 2000


def metric_of(name: str, columns: Columns, images: np.ndarray | slice = slice(None)) -> np.ndarray:
    """A metric over the chosen images, or over each row of a matrix of them."""
    kind, _, where = name.partition("@")
    true = columns["true"][images]
    if not where:
        return {"mae": metrics.mae, "rmse": metrics.rmse, "count_error": metrics.count_error, "bias": _bias}[kind](
            columns["count"][images], true
        )
    hits, found = columns[f"hits@{where}"][images].sum(-1), columns["found"][images].sum(-1)
    if kind == "f1":
        return metrics.f1(hits, found, true.sum(-1))
    return 100 * hits / np.maximum({"precision": found, "recall": true.sum(-1)}[kind], 1)


@dataclass(frozen=True)
class Gap:
    """A difference that a claim says is above 0, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "reproduced" if self.low > 0 else "contradicted" if self.high < 0 else "not distinguishable"


def paired_bootstrap(datasets: Sequence[Sequence[Term]], plus: float = 0) -> Gap:
    """The weighted sum of some rows' metrics, averaged over data sets, plus a constant.

    The rows of a data set share each resample of its images. Every row's seeds are resampled on their own, since a
    seed number means nothing across methods.
    """
    random = np.random.default_rng(0)
    value, draws = float(plus), np.full(RESAMPLES, float(plus))
    for terms in datasets:
        images = len(terms[0][2][0]["true"])
        resampled = random.integers(images, size=(RESAMPLES, images))
        for weight, name, seeds in terms:
            per_seed = np.stack([metric_of(name, columns, resampled) for columns in seeds], 1)
            chosen = random.integers(len(seeds), size=per_seed.shape)
            draws += weight * np.take_along_axis(per_seed, chosen, 1).mean(1) / len(datasets)
            value += weight * float(np.mean([metric_of(name, columns) for columns in seeds])) / len(datasets)
    return Gap(value, *np.quantile(draws, [0.025, 0.975]).tolist())


def _bias(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    return (predicted - true).mean(-1)
