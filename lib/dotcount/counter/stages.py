"""A fit's two stages. The first leaves some labels out, so that they can score it; the second goes on with all.

A model that is fitted further, on corrected labels, takes only the second stage.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from dotcount.counter.adscnet_model import AdscnetModel, fit_adscnet, train_adscnet_on
from dotcount.counter.budget import CLASSIFIER_MINUTES, DETECTOR_MINUTES, Budget
from dotcount.crowd.model import CrowdModel, CrowdRecipe
from dotcount.data.sample import Sample
from dotcount.detector.model import Detector
from dotcount.detector.recipe import DetectorRecipe
from dotcount.learning.classifier import Classifier, ClassifierRecipe
from dotcount.learning.model import Model
from dotcount.learning.rescaling import Rescaling
from dotcount.learning.training import Schedule
from dotcount.sod.pipeline import SuperpixelModel

FIRST_SHARE, SECOND_SHARE = 0.7, 0.3  # of a recipe's steps
FURTHER_SHARE = 0.2  # when a fitted model goes on
SECOND_RATE = 0.4  # of a recipe's learning rate
NEW_EMPHASIS = 2.5  # how much more often the second stage shows the labels that are new to it


@dataclass(frozen=True)
class Stages:
    object_size: float
    classes: list[str]  # none, or two and more
    recipe: DetectorRecipe
    class_recipe: ClassifierRecipe
    budget: Budget
    device: torch.device
    crowd_recipe: CrowdRecipe = CrowdRecipe()

    def first(self, method: str, training: Sequence[Sample]) -> Model:
        seed, seconds = self.budget.seed, FIRST_SHARE * self.budget.seconds_left()
        model: Model
        if method == "crowd":
            deadline = time.perf_counter() + self._finding_share * seconds
            model = CrowdModel.untrained(training, self.crowd_recipe, self.device, self._finding_share * seconds)
            model.learn(training, self._crowd_schedule(), seed, deadline - time.perf_counter())
        elif method == "adscnet":
            model = fit_adscnet(training, seed, self.device, self.budget.minutes, self._finding_share * seconds)
        elif method == "superpixel":
            model = SuperpixelModel(self.object_size)
            model.fit(training, seed)
        else:
            recipe = replace(self.recipe, schedule=self._schedule(self.recipe.schedule, FIRST_SHARE))
            model = Detector.trained(
                training, self.object_size, recipe, seed, self.device, self._finding_share * seconds
            )
            model.calibrate(self.budget.for_calibration(training, self.object_size))
        if self.classes:
            model.classifier = self._new_classifier(training, FIRST_SHARE, (1 - self._finding_share) * seconds)
        return model

    def second(self, model: Model, seen: Sequence[Sample], new: Sequence[Sample], share: float = SECOND_SHARE) -> None:
        """Train on from `model`, which has learnt from `seen` and not from `new`, for this share of the steps."""
        samples, seed = [*seen, *new], self.budget.seed + 1  # other crops than those of the first stage
        seconds = self._finding_share * self.budget.seconds_left()
        if isinstance(model, CrowdModel):
            if share == SECOND_SHARE:  # with the features at hand a decoder costs little, so it is trained anew
                model.forget()
                model.learn(samples, self._crowd_schedule(), seed, seconds)
            else:
                model.learn(samples, self._crowd_schedule(share, SECOND_RATE), seed, seconds)
            model.examples.clear()
        elif isinstance(model, AdscnetModel):
            minutes = self.budget.minutes
            train_adscnet_on(
                model, samples, step_share=share, rate_share=SECOND_RATE, seed=seed, minutes=minutes, seconds=seconds
            )
        elif isinstance(model, SuperpixelModel):
            model.fit(samples, seed)
        elif isinstance(model, Detector):
            emphasis = np.repeat([1, NEW_EMPHASIS], [len(seen), len(new)])
            model.train_on(samples, emphasis, self._schedule(self.recipe.schedule, share, SECOND_RATE), seed, seconds)
            model.calibrate(self.budget.for_calibration(samples, self.object_size))
            model.learn_scale(seen or new, new, seed)
        if not self.classes:
            model.classifier = None
        elif model.classifier is None or set(model.classifier.names) != set(self.classes):
            model.classifier = self._new_classifier(samples, 1.0, self.budget.seconds_left())
        else:
            schedule = self._schedule(self.class_recipe.schedule, share, SECOND_RATE)
            model.classifier.learn(samples, schedule, seed, self.budget.seconds_left())

    def _new_classifier(self, samples: Sequence[Sample], share: float, seconds: float) -> Classifier:
        rescaling = Rescaling.learn(samples, self.class_recipe.working_size / self.object_size)
        classifier = Classifier(self.classes, self.class_recipe, rescaling, self.device)
        classifier.learn(samples, self._schedule(self.class_recipe.schedule, share), self.budget.seed, seconds)
        return classifier

    def _schedule(self, whole: Schedule, share: float, rate: float = 1.0) -> Schedule:
        steps = self.budget.steps(share * whole.steps, with_classes=bool(self.classes))
        return replace(whole, steps=steps, learning_rate=rate * whole.learning_rate)

    def _crowd_schedule(self, share: float = 1.0, rate: float = 1.0) -> Schedule:
        """More minutes buy more images, not more steps."""
        whole = self.crowd_recipe.schedule
        return replace(whole, steps=math.ceil(share * whole.steps), learning_rate=rate * whole.learning_rate)

    @property
    def _finding_share(self) -> float:
        """Of the time; the rest goes to the classifier."""
        return DETECTOR_MINUTES / (DETECTOR_MINUTES + CLASSIFIER_MINUTES) if self.classes else 1.0


def classes_in(samples: Sequence[Sample]) -> list[str]:
    """Commonest first; none unless there are several."""
    counts = Counter(name for sample in samples if sample.classes is not None for name in sample.classes.tolist())
    return [name for name, _ in counts.most_common()] if len(counts) > 1 else []
