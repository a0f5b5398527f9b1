"""Bringing images to the size and contrast at which a detector works."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.learning.devices import to_device

BLOCK = 32
LARGEST_INPUT = 6  # an image's spread becomes 2


@dataclass(frozen=True)
class Rescaling:
    align: int  # this many pixels of the image become one BLOCK, so tiles that start on them are resampled alike
    least_spread: float  # contrast is stretched no further than this, or an empty image's noise would be too
    number_type: str  # of the training images, in whose units `least_spread` is

    @classmethod
    def learn(cls, samples: Sequence[Sample], zoom: float) -> Self:
        labelled = [sample for sample in samples if len(sample.points)]
        spread = np.median([sample.levels.spread for sample in labelled])
        contrast = np.median(np.concatenate([_contrast_at_dots(sample) for sample in labelled]))
        # Where objects are too rare to show in the spread, their own contrast stands in; a busier image will match it.
        floor = contrast if contrast > 1.5 * spread else spread / 2
        return cls(max(4, round(BLOCK / zoom)), float(floor), labelled[0].image.dtype.name)

    @property
    def zoom(self) -> float:
        return BLOCK / self.align

    def gain(self, pixels: np.ndarray, levels: Levels) -> float:
        floor = self.least_spread if pixels.dtype.name == self.number_type else (levels.white - levels.black) / 8
        return 2 / max(levels.spread, floor, 1e-6)

    def __call__(self, pixels: np.ndarray, levels: Levels, device: torch.device) -> Tensor:
        """[1,3,H,W] with the background at 0, padded to whole blocks."""
        height, width = pixels.shape[:2]
        down, across = math.ceil(height / self.align), math.ceil(width / self.align)
        padded = np.zeros((down * self.align, across * self.align * 3), np.float32)
        background = np.tile(levels.median, width)  # whole rows at a time are much faster than pixels of three
        np.subtract(pixels.reshape(height, -1), background, out=padded[:height, : 3 * width], casting="unsafe")
        image = to_device(padded, device).view(1, len(padded), -1, 3).permute(0, 3, 1, 2)
        image = F.interpolate(image, (down * BLOCK, across * BLOCK), mode="bilinear", antialias=self.zoom < 0.6)
        return image.mul_(self.gain(pixels, levels)).clamp_(-LARGEST_INPUT, LARGEST_INPUT)

    def for_training(self, samples: Sequence[Sample], device: torch.device) -> list[Tensor]:
        """Images [H,W,3] without the padding."""
        images = []
        for sample in samples:
            width, height = np.ceil(sample.size * self.zoom).astype(int)
            images.append(self(sample.image, sample.levels, device)[0, :, :height, :width].permute(1, 2, 0))
        return images


def _contrast_at_dots(sample: Sample) -> np.ndarray:
    x, y = np.minimum(sample.points, sample.size - 1).astype(int).T
    return np.abs(sample.image[y, x] - sample.levels.median).max(1)
