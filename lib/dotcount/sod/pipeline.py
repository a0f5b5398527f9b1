"""The SOD paper's method from end to end: density, pre-localisation, superpixels, saliency, merging."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.data.metrics import centres
from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.learning.model import Found, Model
from dotcount.learning.thresholds import best_threshold
from dotcount.sod import edme, saliency
from dotcount.sod.localisation import prelocalise
from dotcount.sod.merging import box_counts, merge_by_density

BLOCK = 8  # `align` pixels of the image become this many cells of the density map


@dataclass(frozen=True)
class Settings:
    """What the paper leaves open, or sets for each data set. Lengths are in object sizes."""

    superpixel_side: float = 0.9
    compactness: float = 15
    gamma: float = 1.0  # the image is raised to this power first; below 1 it shows dim objects better
    c_b: float = 0.7  # eq. 5's least count of a window
    merge_reach: float = 1.0
    d_b: float = 1.0  # two boxes are merged if they hold fewer objects than this
    all_seeds: bool = False  # judge each map by all seeds, as the paper's text has it, and not by its own cluster


@dataclass(frozen=True, eq=False)
class Superpixels:
    labels: np.ndarray  # [H,W]
    colours: np.ndarray  # [N,3]
    boxes: np.ndarray  # [N,4]

    @classmethod
    def of(cls, image: np.ndarray, size: float, settings: Settings) -> Self:
        """For an RGB image from 0 to 1."""
        image = image**settings.gamma
        labels = saliency.superpixels(image, settings.superpixel_side * size, settings.compactness)
        return cls(labels, saliency.mean_colours(image, labels), saliency.superpixel_boxes(labels))


@dataclass(frozen=True, eq=False)
class Stages:
    """Everything between a density map and the boxes, as in the paper's Fig. 3."""

    seeds: np.ndarray
    maps: np.ndarray  # [K,N], of colour distinction
    selected: np.ndarray
    boxes: np.ndarray  # after selection and merging


def boxes_from_density(parts: Superpixels, density: np.ndarray, cell: float, size: float, settings: Settings) -> Stages:
    """Sections 2.2 to 2.4, for any density map whose cells are `cell` pixels wide."""
    points, counts = prelocalise(density, size / cell)
    seeds = saliency.seed_superpixels(parts.labels, points[counts > settings.c_b] * cell)
    clusters = saliency.cluster_seeds(parts.colours, seeds)
    maps = saliency.gcd_maps(parts.colours, clusters)
    selected = saliency.select_salient(maps, [seeds] * len(maps) if settings.all_seeds else clusters)
    merged = merge_by_density(parts.boxes[selected], density, cell, settings.merge_reach * size, settings.d_b)
    return Stages(seeds, maps, selected, merged)


class SuperpixelModel(Model):
    method = "superpixel"

    def __init__(self, object_size: float, c_b: float = 0.7) -> None:
        self.object_size, self.c_b = object_size, c_b
        self.align = max(2, round(BLOCK * object_size / edme.OBJECT_PX))
        self.cell, self.halo, self.tile = self.align / BLOCK, 2 * self.align, 2048
        self.weights: dict[str, Tensor] = {}

    def shrunk(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        """[3,h,w] with one pixel per density cell, and the background at 0."""
        image = torch.from_numpy(np.subtract(pixels, levels.median, dtype=np.float32))[None].permute(0, 3, 1, 2)
        image = F.interpolate(image, scale_factor=1 / self.cell, mode="bilinear", antialias=True)
        return F.pad(image[0], (0, 1, 0, 1)) / max(levels.spread, (levels.white - levels.black) / 20)

    def density(self, pixels: np.ndarray, levels: Levels) -> np.ndarray:
        return edme.anchored_density(self.shrunk(pixels, levels), **self.weights).numpy()

    def examples(self, samples: Sequence[Sample], seed: int) -> tuple[Tensor, Tensor]:
        """Patches of the images, and of their true density."""
        images = [self.shrunk(sample.image, sample.levels) for sample in samples]
        return edme.training_patches(images, [sample.points / self.cell for sample in samples], seed)

    def fit_density(self, samples: Sequence[Sample], seed: int) -> None:
        anchors, projections = edme.fit_anchors(*self.examples(samples, seed), seed)
        self.weights = {"anchors": anchors, "projections": projections}

    def fit(self, samples: Sequence[Sample], seed: int) -> None:
        """Learn the density, then the threshold c_b that finds the training dots best."""
        self.fit_density(samples, seed)
        peaks = [prelocalise(self.density(sample.image, sample.levels), self.size_in_cells) for sample in samples]
        self.c_b = best_threshold([(at * self.cell, counts) for at, counts in peaks], samples, self.object_size / 2)

    @property
    def size_in_cells(self) -> float:
        return self.object_size / self.cell

    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        density = self.density(pixels, levels)
        settings = Settings(c_b=self.c_b)
        parts = Superpixels.of(levels.unit(pixels), self.object_size, settings)
        boxes = boxes_from_density(parts, density, self.cell, self.object_size, settings).boxes
        return Found(centres(boxes), box_counts(density, self.cell, boxes), boxes, density, np.ones(len(boxes)))

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"object_size": self.object_size, "c_b": self.c_b}, self.weights

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        model = cls(**settings)
        model.weights = {name: weights[name] for name in ("anchors", "projections")}
        return model
