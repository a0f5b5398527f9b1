"""Metrics from the per-image columns of records, and how sure a difference between rows is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from dotcount.data import metrics

Columns = Mapping[str, np.ndarray]  # one seed's results: an entry for each image, or one number for the whole run
Metric = str | Callable[[Columns], np.ndarray]  # a name, or a function that reduces the columns' last axis
RESAMPLES = 1000
CONFIDENCE = 0.95
COUNT_METRICS = {"mae": metrics.mae, "rmse": metrics.rmse, "count_error": metrics.count_error, "bias": metrics.bias}


def evaluate(metric: Metric, columns: Columns) -> np.ndarray:
    """A named metric is a count error, a figure of the run, or f1, precision or recall with `@` and a matching.

    After the matching may come `:` and a class, or `:mean` for the mean over the classes.
    """
    if callable(metric):
        return metric(columns)
    if metric in COUNT_METRICS:
        return COUNT_METRICS[metric](columns["count"], columns["true"])
    if metric == "marked":
        return 100 * columns[metric].mean(-1)
    if metric in columns:
        return columns[metric]
    kind, _, matching = metric.partition("@")
    radius, colon, of_class = matching.partition(":")
    if of_class == "mean":
        classes = [name.removeprefix("true:") for name in columns if name.startswith("true:")]
        return np.mean([evaluate(f"{kind}@{radius}:{name}", columns) for name in classes], axis=0)
    names = (f"hits@{matching}", f"found{colon}{of_class}", f"true{colon}{of_class}")
    hits, found, true = (columns[name].sum(-1) for name in names)
    if kind == "f1":
        return metrics.f1(hits, found, true)
    return 100 * hits / np.maximum({"precision": found, "recall": true}[kind], 1)


@dataclass(frozen=True)
class Term:
    """One row's part in a gap."""

    weight: float
    metric: Metric
    seeds: Mapping[int, Columns]
    images: str  # names the images that it was scored on; terms with the same name are compared image by image


@dataclass(frozen=True)
class Gap:
    """A difference that a claim says is above 0, with its 95% interval."""

    value: float
    low: float
    high: float


def estimate_gap(terms: Sequence[Term], offset: float = 0) -> Gap:
    """The weighted sum of the terms' means over their seeds, plus `offset`. Every term needs two seeds or more.

    Both other test images and other seeds would give another gap. The images' part of the error comes from a paired
    bootstrap, and the seeds' part from Student's t. They are added in squares, each with its own quantile, which keeps
    the coverage however few the seeds are (Banerjee, 1961).
    """
    values = [{seed: float(evaluate(term.metric, one)) for seed, one in term.seeds.items()} for term in terms]
    shares = [
        {seed: term.weight * value / len(by_seed) for seed, value in by_seed.items()}
        for term, by_seed in zip(terms, values)
    ]
    gap = offset + sum(sum(by_seed.values()) for by_seed in shares)
    margin = float(np.hypot(_margin_from_images(terms), _margin_from_seeds(shares)))
    return Gap(gap, gap - margin, gap + margin)


def _margin_from_images(terms: Sequence[Term]) -> float:
    random = np.random.default_rng(0)
    variance = 0.0
    for images in dict.fromkeys(term.images for term in terms):
        alike = [term for term in terms if term.images == images]
        number = len(next(iter(alike[0].seeds.values())).get("true", ()))
        if number < 2:
            continue
        drawn = random.integers(number, size=(RESAMPLES, number))
        gaps = np.zeros(RESAMPLES)
        for term in alike:
            for columns in term.seeds.values():
                resampled = {name: column[drawn] if column.ndim else column for name, column in columns.items()}
                gaps += term.weight * evaluate(term.metric, resampled) / len(term.seeds)
        variance += _quantile(number) ** 2 * gaps.var() * number / (number - 1)
    return float(np.sqrt(variance))


def _margin_from_seeds(shares: Sequence[Mapping[int, float]]) -> float:
    """Runs with one seed share their random crops and start, so what a seed adds to the gap is summed over the rows."""
    every_seed = {seed for by_seed in shares for seed in by_seed}
    variance = 0.0
    for seed in every_seed:
        rows = [by_seed for by_seed in shares if seed in by_seed]
        added = [
            sum(by_seed[other] for by_seed in rows) for other in every_seed if all(other in by_seed for by_seed in rows)
        ]
        if len(added) < 2:
            return np.inf
        variance += _quantile(len(added)) ** 2 * float(np.var(added, ddof=1))
    return float(np.sqrt(variance))


def _quantile(observations: int) -> float:
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, observations - 1))
