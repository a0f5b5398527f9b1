"""The density networks of the ADSCNet paper: a backbone, then the decoder of its Table 1."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.adscnet.adaptive_conv import AdaptiveDilatedConv2d
from dotcount.learning.backbones import insert_batch_norm, make_backbone


@dataclass(frozen=True)
class Architecture:
    backbone: str = "vgg16.tv_in1k"  # a timm name, or "mcnn"
    frozen: bool = False  # train the decoder alone, on features computed once
    neck: int = 0  # channels of a 1 x 1 convolution before a narrow decoder; 0 for none
    widths: tuple[int, ...] = (512, 512, 512, 256, 128, 64)
    convolution: str = "adaptive"  # or dilation-N, multi, dadnet, deformable
    batch_norm: bool = True
    adaptation: float = 0.15  # how fast dilations and offsets learn; lower it when raising the learning rate
    root: bool = False  # not in the paper: take the square root of frozen features, whose rare large values mislead
    dropout: float = 0.0  # nor this: the share of the backbone's channels that each crop loses

    @property
    def stride(self) -> int:
        return 4 if self.backbone == "mcnn" else 8


class DensityNetwork(nn.Module):
    """Normalised images [B,3,H,W] to non-negative density maps [B,1,H/stride,W/stride]."""

    def __init__(self, design: Architecture, pretrained: bool = True) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self.backbone: nn.Module
        if design.backbone == "mcnn":
            self.backbone, channels = Columns(design.batch_norm), 30
        else:
            self.backbone, (channels,) = make_backbone(design.backbone, [8], pretrained)
            if design.batch_norm and not design.frozen:
                insert_batch_norm(self.backbone)
            if design.dropout:
                layers.append(nn.Dropout2d(design.dropout))
            if design.neck:
                layers += _block(nn.Conv2d(channels, design.neck, 1), design.neck, design.batch_norm)
                channels = design.neck
            for width in design.widths:
                layers += _block(_convolution(design, channels, width), width, design.batch_norm)
                channels = width
        output = nn.Conv2d(channels, 1, 1)
        nn.init.normal_(output.weight, std=0.01)
        nn.init.constant_(output.bias, 4 / (64 / design.stride) ** 2)  # type: ignore[arg-type]  # the ReLU starts alive
        self.decoder = nn.Sequential(*layers, output, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return self.decoder(self.backbone(images)[0])

    def dilations(self, features: Tensor) -> list[Tensor]:
        """The dilation maps of the adaptive layers, given the backbone's output."""
        maps = []
        for layer in self.decoder:
            if isinstance(layer, AdaptiveDilatedConv2d):
                maps.append(layer.dilation(features))
            features = layer(features)
        return maps


class Columns(nn.Module):
    """MCNN (Zhang et al., CVPR 2016): three columns with large, medium and small kernels."""

    PLAN = (((9, 7, 7, 7), (16, 32, 16, 8)), ((7, 5, 5, 5), (20, 40, 20, 10)), ((5, 3, 3, 3), (24, 48, 24, 12)))

    def __init__(self, batch_norm: bool) -> None:
        super().__init__()
        self.columns = nn.ModuleList()
        for kernels, widths in self.PLAN:
            column = nn.Sequential()
            for depth, (kernel, before, after) in enumerate(zip(kernels, (3, *widths), widths)):
                column.extend(_block(nn.Conv2d(before, after, kernel, padding=kernel // 2), after, batch_norm))
                if depth < 2:
                    column.append(nn.MaxPool2d(2))
            self.columns.append(column)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [torch.cat([column(images) for column in self.columns], 1)]


class MultiDilated(nn.Module):
    """Branches at dilations 1, 3 and 5: joined by a 1 x 1 convolution, or weighted by attention maps as in DADNet."""

    def __init__(self, before: int, after: int, attention: bool = False) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_dilated(before, after, rate) for rate in (1, 3, 5))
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
        taps = torch.cartesian_prod(*[x.new_tensor([-2, 0, 2], dtype=torch.float32)] * 2)
        cells = torch.cartesian_prod(*(torch.arange(side, device=x.device) + 0.5 for side in (height, width)))
        offsets = self.offsets(x).float().permute(0, 2, 3, 1).reshape(len(x), -1, 9, 2)
        grid = (cells[:, None] + taps + self.rate * offsets) * (2 / taps.new_tensor([height, width])) - 1
        samples = F.grid_sample(x.float().contiguous(), grid.flip(-1).transpose(1, 2), align_corners=False)
        samples = samples.view(len(x), -1, height, width)
        y = F.conv2d(samples, self.conv.weight.reshape(len(self.conv.weight), -1, 1, 1), self.conv.bias)
        return y.contiguous(memory_format=torch.channels_last)


def _convolution(design: Architecture, before: int, after: int) -> nn.Module:
    match design.convolution.split("-"):
        case ["dilation", rate]:
            return _dilated(before, after, int(rate))
        case ["adaptive"]:
            return AdaptiveDilatedConv2d(before, after, rate=design.adaptation)
        case ["multi"]:
            return MultiDilated(before, after)
        case ["dadnet"] if after >= before:  # attention while the decoder keeps its width, deformable as it narrows
            return MultiDilated(before, after, attention=True)
        case ["deformable" | "dadnet"]:
            return Deformable(before, after, design.adaptation)
    raise ValueError(f"unknown convolution {design.convolution!r}")


def _dilated(before: int, after: int, rate: int) -> nn.Module:
    return nn.Conv2d(before, after, 3, padding=rate, dilation=rate)


def _block(convolution: nn.Module, width: int, batch_norm: bool) -> nn.Sequential:
    if batch_norm:
        return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))
    return nn.Sequential(convolution, nn.ReLU(inplace=True))
