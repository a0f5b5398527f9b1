"""The obvious way to do what the library does quickly. The tests compare with these, and the benchmarks race them."""

import numpy as np
import torch
from torch import Tensor


def deform_reference(x: Tensor, weight: Tensor, dilation: Tensor) -> Tensor:
    """The adaptive dilated convolution as a deformable one."""
    from torchvision.ops import deform_conv2d

    taps = torch.cartesian_prod(*[x.new_tensor([-1, 0, 1])] * 2).view(1, 18, 1, 1)
    return deform_conv2d(x, (dilation - 1) * taps, weight, padding=(1, 1))


def literal_self_correction(density: Tensor, points: Tensor, iterations: int = 2) -> Tensor:
    """Eqs. 3-11 for one map [H,W] and its dots [K,2], with the paper's K x N matrices. Eq. 3 has no epsilon."""
    estimate, dots = density.flatten(), len(points)
    if not dots:
        return estimate.abs().mean()
    axes = (torch.arange(length, device=density.device) + 0.5 for length in density.shape)
    cells = torch.cartesian_prod(*axes).flip(1).to(density)

    def log_gaussians(means: Tensor, variances: Tensor) -> Tensor:
        return (-((cells - means[:, None]).square() / (2 * variances[:, None])).sum(2)).log_softmax(1)

    means, variances = points, torch.full_like(points, 0.5)
    for _ in range(iterations):
        shares = log_gaussians(means, variances).softmax(0) * estimate  # eqs. 3 and 4
        masses = shares.sum(1, keepdim=True)
        with torch.no_grad():
            means = shares @ cells / masses  # eq. 5
            variances = (shares[..., None] * (cells - means[:, None]).square()).sum(1) / masses  # eq. 6
            variances = variances.clamp(0.5, 5)
    target = log_gaussians(means, variances).exp().sum(0)
    return (estimate - target).abs().mean() + (masses / dots - 1 / dots).abs().sum()


def dense_box_matches(predicted: np.ndarray, true: np.ndarray, min_iou: float) -> int:
    """One-to-one matches by the Hungarian method on all pairs."""
    from scipy.optimize import linear_sum_assignment
    from torchvision.ops import box_iou

    close = box_iou(torch.from_numpy(predicted), torch.from_numpy(true)).numpy() >= min_iou
    return int(close[linear_sum_assignment(close, maximize=True)].sum())
