"""Self-correction supervision (section 3.1, eqs. 3-11), and the L2 loss that it replaces (eq. 8).

Both are called as `loss(density [B,1,H,W], points)`, with one tensor or array [K,2] of x and y for each image. The
points are in pixels of an image that is `stride` times as large as the density map; by default, in the map's cells.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dotcount.adscnet.responsibility import responsibilities
from dotcount.learning.density import START_VARIANCE, Points, gaussian_mixture, log_gaussians, pad_points

LEAST_MASS = 1e-8  # a Gaussian that is given less than this keeps its place and width


class Correction(NamedTuple):
    """The labels after EM, padded to the batch's largest K. Positions and variances are in the units of the points."""

    means: Tensor  # [B,K,2]
    variances: Tensor  # [B,K,2]
    masses: Tensor  # [B,K], N_k of the last E step; the only part that carries a gradient
    real: Tensor  # [B,K], 1 for a dot and 0 for padding
    target: Tensor  # [B,1,H,W], the corrected density map


class L2Loss(nn.Module):
    """Eq. 8, averaged over the batch, against a fixed Gaussian on each dot. `variance` is in cells squared."""

    def __init__(self, *, stride: float = 1, variance: float = START_VARIANCE) -> None:
        super().__init__()
        self.stride, self.variance = stride, variance

    def forward(self, density: Tensor, points: Sequence[Points]) -> Tensor:
        means, real = _dots_on(density, points, self.stride)
        target = gaussian_mixture(means, torch.full_like(means, self.variance), real, density.shape[2:])
        return (density.float() - target).square().sum() / len(density)


class SelfCorrectionLoss(nn.Module):
    """Eq. 11, averaged over the batch. `variance` and `variance_range` are in cells squared.

    `balance` departs from the paper when above 0: an image's eq. 10 is weighted by K**balance, where the paper lets
    a crop with one dot count as much as a crop with a thousand.
    """

    def __init__(
        self,
        iterations: int = 2,
        *,
        stride: float = 1,
        variance: float = START_VARIANCE,
        variance_range: tuple[float, float] = (0.5, 5.0),
        density_weight: float = 1.0,
        coefficient_weight: float = 1.0,
        balance: float = 0.0,
    ) -> None:
        super().__init__()
        if iterations < 1:
            raise ValueError(f"iterations must be at least 1, not {iterations}")
        self.iterations, self.stride = iterations, stride
        self.variance, self.variance_range = variance, variance_range
        self.density_weight, self.coefficient_weight, self.balance = density_weight, coefficient_weight, balance

    def correct(self, density: Tensor, points: Sequence[Points]) -> Correction:
        """Move and widen each dot's Gaussian to fit the estimated density."""
        means, real = _dots_on(density, points, self.stride)
        variances = torch.full_like(means, self.variance)
        estimate, shape = density[:, 0].float(), density.shape[2:]
        with torch.autocast(density.device.type, enabled=False):
            for _ in range(self.iterations):
                rows, columns = responsibilities(estimate, *log_gaussians(means, variances, shape), real)
                masses = rows.sum(-1)
                with torch.no_grad():  # the M step
                    mean, variance = torch.stack([_moments(columns), _moments(rows)], -1)  # eqs. 5 and 6
                    has_mass = masses[..., None] > LEAST_MASS
                    means = torch.where(has_mass, mean, means)
                    variances = torch.where(has_mass, variance.clamp(*self.variance_range), variances)
        target = gaussian_mixture(means, variances, real, shape)
        return Correction(means * self.stride, variances * self.stride**2, masses, real, target)

    def terms(self, density: Tensor, points: Sequence[Points]) -> tuple[Tensor, Tensor]:
        """The density map loss (eq. 9) and the coefficient loss (eq. 10)."""
        labels = self.correct(density, points)
        density_loss = (density.float() - labels.target).abs().mean()
        dots = labels.real.sum(1).clamp(min=1)
        per_image = ((labels.masses - 1).abs() * labels.real).sum(1) / dots  # the sum of |N_k / K - 1 / K|
        weights = dots**self.balance
        return density_loss, (per_image * weights).sum() / weights.sum()

    def forward(self, density: Tensor, points: Sequence[Points]) -> Tensor:
        density_loss, coefficient_loss = self.terms(density, points)
        return self.density_weight * density_loss + self.coefficient_weight * coefficient_loss


def _dots_on(density: Tensor, points: Sequence[Points], stride: float) -> tuple[Tensor, Tensor]:
    if density.ndim != 4 or density.shape[1] != 1 or len(density) != len(points):
        raise ValueError(f"expected density [B,1,H,W] for B = {len(points)} point sets, got {list(density.shape)}")
    if not stride > 0:
        raise ValueError(f"the stride must be above 0, not {stride}")
    return pad_points(points, density.shape[2:], density.device, stride)


def _moments(marginals: Tensor) -> Tensor:
    """Mean and variance [2,B,K] of unnormalised distributions [B,K,L] over a row of cells."""
    cells = torch.arange(marginals.shape[-1], device=marginals.device) + 0.5
    mass = marginals.sum(-1).clamp(min=LEAST_MASS)
    mean = marginals @ cells / mass
    return torch.stack([mean, (cells - mean[..., None]).square_().mul_(marginals).sum(-1) / mass])
