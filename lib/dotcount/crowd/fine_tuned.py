"""The crowd counter's decoder on a DINOv2 that learns too. This needs a GPU, and `fit` does not use it."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.crowd.features import PATCH_PX
from dotcount.crowd.network import CELLS_PER_TOKEN, Decoder
from dotcount.learning.backbones import timm_model

WINDOWS_AT_ONCE = 32


@dataclass(frozen=True)
class FineTunedDesign:
    """Called with the number of input channels, it makes the network, so it can be a recipe's `network`."""

    backbone: str = "vit_base_patch14_dinov2.lvd142m"  # a timm name
    blocks: tuple[int, ...] = (3, 6, 9, 12)  # whose outputs are used, counting from 1
    token_px: int = 8
    window_px: int = 256  # the side of a training crop, and of the squares in which a whole image is counted
    width: int = 128  # of the decoder
    skipped_blocks: float = 0.1  # the chance that training skips the last block; it is less for earlier ones

    def __call__(self, channels: int, pretrained: bool = True) -> nn.Module:
        return FineTunedNetwork(self, pretrained)


class FineTunedNetwork(nn.Module):
    """Normalised images [B,3,H,W] to density maps with two cells along each token. It trains on single windows."""

    def __init__(self, design: FineTunedDesign, pretrained: bool) -> None:
        super().__init__()
        self.design, self.enlarged_px = design, design.window_px // design.token_px * PATCH_PX
        self.backbone = timm_model(
            design.backbone, pretrained=pretrained, img_size=self.enlarged_px, drop_path_rate=design.skipped_blocks
        )
        self.backbone.blocks = self.backbone.blocks[: max(design.blocks)]
        self.decoder = Decoder(len(design.blocks) * self.backbone.embed_dim, design.width)

    def forward(self, images: Tensor) -> Tensor:
        return self._density(images) if self.training else torch.stack([self._blended(image) for image in images])

    def _density(self, windows: Tensor) -> Tensor:
        enlarged = F.interpolate(windows.float(), self.enlarged_px, mode="bicubic")
        indices = [block - 1 for block in self.design.blocks]
        outputs = self.backbone.forward_intermediates(enlarged, indices, output_fmt="NLC", intermediates_only=True)
        tokens = torch.cat([F.layer_norm(output, output.shape[2:]) for output in outputs], 2)
        return self.decoder(tokens.unflatten(1, (self.enlarged_px // PATCH_PX, -1)).permute(0, 3, 1, 2))

    def _blended(self, image: Tensor) -> Tensor:
        """The mean over half-overlapping windows and their mirror images. A window counts most at its middle."""
        side, cell_px = self.design.window_px, self.design.token_px // CELLS_PER_TOKEN
        height, width = image.shape[1:]
        image = F.pad(image, (0, max(side - width, 0), 0, max(side - height, 0)))
        corners = list(product(*([*range(0, length - side, side // 2), length - side] for length in image.shape[1:])))
        windows = torch.stack([image[:, top : top + side, left : left + side] for top, left in corners])
        maps = [(self._density(few) + self._density(few.flip(3)).flip(3)) / 2 for few in windows.split(WINDOWS_AT_ONCE)]
        cells = side // cell_px
        taper = torch.hann_window(cells + 2, periodic=False, device=image.device)[1:-1]
        weight = taper[:, None] * taper
        total, weights = torch.zeros(2, 1, *(length // cell_px for length in image.shape[1:]), device=image.device)
        for (top, left), density in zip(corners, torch.cat(maps)):
            rows, columns = (slice(start // cell_px, start // cell_px + cells) for start in (top, left))
            total[:, rows, columns] += weight * density
            weights[:, rows, columns] += weight
        return (total / weights)[:, : height // cell_px, : width // cell_px]
