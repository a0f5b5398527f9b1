"""What a density network is given: the normalised image, or a frozen backbone's features of it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.adscnet.frozen_features import STRIDE, FeatureExtractor, FrozenFeatures
from dotcount.learning.backbones import IMAGENET_MEAN, IMAGENET_STD
from dotcount.learning.crops import PixelTable
from dotcount.learning.devices import to_device

COMPONENT_IMAGES = 32  # the features' principal components are found on this many images


class Preprocessor(nn.Module):
    """An image [H,W,3], of 8 bits or from 0 to 1, to a network's input [h,w,C]. `cache` keeps frozen features."""

    def __init__(
        self,
        features: FrozenFeatures | None,
        device: torch.device,
        *,
        pretrained: bool = True,
        cache: Path | None = None,
    ) -> None:
        super().__init__()
        self.device = device
        self.extractor = FeatureExtractor(features, pretrained, cache) if features else None
        self.channels = self.extractor.channels if self.extractor else 3
        self.stride = STRIDE if self.extractor else 1  # pixels of the image per cell of the input
        self.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def fit_transform(self, images: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """The inputs for the training images. Frozen features find their principal components on the first ones."""
        images = iter(images)
        if self.extractor and self.extractor.design.components:
            first = islice(images, COMPONENT_IMAGES)
            outputs = [self.extractor.backbone_output(self.normalised(image)) for image in first]
            self.extractor.find_components(outputs)
            while outputs:
                yield self.extractor.project(outputs.pop(0))
        yield from map(self, images)

    def table(self, images: Sequence[np.ndarray], *, fit: bool) -> PixelTable:
        """The inputs for all the images. Each is copied in as it is made, so that none is in memory twice."""
        blank = torch.zeros((), dtype=torch.bfloat16 if self.extractor else torch.half, device=self.device)
        shapes = [[STRIDE * math.ceil(side / STRIDE) // self.stride for side in image.shape[:2]] for image in images]
        table = PixelTable([blank.expand(*shape, self.channels) for shape in shapes])
        for n, inputs in enumerate(self.fit_transform(images) if fit else map(self, images)):
            table[n].copy_(inputs)
        return table

    def forward(self, image: np.ndarray) -> Tensor:
        if self.extractor:
            return self.extractor.project(self.extractor.backbone_output(self.normalised(image)))
        return self.normalised(image)[0].permute(1, 2, 0).half()

    def normalised(self, image: np.ndarray) -> Tensor:
        """[1,3,H,W] as a backbone expects it, padded to whole cells. Resizing to them would cost accuracy."""
        height, width = image.shape[:2]
        rows = to_device(np.array(image).reshape(height, -1), self.device).float()  # long rows are quicker than pixels
        mean, std = to_device(np.tile(np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32), width), self.device)
        rows = ((rows.div_(255) if image.dtype == np.uint8 else rows) - mean).div_(std)
        rows = F.pad(rows, (0, 3 * (-width % STRIDE), 0, -height % STRIDE))
        return rows.view(1, len(rows), -1, 3).permute(0, 3, 1, 2)
