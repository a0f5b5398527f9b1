"""Our detector, and Faster R-CNN given the same crops, clutter and steps, as methods of an `ObjectRun`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from dotcount.counter.fitting import fit_samples
from dotcount.counter.stages import Recipes
from dotcount.data.metrics import centres
from dotcount.data.sample import Sample, square_boxes
from dotcount.detector.batches import Batches
from dotcount.detector.outlines import fit_outlines, outline_boxes
from dotcount.detector.recipe import DetectorRecipe
from dotcount.errors import InputError
from dotcount.learning.classifier import ClassifierRecipe
from dotcount.learning.holdout import hold_out
from dotcount.learning.thresholds import best_threshold
from dotcount.sod.faster_rcnn import Batch, FasterRcnn
from dotcount.sod.methods import BOX_SIDES, Fitted, Tuning
from dotcount.sod.tuning import choose_settings

PROPOSALS = (300, 3000)
CORNERS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]) / 2  # a dot, and points on a circle round it


@dataclass(frozen=True)
class OurDetector:
    recipe: DetectorRecipe = DetectorRecipe()
    unaided: bool = False  # as `dotcount.fit` with no options, which chooses the method and the object size itself
    class_recipe: ClassifierRecipe = ClassifierRecipe()  # for labels with several classes
    unused_modules: ClassVar = ("dotcount.adscnet", "dotcount.counter.adscnet_model", "dotcount.crowd")

    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        method, given = ("auto", None) if self.unaided else ("detector", size)
        recipes = Recipes(self.recipe, self.class_recipe)
        counter = fit_samples(training, method=method, object_size=given, seed=seed, device=device, recipes=recipes)
        report = counter.report
        if counter.method != "detector":
            raise InputError(f"`fit` chose the method {counter.method}, so its score would not be the detector's")
        chosen = {"object_size": report.object_size, "verdict": report.verdict}
        chosen |= {"held_out_error": report.count_error, **dict(zip(("range_low", "range_high"), report.error_range))}
        return lambda sample: {"": counter.predict(sample.image)}, chosen


@dataclass(frozen=True)
class FasterRcnnBaseline:
    """It learns a square of the object size on each dot, as in the SOD paper, or the boxes of our fitted outlines.

    Like our detector, it holds out some dots to set its threshold. Fixed boxes then get their best size.
    """

    recipe: DetectorRecipe = DetectorRecipe()
    outlines: bool = False
    learning_rate: float = 2e-3

    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        fitting, held, _ = hold_out(training)
        network, held = self.trained(fitting, size, seed, device), held or fitting
        thresholds = {}
        for proposals in PROPOSALS:
            found = [network.detect(sample, proposals) for sample in held]
            thresholds[proposals] = best_threshold([(centres(boxes), score) for boxes, score in found], held, size / 2)

        def detect(sample: Sample, proposals: int) -> np.ndarray:
            boxes, scores = network.detect(sample, proposals)
            return boxes[scores > thresholds[proposals]]

        chosen = {"side": 1.0}
        if not self.outlines:
            seen = {sample: detect(sample, max(PROPOSALS)) for sample in tuning[1]}
            chosen = choose_settings(lambda one, side: _scaled(seen[one], side), {"side": BOX_SIDES}, tuning[1])
        return lambda sample: {str(n): _scaled(detect(sample, n), **chosen) for n in PROPOSALS}, chosen

    def trained(self, samples: Sequence[Sample], size: float, seed: int, device: torch.device) -> FasterRcnn:
        network = FasterRcnn(samples, size, device, varied=self.outlines)
        zoom, recipe = network.rescaling.zoom, self.recipe
        shapes = fit_outlines(samples, size) if self.outlines else [s.points[:, None] + size * CORNERS for s in samples]
        batches = Batches(samples, shapes, size, network.rescaling, recipe, seed, device, margin_in_object_sizes=0)

        def draw() -> Batch:
            inputs, moved = batches.draw()
            if self.outlines:  # the boxes are widened, since none may be flat
                return inputs, [outline_boxes(in_crop) + (-0.01, -0.01, 0.01, 0.01) for in_crop in moved]
            return inputs, [square_boxes(in_crop[:, 0], zoom * size) for in_crop in moved]

        network.fit(draw, replace(recipe.schedule, learning_rate=self.learning_rate, backbone_rate=0.5))
        return network


def _scaled(boxes: np.ndarray, side: float) -> np.ndarray:
    middles = np.tile(centres(boxes), 2)
    return middles + side * (boxes - middles)
