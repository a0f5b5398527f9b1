"""Choosing the score above which a detection counts, from dots alone."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dotcount.data.metrics import f1, hits, match_points
from dotcount.data.sample import Sample

Scored = tuple[np.ndarray, np.ndarray]  # points and their scores


def best_threshold(
    found: Sequence[Scored], samples: Sequence[Sample], radius: float, lowest: float = 0.1, balance: float = 0.0
) -> float:
    """The threshold with the best point F1, less `balance` times the percentage by which the total count is out.

    Of thresholds that do about equally well the middle one is taken, since it has the most room on both sides.
    """
    highest = max(np.quantile(np.concatenate([scores for _, scores in found] + [[lowest]]), 0.98), lowest + 1e-3)
    candidates = np.linspace(lowest, highest, 41)
    true = sum(len(sample.points) for sample in samples)
    merits = []
    for threshold in candidates:
        kept = [points[scores > threshold] for points, scores in found]
        matched = sum(hits(match_points(points, sample.points, radius)) for points, sample in zip(kept, samples))
        total = sum(map(len, kept))
        merits.append(f1(matched, total, true) - balance * 100 * abs(total - true) / max(true, 1))
    smooth = gaussian_filter1d(merits, 1.0, mode="nearest")
    return float(np.median(candidates[smooth >= smooth.max() - 0.25]))
