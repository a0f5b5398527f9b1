"""Objects from any density map: the SOD paper's pre-localisation (eqs. 4, 5) and two of its baselines.

Each takes a map [H,W] and the object size in its cells, and returns points (x, y) in cells with a score each.
"""

import numpy as np
import torch
from scipy import ndimage

from dotcount.data.metrics import suppress
from dotcount.data.sample import square_boxes
from dotcount.learning.density import around, find_peaks

LEAST_COUNT = 0.1  # below any threshold worth trying


def window_counts(density: np.ndarray, size: float) -> np.ndarray:
    """Eq. 4: the objects in a window of the object's size round each cell."""
    side = 2 * int(size / 2) + 1
    return ndimage.uniform_filter(density, side, mode="constant") * side**2


def peak_of_one_object(size: float) -> float:
    """The height of a Gaussian of mass 1 and a fifth of the object's size, as in the training density."""
    return 1 / (2 * np.pi * (0.2 * size) ** 2)


def local_maxima(density: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """A peak's score is its height, as a share of that of one whole object."""
    one = peak_of_one_object(size)
    cells, heights = find_peaks(torch.from_numpy(density), LEAST_COUNT * one / 2, max(1, round(size / 4)))
    values, positions = around(torch.from_numpy(density), cells)
    points = (values[..., None] ** 2 * positions).sum(1) / values.square().sum(1, keepdim=True)
    return points.numpy().astype(float), heights.numpy() / one


def prelocalise(density: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 5: local maxima, scored by the fullest window that holds them, to be compared with the threshold c_b."""
    points, _ = local_maxima(density, size)
    x, y = points.astype(int).T
    return points, ndimage.maximum_filter(window_counts(density, size), 2 * int(size / 4) + 1)[y, x]


def sliding_windows(density: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Windows a third of an object apart, scored by their count, with overlapping ones suppressed."""
    step = max(1, round(size / 3))
    counts = window_counts(density, size)[::step, ::step]
    points, scores = np.argwhere(counts > LEAST_COUNT)[:, ::-1] * step + 0.5, counts[counts > LEAST_COUNT]
    keep = suppress(square_boxes(points, size), scores, 0.19)
    return points[keep], scores[keep]
