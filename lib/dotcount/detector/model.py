"""Boxes from dots: fit an outline round each training dot, then teach a small network those outlines' boxes."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from dotcount.data.metrics import count_error, suppress
from dotcount.data.sample import Sample
from dotcount.detector.clutter import Clutter
from dotcount.detector.gauge import LOG_RANGE, Gauge, resized_crop
from dotcount.detector.network import CentreNet, centre_loss, decode
from dotcount.detector.outlines import fit_outlines, outline_boxes
from dotcount.formats.levels import Levels
from dotcount.learning.backbones import fold_batch_norm
from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.devices import fast_dtype, forward, to_device
from dotcount.learning.model import Found, Model
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.settings import from_plain
from dotcount.learning.thresholds import best_threshold
from dotcount.learning.tiling import find_in
from dotcount.learning.training import Schedule, train

LOWEST_THRESHOLD = 0.1
SURE_SCORE = 0.45  # only detections above this are evidence of another magnification
GAUGE_CROPS = 800  # or six for each step of a short training
GAUGE_BATCH = 16
GAUGED_IMAGES = 40  # at most this many labelled images show how much the gauge's readings vary at one magnification
# In log magnification. A reading is unusual if it lies SCALE_MARGIN outside those, and more if objects are few.
SCALE_MARGIN = 0.05
LEAST_USUAL_SCALES = 0.12  # either way from 0, however alike the labelled images are
ONE_OBJECT_SCALE_NOISE = 0.3


@dataclass(frozen=True)
class DetectorRecipe:
    backbone: str = "resnet18.tv_in1k"
    width: int = 48
    working_sizes: tuple[float, float] = (20.0, 32.0)  # the typical object is resized to within this range, in pixels,
    small_object_px: float = 15.0  # so that the smallest fifth reach this if they can
    crop_px: int = 96
    clutter: tuple[int, int] = (1, 3)  # crops of each batch whose background is covered, and strewn, with clutter
    schedule: Schedule = Schedule(
        steps=2200, batch=8, learning_rate=4e-3, backbone_rate=0.2, weight_decay=0.5, settling=0.03
    )
    augmentation: Augmentation = Augmentation(
        zoom=0.35, stretch=0.2, rotate=True, gain=0.4, tone=0.4, tint=0.05, focus=0.5
    )

    def lasting(self, steps: int) -> Self:
        return replace(self, schedule=replace(self.schedule, steps=steps))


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
        self, recipe: DetectorRecipe, tuned: Calibration, device: torch.device, pretrained: bool = True
    ) -> None:
        self.recipe, self.tuned, self.device = recipe, tuned, device
        self.align, self.zoom = tuned.rescaling.align, tuned.rescaling.zoom
        self.cell, self.halo, self.tile = self.align / 4, 3 * self.align, self.align * min(32, 4096 // self.align + 1)
        self.working_size = tuned.object_size * self.zoom
        self.network = CentreNet(recipe.backbone, recipe.width, pretrained).eval()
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
        model = cls(recipe, Calibration(size, Rescaling.learn(samples, working_size / size)), device)
        model._train(samples, outlines, np.ones(len(samples)), recipe.schedule, seed, deadline)
        return model

    def train_on(
        self, samples: Sequence[Sample], emphasis: np.ndarray, schedule: Schedule, seed: int, seconds: float
    ) -> None:
        """Go on from the present weights. A sample is shown in proportion to its area times its `emphasis`."""
        deadline = time.perf_counter() + seconds
        self._train(samples, fit_outlines(samples, self.tuned.object_size), emphasis, schedule, seed, deadline)
        vars(self).pop("_streamlined", None)
        self.gauge = None  # it read the earlier features

    def _train(
        self,
        samples: Sequence[Sample],
        outlines: Sequence[np.ndarray],
        emphasis: np.ndarray,
        schedule: Schedule,
        seed: int,
        deadline: float,
    ) -> None:
        crops = Crops(
            self.tuned.rescaling.for_training(samples, self.device),
            [fitted * self.zoom for fitted in outlines],
            self.recipe.crop_px,
            self.recipe.augmentation,
            seed,
            weights=emphasis * [sample.size.prod() for sample in samples],
            margin=self.working_size / 2,
        )
        clutter = Clutter(self.recipe.crop_px, self.working_size, seed, self.device)

        def step(progress: float) -> dict[str, Tensor]:
            inputs, shapes = crops.draw(schedule.batch)
            clutter.add_to(inputs, shapes, *self.recipe.clutter)
            return {"loss": centre_loss(forward(self.network, inputs), shapes, self.working_size)}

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
        low, high = -LEAST_USUAL_SCALES, LEAST_USUAL_SCALES
        for sample in labelled[:: max(math.ceil(len(labelled) / GAUGED_IMAGES), 1)]:
            reading = find_in(self, sample).scale
            assert reading is not None
            noise = ONE_OBJECT_SCALE_NOISE / math.sqrt(len(sample.points))
            low, high = min(low, reading.log_magnification + noise), max(high, reading.log_magnification - noise)
        self.tuned = replace(self.tuned, usual_scales=(low, high))

    def is_unusual(self, log_magnification: float, objects: float) -> bool:
        if not objects:
            return False
        low, high = self.tuned.usual_scales
        margin = SCALE_MARGIN + ONE_OBJECT_SCALE_NOISE / math.sqrt(objects)
        return not low - margin <= log_magnification <= high + margin

    @torch.no_grad()
    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        image = self.tuned.rescaling(pixels, levels, self.device).to(fast_dtype(self.device))
        output, blocks = self._streamlined.with_blocks(image)
        decoded = decode(output[0], self.working_size, self.tuned.threshold)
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
        """The trained network as it predicts fastest: batch norms folded away, weights in the fast precision."""
        return cast(CentreNet, fold_batch_norm(copy.deepcopy(self.network)).to(fast_dtype(self.device)))

    def _masses(self, found: Found) -> np.ndarray:
        """The density within one object size of each detection. Empty background, being near none, adds nothing."""
        cells = np.argwhere(found.density > 0)
        middles = (cells[:, ::-1] + 0.5) * self.cell
        nearest = KDTree(found.points).query(middles, distance_upper_bound=self.tuned.object_size)[1]
        return np.bincount(nearest, found.density[tuple(cells.T)], len(found.points) + 1)[:-1]

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        weights = self.network.state_dict()
        if self.gauge is not None:
            weights.update(self.gauge.state_dict(prefix="gauge."))
        return {"recipe": asdict(self.recipe), "tuned": asdict(self.tuned)}, weights

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        recipe, tuned = from_plain(DetectorRecipe, settings["recipe"]), from_plain(Calibration, settings["tuned"])
        model = cls(recipe, tuned, device, pretrained=False)
        gauge = {name.removeprefix("gauge."): value for name, value in weights.items() if name.startswith("gauge.")}
        model.network.load_state_dict({name: value for name, value in weights.items() if not name.startswith("gauge.")})
        if gauge:  # a model of format 1 has none
            model.gauge = Gauge(model.network.block_features).to(device).eval()
            model.gauge.load_state_dict(gauge)
        return model


def _by_quarter(sample: Sample, points: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    return np.bincount((points > sample.size / 2) @ (1, 2), weights, 4)
