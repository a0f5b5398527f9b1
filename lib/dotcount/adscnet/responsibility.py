"""The E step of self-correction (eqs. 3 and 4): how much of the estimated density belongs to each dot.

The paper holds every Gaussian as a map, K x H x W numbers in all. Its covariances are diagonal, so here each is a
column times a row, and the sums over the map become matrix products over K x (H + W) numbers. Far from every dot
those products underflow, and eq. 3 would be 0 / 0. Such cells are shared out one by one, from the logarithms.
"""

import math

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

NO_DOT = -1e30  # the log density of the padding that fills a batch
LOG_RANGE = {torch.float64: 300.0, torch.float32: 40.0}  # two factors this small still have a normal product
LOG_MARGIN = 20.0  # a factor that was cut off at that range is negligible beside a sum this much larger
CHUNK = {"cpu": 1 << 21, "other": 1 << 27}  # pairs of a dot and a far cell that are held at once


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

    # Picking out the far cells would make the host wait for a GPU, which goes through all cells sooner.
    cells = torch.arange(far[0].numel(), device=far.device)
    cells = cells[far.any(0).flatten()] if far.is_cpu else cells
    chunk = max(1, CHUNK["cpu" if far.is_cpu else "other"] // real.numel())
    for start in range(0, len(cells), chunk):
        y, x = cells[start : start + chunk] // far.shape[2], cells[start : start + chunk] % far.shape[2]
        density = estimate[:, y, x] * far[:, y, x]
        more_rows, more_columns = checkpoint(  # recomputed going backward, so that only one chunk is ever in memory
            _cell_by_cell, density, log_y, log_x, y, x, use_reentrant=False, preserve_rng_state=False
        )
        rows, columns = rows + more_rows, columns + more_columns
    return rows * real[..., None], columns * real[..., None]


def _cell_by_cell(density: Tensor, log_y: Tensor, log_x: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Eqs. 3 and 4 as written, for the density [B,M] in the cells (y, x)."""
    log_y, log_x = log_y.mT.contiguous(), log_x.mT.contiguous()
    log_shares = log_y.index_select(1, y) + log_x.index_select(1, x)  # [B,M,K]
    log_shares = (log_shares - log_shares.amax(2, keepdim=True)).clamp_(min=-LOG_RANGE[torch.float32])
    shares = log_shares.softmax(2) * density[..., None]
    rows = torch.zeros_like(log_y).index_add(1, y, shares)
    columns = torch.zeros_like(log_x).index_add(1, x, shares.detach())
    return rows.mT, columns.mT
