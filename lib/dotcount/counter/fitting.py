"""`fit`: from images and dots to a counter that knows its own error."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dotcount.counter.counter import MODELS, Counter, Report
from dotcount.counter.crowd import fit_crowd
from dotcount.counter.inputs import read_samples
from dotcount.data.metrics import count_error, f1, hits, match_points, spacing
from dotcount.data.sample import Sample
from dotcount.detector.model import Detector, DetectorRecipe
from dotcount.detector.outlines import estimate_size
from dotcount.errors import InputError, say
from dotcount.learning.devices import pick_device
from dotcount.learning.holdout import hold_out, thin
from dotcount.learning.model import Model
from dotcount.learning.tiling import find_in
from dotcount.sod.pipeline import SuperpixelModel

SIZE_RANGE = (3, 1000)  # pixels
DEFAULT_MINUTES = {"detector": 3.0, "adscnet": 4.0, "superpixel": 1.0}  # limits; the detector needs about one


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
    mask or polygon) is the part that was labelled, if not all was. `minutes` counts from this call.
    """
    start = time.perf_counter()
    if method not in ("auto", *MODELS):
        raise InputError(f"the method must be auto, {', '.join(MODELS)}; not {method!r}")
    if object_size is not None and not SIZE_RANGE[0] <= object_size <= SIZE_RANGE[1]:
        raise InputError(f"the object size must be {SIZE_RANGE[0]} to {SIZE_RANGE[1]} pixels, not {object_size}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes must be above 0, not {minutes}")
    place = pick_device(device)
    samples = read_samples(images, labels, classes, channel, region)
    counter = fit_samples(samples, method, object_size, minutes, seed, place, start=start)
    picked = [classes] if isinstance(classes, str) else list(classes or [])
    counter = replace(counter, report=replace(counter.report, channel=channel, classes=picked))
    say(repr(counter))
    return counter


def fit_samples(
    samples: Sequence[Sample],
    method: str,
    object_size: float | None,
    minutes: float | None,
    seed: int,
    device: torch.device,
    recipe: DetectorRecipe = DetectorRecipe(),  # noqa: B008
    start: float | None = None,
    hurry: bool = True,
) -> Counter:
    """`fit` once its arguments are read. Without `hurry`, a slow machine takes longer instead of training less."""
    start = start or time.perf_counter()
    samples = [sample.dots_only() for sample in samples]
    size = float(object_size or np.clip(estimate_size(thin(samples, 30e6, 20_000, 1024, seed)), *SIZE_RANGE))
    training, held, held_words = hold_out(samples)
    reason = "as asked"
    with torch.random.fork_rng([]):
        if method == "auto":
            method, reason = _choose(training, size, seed, device, 10 * (minutes or 2) if hurry else math.inf)
            say(f"Chose the method {method}: {reason}.")
        torch.manual_seed(seed)
        seconds = 60 * (minutes or DEFAULT_MINUTES[method])
        # Scoring the held-out images and saving take the last of the time.
        left = max(0.88 * seconds - (time.perf_counter() - start), 1) if hurry else math.inf
        model: Model
        if method == "adscnet":
            held = thin(held, 0.06e6 * seconds, 10**6, 768, seed)
            model = fit_crowd(training, seed, device, minutes, left)
        else:
            area = size**2 * min(seconds, 120)  # budgets in pixels grow with the objects, whose images are shrunk
            training, held = (
                thin(part, n * area, 15_000, int(24 * size), seed) for part, n in ((training, 1000), (held, 300))
            )
            if method == "superpixel":
                model = SuperpixelModel(size)
                model.fit(training, seed)
            else:
                steps = math.ceil(recipe.schedule.steps * (0.8 * minutes if minutes else 1))
                model = Detector.trained(training, size, recipe.lasting(steps), seed, device, left)
                model.calibrate(held, thin(training, 100 * area, 2000, int(24 * size), seed))
    scored = held or thin(training, 5e6, 10**6, 768, seed)
    errors = _score(model, scored, max(size / 2, 8 if method == "adscnet" else 0))
    objects = sum(len(sample.points) for sample in scored)
    words = held_words if held else "the training images (too few dots to hold any out)"
    return Counter(model, Report(reason, None if method == "adscnet" else size, words, objects, *errors))


def _choose(
    training: Sequence[Sample], size: float, seed: int, device: torch.device, seconds: float
) -> tuple[str, str]:
    """A density suits only crowds whose members a detector cannot tell apart, so give a detector a short trial."""
    gap, room = (float(np.median(np.concatenate([spacing(s.points, n) for s in training]))) for n in (1, 5))
    if room > 2 * size:  # judged on five neighbours, since a sparse scene may well have pairs and small clumps
        return "detector", "the objects stand apart"
    some = thin(training, 4000 * size**2, 3000, int(16 * size), seed)
    torch.manual_seed(seed)
    trial = Detector.trained(some, size, DetectorRecipe().lasting(100), seed, device, seconds)
    trial.calibrate([], some)
    _, point_f1 = _score(trial, some, min(size, gap) / 2)
    if point_f1 >= 70:
        return "detector", f"the objects are close, but a trial told them apart with point F1 {point_f1:.0f}"
    return "adscnet", f"a dense crowd, in which a trial detector reached a point F1 of only {point_f1:.0f}"


def _score(model: Model, samples: Sequence[Sample], radius: float) -> tuple[float, float]:
    """Count error and point F1."""
    found, true = [find_in(model, sample) for sample in samples], [len(sample.points) for sample in samples]
    matched = sum(hits(match_points(f.points, sample.points, radius)) for f, sample in zip(found, samples))
    return float(count_error([f.count for f in found], true)), float(
        f1(matched, sum(len(f.points) for f in found), sum(true))
    )
