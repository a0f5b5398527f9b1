"""`fit`: from images and dots to a counter that knows its own error."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dotcount.counter.budget import Budget
from dotcount.counter.choosing import choose_method
from dotcount.counter.counter import Counter
from dotcount.counter.crowd import fit_crowd
from dotcount.counter.inputs import read_samples
from dotcount.counter.model_file import MODELS
from dotcount.counter.report import Report
from dotcount.counter.validation import Scores, has_learnt, score
from dotcount.data.sample import Sample
from dotcount.detector.model import Detector, DetectorRecipe
from dotcount.detector.outlines import estimate_size
from dotcount.errors import InputError, say
from dotcount.files import file_digest
from dotcount.formats.images import find_images
from dotcount.learning.appearance import Appearance
from dotcount.learning.devices import pick_device
from dotcount.learning.holdout import hold_out
from dotcount.learning.model import Model
from dotcount.learning.tiling import find_in
from dotcount.sod.pipeline import SuperpixelModel

LEAST_SIZE_PX, MOST_SIZE_PX = 3, 1000
CROWD_RADIUS_PX = 8  # a density map places its points no better than one cell
ENOUGH_TO_JUDGE = 12  # held-out dots; an honest model might miss fewer by bad luck


def fit(
    images: Any,
    labels: Any,
    *,
    method: str = "auto",
    object_size: float | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str | None = None,
    classes: Sequence[str] | str | None = None,
    channel: int | None = None,
    region: Any = None,
) -> Counter:
    """Learn to count from dots.

    `images` is a file or folder and `labels` a label file, a folder of them or a DataFrame; or they are arrays, one
    image and one [K,2] of x and y, or a list of each. `method` is auto, detector, adscnet or superpixel. `region` (a
    mask or polygon) is the part that was labelled, if not all was. The steps are fixed, unless `minutes`, which
    count from this call, say otherwise. A fit that has learnt nothing raises InputError.
    """
    start = time.perf_counter()
    if method not in ("auto", *MODELS):
        raise InputError(f"the method must be auto, {', '.join(MODELS)}; not {method!r}")
    if object_size is not None and not LEAST_SIZE_PX <= object_size <= MOST_SIZE_PX:
        raise InputError(f"the object size must be {LEAST_SIZE_PX} to {MOST_SIZE_PX} pixels, not {object_size}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes must be above 0, not {minutes}")
    place = pick_device(device)
    samples = read_samples(images, labels, classes, channel, region)
    trained_on = [file_digest(path) for path in _image_files(images, samples)]
    counter = fit_samples(
        samples,
        method=method,
        object_size=object_size,
        seed=seed,
        device=place,
        minutes=minutes,
        start=start,
        must_learn=True,
    )
    picked = [classes] if isinstance(classes, str) else list(classes or [])
    report = replace(counter.report, channel=channel, classes=picked, trained_on=trained_on)
    counter = Counter(counter.model, report)
    say(repr(counter))
    return counter


def fit_samples(
    samples: Sequence[Sample],
    *,
    method: str,
    object_size: float | None,
    seed: int,
    device: torch.device,
    minutes: float | None = None,
    recipe: DetectorRecipe = DetectorRecipe(),  # noqa: B008
    start: float | None = None,
    must_learn: bool = False,
) -> Counter:
    """`fit` once its arguments are read. `minutes` count from `start`, on `time.perf_counter`, or else from now.

    With `must_learn`, a model that does no better than a guess is refused. An experiment wants its score instead.
    """
    budget = Budget(minutes, seed, start or time.perf_counter())
    samples = [sample.dots_only() for sample in samples]
    if object_size is None:
        object_size = np.clip(estimate_size(budget.for_size_estimate(samples)), LEAST_SIZE_PX, MOST_SIZE_PX)
    size = float(object_size)
    appearance, samples = Appearance.learn(samples, size)
    training, validation, scored_on = hold_out(samples)
    reason = "as asked"
    with torch.random.fork_rng([]):
        if method == "auto":
            method, reason = choose_method(training, size, seed, device)
            say(f"Chose the method {method}: {reason}.")
        validation = budget.for_validation(validation, method, size)
        torch.manual_seed(seed)
        model = _train(method, training, validation, size, recipe, budget, device)
    model.appearance = appearance

    radius_px = max(size / 2, CROWD_RADIUS_PX) if method == "adscnet" else size / 2
    judged = list(validation)
    if sum(len(sample.points) for sample in validation) < ENOUGH_TO_JUDGE:
        judged += budget.for_scoring_training(training)
    found = [find_in(model, sample) for sample in judged]
    if must_learn and not has_learnt(found, judged, radius_px, cell_px=model.cell):
        raise _learnt_nothing(score(found, judged, radius_px), size, minutes)

    if not validation:
        validation, scored_on = judged, "the training images (too few dots to hold any out)"
    scores = score(found[: len(validation)], validation, radius_px)
    report = Report(
        reason=reason,
        object_size=None if method == "adscnet" else size,
        scored_on=scored_on,
        objects=scores.objects,
        count_error=scores.count_error,
        point_f1=scores.point_f1,
    )
    return Counter(model, report)


def _image_files(images: Any, samples: Sequence[Sample]) -> list[Path]:
    """The files that the samples were read from. Arrays have none."""
    if isinstance(images, str | os.PathLike):
        labelled = {sample.name for sample in samples}
        return [path for name, path in find_images(images).items() if name in labelled]
    return [Path(image) for image in images if isinstance(image, str | os.PathLike)]


def _train(
    method: str,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    object_size: float,
    recipe: DetectorRecipe,
    budget: Budget,
    device: torch.device,
) -> Model:
    if method == "adscnet":
        return fit_crowd(training, budget.seed, device, budget.minutes, budget.seconds_left())
    training = budget.for_training(training, method, object_size)
    if method == "superpixel":
        model = SuperpixelModel(object_size)
        model.fit(training, budget.seed)
        return model
    recipe = recipe.lasting(budget.detector_steps(recipe.schedule.steps))
    detector = Detector.trained(training, object_size, recipe, budget.seed, device, budget.seconds_left())
    detector.calibrate(validation, budget.for_calibration(training, object_size))
    detector.learn_scale(training, validation, budget.seed)
    return detector


def _learnt_nothing(scores: Scores, object_size: float, minutes: float | None) -> InputError:
    causes = [
        "x and y are swapped in the labels",
        "the dots are in other units than pixels, or were made on a resized, turned or different image",
        f"the objects are not about {object_size:.0f} px across (give --object-size), or not in this --channel",
    ]
    if minutes is None:
        causes.append("the objects are so hard to see that they need more labels, or more time (give --minutes)")
    else:
        causes.insert(0, f"{minutes:g} minutes were too little time; leave out --minutes, or give more")
    return InputError(
        f"the model has learnt nothing, so none is kept: it finds the {scores.objects:,} dots that it was checked on "
        f"no better than a guess (point F1 {scores.point_f1:.0f}). Likely causes:\n- " + "\n- ".join(causes)
    )
