"""Boxes from superpixels and saliency (the SOD paper's sections 2.3 and 2.4), one stage per function."""

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans, vq
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from skimage.color import rgb2lab
from skimage.segmentation import slic

from dotcount.data.metrics import centres

SIGMA_1, BETA, CLUSTERS = 0.2, 10, 3
SUPERPIXEL_SIDE, COMPACTNESS = 0.9, 15  # the side is in object sizes
MOST_SEEDS = 128  # per cluster; eq. 6 is a mean, so an even sample of them gives it


def superpixels(image: np.ndarray, size: float) -> np.ndarray:
    """SLIC labels [H,W] from 0, for an RGB image between 0 and 1."""
    wanted = max(1, round(image[..., 0].size / (SUPERPIXEL_SIDE * size) ** 2))
    return slic(image, wanted, COMPACTNESS, start_label=0, min_size_factor=0.2)


def mean_colours(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each superpixel's LAB colour [N,3], every channel scaled to 0..1 over the image unless it is flat."""
    flat = labels.ravel()
    sums = [np.bincount(flat, image[..., channel].ravel()) for channel in range(3)]
    lab = rgb2lab(np.stack(sums, 1) / np.maximum(np.bincount(flat), 1)[:, None])
    span = np.ptp(lab, axis=0)
    return (lab - lab.min(0)) / np.where(span > 1, span, np.inf)


def seed_superpixels(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    x, y = np.minimum(points.astype(int), np.array(labels.shape[::-1]) - 1).T
    return np.unique(labels[y, x])


def cluster_seeds(colours: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
    """The seeds in up to three groups by colour."""
    if not len(seeds):
        return []
    means, _ = kmeans(colours[seeds], min(CLUSTERS, len(seeds)), iter=2, seed=0)
    groups, _ = vq(colours[seeds], means)
    return [seeds[groups == group] for group in np.unique(groups)]


def gcd_maps(colours: np.ndarray, clusters: list[np.ndarray]) -> np.ndarray:
    """Eq. 6, [K,N]; low means like the cluster's seeds. Beta is inside the fraction, as in the paper's own source."""
    distances = (cdist(colours, colours[seeds[:: -(-len(seeds) // MOST_SEEDS)]]) for seeds in clusters)
    maps = [(1 / (np.exp(-distance / (2 * SIGMA_1**2)) + BETA)).mean(1) for distance in distances]
    return np.reshape(maps, (len(clusters), len(colours)))


def select_salient(maps: np.ndarray, references: list[np.ndarray]) -> np.ndarray:
    """The superpixels that, on any map, lie within one deviation of the mean over that map's reference seeds."""
    close = [np.abs(row - row[seeds].mean()) <= row[seeds].std() + 1e-12 for row, seeds in zip(maps, references)]
    return np.flatnonzero(np.any(close, axis=0))


def superpixel_boxes(labels: np.ndarray) -> np.ndarray:
    extents = ndimage.find_objects(labels + 1)
    return np.array([(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in extents], float)


def box_counts(density: np.ndarray, cell: float, boxes: np.ndarray) -> np.ndarray:
    """The integral of a density map, whose cells are `cell` pixels wide, over each box."""
    integral = np.pad(density.cumsum(0, dtype=float).cumsum(1), ((1, 0), (1, 0)))
    corners = boxes.T[[[3, 1, 3, 1], [2, 2, 0, 0]]] / cell
    return np.array([1, -1, -1, 1]) @ ndimage.map_coordinates(integral, corners, order=1, mode="nearest")


def merge_by_density(boxes: np.ndarray, density: np.ndarray, cell: float, reach: float) -> np.ndarray:
    """Join pairs of boxes within `reach` that hold less than one object together: nearest first, each box once."""
    a, b = KDTree(centres(boxes)).query_pairs(reach, output_type="ndarray").T
    low = np.maximum(boxes[a, :2], boxes[b, :2])
    shared = np.hstack([low, np.maximum(low, np.minimum(boxes[a, 2:], boxes[b, 2:]))])
    counts = box_counts(density, cell, np.vstack([boxes, shared]))
    partial = counts[a] + counts[b] - counts[len(boxes) :] < 1
    a, b = a[partial], b[partial]
    partner = np.arange(len(boxes))
    for pair in np.argsort(np.linalg.norm(centres(boxes[a]) - centres(boxes[b]), axis=1), kind="stable"):
        i, j = a[pair], b[pair]
        if partner[i] == i and partner[j] == j:
            partner[i], partner[j] = j, i
    joined = np.hstack([np.minimum(boxes, boxes[partner])[:, :2], np.maximum(boxes, boxes[partner])[:, 2:]])
    return joined[partner >= np.arange(len(boxes))]
