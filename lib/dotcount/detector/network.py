"""The detector's network: at every second pixel, a centre score, a box and a density. With its loss and decoding."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dotcount.detector.outlines import outline_boxes
from dotcount.detector.pruning import prune
from dotcount.learning.backbones import make_backbone
from dotcount.learning.density import around, find_peaks
from dotcount.learning.devices import to_device
from dotcount.learning.rescaling import BLOCK

STRIDE = 2
HEAT, DENSITY, BOX = 0, 1, slice(2, 6)  # channels; a box is its edges' offsets from the cell, in object sizes
UNIT_BOX = (-0.5, -0.5, 0.5, 0.5)


class CentreNet(nn.Module):
    """[B,3,H,W] to [B,6,H/2,W/2]. The decoder stops at stride 4 and predicts 2 x 2 cells at once, which is cheaper."""

    def __init__(self, backbone: str, stage_widths: Sequence[int], width: int, crops: Tensor | None = None) -> None:
        """With `crops` to prune it on, the backbone is pretrained; without, its weights are random."""
        super().__init__()
        strides = [4 * 2**stage for stage in range(len(stage_widths) or 2)]
        self.backbone, channels = make_backbone(backbone, strides, pretrained=crops is not None)
        if stage_widths:
            prune(self.backbone, stage_widths, None if crops is None else crops.cpu())
            channels = list(stage_widths)
        self.block_features = 1 + sum(channels) + width
        self.laterals = nn.ModuleList(nn.Conv2d(n, width, 1) for n in channels)
        self.mix = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)
        )
        self.head = nn.Conv2d(width, 6 * 4, 3, padding=1)
        nn.init.normal_(self.head.weight, std=0.002)
        self.head.bias = nn.Parameter(torch.tensor([-4.0, 0.0, *UNIT_BOX]).repeat_interleave(4))

    def forward(self, images: Tensor) -> Tensor:
        return self._output_and_maps(images)[0]

    def with_blocks(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and for the gauge the mean features [B,N,C] of each block of the images."""
        output, maps = self._output_and_maps(images)
        blocks = [F.avg_pool2d(features, BLOCK * features.shape[3] // images.shape[3]) for features in maps]
        heat = F.max_pool2d(output[:, HEAT, None], BLOCK // STRIDE).sigmoid()
        return output, torch.cat([heat, *blocks], 1).flatten(2).mT.float()

    def _output_and_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.backbone(images)
        merged = self.laterals[-1](maps[-1])
        for lateral, features in zip(self.laterals[-2::-1], maps[-2::-1]):
            merged = lateral(features) + F.interpolate(merged, scale_factor=2.0)
        mixed = self.mix(merged)
        return F.pixel_shuffle(self.head(mixed), 2), [*maps, mixed]


def centre_loss(output: Tensor, outlines: Sequence[np.ndarray], size: float) -> Tensor:
    """The loss against each crop's outlines [K,1+RAYS,2], in pixels of the crop; `size` is the typical object's."""
    nowhere = np.array([[-1e3, -1e3, 0, 0, 1, 1]], np.float32)  # gives an empty crop a nearest object too
    rows = [torch.from_numpy(np.vstack([nowhere, np.hstack([o[:, 0], outline_boxes(o)])])) for o in outlines]
    objects = to_device(pad_sequence(rows, batch_first=True, padding_value=-1e3), output.device)  # [B,K,6]
    cells = (torch.arange(output.shape[-1], device=output.device) + 0.5) * STRIDE
    dx, dy = ((cells - objects[..., axis, None]).square() for axis in (0, 1))  # [B,K,side]
    extents = (objects[..., 4:] - objects[..., 2:4]).clamp(min=2).prod(-1, keepdim=True).sqrt()

    spread = 2 * (0.14 * extents).clamp(min=1.5) ** 2
    distance, nearest = ((dy / spread).mT[:, :, None] + (dx / spread).mT[:, None]).min(-1)  # [B,side,side]
    heat = _bell(distance)
    owners = torch.cat([objects[..., 2:], extents], -1).gather(1, nearest.flatten(1)[..., None].expand(-1, -1, 5))
    owners = owners.mT.unflatten(2, heat.shape[1:])  # [B,5,side,side]
    here = torch.stack(torch.meshgrid(cells, cells, indexing="xy")).repeat(2, 1, 1)
    misfit = (here + size * output[:, BOX] - owners[:, :4]).abs().mean(1) / owners[:, 4]
    weight = heat / owners[:, 4].square() * size**2

    density = _bell(dy / _density_spread(size)).mT @ _bell(dx / _density_spread(size))
    return (
        20 * F.binary_cross_entropy_with_logits(output[:, HEAT], heat)
        + 3 * (misfit * weight).sum() / weight.sum().clamp(min=1)
        + 5 * F.mse_loss(output[:, DENSITY], density)
    )


def decode(output: Tensor, size: float, threshold: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One image's output [6,h,w] as points, scores, boxes (all in input pixels) and objects per cell [h,w]."""
    heat = output[HEAT].float().sigmoid()
    cells, scores = find_peaks(heat, threshold)
    weights, positions = around(heat, cells)
    weights = weights.square() / weights.square().sum(1, keepdim=True)
    columns = positions[..., 0].long().clamp(0, heat.shape[1] - 1)
    rows = positions[..., 1].long().clamp(0, heat.shape[0] - 1)
    offsets = output[BOX][:, rows, columns].float().permute(1, 2, 0)  # [K,9,4]
    edges = STRIDE * positions.repeat(1, 1, 2) + size * offsets
    points, boxes = ((weights[..., None] * values).sum(1) for values in (STRIDE * positions, edges))
    return points, scores, boxes, output[DENSITY].float().clamp(min=0) * STRIDE**2 / (torch.pi * _density_spread(size))


def _density_spread(size: float) -> float:
    """Twice the variance of an object's bump in the density map. The bump is 1 high, and scaled when decoded."""
    return 2 * (0.2 * size) ** 2


def _bell(distance: Tensor) -> Tensor:
    return F.threshold((-distance.clamp(max=20)).exp(), 1e-6, 0)
