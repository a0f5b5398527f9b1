"""The density networks: a backbone, then the decoder of Table 1."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dotcount.adscnet.adaptive_conv import AdaptiveDilatedConv2d
from dotcount.adscnet.rival_layers import Deformable, MultiDilated, dilated
from dotcount.learning.backbones import insert_batch_norm, make_backbone

START_DENSITY = 1 / 16  # objects per cell of a new network; above 0, so that its last ReLU starts alive


@dataclass(frozen=True)
class Architecture:
    """Called with the number of input channels, it makes the network. The defaults are the paper's ADNet."""

    backbone: str | None = "vgg16.tv_in1k"  # a timm name; "mcnn"; or None for a decoder alone, on frozen features
    neck: int = 0  # channels of a 1 x 1 convolution before a narrow decoder; 0 for none
    widths: tuple[int, ...] = (512, 512, 512, 256, 128, 64)
    convolution: str = "adaptive"  # or dilation-N, multi, dadnet, deformable
    batch_norm: bool = True
    adaptation: float = 0.15  # how fast dilations and offsets learn; lower it when raising the learning rate

    def __call__(self, channels: int, pretrained: bool = True) -> nn.Module:
        return DensityNetwork(self, channels, pretrained)


class DensityNetwork(nn.Module):
    """Normalised images, or their frozen features, to non-negative density maps [B,1,h,w]."""

    def __init__(self, design: Architecture, channels: int, pretrained: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self.backbone: nn.Module | None = None
        if design.backbone == "mcnn":
            self.backbone, channels = Columns(design.batch_norm), Columns.CHANNELS
        else:
            if design.backbone:
                self.backbone, (channels,) = make_backbone(design.backbone, [8], pretrained)
                if design.batch_norm:
                    insert_batch_norm(self.backbone)
            if design.neck:
                layers += _block(nn.Conv2d(channels, design.neck, 1), design.neck, design.batch_norm)
                channels = design.neck
            for width in design.widths:
                layers += _block(_convolution(design, channels, width), width, design.batch_norm)
                channels = width
        output = nn.Conv2d(channels, 1, 1)
        nn.init.normal_(output.weight, std=0.01)
        output.bias = nn.Parameter(torch.full((1,), START_DENSITY))
        self.decoder = nn.Sequential(*layers, output, nn.ReLU())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.decoder(inputs if self.backbone is None else self.backbone(inputs)[0])


class Columns(nn.Module):
    """MCNN (Zhang et al., CVPR 2016): three columns with large, medium and small kernels, at stride 4."""

    KERNELS = ((9, 7, 7, 7), (7, 5, 5, 5), (5, 3, 3, 3))
    WIDTHS = ((16, 32, 16, 8), (20, 40, 20, 10), (24, 48, 24, 12))
    CHANNELS = 8 + 10 + 12

    def __init__(self, batch_norm: bool) -> None:
        super().__init__()
        self.columns = nn.ModuleList()
        for kernels, widths in zip(self.KERNELS, self.WIDTHS):
            column = nn.Sequential()
            for depth, (kernel, before, after) in enumerate(zip(kernels, (3, *widths), widths)):
                column.extend(_block(nn.Conv2d(before, after, kernel, padding=kernel // 2), after, batch_norm))
                if depth < 2:
                    column.append(nn.MaxPool2d(2))
            self.columns.append(column)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [torch.cat([column(images) for column in self.columns], 1)]


def _convolution(design: Architecture, before: int, after: int) -> nn.Module:
    match design.convolution.split("-"):
        case ["dilation", rate]:
            return dilated(before, after, int(rate))
        case ["adaptive"]:
            return AdaptiveDilatedConv2d(before, after, rate=design.adaptation)
        case ["multi"]:
            return MultiDilated(before, after)
        case ["dadnet"] if after >= before:  # attention while the decoder keeps its width, deformable as it narrows
            return MultiDilated(before, after, attention=True)
        case ["deformable" | "dadnet"]:
            return Deformable(before, after, design.adaptation)
    raise ValueError(f"unknown convolution {design.convolution!r}")


def _block(convolution: nn.Module, width: int, batch_norm: bool) -> nn.Sequential:
    if batch_norm:
        return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))
    return nn.Sequential(convolution, nn.ReLU(inplace=True))
