"""The obvious way to do what the library does quickly: for tests to compare with, and benchmarks to race."""

import numpy as np
import torch
from torch import Tensor


def deform_reference(x: Tensor, weight: Tensor, dilation: Tensor) -> Tensor:
    """The adaptive dilated convolution as a deformable one."""
    from torchvision.ops import deform_conv2d

    taps = torch.cartesian_prod(*[x.new_tensor([-1, 0, 1])] * 2).view(1, 18, 1, 1)
    return deform_conv2d(x, (dilation - 1) * taps, weight, padding=(1, 1))


def literal_self_correction(density: Tensor, points: Tensor, iterations: int = 2) -> Tensor:
    """Eqs. 3-11 for one map [H,W] and its dots [K,2], with the K x N matrices of the paper."""
    estimate, dots = density.flatten(), len(points)
    if not dots:
        return estimate.abs().mean()
    cells = (
        torch.cartesian_prod(*(torch.arange(n, device=density.device) + 0.5 for n in density.shape)).flip(1).to(density)
    )

    def gaussians(means: Tensor, variances: Tensor) -> Tensor:
        return (-((cells - means[:, None]).square() / (2 * variances[:, None])).sum(2)).softmax(1)

    means, variances = points, torch.full_like(points, 0.5)
    for _ in range(iterations):
        z = gaussians(means, variances)
        r = z / (z.sum(0) + 1e-8) * estimate  # eqs. 3 and 4
        masses = r.sum(1, keepdim=True)
        with torch.no_grad():
            moved = r @ cells / masses  # eq. 5
            widened = (r[..., None] * (cells - moved[:, None]).square()).sum(1) / masses  # eq. 6
            means = torch.where(masses > 1e-8, moved, means)
            variances = torch.where(masses > 1e-8, widened.clamp(0.5, 5), variances)
    return (estimate - gaussians(means, variances).sum(0)).abs().mean() + (masses / dots - 1 / dots).abs().sum()


def dense_box_matches(predicted: np.ndarray, true: np.ndarray, min_iou: float) -> int:
    """One-to-one matches by the Hungarian method on all pairs."""
    from scipy.optimize import linear_sum_assignment
    from torchvision.ops import box_iou

    close = box_iou(torch.from_numpy(predicted), torch.from_numpy(true)).numpy() >= min_iou
    return int(close[linear_sum_assignment(close, maximize=True)].sum())
