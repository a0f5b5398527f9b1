"""Looking inside a trained network, for what the paper says about its Figs. 5 and 6.

No data set gives the size of a head, so the distance to its nearest neighbours stands in for it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from torch import Tensor, nn

from dotcount.adscnet.adaptive_conv import AdaptiveDilatedConv2d
from dotcount.adscnet.self_correction import SelfCorrectionLoss
from dotcount.adscnet.training import predict_density
from dotcount.data.metrics import spacing

NEIGHBOURS = 3
SPARSE_PX = 32  # a head is sparse if no other dot is this near,
DENSE_PX = 12  # and dense if one is this near
RESPONSE_PX = 24  # a head's response is the density that is nearest to its dot, and within this distance
SPACING_BANDS = 8


def head_responses(density: Tensor, cell_px: float, dots: np.ndarray) -> dict[str, float]:
    """Sums over an image's sparse and dense heads: their number, their responses, and where those lie from the dot."""
    values = density.numpy().ravel()
    cells = np.flatnonzero(values)
    middles = (np.stack(np.unravel_index(cells, density.shape)[::-1], 1) + 0.5) * cell_px
    distance, head = KDTree(dots).query(middles, distance_upper_bound=RESPONSE_PX)
    near = np.isfinite(distance)
    head, weights = head[near], values[cells[near]]
    offsets = middles[near] - dots[head]
    masses, along_x, along_y = (np.bincount(head, weights * factor, len(dots)) for factor in (1, *offsets.T))
    sparse, dense = spacing(dots) > SPARSE_PX, spacing(dots) < DENSE_PX
    return {
        "sparse_heads": int(sparse.sum()),
        "sparse_mass": masses[sparse].sum(),
        "sparse_mass_dx": along_x[sparse].sum(),
        "sparse_mass_dy": along_y[sparse].sum(),
        "dense_heads": int(dense.sum()),
        "dense_mass": masses[dense].sum(),
    }


def label_recovery(density: Tensor, cell_px: float, true: np.ndarray, given: np.ndarray) -> dict[str, float]:
    """Sums over an image's moved dots of their distance from where they were, before and after the paper's EM."""
    corrected = SelfCorrectionLoss(stride=cell_px).correct(density[None, None], [given]).means[0, : len(given)].numpy()
    before, after = (np.linalg.norm(dots - true, axis=1) for dots in (given, corrected))
    moved = before > 0
    sums: dict[str, float] = {}
    for name, chosen in {"moved": moved, "sparse_moved": moved & (spacing(true) > SPARSE_PX)}.items():
        sums[name] = int(chosen.sum())
        sums |= {f"{name}_px_before": before[chosen].sum(), f"{name}_px_after": after[chosen].sum()}
    return sums


def dilation_maps(network: nn.Module, inputs: Tensor) -> list[np.ndarray]:
    """The dilations [h,w] that each adaptive layer uses on one preprocessed image."""
    maps: list[np.ndarray] = []

    def keep(layer: AdaptiveDilatedConv2d, arguments: tuple[Tensor]) -> None:
        maps.append(layer.dilation(*arguments)[0, 0].to("cpu", torch.float32).numpy())

    layers = [layer for layer in network.modules() if isinstance(layer, AdaptiveDilatedConv2d)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    if hooks:
        predict_density(network, inputs)
    for hook in hooks:
        hook.remove()
    return maps


def dilation_against_spacing(maps: Sequence[np.ndarray], dots: Sequence[np.ndarray], cell_px: float) -> dict:
    """One layer's dilations over some images, whose `dots` are in cells, and how they go with the heads' spacing."""
    everywhere = np.concatenate([rates.ravel() for rates in maps])
    cells = [np.minimum(points.astype(int), np.array(rates.shape[::-1]) - 1) for rates, points in zip(maps, dots)]
    at_heads = np.concatenate([rates[at[:, 1], at[:, 0]] for rates, at in zip(maps, cells)])
    gaps = cell_px * np.concatenate([spacing(points, NEIGHBOURS) for points in dots])
    bands = np.array_split(np.argsort(gaps), min(SPACING_BANDS, len(gaps)))
    return {
        "mean": everywhere.mean(),
        "sd": everywhere.std(),
        "share_at_zero": (everywhere < 0.05).mean(),
        "spearman": spearmanr(at_heads, gaps).statistic if np.ptp(at_heads) and np.ptp(gaps) else 0.0,
        "spacing_px": [np.median(gaps[band]) for band in bands],
        "at_spacing": [at_heads[band].mean() for band in bands],
    }


def spacing_spread(dots: np.ndarray) -> float:
    """How much the heads of an image differ in size."""
    return float(np.log(spacing(dots, NEIGHBOURS) + 1).std()) if len(dots) > NEIGHBOURS else 0.0
