"""Density maps from dots, and dots from density maps. A cell's middle is at its index plus 0.5."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

START_VARIANCE = 0.5  # in density-map pixels squared


def pad_points(points: Sequence[Tensor], device: torch.device) -> tuple[Tensor, Tensor]:
    """B tensors [K,2] as one [B,K,2] with the largest K, and a [B,K] mask that is 1 for real dots."""
    padded = pad_sequence([p.detach().reshape(-1, 2).float() for p in points], batch_first=True)
    real = torch.arange(padded.shape[1]) < torch.tensor([p.numel() // 2 for p in points])[:, None]
    return padded.to(device, non_blocking=True), real.float().to(device, non_blocking=True)


def gaussian_factors(means: Tensor, variances: Tensor, real: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Diagonal Gaussians as their factors along y [B,K,H] and x [B,K,W]; `gy.mT @ gx` is their mixture.

    Each factor is normalised on the grid, so a dot at the border still sums to 1.
    """
    factors = []
    for axis, length in ((1, shape[0]), (0, shape[1])):
        cells = torch.arange(length, device=means.device) + 0.5
        exponent = (cells - means[..., axis, None]).square_().div_(-2 * variances[..., axis, None])
        exponent -= exponent.amax(-1, keepdim=True)
        # Tails are cut at 1e-13: smaller ones multiply into denormal numbers, on which a CPU crawls.
        factor = F.threshold(exponent.clamp_(min=-31).exp_(), 1e-13, 0, inplace=True)
        factors.append(factor.mul_(real[..., None] / factor.sum(-1, keepdim=True)))
    return factors[0], factors[1]


def density_target(
    points: Sequence[Tensor], shape: Sequence[int], variance: float = START_VARIANCE, device: torch.device | None = None
) -> Tensor:
    """Eq. 1: [B,1,H,W] maps, each summing to the number of its dots. `points` are in map pixels."""
    means, real = pad_points(points, device or points[0].device)
    with torch.autocast(means.device.type, enabled=False):
        gy, gx = gaussian_factors(means, torch.full_like(means, variance), real, shape)
        return (gy.mT @ gx)[:, None]


def find_peaks(heat: Tensor, floor: float, radius: int = 1) -> tuple[Tensor, Tensor]:
    """Local maxima of an [H,W] map that exceed `floor`: their cells [K,2] as (x, y), and their heights."""
    padded = F.pad(heat, (radius,) * 4, value=-torch.inf)
    ys, xs = torch.nonzero(heat > floor, as_tuple=True)
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            own, other = heat[ys, xs], padded[ys + radius + dy, xs + radius + dx]
            keep = own > other if (dy, dx) < (0, 0) else own >= other  # of equal neighbours, the first stays
            ys, xs = ys[keep], xs[keep]
    return torch.stack([xs, ys], 1), heat[ys, xs]


def around(maps: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """The 3 x 3 values [...,K,9] of maps [...,H,W] round each cell (0 outside), and their positions [K,9,2]."""
    steps = torch.arange(-1, 2, device=cells.device)
    near = cells[:, None] + torch.cartesian_prod(steps, steps)
    return F.pad(maps, (1, 1, 1, 1))[..., near[..., 1] + 1, near[..., 0] + 1], near + 0.5


def density_peaks(density: Tensor) -> tuple[Tensor, Tensor]:
    """Points [K,2] in map pixels, each at the centre of mass of its peak, and the mass round them."""
    values, positions = around(density, find_peaks(density, 0.02)[0])
    mass = values.sum(1)
    points = (values[..., None] * positions).sum(1) / mass[:, None]
    return points[mass > 0.35], mass[mass > 0.35]
