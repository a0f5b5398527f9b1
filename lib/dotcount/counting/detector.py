"""Boxes from dots: fit an outline round each training dot, then teach a small network those outlines' boxes."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.counting.model import Found, Model, from_plain
from dotcount.counting.training import Curve, Schedule, forward, train
from dotcount.data.levels import Levels
from dotcount.data.metrics import suppress
from dotcount.data.sample import Sample
from dotcount.methods.augment import Augmentation, Crops
from dotcount.methods.centre_net import CentreNet, centre_loss, decode
from dotcount.methods.outlines import fit_outlines

BLOCK = 32  # `align` pixels of the image become this many of the network's, so every tile is resampled alike


@dataclass(frozen=True)
class DetectorRecipe:
    backbone: str = "resnet18.tv_in1k"
    strides: tuple[int, ...] = (4, 8)
    width: int = 48
    working_size: float = 20.0  # images are resized until the typical object has this many pixels
    crop_px: int = 96
    schedule: Schedule = Schedule(steps=1000, batch=8, learning_rate=3e-3, backbone_rate=0.5, settling=0.04)
    augmentation: Augmentation = Augmentation(zoom=0.3, stretch=0.2, rotate=True, gain=0.3, tint=0.05, focus=0.5)


@dataclass(frozen=True)
class Calibration:
    object_size: float
    threshold: float = 0.1
    least_spread: float = 0.0  # contrast is stretched no further than this, or an empty image's noise would be too
    number_type: str = ""  # of the training images, in whose units `least_spread` is


class Detector(Model):
    method = "detector"

    def __init__(self, recipe: DetectorRecipe, tuned: Calibration, device: torch.device, pretrained: bool = True):
        self.recipe, self.tuned, self.device = recipe, tuned, device
        self.align = max(4, round(BLOCK * tuned.object_size / recipe.working_size))
        self.zoom, self.cell = BLOCK / self.align, self.align / 4
        self.halo, self.tile = 3 * self.align, 32 * self.align
        self.network = CentreNet(recipe.backbone, recipe.strides, recipe.width, pretrained).eval()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def normalised(self, pixels: np.ndarray, levels: Levels) -> Tensor:
        """[1,3,H,W] at the working size, with the ground at 0, padded to whole blocks."""
        floor = self.tuned.least_spread if pixels.dtype.name == self.tuned.number_type else 0
        blocks = -(np.array(pixels.shape[:2]) // -self.align)
        padded = np.zeros((*(blocks * self.align), 3), np.float32)
        image = padded[: pixels.shape[0], : pixels.shape[1]]
        np.subtract(pixels, levels.median, out=image, casting="unsafe")
        tensor = torch.from_numpy(padded).to(self.device)[None].permute(0, 3, 1, 2)
        tensor = F.interpolate(tensor, (blocks * BLOCK).tolist(), mode="bilinear", antialias=self.zoom < 0.6)
        return tensor.mul_(2 / max(levels.spread, floor, 1e-6)).clamp_(-6, 6)

    @torch.no_grad()
    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        output = forward(self.network, self.normalised(pixels, levels))[0]
        decoded = decode(output, self.recipe.working_size, self.tuned.threshold)
        points, scores, boxes = (part.cpu().numpy().astype(float) for part in decoded[:3])
        density = F.avg_pool2d(decoded[3][None], 4, divisor_override=1)[0].cpu().numpy()
        size = pixels.shape[1::-1]
        points, boxes = points / self.zoom, np.clip(boxes / self.zoom, 0, size * 2)
        found = Found(np.clip(points, 0, size), scores, boxes, density, np.ones(len(points)))
        return found[suppress(boxes, scores, 0.4) & (points < np.add(size, 1 / self.zoom)).all(1)]

    def fit(self, samples: Sequence[Sample], seed: int, seconds: float = math.inf) -> Curve:
        deadline = time.perf_counter() + seconds
        recipe, levels = self.recipe, [sample.levels for sample in samples]
        spread = np.median([level.spread for level, sample in zip(levels, samples) if len(sample.points)])
        self.tuned = replace(self.tuned, least_spread=float(spread) / 2, number_type=samples[0].image.dtype.name)
        images = []
        for sample, level in zip(samples, levels):
            width, height = np.ceil(sample.size * self.zoom).astype(int)
            images.append(self.normalised(sample.image, level)[0, :, :height, :width].permute(1, 2, 0))
        outlines = [fitted * self.zoom for fitted in fit_outlines(samples, self.tuned.object_size)]
        areas = np.array([float(sample.size.prod()) for sample in samples])
        crops = Crops(images, outlines, recipe.crop_px, recipe.augmentation, seed, areas, recipe.working_size / 2)

        def step(progress: float) -> dict[str, Tensor]:
            inputs, shapes = crops.draw(recipe.schedule.batch)
            return {"loss": centre_loss(forward(self.network, inputs), shapes, recipe.working_size)}

        return train(self.network, step, recipe.schedule, deadline - time.perf_counter())

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"recipe": asdict(self.recipe), "tuned": asdict(self.tuned)}, self.network.state_dict()

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        recipe, tuned = from_plain(DetectorRecipe, settings["recipe"]), from_plain(Calibration, settings["tuned"])
        model = cls(recipe, tuned, device, pretrained=False)
        model.network.load_state_dict(weights)
        return model
