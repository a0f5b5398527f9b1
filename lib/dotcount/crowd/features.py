"""A frozen DINOv2, run once over each image. A token stands for a square of the image, of any side that is asked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.learning.backbones import IMAGENET_MEAN, IMAGENET_STD, timm_model
from dotcount.learning.components import half_whitening, some_cells
from dotcount.learning.devices import fast_dtype, to_device

PATCH_PX = 14  # what the backbone makes a token of
LEAST_WINDOW = 8  # in tokens; a narrower one at the image's edge reaches back into its neighbour


@dataclass(frozen=True)
class TokenDesign:
    backbone: str = "vit_small_patch14_dinov2.lvd142m"  # a timm name
    blocks: tuple[int, ...] = (3, 6, 8)  # whose outputs are used, counting from 1
    components: int = 128  # principal components of each
    window: int = 24  # the side of the squares of tokens that attend to one another


class TokenFeatures(nn.Module):
    """An image [H,W,3] from 0 to 1 to features [h,w,C] in bf16, which halves the memory that they take."""

    mean: Tensor
    projection: Tensor

    def __init__(self, design: TokenDesign, device: torch.device, pretrained: bool = True) -> None:
        super().__init__()
        self.design, self.device, self.channels = design, device, len(design.blocks) * design.components
        self.backbone = timm_model(
            design.backbone, pretrained=pretrained, img_size=design.window * PATCH_PX, dynamic_img_size=True
        )
        self.backbone.blocks = self.backbone.blocks[: max(design.blocks)]
        self.backbone.bfloat16().to(fast_dtype(device))  # rounded alike on every device, as it is stored
        if device.type == "cpu" and fast_dtype(device) == torch.bfloat16:
            for block in self.backbone.blocks:
                block.attn.fused_attn = False  # on AMD's cores the fused kernel takes twice as long as plain products
        shape = (len(design.blocks), self.backbone.embed_dim)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("projection", torch.zeros(*shape, design.components))
        self.eval().to(device)

    @torch.no_grad()
    def find_components(self, images: Iterable[np.ndarray], token_px: int) -> None:
        """Learn each block's projection, which also gives its channels one spread."""
        tokens = torch.cat([some_cells(self._block_outputs(image, token_px)) for image in images])
        deviations, means = torch.std_mean(tokens, 0, correction=0)
        for block, (mean, deviation) in enumerate(zip(means, deviations + 1e-3)):
            standard = (tokens[:, block] - mean) / deviation
            self.mean[block] = mean
            self.projection[block] = half_whitening(standard, self.design.components) / deviation[:, None]

    @torch.no_grad()
    def forward(self, image: np.ndarray, token_px: int) -> Tensor:
        centred = self._block_outputs(image, token_px) - self.mean
        return torch.einsum("hwbc,bck->hwbk", centred, self.projection).flatten(2).bfloat16()

    def _block_outputs(self, image: np.ndarray, token_px: int) -> Tensor:
        """[h,w,blocks,C]. Windows do not stretch to fit the image, since their size shifts a count by some percent."""
        height, width = (math.ceil(side / token_px) for side in image.shape[:2])
        mean, deviation = np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)
        pixels = to_device((image - mean) / deviation, self.device)
        pixels = F.pad(pixels, (0, 0, 0, -image.shape[1] % token_px, 0, -image.shape[0] % token_px))
        size = (height * PATCH_PX, width * PATCH_PX)
        pixels = F.interpolate(pixels[None].permute(0, 3, 1, 2), size, mode="bicubic", antialias=True)
        pixels = pixels.to(fast_dtype(self.device))
        outputs = pixels.new_empty(height, width, *self.mean.shape)
        indices = [block - 1 for block in self.design.blocks]
        for (top, bottom), (left, right) in product(self._spans(height), self._spans(width)):
            window = pixels[..., top * PATCH_PX : bottom * PATCH_PX, left * PATCH_PX : right * PATCH_PX]
            maps = self.backbone.forward_intermediates(window, indices, output_fmt="NLC", intermediates_only=True)
            tokens = F.layer_norm(torch.stack(maps, 2), self.mean.shape[1:])
            outputs[top:bottom, left:right] = tokens.view(bottom - top, right - left, *self.mean.shape)
        return outputs

    def _spans(self, length: int) -> list[tuple[int, int]]:
        """Along one axis, the last first, so that a whole window has the last word where two overlap."""
        starts = reversed(range(0, length, self.design.window))
        return [(max(min(at, length - LEAST_WINDOW), 0), min(at + self.design.window, length)) for at in starts]
