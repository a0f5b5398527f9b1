"""The localiser that the paper cites (Ma, Yu and Chan, CVPR 2015): whole objects that best explain the windows' counts.

It minimises, over maps g of non-negative integers, the sum over sliding windows of |objects of g in it - its count in
the density map|, with the same term for the total. Patches of density that do not touch are solved one by one.
"""

import numpy as np
from scipy import ndimage, sparse
from scipy.optimize import LinearConstraint, milp
from scipy.spatial import KDTree

from dotcount.sod.localisation import peak_of_one_object, window_counts

CANDIDATE_HEIGHT = 0.3  # an object may stand only where the density reaches this share of one object's peak
MOST_NODES = 20  # of the search; a limit of time would make the result depend on the machine


def integer_programming(density: np.ndarray, size: float) -> np.ndarray:
    """Points (x, y) in cells, for a map [H,W] and the object size in its cells."""
    patches, number = ndimage.label(density > CANDIDATE_HEIGHT * peak_of_one_object(size))
    if not number:
        return np.zeros((0, 2))
    distance, nearest = ndimage.distance_transform_edt(patches == 0, return_indices=True)
    owners = np.where(distance <= size / 2, patches[tuple(nearest)], 0)  # each patch with the faint density round it
    points = []
    for label, window in enumerate(ndimage.find_objects(owners), 1):
        cells = _solve(density[window] * (owners[window] == label), patches[window] == label, size)
        points.append(cells + (window[0].start, window[1].start))
    return np.concatenate(points)[:, ::-1] + 0.5


def _solve(density: np.ndarray, candidates: np.ndarray, size: float) -> np.ndarray:
    """The rows and columns of one patch's objects. Each window has a variable for its excess and one for its lack."""
    half = step = max(1, int(size / 2))
    cells = np.argwhere(candidates)
    if density.sum() < 1.5:  # at most one object, which needs no search
        return cells[[density[candidates].argmax()] if density.sum() > 0.5 else []]
    # Windows half an object apart hardly tell the cells between them apart, so the densest stands for each square.
    cells = cells[np.argsort(-density[candidates], kind="stable")]
    cells = cells[np.unique(cells // step, axis=0, return_index=True)[1]]
    counts = window_counts(np.pad(density, half), size)[::step, ::step]
    middles = np.argwhere(np.ones(counts.shape)) * step - half
    pairs = KDTree(middles).sparse_distance_matrix(KDTree(cells), half, p=np.inf, output_type="ndarray")
    used, windows = np.unique(pairs["i"], return_inverse=True)
    holds = sparse.coo_array((np.ones(len(pairs)), (windows, pairs["j"])), shape=(len(used), len(cells)))
    holds, wanted = sparse.vstack([holds, np.ones((1, len(cells)))]), np.append(counts.ravel()[used], density.sum())
    slack = sparse.eye_array(len(wanted))
    is_object = np.arange(len(cells) + 2 * len(wanted)) < len(cells)
    solution = milp(
        np.where(is_object, 0.0, 1.0),
        integrality=is_object,
        constraints=LinearConstraint(sparse.hstack([holds, -slack, slack]), wanted, wanted),
        options={"node_limit": MOST_NODES, "mip_rel_gap": 0.1},
    )
    return np.repeat(cells, solution.x[: len(cells)].round().astype(int), axis=0)
