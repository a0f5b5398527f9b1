"""Histograms of oriented gradients (Dalal and Triggs, 2005), densely, so that a linear SVM is one convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

CELL, BINS = 4, 9


def hog_map(image: Tensor) -> Tensor:
    """[1,3,H,W] to [1,36,H/4+1,W/4+1]: the L2-Hys block of 2 x 2 cells round every corner of the cell grid."""
    dy, dx = torch.gradient(image[0], dim=(1, 2))
    magnitude, strongest = torch.hypot(dx, dy).max(0, keepdim=True)
    angle = torch.atan2(dy.gather(0, strongest), dx.gather(0, strongest)) % torch.pi * (BINS / torch.pi)
    lower, part = angle.long() % BINS, angle.frac()
    votes = image.new_zeros(BINS, *image.shape[2:])
    votes.scatter_add_(0, lower, magnitude * (1 - part)).scatter_add_(0, (lower + 1) % BINS, magnitude * part)
    cells = F.avg_pool2d(votes[None], CELL)
    blocks = F.unfold(cells, 2, padding=1).unflatten(2, (cells.shape[2] + 1, -1))
    clipped = (blocks / (blocks.square().sum(1, keepdim=True) + 0.01).sqrt()).clamp(max=0.2)
    return clipped / (clipped.square().sum(1, keepdim=True) + 0.01).sqrt()
