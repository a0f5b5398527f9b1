"""Losses on the counts in blocks of a density map. They are ours, not the paper's; notebook 12 weighs them."""

import torch.nn.functional as F
from torch import Tensor


def block_l1(density: Tensor, target: Tensor, blocks: int) -> Tensor:
    """The count error summed over `blocks` x `blocks` regions of each crop, as a share of all dots in the batch."""
    error = _block_sums(density - target, blocks)
    return error.abs().sum() / target.sum().clamp(min=len(target))


def block_poisson(density: Tensor, target: Tensor, blocks: int) -> Tensor:
    """The Poisson deviance of the blocks' counts, per dot. Its best answer is their mean, where L1's is the median."""
    rate, count = (_block_sums(maps, blocks) + 0.05 for maps in (density, target))
    return (rate - count - count * (rate / count).log()).sum() / target.sum().clamp(min=len(target))


def _block_sums(maps: Tensor, blocks: int) -> Tensor:
    return F.avg_pool2d(maps, maps.shape[-1] // blocks, divisor_override=1)
