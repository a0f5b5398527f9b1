"""A fit's two stages. The first leaves some labels out, so that they can score it; the second goes on with all.

A model that is fitted further, on corrected labels, takes only a short second stage.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from dotcount.counter.adscnet_model import AdscnetModel, fit_adscnet, train_adscnet_on
from dotcount.counter.budget import CLASSIFIER_MINUTES, DETECTOR_MINUTES, Budget
from dotcount.crowd.model import CrowdModel, CrowdRecipe
from dotcount.data.sample import Sample
from dotcount.detector.model import Detector
from dotcount.detector.recipe import DetectorRecipe
from dotcount.formats.labels import classes_to_tell_apart
from dotcount.learning.classifier import Classifier, ClassifierRecipe
from dotcount.learning.model import Model
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.training import Schedule
from dotcount.sod.pipeline import SuperpixelModel


class Effort(NamedTuple):
    steps: float  # as a share of a recipe's
    rate: float = 1.0  # as a share of its learning rate
    emphasis: float = 1.0  # how much more often a detector is shown the labels that are new to it


FIRST, SECOND = Effort(steps=0.5), Effort(steps=0.5, rate=0.7, emphasis=1.5)
FURTHER = Effort(steps=0.3, rate=0.4, emphasis=2.5)


@dataclass(frozen=True)
class Recipes:
    detector: DetectorRecipe = DetectorRecipe()
    classifier: ClassifierRecipe = ClassifierRecipe()
    crowd: CrowdRecipe = CrowdRecipe()


@dataclass(frozen=True)
class Stages:
    object_size: float
    classes: list[str]  # none, or two and more
    recipes: Recipes
    budget: Budget
    device: torch.device

    def first(self, method: str, training: Sequence[Sample]) -> Model:
        seed, seconds = self.budget.seed, FIRST.steps * self.budget.seconds_left()
        finding_seconds = self._finding_share * seconds
        model: Model
        if method == "crowd":
            deadline = time.perf_counter() + finding_seconds
            model = CrowdModel.untrained(training, self.recipes.crowd, self.device, finding_seconds)
            model.learn(training, self.recipes.crowd.schedule, seed, deadline - time.perf_counter())
        elif method == "adscnet":
            model = fit_adscnet(training, seed, self.device, self.budget.minutes, finding_seconds)
        elif method == "superpixel":
            model = SuperpixelModel(self.object_size)
            model.fit(training, seed)
        else:
            recipe = replace(self.recipes.detector, schedule=self._schedule(self.recipes.detector.schedule, FIRST))
            model = Detector.trained(training, self.object_size, recipe, seed, self.device, finding_seconds)
            model.calibrate(self.budget.for_calibration(training, self.object_size))
        if self.classes:
            model.classifier = self._new_classifier(training, FIRST, (1 - self._finding_share) * seconds)
        return model

    def second(self, model: Model, seen: Sequence[Sample], new: Sequence[Sample]) -> None:
        if isinstance(model, CrowdModel) and self.budget.minutes is None:
            model.forget()  # with the features at hand a decoder costs little, so all the labels get a new one
            self.train_on(model, seen, new, Effort(steps=1))
        else:
            self.train_on(model, seen, new, SECOND)

    def train_on(self, model: Model, seen: Sequence[Sample], new: Sequence[Sample], effort: Effort) -> None:
        """Go on from `model`, which has learnt from `seen` and not from `new`."""
        samples, seed = [*seen, *new], self.budget.seed + 1  # other crops than those of the first stage
        seconds = self._finding_share * self.budget.seconds_left()
        if isinstance(model, CrowdModel):
            model.learn(samples, _scaled(self.recipes.crowd.schedule, effort), seed, seconds)
            model.examples.clear()
        elif isinstance(model, AdscnetModel):
            shares = {"step_share": effort.steps, "rate_share": effort.rate}
            train_adscnet_on(model, samples, **shares, seed=seed, minutes=self.budget.minutes, seconds=seconds)
        elif isinstance(model, SuperpixelModel):
            model.fit(samples, seed)
        elif isinstance(model, Detector):
            emphasis = np.repeat([1, effort.emphasis], [len(seen), len(new)])
            model.train_on(samples, emphasis, self._schedule(self.recipes.detector.schedule, effort), seed, seconds)
            model.calibrate(self.budget.for_calibration(samples, self.object_size))
            model.learn_scale(seen or new, new, seed)
        if not self.classes:
            model.classifier = None
        elif model.classifier is None or set(model.classifier.names) != set(self.classes):
            model.classifier = self._new_classifier(samples, Effort(steps=1), self.budget.seconds_left())
        else:
            schedule = self._schedule(self.recipes.classifier.schedule, effort)
            model.classifier.learn(samples, schedule, seed, self.budget.seconds_left())

    def _new_classifier(self, samples: Sequence[Sample], effort: Effort, seconds: float) -> Classifier:
        recipe = self.recipes.classifier
        rescaling = Rescaling.learn(samples, recipe.working_size / self.object_size)
        classifier = Classifier(self.classes, recipe, rescaling, self.device)
        classifier.learn(samples, self._schedule(recipe.schedule, effort), self.budget.seed, seconds)
        return classifier

    def _schedule(self, whole: Schedule, effort: Effort) -> Schedule:
        """Of the detector or the classifier, which take more steps in more minutes. A crowd reads more images."""
        return _scaled(replace(whole, steps=self.budget.steps(whole.steps, with_classes=bool(self.classes))), effort)

    @property
    def _finding_share(self) -> float:
        """Of the time; the rest goes to the classifier."""
        return DETECTOR_MINUTES / (DETECTOR_MINUTES + CLASSIFIER_MINUTES) if self.classes else 1.0


def classes_in(samples: Sequence[Sample]) -> list[str]:
    return classes_to_tell_apart(sample.classes for sample in samples if sample.classes is not None)


def _scaled(whole: Schedule, effort: Effort) -> Schedule:
    return replace(whole, steps=math.ceil(effort.steps * whole.steps), learning_rate=effort.rate * whole.learning_rate)
