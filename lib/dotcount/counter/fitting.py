"""`fit`: from images and dots to a counter that knows its own error."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dotcount.counter import model_file
from dotcount.counter.budget import DENSITY_METHODS, Budget
from dotcount.counter.checking import check_learnt, with_scores
from dotcount.counter.choosing import choose_method
from dotcount.counter.counter import Counter, load
from dotcount.counter.counting import CROWD_OBJECT_PX
from dotcount.counter.inputs import read_samples
from dotcount.counter.overlay import standing_out
from dotcount.counter.report import Report
from dotcount.counter.stages import FURTHER, Recipes, Stages, classes_in
from dotcount.data.sample import Sample
from dotcount.detector.outlines import estimate_size
from dotcount.errors import InputError, say
from dotcount.files import PathLike, as_path, file_digest
from dotcount.formats.images import find_images
from dotcount.learning.appearance import Appearance
from dotcount.learning.devices import pick_device
from dotcount.learning.familiarity import Familiarity
from dotcount.learning.holdout import LEAST_DOTS, Holdout, hold_out
from dotcount.learning.model import Model

LEAST_SIZE_PX, MOST_SIZE_PX = 3, 1000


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
    groups: PathLike | Mapping[str, str] | Sequence[str] | None = None,
    start_from: Counter | PathLike | None = None,
) -> Counter:
    """Learn to count from dots.

    `images` is a file or folder and `labels` a label file, a folder of them or a DataFrame; or they are arrays, one
    image and one [K,2] of x and y, or a list of each. `method` is auto, detector, crowd, adscnet or superpixel.
    `region` is the part that was labelled, if not all was. `groups` says which images belong together, and `start_from`
    is a counter to go on from. The steps are fixed, unless `minutes`, which count from this call, say otherwise. A fit
    that has learnt nothing raises InputError.
    """
    start = time.perf_counter()
    if method not in ("auto", *model_file.MODELS):
        raise InputError(f"the method must be auto, {', '.join(model_file.MODELS)}; not {method!r}")
    if object_size is not None and not LEAST_SIZE_PX <= object_size <= MOST_SIZE_PX:
        raise InputError(f"the object size must be {LEAST_SIZE_PX} to {MOST_SIZE_PX} pixels, not {object_size}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes must be above 0, not {minutes}")
    place = pick_device(device)
    earlier = load(start_from, device) if isinstance(start_from, str | os.PathLike) else start_from
    if earlier is not None:
        if method not in ("auto", earlier.method) or object_size is not None:
            raise InputError("a model that is fitted further keeps its method and object size; leave those out")
        classes, channel = classes or earlier.report.classes, earlier.report.channel_to_count(channel)
    samples = read_samples(images, labels, classes, channel, region, groups)
    digests = {name: file_digest(path) for name, path in _image_files(images, samples).items()}

    options: dict[str, Any] = {"seed": seed, "device": place, "minutes": minutes, "start": start}
    if earlier is None:
        counter = fit_samples(samples, method=method, object_size=object_size, must_learn=True, **options)
    else:
        known = set(earlier.report.trained_on)  # a model that does not list its images may have seen any
        new = [sample for sample in samples if known and sample.name in digests and digests[sample.name] not in known]
        counter = fit_further(earlier, [sample for sample in samples if sample not in new], new, **options)
    picked = [classes] if isinstance(classes, str) else list(classes or [])
    trained_on = list(dict.fromkeys([*counter.report.trained_on, *digests.values()]))
    counter = Counter(counter.model, replace(counter.report, channel=channel, classes=picked, trained_on=trained_on))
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
    recipes: Recipes = Recipes(),  # noqa: B008
    start: float | None = None,
    must_learn: bool = False,
) -> Counter:
    """`fit` once its arguments are read. `minutes` count from `start`, on `time.perf_counter`, or else from now.

    With `must_learn`, a model that does no better than a guess is refused. An experiment wants its score instead.
    """
    budget = Budget(minutes, seed, start or time.perf_counter())
    given, samples = samples, [sample.dots_only() for sample in samples]
    if object_size is None:
        object_size = np.clip(estimate_size(budget.for_size_estimate(samples)), LEAST_SIZE_PX, MOST_SIZE_PX)
    size = float(object_size)
    appearance, samples = Appearance.learn(samples, size)
    split, reason = hold_out(samples), "as asked"
    stages = Stages(size, classes_in(samples), recipes, budget, device)
    with torch.random.fork_rng([]):
        if method == "auto":
            method, reason = choose_method(split.training, size, seed, device)
            say(f"Chose the method {method}: {reason}.")
        torch.manual_seed(seed)
        training = budget.for_training(split.training, method, size)
        model = stages.first(method, training)
        model.appearance = appearance
        report = Report(reason, object_size=None if method in DENSITY_METHODS else size)
        report = with_scores(report, model, split, size, budget, must_learn=must_learn)
        stages.second(model, training, budget.for_training(split.held, method, size))
    return _finished(model, report, samples, given)


def fit_further(
    earlier: Counter,
    seen: Sequence[Sample],
    new: Sequence[Sample],
    *,
    seed: int,
    device: torch.device,
    minutes: float | None = None,
    recipes: Recipes = Recipes(),  # noqa: B008
    start: float | None = None,
) -> Counter:
    """A copy of `earlier`, trained on. The samples that are new to it score it before it learns from them."""
    budget = Budget(minutes, seed + len(seen), start or time.perf_counter())  # each round draws other crops
    model, report = model_file.decode(earlier.to_bytes(), device, name="the model")
    given, size = [*seen, *new], report.object_size or CROWD_OBJECT_PX
    samples = [sample.dots_only() for sample in given]
    if model.appearance is not None:
        samples = model.appearance.matched(samples, size)
    split = Holdout(samples[: len(seen)], samples[len(seen) :], "images")
    stages = Stages(size, classes_in(samples), recipes, budget, device)
    if set(stages.classes) != set(earlier.classes):
        model.classifier, report = None, replace(report, class_scores={})
    if sum(len(sample.points) for sample in new) >= LEAST_DOTS:
        report = with_scores(report, model, split, size, budget, must_learn=False)
        report = replace(report, scored_on=f"{len({s.name for s in new})} new image(s), before it learnt from them")
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        seen, new = (budget.for_training(part, model.method, size) for part in (split.training, split.held))
        stages.train_on(model, seen, new, FURTHER if minutes is None else FURTHER._replace(steps=1))
    check_learnt(model, budget.for_scoring_training(split.held + split.training), size, budget)
    return _finished(model, report, samples, given)


def _finished(model: Model, report: Report, samples: Sequence[Sample], given: Sequence[Sample]) -> Counter:
    """`given` are the samples before their colours were matched and their unlabelled parts were filled."""
    with_masks = [replace(sample, mask=original.mask) for sample, original in zip(samples, given)]
    model.familiarity = Familiarity.learn(with_masks, report.object_size or CROWD_OBJECT_PX)
    pixels = np.concatenate([sample.levels.unit(sample.levels.sample[::16]) for sample in given])
    colours = standing_out(pixels, len(model.classifier.names)) if model.classifier else []
    sides, *other_sizes = np.unique([np.sort(sample.size) for sample in given], axis=0).tolist()
    return Counter(model, replace(report, colours=colours, image_sides=[] if other_sizes else sides))


def _image_files(images: Any, samples: Sequence[Sample]) -> dict[str, Path]:
    """The files that the samples were read from, by the samples' names. Arrays have none."""
    if isinstance(images, str | os.PathLike):
        labelled = {sample.name for sample in samples}
        return {name: path for name, path in find_images(images).items() if name in labelled}
    return {f"image {n}": as_path(image) for n, image in enumerate(images) if isinstance(image, str | os.PathLike)}
