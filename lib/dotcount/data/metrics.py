"""Count errors, and the one matcher behind every precision, recall and F1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

CROWD_RADIUS_PX = 8.0  # points match within this where nothing tells the objects' size, as is usual for crowds


def mae(predicted: Any, true: Any) -> Any:
    return np.abs(np.subtract(predicted, true)).mean(-1)


def rmse(predicted: Any, true: Any) -> Any:
    return np.sqrt(np.square(np.subtract(predicted, true)).mean(-1))


def bias(predicted: Any, true: Any) -> Any:
    """The mean error, which is below 0 for an undercount."""
    return np.subtract(predicted, true).mean(-1)


def count_error(predicted: Any, true: Any) -> Any:
    """The images' absolute errors as a percentage of all their objects."""
    return 100 * np.abs(np.subtract(predicted, true)).sum(-1) / np.maximum(np.sum(true, -1), 1)


def f1(hits: Any, predicted: Any, true: Any) -> Any:
    """In percent, from totals. Finding nothing where there is nothing scores 100."""
    total = np.add(predicted, true)
    return np.where(total > 0, 200 * np.asarray(hits) / np.maximum(total, 1), 100.0)[()]


def point_f1(predicted: Sequence[np.ndarray], true: Sequence[np.ndarray], radius: float) -> float:
    """Over several images, whose points match one to one within `radius`."""
    matched = sum(hits(match_points(ours, theirs, radius)) for ours, theirs in zip(predicted, true, strict=True))
    return float(f1(matched, sum(map(len, predicted)), sum(map(len, true))))


def match_points(predicted: np.ndarray, true: np.ndarray, radius: float) -> np.ndarray:
    """For each prediction the index of its true point, or -1: as many one-to-one pairs within `radius` as exist."""
    pairs = KDTree(predicted).sparse_distance_matrix(KDTree(true), radius, output_type="ndarray")
    return _one_to_one(pairs["i"], pairs["j"], len(predicted), len(true))


def match_boxes(predicted: np.ndarray, true: np.ndarray, min_iou: float) -> np.ndarray:
    """The same for boxes whose IoU is at least `min_iou`."""
    rows, columns = overlapping(predicted, true, min_iou)
    return _one_to_one(rows, columns, len(predicted), len(true))


def hits(matches: np.ndarray) -> int:
    return int((matches >= 0).sum())


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes [...,4], pair by pair."""
    shared = np.clip(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / np.maximum(areas - shared, 1e-12)


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def overlapping(a: np.ndarray, b: np.ndarray, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the pairs with at least this IoU. Only near boxes are compared, so time grows with their number."""
    if not len(a) or not len(b):
        return np.zeros(0, int), np.zeros(0, int)
    # The centre of a box with that IoU is farthest off if the box is as long, or 1 / min_iou times as long.
    reach = (a[:, 2:] - a[:, :2]).max(1) * max(1 - min_iou, (1 / min_iou - 1) / 2) + 1e-6
    others, octaves, pairs = KDTree(centres(b)), np.ceil(np.log2(reach.clip(min=1e-6))), []
    for octave in np.unique(octaves):  # two trees are compared at one reach, so boxes of like size go together
        alike = np.flatnonzero(octaves == octave)
        near = KDTree(centres(a[alike])).sparse_distance_matrix(others, reach[alike].max(), np.inf, "ndarray")
        pairs.append([alike[near["i"]], near["j"]])
    rows, columns = np.concatenate(pairs, axis=1)
    keep = iou(a[rows], b[columns]) >= min_iou
    return rows[keep], columns[keep]


def suppress(boxes: np.ndarray, scores: np.ndarray, max_iou: float) -> np.ndarray:
    """Greedy non-maximum suppression, as a mask of the boxes to keep."""
    rank = np.argsort(np.argsort(-scores, kind="stable"))
    better, worse = overlapping(boxes, boxes, max_iou)
    keep = np.ones(len(boxes), bool)
    for a, b in sorted(
        zip(better[rank[better] < rank[worse]], worse[rank[better] < rank[worse]]), key=lambda p: rank[p[0]]
    ):
        keep[b] &= not keep[a]
    return keep


def spacing(points: np.ndarray, neighbours: int = 1) -> np.ndarray:
    """Each point's mean distance to its nearest neighbours; infinite where there are too few."""
    return KDTree(points).query(points, np.arange(2, neighbours + 2))[0].mean(1)


def _one_to_one(rows: np.ndarray, columns: np.ndarray, predicted: int, true: int) -> np.ndarray:
    graph = csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(predicted, true))
    return maximum_bipartite_matching(graph, perm_type="column")
