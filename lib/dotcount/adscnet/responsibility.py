"""The E step of self-correction (eqs. 3 and 4): how much of the estimated density belongs to each dot.

The paper holds every Gaussian as a map, K x H x W numbers in all. Its covariances are diagonal, so here each is a
column times a row, and the sums over the map become matrix products over K x (H + W) numbers. Far from every dot
those products underflow, and eq. 3 would be 0 / 0. Such cells are shared out one by one, from the logarithms.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

NO_DOT = -1e30  # the log density of the padding that fills a batch
LOG_RANGE = {torch.float64: 300.0, torch.float32: 40.0}  # two factors this small still have a normal product
LOG_MARGIN = 20.0  # a factor that was cut off at that range is negligible beside a sum this much larger
TILE = 32  # far cells are shared out in squares of this side, so that memory does not grow with the map


def responsibilities(estimate: Tensor, log_y: Tensor, log_x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """Each dot's share R_k of the estimate [B,H,W], summed along x [B,K,H] and along y [B,K,W].

    The Gaussians are given by the logarithms of their factors, and `real` [B,K] is 0 for padding. The shares of an
    image with any dot add up to its whole estimate. Only the first sum carries a gradient.
    """
    padding = ((1 - real) * NO_DOT)[..., None]
    log_y, log_x = log_y + padding, log_x + padding
    dtype = torch.float64 if estimate.is_cpu else torch.float32  # the wider range leaves a CPU few far cells
    # Eq. 3 is a ratio, so every row and column may be scaled to make its largest factor 1.
    along_y, along_x = (
        (factor - factor.amax(1, keepdim=True)).clamp_(min=-LOG_RANGE[dtype]).to(dtype).exp_()
        for factor in (log_y, log_x)
    )
    mixture = along_y.mT @ along_x
    far = mixture < math.exp(LOG_MARGIN - LOG_RANGE[dtype])
    ratio = estimate.to(dtype) * mixture.reciprocal_().masked_fill_(far, 0)  # near a dot, R_k = Z_k * ratio
    rows = (along_y * (along_x @ ratio.mT)).float()
    columns = (along_x * (along_y @ ratio.detach())).float()
    far_rows, far_columns = _FarShares.apply(estimate * far, log_y, log_x, far)
    return (rows + far_rows) * real[..., None], (columns + far_columns) * real[..., None]


class _FarShares(torch.autograd.Function):
    """Eqs. 3 and 4 as written, for the density [B,H,W] in the far cells. Going backward, eq. 3 is worked out again."""

    @staticmethod
    def forward(ctx: Any, density: Tensor, log_y: Tensor, log_x: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = torch.zeros_like(log_y), torch.zeros_like(log_x)
        for ys, xs, dots, shares in _shares_by_tile(log_y, log_x, far):
            shares *= density[:, None, ys, xs]
            rows[*dots, ys] += shares.sum(3)
            columns[*dots, xs] += shares.sum(2)
        ctx.save_for_backward(log_y, log_x, far)
        ctx.mark_non_differentiable(columns)
        return rows, columns

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_rows: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        log_y, log_x, far = ctx.saved_tensors
        grad = grad_rows.new_zeros(far.shape)
        for ys, xs, dots, shares in _shares_by_tile(log_y, log_x, far):
            grad[:, ys, xs] = shares.mul_(grad_rows[*dots, ys][..., None]).sum(1)
        return grad, None, None, None


def _shares_by_tile(log_y: Tensor, log_x: Tensor, far: Tensor) -> Iterator[tuple[slice, slice, tuple, Tensor]]:
    """For each tile: its cells, the index [B,k] of the dots that may have a share in them, and eq. 3 [B,k,h,w]."""
    images = torch.arange(len(far), device=far.device)[:, None]
    spans = ([slice(start, start + TILE) for start in range(0, length, TILE)] for length in far.shape[1:])
    for ys, xs in product(*spans):
        dots: tuple = (slice(None), slice(None))
        if far.is_cpu:  # picking out the dots would make the host wait for a GPU, which goes through them all sooner
            has_far_cells = far[:, ys, xs].any((1, 2))
            if not has_far_cells.any():
                continue
            most = log_y[..., ys].amax(2) + log_x[..., xs].amax(2)
            least = log_y[..., ys].amin(2) + log_x[..., xs].amin(2)
            has_share = most > least.amax(1, keepdim=True) - LOG_MARGIN
            dots = (images, most.topk(int(has_share[has_far_cells].sum(1).max()), sorted=False).indices)
        log_shares = log_y[*dots, ys][..., None] + log_x[*dots, xs][:, :, None]
        log_shares = log_shares.sub_(log_shares.amax(1, keepdim=True)).clamp_(min=-LOG_RANGE[torch.float32])
        yield ys, xs, dots, log_shares.softmax(1)
