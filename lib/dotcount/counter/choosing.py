"""The method `auto`: a detector, unless the objects form a crowd in which it cannot tell them apart."""

from collections.abc import Sequence

import numpy as np
import torch

from dotcount.counter.validation import score
from dotcount.data.metrics import spacing
from dotcount.data.sample import Sample
from dotcount.detector.model import Detector
from dotcount.detector.recipe import DetectorRecipe
from dotcount.learning.holdout import thin
from dotcount.learning.tiling import find_in

NEIGHBOURS = 5  # crowding is judged on this many, since a sparse scene may well have pairs and small clumps
APART_IN_OBJECT_SIZES = 2
# A quarter of the dots lay within 0.6 sizes of the next in every real crowd, and within 0.7 to 1.5 in other sets.
TOUCHING_IN_OBJECT_SIZES = 0.7
PACKED_IN_OBJECT_SIZES = 0.1  # dots this close mean that the size found is that of a mass of objects, not of one
# Small, and not pretrained, so that a crowd's fit downloads no ResNet.
TRIAL = DetectorRecipe(pretrained=False, stage_widths=(16, 32), crop_px=64, clutter=(0, 0), degraded=0).lasting(250)
TRIAL_OBJECT_AREAS = 4000  # the trial's pixels, in squares of one object size
TRIAL_DOTS = 3000
TRIAL_TILE_IN_OBJECT_SIZES = 16
GOOD_TRIAL_F1 = 70


def choose_method(training: Sequence[Sample], object_size: float, seed: int, device: torch.device) -> tuple[str, str]:
    """The method and the reason for it. The trial is never hurried: cut short, it would take anything for a crowd."""
    if _spacing(training, NEIGHBOURS) > APART_IN_OBJECT_SIZES * object_size:
        return "detector", "the objects stand apart"
    if _spacing(training, neighbours=1, quantile=0.25) > TOUCHING_IN_OBJECT_SIZES * object_size:
        return "detector", "the objects seldom overlap"  # a trial may fail on these just because they are faint
    if _spacing(training, NEIGHBOURS) < PACKED_IN_OBJECT_SIZES * object_size:
        return "crowd", "a dense crowd, whose members show no outlines of their own"
    trial_samples = thin(
        training,
        pixels=TRIAL_OBJECT_AREAS * object_size**2,
        dots=TRIAL_DOTS,
        side=int(TRIAL_TILE_IN_OBJECT_SIZES * object_size),
        seed=seed,
    )
    torch.manual_seed(seed)
    trial = Detector.trained(trial_samples, object_size, TRIAL, seed, device)
    trial.calibrate(trial_samples)
    found = [find_in(trial, sample) for sample in trial_samples]
    radius_px = min(object_size, _spacing(training, neighbours=1)) / 2
    point_f1 = score(found, trial_samples, radius_px).point_f1
    if point_f1 >= GOOD_TRIAL_F1:
        return "detector", f"the objects are close, but a trial told them apart with point F1 {point_f1:.0f}"
    return "crowd", f"a dense crowd, in which a trial detector reached a point F1 of only {point_f1:.0f}"


def _spacing(samples: Sequence[Sample], neighbours: int, quantile: float = 0.5) -> float:
    distances = np.concatenate([spacing(sample.points, neighbours) for sample in samples])
    return float(np.quantile(distances, quantile, method="nearest"))  # a lone dot's is infinite
