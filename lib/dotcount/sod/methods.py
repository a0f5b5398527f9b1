"""The paper's pipeline and its baselines as the experiments run them, each with its settings chosen on validation.

`fit` returns a function from an image to one or more named sets of boxes, and the settings that it chose.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from dotcount.data.metrics import centres, iou, overlapping
from dotcount.data.sample import Sample, square_boxes
from dotcount.learning.density import density_target
from dotcount.sod import edme
from dotcount.sod.hog import HogSvm
from dotcount.sod.integer_programming import integer_programming
from dotcount.sod.localisation import local_maxima, sliding_windows
from dotcount.sod.merging import merge_by_density
from dotcount.sod.pipeline import Settings, SuperpixelModel, Superpixels, boxes_from_density
from dotcount.sod.saliency import seed_superpixels
from dotcount.sod.tuning import choose_settings

Tuning = tuple[Sequence[Sample], Sequence[Sample]]  # images to fit on, and validation images with their boxes
Fitted = tuple[Callable[[Sample], dict[str, Any]], dict[str, Any]]
Located = tuple[np.ndarray, np.ndarray]  # points and their scores

BOX_SIDES = (1.0, 0.7, 0.8, 0.9, 1.1, 1.2, 1.35)  # of a fixed box, in object sizes
THRESHOLDS = (0.5, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.55, 0.6, 0.7, 0.8, 0.9, 1.0)
TRUE_DENSITY_C_B = 0.5  # a threshold tuned to an estimate can lie above the count of a lone true object
REMEMBERED = 256  # images divided into superpixels
PIPELINE_OPTIONS = {
    "c_b": (0.5, 0.2, 0.35, 0.7, 0.85, 1.0),
    "merge_reach": (0.75, 0.5, 1.0, 1.5),
    "d_b": (1.0, 0.7, 1.2, 1.4),
    "all_seeds": (False, True),
    "compactness": (10, 5, 15, 25),
    "superpixel_side": (0.9, 0.65, 0.8, 1.05, 1.25, 1.5),
    "gamma": (1.0, 0.5),
}


class _Densities:
    """E-DME, fitted to some images. It remembers its answers, which tuning asks for again and again."""

    def __init__(self, samples: Sequence[Sample], size: float, seed: int, literal: bool = False) -> None:
        self.size, self.model = size, SuperpixelModel(size)
        self.examples = self.model.examples(samples, seed)
        self.anchors = None if literal else edme.fit_anchors(*self.examples, seed)
        self.estimated, self._segmented = cache(self._estimated), lru_cache(REMEMBERED)(self._segment)

    def _estimated(self, sample: Sample) -> np.ndarray:
        image = self.model.shrunk(sample.image, sample.levels)
        if self.anchors is None:
            return edme.exact_density(image, *self.examples).numpy()
        return edme.anchored_density(image, *self.anchors).numpy()

    def superpixels(self, sample: Sample, settings: Settings) -> Superpixels:
        return self._segmented(sample, Settings(settings.superpixel_side, settings.compactness, settings.gamma))

    def _segment(self, sample: Sample, settings: Settings) -> Superpixels:
        return Superpixels.of(sample.levels.unit(sample.image), self.size, settings)

    def located(self, locate: Callable[[np.ndarray, float], Located], sample: Sample) -> Located:
        points, scores = locate(self.estimated(sample), self.model.size_in_cells)
        return points * self.model.cell, scores

    def pipeline_boxes(self, sample: Sample, **options: Any) -> np.ndarray:
        settings = Settings(**options)
        parts = self.superpixels(sample, settings)
        return boxes_from_density(parts, self.estimated(sample), self.model.cell, self.size, settings).boxes


@dataclass(frozen=True)
class Pipeline:
    """The paper's method. Its other outputs leave out a stage, or replace one by the truth to show what it loses."""

    literal: bool = False  # eqs. 2 and 3 as written, in place of their fast form

    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        chosen = _pipeline_settings(tuple(tuning[0]), tuple(tuning[1]), size, self.literal)
        settings, densities = Settings(**chosen), _Densities(training, size, seed, self.literal)
        cell = densities.model.cell

        def predict(sample: Sample) -> dict[str, np.ndarray]:
            density = densities.estimated(sample)
            parts = densities.superpixels(sample, settings)
            stages = boxes_from_density(parts, density, cell, size, settings)
            true_density = density_target([sample.points / cell], density.shape, edme.SIGMA**2)[0, 0].numpy()
            ideal = boxes_from_density(parts, true_density, cell, size, replace(settings, c_b=TRUE_DENSITY_C_B))
            seeds, reach = parts.boxes[stages.seeds], settings.merge_reach * size
            return {
                "": stages.boxes,
                "no merge": parts.boxes[stages.selected],
                "no saliency": merge_by_density(seeds, density, cell, reach, settings.d_b),
                "neither": seeds,
                "true density": ideal.boxes,
                "true density, no saliency": parts.boxes[seed_superpixels(parts.labels, sample.points)],
                "best superpixels": _best_boxes(parts.boxes, np.asarray(sample.boxes), reach),
            }

        return predict, chosen


@dataclass(frozen=True)
class DensityBaselines:
    """A fixed box on each sliding window (SW) or local maximum (LM) of the pipeline's own density map."""

    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        trial, final = _Densities(tuning[0], size, seed), _Densities(training, size, seed)
        locators = {"SW": sliding_windows, "LM": local_maxima}
        chosen = {
            name: _tune_boxes(partial(trial.located, locator), tuning[1], size) for name, locator in locators.items()
        }

        def predict(sample: Sample) -> dict[str, np.ndarray]:
            located = {name: final.located(locate, sample) for name, locate in locators.items()}
            return {name: _fixed_boxes(located[name], sample, size, **chosen[name]) for name in locators}

        return predict, chosen


@dataclass(frozen=True)
class IntegerProgramming:
    """A fixed box on each object that integer programming finds in the pipeline's density map, times a gain."""

    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        @cache
        def points(densities: _Densities, sample: Sample, gain: float) -> np.ndarray:
            model = densities.model
            return integer_programming(gain * densities.estimated(sample), model.size_in_cells) * model.cell

        def boxes(densities: _Densities, sample: Sample, gain: float, side: float) -> np.ndarray:
            return clipped_squares(points(densities, sample, gain), side * size, sample)

        trial, final = _Densities(tuning[0], size, seed), _Densities(training, size, seed)
        chosen = choose_settings(partial(boxes, trial), {"side": BOX_SIDES, "gain": (1.0, 0.8, 1.25)}, tuning[1])
        return lambda sample: {"": boxes(final, sample, **chosen)}, chosen


@dataclass(frozen=True)
class HogBaseline:
    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        chosen = _tune_boxes(HogSvm(tuning[0], size, seed).locate, tuning[1], size)
        final = HogSvm(training, size, seed)
        return lambda sample: {"": _fixed_boxes(final.locate(sample), sample, size, **chosen)}, chosen


@dataclass(frozen=True)
class TrueDots:
    """A fixed box on each true dot: what perfect finding scores without any fitting of shapes."""

    def fit(self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device) -> Fitted:
        def boxes(sample: Sample, side: float) -> np.ndarray:
            return clipped_squares(sample.points, side * size, sample)

        chosen = choose_settings(boxes, {"side": BOX_SIDES}, tuning[1])
        return lambda sample: {"": boxes(sample, **chosen)}, chosen


def clipped_squares(points: np.ndarray, side_px: float, sample: Sample) -> np.ndarray:
    return np.clip(square_boxes(points, side_px), 0, np.tile(sample.size, 2))


@lru_cache(maxsize=2)
def _pipeline_settings(
    fitting: tuple[Sample, ...], validation: tuple[Sample, ...], size: float, literal: bool
) -> dict[str, Any]:
    """They belong to the data set, and serve all its seeds. The literal density changes only those that read it."""
    options: dict[str, Sequence[Any]] = dict(PIPELINE_OPTIONS)
    if literal:
        fast = _pipeline_settings(fitting, validation, size, False)
        options |= {name: [fast[name]] for name in ("compactness", "superpixel_side", "gamma")}
    return choose_settings(_Densities(fitting, size, 0, literal).pipeline_boxes, options, validation)


def _fixed_boxes(located: Located, sample: Sample, size: float, threshold: float, side: float) -> np.ndarray:
    points, scores = located
    return clipped_squares(points[scores > threshold], side * size, sample)


def _tune_boxes(locate: Callable[[Sample], Located], validation: Sequence[Sample], size: float) -> dict[str, Any]:
    located = {sample: locate(sample) for sample in validation}

    def boxes(sample: Sample, **settings: float) -> np.ndarray:
        return _fixed_boxes(located[sample], sample, size, **settings)

    return choose_settings(boxes, {"threshold": THRESHOLDS, "side": BOX_SIDES}, validation)


def _best_boxes(boxes: np.ndarray, true: np.ndarray, reach: float) -> np.ndarray:
    """For each true box, the best that one superpixel gives, or two that are near enough to be merged."""
    first, second = KDTree(centres(boxes)).query_pairs(reach, output_type="ndarray").T
    pairs = np.hstack([np.minimum(boxes[first], boxes[second])[:, :2], np.maximum(boxes[first], boxes[second])[:, 2:]])
    candidates = np.vstack([boxes, pairs])
    objects, options = overlapping(true, candidates, 0.3)
    best_first = np.argsort(-iou(true[objects], candidates[options]), kind="stable")
    return candidates[options[best_first][np.unique(objects[best_first], return_index=True)[1]]]
