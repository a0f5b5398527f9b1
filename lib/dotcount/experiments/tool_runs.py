"""Two checks of the tool itself: which images it marks as unfamiliar, and what correcting its dots is worth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from dotcount.counter.counter import Counter
from dotcount.counter.counting import CROWD_OBJECT_PX
from dotcount.counter.fitting import fit_further, fit_samples
from dotcount.counter.need import need_for_a_look
from dotcount.counter.stages import Recipes
from dotcount.data.metrics import match_points, point_f1
from dotcount.data.sample import Sample
from dotcount.detector.recipe import DetectorRecipe
from dotcount.errors import InputError
from dotcount.experiments.network_methods import OurDetector
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split, images_to_test_on
from dotcount.learning.appearance import Appearance
from dotcount.learning.familiarity import Familiarity, is_unfamiliar

IMAGES_OF_OTHERS = 30  # at most, from each other data set


@dataclass(frozen=True)
class FamiliarityRun(Run):
    """What a model of one data set marks among that set's test images, and among those of `others`.

    No network is needed: the images are brought to the training images' appearance and judged, as `predict` does at
    the trained magnification.
    """

    others: tuple[str, ...]

    def rough_seconds(self, device: torch.device) -> float:
        return 10

    def device_for(self, wanted: torch.device) -> torch.device:
        return torch.device("cpu")

    def measure(self, data: Split, device: torch.device) -> Record:
        size = data.object_size or CROWD_OBJECT_PX
        appearance, training = Appearance.learn(data.training, size)
        familiarity = Familiarity.learn(training, size)

        def is_marked(sample: Sample) -> int:
            image, levels, notes = appearance.match(sample.image, sample.levels, size)
            return int(is_unfamiliar(*notes) or familiarity.strangeness(image, levels, size) > 1)

        familiar, others = [is_marked(sample) for sample in data.scored], []
        for name in self.others:
            others += [(name, is_marked(sample)) for sample in images_to_test_on(name)[:IMAGES_OF_OTHERS]]
        of_others = {"from": [name for name, _ in others], "marked": [marked for _, marked in others]}
        return {"figures": {}, "images": {"": {"marked": familiar}, "others": of_others}}


@dataclass(frozen=True)
class CorrectionRun(Run):
    """A simulated user who knows the true dots labels more and more images, and fits further after each round.

    Both ways start from one model, fitted on the first round's images. One way clicks every object. The other takes the
    images that most need a look, and clicks only the misses and false alarms. Finishing an image is one more click.
    """

    recipe: DetectorRecipe = DetectorRecipe()
    images: tuple[int, ...] = (1, 3, 8, 20)  # labelled by the end of each round

    def rough_seconds(self, device: torch.device) -> float:
        return 60 + 40 * (len(self.images) - 1)

    def unused_modules(self) -> tuple[str, ...]:
        return OurDetector.unused_modules

    def measure(self, data: Split, device: torch.device) -> Record:
        if data.object_size is None:
            raise InputError(f"{self.dataset} has no boxes to take the object size from; give its object_size")
        radius_px = data.object_size / 2
        options: dict[str, Any] = {"seed": self.seed, "device": device, "recipes": Recipes(self.recipe)}
        shuffled = [data.training[n] for n in np.random.default_rng(self.seed).permutation(len(data.training))]
        first = shuffled[: self.images[0]]
        start = fit_samples(first, method="detector", object_size=None, **options)
        first_f1, rounds = _point_f1(start, data.scored, radius_px), {}
        for way in ("from nothing", "correcting"):
            counter, labelled, waiting = start, list(first), shuffled[len(first) :]
            clicks, scores = [sum(len(sample.points) + 1 for sample in first)], [first_f1]
            for before, after in pairwise(self.images):
                suggested = {sample: np.zeros((0, 2)) for sample in waiting}
                if way == "correcting":
                    results = {sample: counter.predict(sample.image) for sample in waiting}
                    suggested = {sample: result.points for sample, result in results.items()}
                    waiting = sorted(waiting, key={s: -need_for_a_look(r) for s, r in results.items()}.__getitem__)
                chosen, waiting = waiting[: after - before], waiting[after - before :]
                new, spent = zip(*(_corrected(sample, suggested[sample], radius_px) for sample in chosen))
                counter = fit_further(counter, labelled, new, **options)
                labelled += new
                clicks.append(clicks[-1] + sum(spent))
                scores.append(_point_f1(counter, data.scored, radius_px))
            rounds[way] = {"images": self.images, "clicks": clicks, "f1": scores}
        figures = {
            f"{name}, {way}": progress[name][-1] for way, progress in rounds.items() for name in ("clicks", "f1")
        }
        return {"figures": figures, "rounds": rounds}


def _corrected(sample: Sample, suggested: np.ndarray, radius_px: float) -> tuple[Sample, int]:
    """The labels that a user leaves, and the clicks that they took. A suggestion that is near enough stays as it is."""
    matches = match_points(suggested, sample.points, radius_px)
    missed = np.delete(sample.points, matches[matches >= 0], axis=0)
    clicks = len(missed) + int(np.sum(matches < 0)) + 1
    return replace(sample, points=np.vstack([suggested[matches >= 0], missed]), classes=None), clicks


def _point_f1(counter: Counter, samples: Sequence[Sample], radius_px: float) -> float:
    return point_f1([counter.predict(s.image).points for s in samples], [s.points for s in samples], radius_px)
