"""Density maps from dots, and dots from density maps. A cell's middle is at its index plus 0.5."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.errors import InputError
from dotcount.learning.devices import to_device

type Points = Tensor | np.ndarray  # [K,2], x and y
START_VARIANCE = 0.5  # in cells squared
FAINTEST_LOG = -30.0  # a Gaussian's tails are cut here: smaller values multiply into denormals, on which a CPU crawls


def pad_points(
    points: Sequence[Points], shape: Sequence[int], device: torch.device, stride: float = 1
) -> tuple[Tensor, Tensor]:
    """B sets of dots as one [B,K,2] in cells of a map of this shape, and a [B,K] mask that is 1 for real dots."""
    arrays = [dots.detach().float().cpu().numpy() if isinstance(dots, Tensor) else np.asarray(dots) for dots in points]
    if wrong := [dots.shape for dots in arrays if dots.size and dots.shape[1:] != (2,)]:
        raise InputError(f"each image's points must have the shape [K,2], not {list(wrong[0])}")
    joined = np.concatenate([dots.reshape(-1, 2) for dots in arrays]) / stride
    size = np.array([shape[1], shape[0]])
    slack = 4 + 0.1 * size
    far = ~((joined >= -slack) & (joined <= size + slack)).all(1)
    if far.any():
        x, y = joined[far][0] * stride
        raise InputError(
            f"the point ({x:g}, {y:g}) lies far outside a map of {size[0]} x {size[1]} cells at stride {stride:g}; "
            "points are (x, y), and if they are in pixels of the image, give the network's stride"
        )
    counts = np.array([len(dots) for dots in arrays])
    real = np.arange(max(counts.max(), 1)) < counts[:, None]
    padded = np.zeros((*real.shape, 2), np.float32)
    padded[real] = joined
    return to_device(padded, device), to_device(real.astype(np.float32), device)


def log_gaussians(means: Tensor, variances: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Diagonal Gaussians as the logarithms of their factors along y [B,K,H] and x [B,K,W].

    Each factor is normalised on the grid, so a dot at the border still sums to 1.
    """
    factors = []
    for axis, length in ((1, shape[0]), (0, shape[1])):
        cells = torch.arange(length, device=means.device) + 0.5
        exponent = (cells - means[..., axis, None]).square_().div_(-2 * variances[..., axis, None])
        exponent -= exponent.amax(-1, keepdim=True)
        factors.append(exponent.sub_(exponent.clamp(min=FAINTEST_LOG).exp_().sum(-1, keepdim=True).log_()))
    return factors[0], factors[1]


def gaussian_mixture(means: Tensor, variances: Tensor, real: Tensor, shape: Sequence[int]) -> Tensor:
    """Maps [B,1,H,W] with a Gaussian of mass 1 at each real mean."""
    with torch.autocast(means.device.type, enabled=False):
        along_y, along_x = (
            F.threshold(factor.clamp_(min=FAINTEST_LOG).exp_(), 1e-13, 0, inplace=True)
            for factor in log_gaussians(means, variances, shape)
        )
        return (along_y.mul_(real[..., None]).mT @ along_x)[:, None]


def density_target(
    points: Sequence[Points], shape: Sequence[int], variance: float = START_VARIANCE, device: torch.device | None = None
) -> Tensor:
    """Eq. 1: [B,1,H,W] maps, each summing to the number of its dots. `points` are in cells."""
    means, real = pad_points(points, shape, device or torch.device("cpu"))
    return gaussian_mixture(means, torch.full_like(means, variance), real, shape)


def find_peaks(heat: Tensor, floor: float, radius: int = 1) -> tuple[Tensor, Tensor]:
    """Local maxima of an [H,W] map that exceed `floor`: their cells [K,2] as (x, y), and their heights."""
    padded = F.pad(heat, (radius,) * 4, value=-torch.inf)
    ys, xs = torch.nonzero(heat > floor, as_tuple=True)
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            peak, other = heat[ys, xs], padded[ys + radius + dy, xs + radius + dx]
            keep = peak > other if (dy, dx) < (0, 0) else peak >= other  # of equal neighbours, the first stays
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
