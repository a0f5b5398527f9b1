"""What a detector trains on: crops of the labelled images, some with clutter and some as a worse camera shows them."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.data.sample import Sample
from dotcount.detector.clutter import Clutter
from dotcount.detector.recipe import DetectorRecipe
from dotcount.learning.crops import Crops
from dotcount.learning.rescaling import LARGEST_INPUT, Rescaling

KEPT_RESOLUTION = (0.35, 0.7)  # of the image's own pixels; one of half the magnification keeps 0.5
HOT_PIXELS = 6  # in a crop


class Batches:
    """`shapes` are as for `Crops`, in pixels of the samples. A sample is shown by its area times its `emphasis`."""

    def __init__(
        self,
        samples: Sequence[Sample],
        shapes: Sequence[np.ndarray],
        object_size: float,
        rescaling: Rescaling,
        recipe: DetectorRecipe,
        seed: int,
        device: torch.device,
        *,
        emphasis: np.ndarray | float = 1.0,
        margin_in_object_sizes: float = 0.5,
    ) -> None:
        self.recipe, self.zoom, self.random = recipe, rescaling.zoom, np.random.default_rng([seed, 1])
        self.crops = Crops(
            rescaling.for_training(samples, device),
            [of_image * self.zoom for of_image in shapes],
            recipe.crop_px,
            recipe.augmentation,
            seed,
            weights=emphasis * np.array([sample.size.prod() for sample in samples]),
            margin=margin_in_object_sizes * object_size * self.zoom,
        )
        self.clutter = Clutter(recipe.crop_px, object_size * self.zoom, seed, device) if any(recipe.clutter) else None

    def draw(self) -> tuple[Tensor, list[np.ndarray]]:
        crops, shapes = self.crops.draw(self.recipe.schedule.batch)
        if self.clutter is not None:
            self.clutter.add_to(crops, shapes, *self.recipe.clutter)
        for coarse, speckled in self.random.integers(len(crops), size=(self.recipe.degraded, 2)):
            resolution = min(self.random.uniform(*KEPT_RESOLUTION) / self.zoom, 1)
            crops[coarse] = coarsened(crops[coarse, None], resolution)[0]
            self._add_hot_pixels(crops[speckled])
        return crops, shapes

    def _add_hot_pixels(self, crop: Tensor) -> None:
        side = max(round(self.zoom), 1)
        values = (self.random.uniform(-0.5, 1, HOT_PIXELS) * LARGEST_INPUT).tolist()
        for (x, y), value in zip(self.random.integers(crop.shape[2], size=(HOT_PIXELS, 2)), values):
            crop[:, y : y + side, x : x + side] = value


def coarsened(images: Tensor, resolution: float) -> Tensor:
    """Images [B,C,H,W] shrunk by this factor and enlarged again."""
    size = [max(round(side * resolution), 1) for side in images.shape[2:]]
    return F.interpolate(F.interpolate(images, size, mode="bicubic", antialias=True), images.shape[2:], mode="bicubic")
