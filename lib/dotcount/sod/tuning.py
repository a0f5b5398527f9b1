"""Choosing a method's open settings for one data set, by the F1 of its boxes on validation images."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from dotcount.data.metrics import f1, hits, match_boxes
from dotcount.data.sample import Sample
from dotcount.errors import InputError

IOU = 0.5


def choose_settings(
    boxes_of: Callable[..., np.ndarray], options: Mapping[str, Sequence[Any]], validation: Sequence[Sample]
) -> dict[str, Any]:
    """`boxes_of(sample, **settings)` is tried with one setting changed at a time, from each one's first option."""
    if not validation or any(sample.boxes is None for sample in validation):
        raise InputError("this method's settings are chosen on validation images with boxes; the data set has none")

    @cache
    def score(*values: Any) -> float:
        found = [boxes_of(sample, **dict(zip(options, values))) for sample in validation]
        true = [np.asarray(sample.boxes) for sample in validation]
        matched = sum(hits(match_boxes(ours, theirs, IOU)) for ours, theirs in zip(found, true))
        return float(f1(matched, sum(map(len, found)), sum(map(len, true))))

    best, before = {name: values[0] for name, values in options.items()}, None
    while best != before:
        before = best
        for name, values in options.items():
            candidates = [best, *(best | {name: value} for value in values)]
            best = max(candidates, key=lambda settings: score(*settings.values()))
    return best
