"""The decoder from tokens to a density map, and its loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.learning.density import density_target

CELLS_PER_TOKEN = 2  # along each side
DROPOUT = 0.1  # of whole channels of the features
START_BIAS = -3.0  # about 0.05 objects per cell
LEAST_RATE = 1e-4  # keeps the logarithm finite


class Decoder(nn.Module):
    """Features [B,C,h,w] to density maps [B,1,2h,2w]."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.neck = nn.Sequential(nn.Dropout2d(DROPOUT), _block(channels, width, kernel=1))
        self.blocks = nn.ModuleList(_block(width, width, kernel=3, dilation=dilation) for dilation in (1, 2))
        self.head = nn.Conv2d(width, CELLS_PER_TOKEN**2, 1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(torch.full((CELLS_PER_TOKEN**2,), START_BIAS))

    def forward(self, features: Tensor) -> Tensor:
        features = self.neck(features)
        for block in self.blocks:
            features = features + block(features)
        return F.softplus(F.pixel_shuffle(self.head(features), CELLS_PER_TOKEN).float())


@dataclass(frozen=True)
class CountLoss:
    """The Poisson likelihood of the blurred dots, plus the absolute error of the count in blocks of these sides.

    The likelihood makes the density right on average. The blocks pull it to the median, which is what MAE rewards.
    """

    block_cells: tuple[int, ...] = (4, 8, 20)

    def __call__(self, density: Tensor, points: Sequence[Tensor]) -> Tensor:
        target = density_target(points, density.shape[2:], device=density.device)
        loss = (density - target * (density + LEAST_RATE).log()).mean()
        for side in self.block_cells:
            loss = loss + F.avg_pool2d(density - target, side).abs().mean()
        return 10 * loss


def _block(before: int, after: int, kernel: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel, padding="same", dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))
