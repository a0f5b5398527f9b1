"""The count error to expect on new images, from a few held-out ones."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import fdtri

from dotcount.data.sample import Sample
from dotcount.learning.holdout import unit_of

NEW_IMAGES = 10  # the range is that of the error over this many
CHANCES = (0.05, 0.95)


def error_range(
    count_error: float, error_if_unlucky: float, units: float, area_share: float = 1.0
) -> tuple[float, ...]:
    """The 90% prediction interval, in percent, from the error on this many independent units.

    An image's absolute error is taken to be exponential, so the ratio of two mean errors follows Fisher's F. On a few
    images, misses and false alarms can cancel by luck; one more unit, with `error_if_unlucky`, guards against that.
    Strips that are only `area_share` of their images overstate an image's random error, which lowers the bottom.
    """
    typical = (units * count_error + error_if_unlucky) / (units + 1)
    low, high = typical * fdtri(2 * NEW_IMAGES, 2 * (units + 1), CHANCES)
    return float(min(low * math.sqrt(area_share), count_error)), float(max(high, count_error))


def independent_units(samples: Sequence[Sample], counts: Sequence[float]) -> float:
    """How many groups or images these are worth. Those with most of the objects decide the error (Kish, 1965)."""
    totals: Counter = Counter()
    for sample, count in zip(samples, counts):
        totals[unit_of(sample)] += count  # type: ignore[assignment]
    sizes = np.array(list(totals.values()), float)
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if sizes.any() else 0.0
