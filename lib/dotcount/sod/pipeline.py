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

BLOCK = 8  # `align` pixels of the image become this many cells of the density map


@dataclass(frozen=True, eq=False)
class Stages:
    """Everything between a density map and the boxes, as in the paper's Fig. 3."""

    labels: np.ndarray  # [H,W] superpixels
    seeds: np.ndarray
    maps: np.ndarray  # [K,N] GCD maps
    selected: np.ndarray
    all_boxes: np.ndarray  # [N,4], one per superpixel
    boxes: np.ndarray  # after selection and merging


def boxes_from_density(image: np.ndarray, density: np.ndarray, cell: float, size: float, c_b: float) -> Stages:
    """Sections 2.2 to 2.4, for an RGB image from 0 to 1 and any density map whose cells are `cell` pixels wide."""
    points, counts = prelocalise(density, size / cell)
    labels = saliency.superpixels(image, size)
    seeds = saliency.seed_superpixels(labels, points[counts > c_b] * cell)
    colours = saliency.mean_colours(image, labels)
    clusters = saliency.cluster_seeds(colours, seeds)
    maps = saliency.gcd_maps(colours, clusters)
    # Each map is judged by its own cluster. Judged by all seeds, as the paper's text has it, it admits the ground.
    selected, boxes = saliency.select_salient(maps, clusters), saliency.superpixel_boxes(labels)
    return Stages(labels, seeds, maps, selected, boxes, saliency.merge_by_density(boxes[selected], density, cell, size))


class SuperpixelModel(Model):
    method = "superpixel"

    def __init__(self, object_size: float, c_b: float = 0.7) -> None:
        self.object_size, self.c_b = object_size, c_b
        self.align = max(2, round(BLOCK * object_size / edme.OBJECT_PX))
        self.cell, self.halo, self.tile = self.align / BLOCK, 2 * self.align, 2048
        self.weights: dict[str, Tensor] = {}

    def shrunk(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        """[3,h,w] with one pixel per density cell, and the ground at 0."""
        image = torch.from_numpy(np.subtract(pixels, levels.median, dtype=np.float32))[None].permute(0, 3, 1, 2)
        image = F.interpolate(image, scale_factor=1 / self.cell, mode="bilinear", antialias=True)
        return F.pad(image[0], (0, 1, 0, 1)) / max(levels.spread, (levels.white - levels.black) / 20)

    def density(self, pixels: np.ndarray, levels: Levels) -> np.ndarray:
        return edme.anchored_density(self.shrunk(pixels, levels), **self.weights).numpy()

    def fit(self, samples: Sequence[Sample], seed: int) -> None:
        """Learn the anchors, then the threshold c_b that finds the training dots best."""
        images = [self.shrunk(sample.image, sample.levels) for sample in samples]
        points = [torch.from_numpy(sample.points / self.cell) for sample in samples]
        anchors, projections = edme.fit_anchors(*edme.training_patches(images, points, seed), seed)
        self.weights = {"anchors": anchors, "projections": projections}
        peaks = [
            prelocalise(edme.anchored_density(image, **self.weights).numpy(), self.size_in_cells) for image in images
        ]
        self.c_b = best_threshold([(at * self.cell, counts) for at, counts in peaks], samples, self.object_size / 2)

    @property
    def size_in_cells(self) -> float:
        return self.object_size / self.cell

    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        density = self.density(pixels, levels)
        boxes = boxes_from_density(levels.unit(pixels), density, self.cell, self.object_size, self.c_b).boxes
        return Found(
            centres(boxes), saliency.box_counts(density, self.cell, boxes), boxes, density, np.ones(len(boxes))
        )

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"object_size": self.object_size, "c_b": self.c_b}, self.weights

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        model = cls(**settings)
        model.weights = {name: weights[name] for name in ("anchors", "projections")}
        return model
