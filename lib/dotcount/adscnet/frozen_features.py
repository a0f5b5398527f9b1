"""A backbone that is run once over each image and never trained, so that a CPU can afford to train a decoder."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dotcount.files import replacing
from dotcount.learning.backbones import make_backbone
from dotcount.learning.components import half_whitening, some_cells
from dotcount.learning.devices import mixed_precision

STRIDE = 8


@dataclass(frozen=True)
class FrozenFeatures:
    backbone: str = "vgg16.tv_in1k"  # a timm name
    components: int = 192  # principal components of the features' square roots; 0 keeps the features as they are


class FeatureExtractor(nn.Module):
    """A normalised image [1,3,H,W] to features [h,w,C] in bf16, which halves the memory that they take."""

    mean: Tensor
    projection: Tensor

    def __init__(self, design: FrozenFeatures, pretrained: bool = True, cache: Path | None = None) -> None:
        super().__init__()
        self.design, self.cache = design, cache
        self.backbone, (backbone_channels,) = make_backbone(design.backbone, [STRIDE], pretrained)
        self.channels = min(design.components, backbone_channels) or backbone_channels
        if design.components:
            self.register_buffer("mean", torch.zeros(backbone_channels))
            self.register_buffer("projection", torch.zeros(backbone_channels, self.channels))

    @torch.no_grad()
    def find_components(self, outputs: Sequence[Tensor]) -> None:
        """Learn the projection from the backbone's outputs on some images."""
        cells = _square_root(torch.cat([some_cells(output) for output in outputs]))
        self.mean.copy_(cells.mean(0))
        self.projection.copy_(half_whitening(cells, self.channels))

    @torch.no_grad()
    def project(self, features: Tensor) -> Tensor:
        if not self.design.components:
            return features
        with mixed_precision(features.device):
            return (_square_root(features.float()).sub_(self.mean) @ self.projection).bfloat16()

    @torch.no_grad()
    def backbone_output(self, image: Tensor) -> Tensor:
        path = self.cache / self.design.backbone / f"{_digest(image)}.safetensors" if self.cache else None
        if path and path.exists():
            return load_file(path)["features"].to(image.device)
        with mixed_precision(image.device):
            features = self.backbone(image)[0][0].permute(1, 2, 0).bfloat16().contiguous()
        if path:
            with replacing(path) as scratch:
                save_file({"features": features}, scratch)
        return features


def _square_root(features: Tensor) -> Tensor:
    """Tames the rare large values, and keeps the sign for backbones that do not end in a ReLU."""
    return features.abs().sqrt_().copysign_(features)


def _digest(image: Tensor) -> str:
    pixels = image[0].permute(1, 2, 0).contiguous().cpu().numpy()
    return f"{pixels.shape[0]}x{pixels.shape[1]}-{hashlib.sha1(pixels.data).hexdigest()}"
