"""Boxes from superpixels and saliency (section 2.3), one stage per function."""

import math

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans, vq
from scipy.spatial.distance import cdist
from skimage.color import rgb2lab
from skimage.segmentation import slic

SIGMA_1, BETA, CLUSTERS = 0.2, 10, 3
MOST_SEEDS = 128  # per cluster; eq. 6 is a mean, so an even sample of them gives it


def superpixels(image: np.ndarray, side_px: float, compactness: float) -> np.ndarray:
    """SLIC labels [H,W] from 0, for an RGB image between 0 and 1."""
    wanted = max(1, round(image[..., 0].size / side_px**2))
    return slic(image, wanted, compactness, start_label=0, min_size_factor=0.2)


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
    """Eq. 6, the global colour distinction (GCD) maps [K,N]; low means like the cluster's seeds.

    Beta is inside the fraction, as in the paper's own source.
    """
    distances = (cdist(colours, colours[seeds[:: math.ceil(len(seeds) / MOST_SEEDS)]]) for seeds in clusters)
    maps = [(1 / (np.exp(-distance / (2 * SIGMA_1**2)) + BETA)).mean(1) for distance in distances]
    return np.reshape(maps, (len(clusters), len(colours)))


def select_salient(maps: np.ndarray, references: list[np.ndarray]) -> np.ndarray:
    """The superpixels that, on any map, lie within one deviation of the mean over that map's reference seeds."""
    close = [np.abs(row - row[seeds].mean()) <= row[seeds].std() + 1e-12 for row, seeds in zip(maps, references)]
    return np.flatnonzero(np.any(close, axis=0))


def superpixel_boxes(labels: np.ndarray) -> np.ndarray:
    extents = ndimage.find_objects(labels + 1)
    return np.array([(xs.start, ys.start, xs.stop, ys.stop) for ys, xs in extents], float)
