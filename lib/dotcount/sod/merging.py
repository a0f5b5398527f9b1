"""Merging the boxes of an object's parts by their density (section 2.4)."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from dotcount.data.metrics import centres


def box_counts(density: np.ndarray, cell: float, boxes: np.ndarray) -> np.ndarray:
    """The integral of a density map, whose cells are `cell` pixels wide, over each box."""
    integral = np.pad(density.cumsum(0, dtype=float).cumsum(1), ((1, 0), (1, 0)))
    corners = boxes.T[[[3, 1, 3, 1], [2, 2, 0, 0]]] / cell
    return np.array([1, -1, -1, 1]) @ ndimage.map_coordinates(integral, corners, order=1, mode="nearest")


def merge_by_density(boxes: np.ndarray, density: np.ndarray, cell: float, reach: float, d_b: float = 1.0) -> np.ndarray:
    """Join pairs of boxes within `reach` that hold less than `d_b` objects together: nearest first, each box once."""
    a, b = KDTree(centres(boxes)).query_pairs(reach, output_type="ndarray").T
    low = np.maximum(boxes[a, :2], boxes[b, :2])
    shared = np.hstack([low, np.maximum(low, np.minimum(boxes[a, 2:], boxes[b, 2:]))])
    counts = box_counts(density, cell, np.vstack([boxes, shared]))
    partial = counts[a] + counts[b] - counts[len(boxes) :] < d_b
    a, b = a[partial], b[partial]
    partner = np.arange(len(boxes))
    for pair in np.argsort(np.linalg.norm(centres(boxes[a]) - centres(boxes[b]), axis=1), kind="stable"):
        i, j = a[pair], b[pair]
        if partner[i] == i and partner[j] == j:
            partner[i], partner[j] = j, i
    joined = np.hstack([np.minimum(boxes, boxes[partner])[:, :2], np.maximum(boxes, boxes[partner])[:, 2:]])
    return joined[partner >= np.arange(len(boxes))]
