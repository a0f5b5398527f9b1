"""One fit of a small-object method on dots, scored against the true boxes of images that it has not seen."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import torch

from dotcount.counter.result import Result
from dotcount.data.metrics import centres, hits, match_boxes, match_points
from dotcount.data.sample import Sample
from dotcount.errors import InputError
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split
from dotcount.learning.familiarity import is_unfamiliar
from dotcount.sod.methods import Fitted, Tuning, clipped_squares

IOUS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
REPORTED = ("object_size", "held_out_error", "range_low", "range_high")  # of what a method chose, these become figures
EXAMPLE_PX = 400  # the side of the part of an image whose boxes are kept for figures


class Method(Protocol):
    """`fit` returns a function from an image to its named outputs, each boxes or a `Result`, and what it chose."""

    def fit(
        self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device
    ) -> Fitted: ...


@dataclass(frozen=True)
class Detections:
    points: np.ndarray
    boxes: np.ndarray
    count: float
    result: Result | None = None  # of the tool, which also names classes and marks unfamiliar images


@dataclass(frozen=True)
class ObjectRun(Run):
    method: Method
    images: int = 0  # train on only this many; 0 for all
    off_centre: float = 0.0  # each training dot is moved this far, in object sizes

    def rough_seconds(self, device: torch.device) -> float:
        return 60 if self.device_for(device) == device and hasattr(self.method, "recipe") else 15

    def device_for(self, wanted: torch.device) -> torch.device:
        """Only a network, which is a method with a recipe, computes on a GPU."""
        return wanted if hasattr(self.method, "recipe") else torch.device("cpu")

    def unused_modules(self) -> tuple[str, ...]:
        return getattr(self.method, "unused_modules", ())

    def measure(self, data: Split, device: torch.device) -> Record:
        if data.object_size is None:
            raise InputError(f"{self.dataset} has no boxes to take the object size from; give its object_size")
        size, random, training = data.object_size, np.random.default_rng(self.seed), data.training
        if self.images:
            training = [training[n] for n in random.permutation(len(training))[: self.images]]
        if self.off_centre:
            training = [_off_centre(sample, self.off_centre * size, random) for sample in training]
        start = time.perf_counter()
        predict, chosen = self.method.fit(training, data.tuning, size, self.seed, device)
        figures = {"training_images": len(training), "fit_seconds": time.perf_counter() - start}
        outputs = [{name: _detections(one, s, size) for name, one in predict(s).items()} for s in data.scored]
        scores = {
            name: pd.DataFrame(_score(found[name], s, size) for found, s in zip(outputs, data.scored)).to_dict("list")
            for name in outputs[0]
        }
        figures |= {name: chosen[name] for name in REPORTED if isinstance(chosen.get(name), float)}
        record = {"figures": figures, "chosen": chosen, "images": scores}
        median = np.argsort([len(sample.points) for sample in data.scored], kind="stable")[len(outputs) // 2]
        sample, result = data.scored[median], next(iter(outputs[median].values())).result
        if not (self.seed or self.images or self.off_centre):
            if sample.boxes is not None:
                record["example"] = _example(sample, outputs[median])
            elif result is not None and result.classes is not None:
                record["example"] = _class_example(sample, result)
        return record


def example_window(true: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The box round the middle of an image's objects that figures show."""
    span = np.minimum(EXAMPLE_PX, size)
    corner = np.clip(np.median(true[:, :2], 0) - span / 2, 0, size - span) if len(true) else np.zeros(2)
    return np.concatenate([corner, corner + span]).astype(int)


def _off_centre(sample: Sample, distance_px: float, random: np.random.Generator) -> Sample:
    angles = random.uniform(0, 2 * np.pi, len(sample.points))
    return sample.jittered(distance_px * np.column_stack([np.cos(angles), np.sin(angles)]))


def _detections(output: np.ndarray | Result, sample: Sample, size: float) -> Detections:
    """A method that gives no boxes gets squares of the object size."""
    if not isinstance(output, Result):
        return Detections(centres(output), output, len(output))
    boxes = clipped_squares(output.points, size, sample) if output.boxes is None else output.boxes
    return Detections(output.points, boxes, output.count, output)


def _score(found: Detections, sample: Sample, size: float) -> dict[str, object]:
    scores = {"name": sample.name, "true": len(sample.points), "count": found.count, "found": len(found.points)}
    scores["hits@point"] = hits(match_points(found.points, sample.points, size / 2))
    if sample.boxes is not None:
        scores |= {f"hits@{overlap}": hits(match_boxes(found.boxes, sample.boxes, overlap)) for overlap in IOUS}
    if found.result is not None:
        scores["marked"] = int(is_unfamiliar(found.result.note))
        for name in found.result.class_counts:
            of_class, true = found.points[found.result.classes == name], sample.points[sample.classes == name]
            scores |= {f"true:{name}": len(true), f"found:{name}": len(of_class)}
            scores[f"hits@point:{name}"] = hits(match_points(of_class, true, size / 2))
    return scores


def _class_example(sample: Sample, result: Result) -> Record:
    dots = {"true": (sample.points, sample.classes), "found": (result.points, result.classes)}
    by_class = {kind: {c: at[named == c].round(1) for c in result.class_counts} for kind, (at, named) in dots.items()}
    return {"name": sample.name, "size": sample.size, "dots": by_class}


def _example(sample: Sample, outputs: dict[str, Detections]) -> Record:
    true = np.asarray(sample.boxes)
    window = example_window(true, sample.size)
    kept = {}
    for name, boxes in {"true": true, **{name: found.boxes for name, found in outputs.items()}}.items():
        near = ((boxes[:, 2:] > window[:2] - 30) & (boxes[:, :2] < window[2:] + 30)).all(1)
        kept[name] = boxes[near].astype(float).round(1)
    return {"name": sample.name, "size": sample.size, "window": window, "boxes": kept}
