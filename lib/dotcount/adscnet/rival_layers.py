"""The layers that Table 5 sets against the adaptive dilated convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def dilated(before: int, after: int, rate: int) -> nn.Module:
    return nn.Conv2d(before, after, 3, padding=rate, dilation=rate)


class MultiDilated(nn.Module):
    """Branches at dilations 1, 3 and 5: joined by a 1 x 1 convolution, or weighted by attention maps as in DADNet."""

    def __init__(self, before: int, after: int, attention: bool = False) -> None:
        super().__init__()
        self.branches = nn.ModuleList(dilated(before, after, rate) for rate in (1, 3, 5))
        self.attention = attention
        self.join = nn.Conv2d(3 * after, 3 if attention else after, 1)

    def forward(self, x: Tensor) -> Tensor:
        branches = [branch(x) for branch in self.branches]
        joined = self.join(torch.cat(branches, 1))
        if not self.attention:
            return joined
        weights = joined.softmax(1).to(branches[0].dtype).split(1, 1)
        return weights[0] * branches[0] + weights[1] * branches[1] + weights[2] * branches[2]


class Deformable(nn.Module):
    """A free offset for each tap (Dai et al., 2017), starting from dilation 2 like the adaptive layer.

    It equals torchvision's `deform_conv2d`, but `grid_sample` is several times faster.
    """

    def __init__(self, before: int, after: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.conv = nn.Conv2d(before, after, 3)
        self.offsets = nn.Conv2d(before, 18, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        steps = torch.arange(-2, 3, 2, device=x.device)
        taps = torch.cartesian_prod(steps, steps)
        cells = torch.cartesian_prod(*(torch.arange(side, device=x.device) + 0.5 for side in (height, width)))
        offsets = self.offsets(x).float().permute(0, 2, 3, 1).reshape(len(x), -1, 9, 2)
        rows, columns = (cells[:, None] + taps + self.rate * offsets).transpose(1, 2).unbind(-1)
        grid = torch.stack([2 * columns / width - 1, 2 * rows / height - 1], -1)
        samples = F.grid_sample(x.float().contiguous(), grid, align_corners=False)
        samples = samples.view(len(x), -1, height, width)
        y = F.conv2d(samples, self.conv.weight.reshape(len(self.conv.weight), -1, 1, 1), self.conv.bias)
        return y.contiguous(memory_format=torch.channels_last)
