"""Principal components, which make a frozen backbone's features few enough to keep in memory."""

import torch
from torch import Tensor

ROWS_PER_MAP = 2000  # the components are found on about this many cells of each image


def some_cells(features: Tensor) -> Tensor:
    """Rows [N,...] on the CPU, spread evenly over a map of features [h,w,...]."""
    rows = features.flatten(0, 1)
    return rows[:: 1 + len(rows) // ROWS_PER_MAP].cpu().float()


def half_whitening(rows: Tensor, components: int) -> Tensor:
    """The projection [C,components] of centred rows [N,C]. Each component is scaled by its variance to the -1/4."""
    variances, axes = torch.linalg.eigh(torch.cov(rows.T, correction=0).double())
    variances, axes = variances.flip(0)[:components], axes.flip(1)[:, :components]
    axes = axes * axes.sum(0).sign()  # an eigenvector's sign would differ between machines
    variances = variances.clamp(min=1e-6 * variances[0] + 1e-12)
    return axes * variances**-0.25 / variances.sqrt().mean().sqrt()
