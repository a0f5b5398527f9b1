"""How well a fitted model finds the labelled dots."""

from collections.abc import Sequence
from dataclasses import dataclass

from dotcount.data.metrics import count_error, f1, hits, match_points
from dotcount.data.sample import Sample
from dotcount.learning.model import Found


@dataclass(frozen=True)
class Scores:
    objects: int
    count_error: float  # percent
    point_f1: float  # percent


def score(found: Sequence[Found], samples: Sequence[Sample], radius_px: float) -> Scores:
    """Score what was found in each sample. A point matches a dot within `radius_px`."""
    true_counts = [len(sample.points) for sample in samples]
    matched = sum(hits(match_points(f.points, sample.points, radius_px)) for f, sample in zip(found, samples))
    return Scores(
        objects=sum(true_counts),
        count_error=float(count_error([f.count for f in found], true_counts)),
        point_f1=float(f1(matched, sum(len(f.points) for f in found), sum(true_counts))),
    )
