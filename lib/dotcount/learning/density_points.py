"""As many points as a density map counts, each where about one object's worth of it lies."""

import numpy as np
from scipy.spatial import KDTree

FAINTEST = 0.01  # objects per cell; fainter cells do not move a point
MOVES = 5
LIGHT, HEAVY = 0.6, 1.5  # the density, in objects, of a point that is spare and of one that needs help
SHARPNESS = 3  # a point moves to the mean of its cells, weighted by their density to this power


def points_of_density(density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points [K,2] in cells, K being the rounded sum of the map [H,W], and the density that is nearest to each.

    The map is halved again and again into parts that hold whole numbers of objects. A few steps of k-means then draw
    each part's point onto a peak.
    """
    number = round(float(density.sum(dtype=float)))
    if not number:
        return np.zeros((0, 2)), np.zeros(0)
    cells = np.argwhere(density >= min(FAINTEST, density.max() / 2))
    places, masses = cells[:, ::-1] + 0.5, density[tuple(cells.T)].astype(float)
    points, weights = _halved(places, masses * (number / masses.sum()), number), masses**SHARPNESS
    for moves_left in reversed(range(MOVES)):
        nearest = KDTree(points).query(places)[1]
        totals = np.bincount(nearest, weights, number)[:, None]
        sums = np.column_stack([np.bincount(nearest, weights * along, number) for along in places.T])
        np.divide(sums, totals, out=points, where=totals > 0)
        held = np.bincount(nearest, masses, number)
        if moves_left > 1:
            _even_out(points, held, places, masses, nearest)
    return points, held


def _even_out(
    points: np.ndarray, held: np.ndarray, places: np.ndarray, masses: np.ndarray, nearest: np.ndarray
) -> None:
    """Move points that share one object, in place, to where one point stands for two."""
    order = np.argsort(held, kind="stable")
    light = order[held[order] < LIGHT]
    partners = KDTree(points).query(points[light], [2])[1].ravel()
    ranks = np.append(np.argsort(order), len(points))
    light = light[ranks[light] < ranks[partners]]  # of two light neighbours, the heavier stays
    heavy = order[::-1][: min(len(light), np.count_nonzero(held > HEAVY))]
    worst_served = np.lexsort((-masses * np.square(places - points[nearest]).sum(1), nearest))
    points[light[: len(heavy)]] = places[worst_served[np.searchsorted(nearest[worst_served], heavy)]]


def _halved(places: np.ndarray, masses: np.ndarray, number: int) -> np.ndarray:
    """The median place [number,2] of each part. All parts of one generation are cut at once, each across its length."""
    edges = np.array([0, number])  # of the parts, in objects counted along the cells' present order
    while True:
        middles = masses.cumsum() - masses / 2
        part = np.searchsorted(edges[1:-1], middles)
        totals = np.bincount(part, masses).clip(min=1e-12)
        means = [np.bincount(part, masses * along) / totals for along in places.T]
        spreads = [np.bincount(part, masses * (along - mean[part]) ** 2) for along, mean in zip(places.T, means)]
        order = np.lexsort((np.where((spreads[0] > spreads[1])[part], *places.T), part))
        places, masses = places[order], masses[order]
        if len(edges) > number:
            return places[np.searchsorted(masses.cumsum(), np.arange(number) + 0.5)]
        edges = np.union1d(edges, (edges[:-1] + edges[1:]) // 2)
