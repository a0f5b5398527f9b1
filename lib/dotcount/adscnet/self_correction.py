"""Self-correction supervision (Bai et al., CVPR 2020, eqs. 3-11).

The paper holds every Gaussian as a map, K x H x W numbers in all. Its covariances are diagonal, so here each is a
row times a column, and the sums of EM become matrix products over K x (H + W) numbers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dotcount.learning.density import START_VARIANCE, gaussian_factors, pad_points


class Correction(NamedTuple):
    """The labels after EM, padded to the batch's largest K. Positions are (x, y) in density-map pixels."""

    means: Tensor  # [B,K,2]
    variances: Tensor  # [B,K,2]
    masses: Tensor  # [B,K], N_k of the last E step; the only part that carries a gradient
    real: Tensor  # [B,K], 1 for a dot and 0 for padding
    target: Tensor  # [B,1,H,W], the corrected density map


class SelfCorrectionLoss(nn.Module):
    """Eq. 11, averaged over the batch: `loss(density [B,1,H,W], B tensors [K,2] in density-map pixels)`.

    `balance` departs from the paper when above 0: an image's eq. 10 is weighted by K**balance, where the paper lets
    a crop with one dot count as much as a crop with a thousand.
    """

    def __init__(
        self,
        iterations: int = 2,
        *,
        variance: float = START_VARIANCE,
        variance_range: tuple[float, float] = (0.5, 5.0),
        density_weight: float = 1.0,
        coefficient_weight: float = 1.0,
        balance: float = 0.0,
    ) -> None:
        super().__init__()
        if iterations < 1:
            raise ValueError(f"iterations must be at least 1, not {iterations}")
        self.iterations, self.variance, self.variance_range = iterations, variance, variance_range
        self.density_weight, self.coefficient_weight, self.balance = density_weight, coefficient_weight, balance

    def correct(self, density: Tensor, points: Sequence[Tensor]) -> Correction:
        """Move and widen each dot's Gaussian to fit the estimated density."""
        if density.ndim != 4 or density.shape[1] != 1 or len(density) != len(points):
            raise ValueError(f"expected density [B,1,H,W] for B = {len(points)} point sets, got {list(density.shape)}")
        with torch.autocast(density.device.type, enabled=False):
            estimate, shape = density[:, 0].float(), density.shape[2:]
            means, real = pad_points(points, density.device)
            variances = torch.full_like(means, self.variance)
            gy, gx = gaussian_factors(means, variances, real, shape)
            for _ in range(self.iterations):
                # Eqs. 3 and 4: R_k = Z_k * ratio. Far from every dot, the 1e-8 leaves the mass to the background.
                ratio = estimate / (gy.mT @ gx + 1e-8)
                rows = gy * (gx @ ratio.mT)  # R_k summed along x, [B,K,H]
                masses = rows.sum(-1)
                with torch.no_grad():
                    columns = gx * (gy @ ratio)  # R_k summed along y, [B,K,W]
                    mean, variance = torch.stack([_moments(columns), _moments(rows)], -1)  # eqs. 5 and 6
                    fed = masses[..., None] > 1e-8  # a Gaussian with no mass stays as it is
                    means = torch.where(fed, mean, means)
                    variances = torch.where(fed, variance.clamp(*self.variance_range), variances)
                    gy, gx = gaussian_factors(means, variances, real, shape)
            return Correction(means, variances, masses, real, (gy.mT @ gx)[:, None])

    def forward(self, density: Tensor, points: Sequence[Tensor]) -> Tensor:
        labels = self.correct(density, points)
        whole = (density.float() - labels.target).abs().mean()  # eq. 9
        dots = labels.real.sum(1).clamp(min=1)
        individuals = ((labels.masses - 1).abs() * labels.real).sum(1) / dots  # eq. 10: sum of |N_k / K - 1 / K|
        weights = dots**self.balance
        return self.density_weight * whole + self.coefficient_weight * (individuals * weights).sum() / weights.sum()


def _moments(marginals: Tensor) -> Tensor:
    """Mean and variance [2,B,K] of unnormalised distributions [B,K,L] over a row of cells."""
    cells = torch.arange(marginals.shape[-1], device=marginals.device) + 0.5
    mass = marginals.sum(-1).clamp(min=1e-12)
    mean = marginals @ cells / mass
    return torch.stack([mean, (cells - mean[..., None]).square_().mul_(marginals).sum(-1) / mass])
