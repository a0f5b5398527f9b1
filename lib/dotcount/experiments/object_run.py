"""One fit of a small-object method on dots, scored against the true boxes of images that it has not seen."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from dotcount.counter.fitting import fit_samples
from dotcount.data.datasets import load_dataset
from dotcount.data.metrics import centres, hits, match_boxes, match_points
from dotcount.data.sample import Sample, square_boxes
from dotcount.detector.model import DetectorRecipe
from dotcount.experiments.records import Record, Run
from dotcount.learning.holdout import hold_out
from dotcount.learning.thresholds import best_threshold
from dotcount.learning.tiling import find_in
from dotcount.sod.baselines import Boxes, FasterRcnn, HogSvm
from dotcount.sod.localisation import local_maxima, sliding_windows
from dotcount.sod.pipeline import SuperpixelModel, boxes_from_density
from dotcount.sod.saliency import merge_by_density, select_salient

IOUS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
VERSIONS = {"detector": 1, "paper": 1, "hog": 1, "faster_rcnn": 1, "true_dots": 1}


@dataclass(frozen=True)
class Output:
    points: np.ndarray
    boxes: np.ndarray
    count: float

    @classmethod
    def of_boxes(cls, boxes: np.ndarray) -> "Output":
        return cls(centres(boxes), boxes, len(boxes))


Predictor = Callable[[Sample], dict[str, Output]]  # one fit may be read out in several ways


@dataclass(frozen=True)
class ObjectRun(Run):
    method: str  # a key of VERSIONS
    score_on: str = "test"
    images: int = 0  # train on only this many; 0 for all
    like_a_user: bool = False  # no object size given, and each dot a tenth of it off-centre
    recipe: DetectorRecipe = DetectorRecipe()
    steps: int = 0  # of Faster R-CNN

    @property
    def version(self) -> int:
        return VERSIONS[self.method]

    @property
    def label(self) -> str:
        return f"{self.method}-seed{self.seed}"

    def measure(self, device: torch.device) -> Record:
        dataset, random = load_dataset(self.dataset), np.random.default_rng(self.seed)
        size = float(dataset.object_size or 0)
        training, scored = dataset.split(self.score_on)
        training = [sample.dots_only() for sample in training]
        if self.images:
            training = [training[n] for n in random.permutation(len(training))[: self.images]]
        if self.like_a_user:
            angles = [random.uniform(0, 2 * np.pi, len(sample.points)) for sample in training]
            training = [s.jittered(0.1 * size * np.c_[np.cos(a), np.sin(a)]) for s, a in zip(training, angles)]
        torch.manual_seed(self.seed)
        figures: dict[str, float] = {"training_images": len(training)}
        start = time.perf_counter()
        predict = self._fit(training, size, device, figures)
        figures["fit_seconds"] = time.perf_counter() - start
        outputs = [predict(sample) for sample in scored]
        shown = int(np.argsort([len(sample.points) for sample in scored], kind="stable")[len(scored) // 2])
        record = {
            "figures": figures,
            "images": {name: _score([own[name] for own in outputs], scored, size) for name in outputs[0]},
        }
        if scored[shown].boxes is not None and not (self.seed or self.images or self.like_a_user):
            boxes = {name: output.boxes[:1500] for name, output in outputs[shown].items()} | {
                "true": scored[shown].boxes
            }
            rounded = {name: np.round(np.asarray(rows, float), 1) for name, rows in boxes.items()}
            record["example"] = {"name": scored[shown].name, "size": scored[shown].size, "boxes": rounded}
        return record

    def _fit(self, training: list[Sample], size: float, device: torch.device, figures: dict[str, float]) -> Predictor:
        if self.method == "true_dots":
            return lambda sample: {"": Output.of_boxes(fixed_boxes(sample, sample.points, size))}
        if self.method == "paper":
            return _fit_paper(training, size, self.seed)
        if self.method == "detector":
            # The steps are fixed, and the clock is given no say, so that a record does not depend on the machine.
            method, given = ("auto", None) if self.like_a_user else ("detector", size)
            counter = fit_samples(
                training, method=method, object_size=given, seed=self.seed, device=device, recipe=self.recipe
            )
            figures["object_size"] = counter.report.object_size or 0

            def detect(sample: Sample) -> dict[str, Output]:
                found = find_in(counter.model, sample)
                boxes = square_boxes(found.points, size) if found.boxes is None else found.boxes
                return {"": Output(found.points, boxes, found.count)}

            return detect
        training, held, _ = hold_out(training)
        detectors: dict[str, Callable[[Sample], Boxes]]
        if self.method == "hog":
            detectors = {"": HogSvm(training, size, self.seed).detect}
        else:
            network = FasterRcnn(training, size, device)
            network.fit(training, self.steps, self.seed)
            detectors = {str(n): partial(network.detect, proposals=n) for n in (300, 3000)}
        return _thresholded(detectors, held or training, size)


def fixed_boxes(sample: Sample, points: np.ndarray, size: float) -> np.ndarray:
    return np.clip(square_boxes(points, size), 0, np.tile(sample.size, 2))


def _thresholded(detectors: dict[str, Callable[[Sample], Boxes]], samples: Sequence[Sample], size: float) -> Predictor:
    """Give each detector the threshold that finds the dots of `samples` best."""
    thresholds = {
        name: best_threshold([(centres(boxes), scores) for boxes, scores in map(detect, samples)], samples, size / 2)
        for name, detect in detectors.items()
    }

    def predict(sample: Sample) -> dict[str, Output]:
        found = {name: detect(sample) for name, detect in detectors.items()}
        return {name: Output.of_boxes(boxes[scores > thresholds[name]]) for name, (boxes, scores) in found.items()}

    return predict


def _fit_paper(training: list[Sample], size: float, seed: int) -> Predictor:
    """The pipeline, its ablations, and the two baselines that share its density map."""
    model = SuperpixelModel(size)
    model.fit(training, seed)

    def on_density(locate: Callable[[np.ndarray, float], tuple[np.ndarray, np.ndarray]], sample: Sample) -> Boxes:
        points, scores = locate(model.density(sample.image, sample.levels), model.size_in_cells)
        return fixed_boxes(sample, points * model.cell, size), scores

    locators = {"SW": partial(on_density, sliding_windows), "LM": partial(on_density, local_maxima)}
    baselines = _thresholded(dict(locators), training, size)

    def predict(sample: Sample) -> dict[str, Output]:
        density = model.density(sample.image, sample.levels)
        stages = boxes_from_density(sample.levels.unit(sample.image), density, model.cell, size, model.c_b)
        literal = select_salient(stages.maps, [stages.seeds] * len(stages.maps))
        boxes = {
            "": stages.boxes,
            "all seeds": merge_by_density(stages.all_boxes[literal], density, model.cell, size),
            "no merge": stages.all_boxes[stages.selected],
            "no saliency": merge_by_density(stages.all_boxes[stages.seeds], density, model.cell, size),
            "neither": stages.all_boxes[stages.seeds],
        }
        return {name: Output.of_boxes(rows) for name, rows in boxes.items()} | baselines(sample)

    return predict


def _score(outputs: list[Output], samples: list[Sample], size: float) -> dict[str, list]:
    pairs = list(zip(outputs, samples))
    columns: dict[str, list] = {
        "name": [sample.name for sample in samples],
        "true": [len(sample.points) for sample in samples],
        "count": [output.count for output in outputs],
        "found": [len(output.points) for output in outputs],
        "hits@point": [hits(match_points(output.points, sample.points, size / 2)) for output, sample in pairs],
    }
    if samples[0].boxes is not None:
        for overlap in IOUS:
            columns[f"hits@{overlap}"] = [hits(match_boxes(o.boxes, np.asarray(s.boxes), overlap)) for o, s in pairs]
    return columns
