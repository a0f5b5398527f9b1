"""Naming the class of objects that have been found already, by any method.

It is a network of its own, so that it serves every method, and because the detector sees too little round an object:
a cell's neighbours tell much about its kind. Colours are taken against each image's own background and contrast, or
another laboratory's stain would shift the classes.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster, shown
from dotcount.learning.backbones import make_backbone, streamlined
from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.devices import fast_dtype, mixed_precision, to_device
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.settings import from_plain
from dotcount.learning.training import Schedule, Scheduled, train

TILE_BLOCKS, HALO_BLOCKS = 24, 2
MOST_REPEATS = 30  # how many times more often a crop is placed on an object of the rarest class
NO_CLASS = -100  # pads a batch; the loss passes over it


@dataclass(frozen=True)
class ClassifierRecipe(Scheduled):
    backbone: str = "resnet18.tv_in1k"
    strides: tuple[int, ...] = (4, 8, 16)
    width: int = 128
    working_size: float = 16.0  # the typical object is resized to this many pixels
    crop_px: int = 128
    rarity: float = 0.5  # an object's weight is its class's share to minus this power
    schedule: Schedule = Schedule(
        steps=500, batch=8, learning_rate=3e-3, backbone_rate=0.35, weight_decay=0.1, settling=0.05
    )
    augmentation: Augmentation = Augmentation(
        zoom=0.15, stretch=0.1, rotate=True, gain=0.3, tone=0.3, tint=0.1, focus=1.0
    )


class ClassNet(nn.Module):
    """Images [B,3,H,W] and points [B,K,2] in their pixels, to each point's log-odds [B,K,classes]."""

    def __init__(self, recipe: ClassifierRecipe, classes: int, pretrained: bool) -> None:
        super().__init__()
        self.strides = recipe.strides
        self.backbone, channels = make_backbone(recipe.backbone, recipe.strides, pretrained)
        self.laterals = nn.ModuleList(nn.Conv2d(n, recipe.width, 1) for n in channels)
        self.surroundings = nn.Conv2d(channels[-1], recipe.width, 1)
        self.head = nn.Sequential(nn.LayerNorm(recipe.width), nn.ReLU(), nn.Linear(recipe.width, classes))

    def forward(self, images: Tensor, points: Tensor) -> Tensor:
        maps = self.backbone(images)
        wide = F.avg_pool2d(self.surroundings(maps[-1]), 5, stride=1, padding=2, count_include_pad=False)
        maps = [lateral(features) for lateral, features in zip(self.laterals, maps)]
        maps[-1] = maps[-1] + wide
        at_points = torch.stack([_sample(features, points, stride) for features, stride in zip(maps, self.strides)])
        return self.head(at_points.sum(0).to(self.laterals[0].weight.dtype)).float()  # type: ignore[arg-type]


class Classifier:
    def __init__(
        self,
        names: Sequence[str],
        recipe: ClassifierRecipe,
        rescaling: Rescaling,
        device: torch.device,
        pretrained: bool = True,
    ) -> None:
        self.names, self.recipe, self.rescaling, self.device = list(names), recipe, rescaling, device
        self.network = ClassNet(recipe, len(names), pretrained).eval()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def learn(self, samples: Sequence[Sample], schedule: Schedule, seed: int, seconds: float = math.inf) -> None:
        """Train on, from the present weights. Rare classes are shown more often, and weigh more, than their share."""
        samples = [sample for sample in samples if len(sample.points)]
        classes = [self.indices(sample) for sample in samples]
        counts = np.bincount(np.concatenate(classes), minlength=len(self.names)).clip(min=1)
        weights = np.minimum((counts.max() / counts) ** self.recipe.rarity, MOST_REPEATS)
        dots = [
            np.column_stack([sample.points * self.rescaling.zoom, kinds]) for sample, kinds in zip(samples, classes)
        ]
        crops = _ClassCrops(self.rescaling.for_training(samples, self.device), dots, weights, self.recipe, seed)
        class_weights = to_device(weights.astype(np.float32), self.device)

        def step(progress: float) -> dict[str, Tensor]:
            images, rows = crops.draw(schedule.batch)
            padded = pad_sequence([torch.from_numpy(part) for part in rows], batch_first=True, padding_value=NO_CLASS)
            padded = to_device(padded, self.device)
            with mixed_precision(self.device):
                log_odds = self.network(images, padded[..., :2])
            true = padded[..., 2].long()
            losses = F.cross_entropy(log_odds.mT, true, class_weights, ignore_index=NO_CLASS, reduction="sum")
            return {"loss": losses / (true != NO_CLASS).sum().clamp(min=1)}

        train(self.network, step, schedule, seconds)
        vars(self).pop("_streamlined", None)

    def indices(self, sample: Sample) -> np.ndarray:
        return np.array([self.names.index(name) for name in np.asarray(sample.classes)], int)

    @torch.no_grad()
    def classes_of(self, image: Raster, levels: Levels, points: np.ndarray) -> np.ndarray:
        """[K], the name of each point's class. Only the tiles that hold a point are read."""
        tile_px, halo_px = TILE_BLOCKS * self.rescaling.align, HALO_BLOCKS * self.rescaling.align
        pixels, chosen = np.clip(points, 0, np.subtract(image.shape[1::-1], 1)), np.zeros(len(points), int)
        tiles, tile_of = np.unique(pixels // tile_px, axis=0, return_inverse=True)
        for n, corner in enumerate(tiles.astype(int) * tile_px):
            (x1, y1), (x2, y2) = np.maximum(corner - halo_px, 0), corner + tile_px + halo_px
            window = self.rescaling(shown(image[y1:y2, x1:x2]), levels, self.device).to(fast_dtype(self.device))
            places = ((points[tile_of == n] - (x1, y1)) * self.rescaling.zoom).astype(np.float32)
            chosen[tile_of == n] = self._streamlined(window, to_device(places, self.device)[None])[0].argmax(1).tolist()
        return np.array(self.names, object)[chosen]

    @cached_property
    def _streamlined(self) -> ClassNet:
        return streamlined(self.network, fast_dtype(self.device))

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        settings = {"names": self.names, "recipe": asdict(self.recipe), "rescaling": asdict(self.rescaling)}
        return settings, self.network.state_dict()

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        recipe = from_plain(ClassifierRecipe, settings["recipe"])
        classifier = cls(settings["names"], recipe, Rescaling(**settings["rescaling"]), device, pretrained=False)
        classifier.network.load_state_dict(weights)
        return classifier


class _ClassCrops(Crops):
    """Crops whose dots [K,3] are x, y and class. They are placed on objects in proportion to their class's weight."""

    def __init__(
        self,
        images: Sequence[Tensor],
        dots: Sequence[np.ndarray],
        weights: np.ndarray,
        recipe: ClassifierRecipe,
        seed: int,
    ) -> None:
        places = [
            rows[:, None, :2].repeat(weights[rows[:, 2].astype(int)].round().astype(int), axis=0) for rows in dots
        ]
        chances = np.array([len(rows) for rows in places], float)
        super().__init__(images, places, recipe.crop_px, recipe.augmentation, seed, chances**0.5)
        self.dots = dots

    def _moved_shapes(self, chosen: np.ndarray, centres: np.ndarray, warps: np.ndarray) -> list[np.ndarray]:
        in_crops = []
        for image, centre, to_crop in zip(chosen, centres, np.linalg.inv(warps)):
            offsets = (self.dots[image][:, :2] - centre) @ to_crop.T
            rows = np.column_stack([offsets + self.side / 2, self.dots[image][:, 2]]).astype(np.float32)
            in_crops.append(rows[np.abs(offsets).max(1) < self.side / 2])
        return in_crops


def _sample(features: Tensor, points: Tensor, stride: int) -> Tensor:
    """Features [B,K,C] at points. A ResNet's cell is centred on the first of the pixels that it stands for."""
    cells = (points - 0.5) / stride + 0.5
    grid = torch.stack([cells[..., 0] / features.shape[3], cells[..., 1] / features.shape[2]], -1) * 2 - 1
    return F.grid_sample(features.float(), grid[:, None], padding_mode="border", align_corners=False)[:, :, 0].mT
