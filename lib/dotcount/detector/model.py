"""Boxes from dots: fit an outline round each training dot, then teach a small network those outlines' boxes."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.data.metrics import count_error, suppress
from dotcount.data.sample import Sample
from dotcount.detector.batches import Batches
from dotcount.detector.gauge import LOG_RANGE, Gauge, is_unusual, resized_crop, usual_readings
from dotcount.detector.network import CentreNet, centre_loss, decode
from dotcount.detector.outlines import fit_outlines, outline_boxes
from dotcount.detector.recipe import DetectorRecipe
from dotcount.formats.levels import Levels
from dotcount.learning.backbones import streamlined
from dotcount.learning.devices import fast_dtype, forward, to_device
from dotcount.learning.model import Found, Model, ScaleReading
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.settings import from_plain
from dotcount.learning.thresholds import best_threshold
from dotcount.learning.tiling import find_in
from dotcount.learning.training import Schedule, train

PRUNING_CROPS = 48
STEM = ("conv1", "bn1")  # it has the largest map and the least to learn, so it keeps its pretrained weights
FORMAT_1_NETWORK = {"stage_widths": (), "border_px": 0}  # its recipes do not name these
LOWEST_THRESHOLD = 0.1
SURE_SCORE = 0.45  # only detections above this are evidence of another magnification
GAUGE_CROPS = 800  # or six for each step of a short training
GAUGE_BATCH = 16
GAUGED_IMAGES = 40  # at most this many labelled images show how much the gauge's readings vary at one magnification


@dataclass(frozen=True)
class Calibration:
    object_size: float
    rescaling: Rescaling
    threshold: float = LOWEST_THRESHOLD
    mass_gain: float = 0.0  # above 0, a detection counts as the density round it times this, not as 1
    usual_scales: tuple[float, float] = (0.0, 0.0)  # the range of the gauge's readings on the labelled images


class Detector(Model):
    method = "detector"

    def __init__(
        self, recipe: DetectorRecipe, tuned: Calibration, device: torch.device, crops: Tensor | None = None
    ) -> None:
        """With `crops` to prune it on, the network starts from pretrained weights."""
        self.recipe, self.tuned, self.device = recipe, tuned, device
        self.align, self.zoom = tuned.rescaling.align, tuned.rescaling.zoom
        self.cell, self.halo, self.tile = self.align / 4, 3 * self.align, self.align * min(32, 4096 // self.align + 1)
        self.working_size = tuned.object_size * self.zoom
        self.network = CentreNet(recipe.backbone, recipe.stage_widths, recipe.width, crops).eval()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.gauge: Gauge | None = None

    @classmethod
    def trained(
        cls,
        samples: Sequence[Sample],
        size: float,
        recipe: DetectorRecipe,
        seed: int,
        device: torch.device,
        seconds: float = math.inf,
    ) -> Self:
        deadline = time.perf_counter() + seconds
        outlines = fit_outlines(samples, size)
        boxes = outline_boxes(np.concatenate(outlines))
        small = max(np.quantile(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)), 0.2), 1)
        working_size = np.clip(recipe.small_object_px * size / small, *recipe.working_sizes)
        rescaling = Rescaling.learn(samples, working_size / size)
        batches = Batches(samples, outlines, size, rescaling, recipe, seed, device)
        crops = batches.crops.draw(PRUNING_CROPS)[0] if recipe.pretrained else None
        model = cls(recipe, Calibration(size, rescaling), device, crops)
        model._train(batches, recipe.schedule, deadline)
        return model

    def train_on(
        self, samples: Sequence[Sample], emphasis: np.ndarray, schedule: Schedule, seed: int, seconds: float
    ) -> None:
        """Go on from the present weights. A sample is shown in proportion to its area times its `emphasis`."""
        deadline, size = time.perf_counter() + seconds, self.tuned.object_size
        outlines, rescaling = fit_outlines(samples, size), self.tuned.rescaling
        batches = Batches(samples, outlines, size, rescaling, self.recipe, seed, self.device, emphasis=emphasis)
        self._train(batches, schedule, deadline)
        vars(self).pop("_streamlined", None)
        self.gauge = None  # it read the earlier features

    def _train(self, batches: Batches, schedule: Schedule, deadline: float) -> None:
        for name, layer in self.network.backbone.named_children():
            layer.requires_grad_(not (self.recipe.pretrained and name in STEM))

        def step(progress: float) -> dict[str, Tensor]:
            crops, outlines = batches.draw()
            return {"loss": centre_loss(forward(self.network, crops), outlines, self.working_size)}

        train(self.network, step, schedule, deadline - time.perf_counter())

    def calibrate(self, samples: Sequence[Sample]) -> None:
        """Set the threshold from dots. Where objects overlap so that detections miscount them, count by density."""
        self.tuned = replace(self.tuned, threshold=LOWEST_THRESHOLD, mass_gain=0.0)
        found = [find_in(self, sample) for sample in samples]
        scored = [(f.points, f.scores) for f in found]
        threshold = best_threshold(scored, samples, self.tuned.object_size / 2, LOWEST_THRESHOLD, balance=0.3)
        self.tuned = replace(self.tuned, threshold=threshold)

        kept = [f[f.scores > threshold] for f in found]
        true = np.concatenate([_by_quarter(sample, sample.points) for sample in samples])
        ones = np.concatenate([_by_quarter(sample, f.points) for f, sample in zip(kept, samples)])
        masses = np.concatenate([_by_quarter(sample, f.points, self._masses(f)) for f, sample in zip(kept, samples)])
        gain = true.sum() / max(masses.sum(), 1e-6)
        if true.sum() >= 200 and count_error(ones, true) > max(6, 1.4 * count_error(gain * masses, true)):
            self.tuned = replace(self.tuned, mass_gain=float(gain))

    @torch.no_grad()
    def learn_scale(self, training: Sequence[Sample], validation: Sequence[Sample], seed: int) -> None:
        """Teach a gauge the magnification, and note how its readings vary among images that are not magnified."""
        random = np.random.default_rng(seed)
        batches = math.ceil(min(GAUGE_CROPS, 6 * self.recipe.schedule.steps) / GAUGE_BATCH)
        log_zooms = random.uniform(-LOG_RANGE, LOG_RANGE, (batches, GAUGE_BATCH)).astype(np.float32)
        blocks = []
        for batch in log_zooms.tolist():
            crops = torch.cat([resized_crop(training, self.tuned.rescaling, z, random, self.device) for z in batch])
            crops = crops.to(fast_dtype(self.device), memory_format=torch.channels_last)
            blocks.append(self._streamlined.with_blocks(crops)[1])
        self.gauge = Gauge(self.network.block_features).to(self.device)
        self.gauge.fit(torch.cat(blocks), to_device(log_zooms.ravel(), self.device))

        labelled = [sample for sample in (*validation, *training) if len(sample.points)]
        labelled = labelled[:: max(math.ceil(len(labelled) / GAUGED_IMAGES), 1)]
        readings = np.array([cast(ScaleReading, find_in(self, one).scale).log_magnification for one in labelled])
        zero = float(np.median(readings))  # whole images read otherwise than crops, having more background
        self.gauge.set_zero(zero)
        objects = np.array([len(sample.points) for sample in labelled])
        self.tuned = replace(self.tuned, usual_scales=usual_readings(readings - zero, objects))

    def is_unusual(self, log_magnification: float, objects: float) -> bool:
        return is_unusual(log_magnification, objects, self.tuned.usual_scales)

    @torch.no_grad()
    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        image = self.tuned.rescaling(pixels, levels, self.device).to(fast_dtype(self.device))
        output, blocks = self._streamlined.with_blocks(F.pad(image, (self.recipe.border_px,) * 4))
        decoded = decode(F.pad(output[0], (-self.recipe.border_px // 2,) * 4), self.working_size, self.tuned.threshold)
        points, scores, boxes = (part.cpu().numpy().astype(float) for part in decoded[:3])
        density = F.avg_pool2d(decoded[3][None], 4, divisor_override=1)[0].cpu().numpy()
        size = pixels.shape[1::-1]
        points, boxes = points / self.zoom, np.clip(boxes / self.zoom, 0, size * 2)
        found = Found(np.clip(points, 0, size), scores, boxes, density, np.ones(len(points)))
        found = found[suppress(boxes, scores, 0.4) & (points < np.add(size, 1 / self.zoom)).all(1)]
        if self.gauge is not None:
            sure = int(np.count_nonzero(found.scores > SURE_SCORE))
            found = replace(found, scale=self.gauge.read(blocks[0], objects=sure))
        return replace(found, shares=self.tuned.mass_gain * self._masses(found)) if self.tuned.mass_gain else found

    @cached_property
    def _streamlined(self) -> CentreNet:
        return streamlined(self.network, fast_dtype(self.device))

    def _masses(self, found: Found) -> np.ndarray:
        """The density within one object size of each detection. Empty background, being near none, adds nothing."""
        if not len(found.points):
            return np.zeros(0)
        places, masses, nearest = replace(found, shares=None).counted_places(self.cell)
        is_near = np.linalg.norm(places - found.points[nearest], axis=1) < self.tuned.object_size
        return np.bincount(nearest, masses * is_near, len(found.points))

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        weights = self.network.state_dict()
        if self.gauge is not None:
            weights.update(self.gauge.state_dict(prefix="gauge."))
        return {"recipe": asdict(self.recipe), "tuned": asdict(self.tuned)}, weights

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        recipe = from_plain(DetectorRecipe, FORMAT_1_NETWORK | settings["recipe"])
        model = cls(recipe, from_plain(Calibration, settings["tuned"]), device)
        gauge = {name.removeprefix("gauge."): value for name, value in weights.items() if name.startswith("gauge.")}
        model.network.load_state_dict({name: value for name, value in weights.items() if not name.startswith("gauge.")})
        if gauge:  # a model of format 1 has none
            model.gauge = Gauge(model.network.block_features).to(device).eval()
            model.gauge.load_state_dict(gauge)
        return model


def _by_quarter(sample: Sample, points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount((points > sample.size / 2) @ (1, 2), weights, 4)
