"""One fit of a small-object method on dots, scored against the true boxes of images that it has not seen."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import torch

from dotcount.data.metrics import centres, hits, match_boxes, match_points
from dotcount.data.sample import Sample
from dotcount.errors import InputError
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split
from dotcount.learning.model import Found
from dotcount.sod.methods import Fitted, Tuning, clipped_squares

IOUS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
EXAMPLE_PX = 400  # the side of the part of an image whose boxes are kept for figures


class Method(Protocol):
    """`fit` returns a function from an image to its named outputs, each boxes or a `Found`, and what it chose."""

    def fit(
        self, training: Sequence[Sample], tuning: Tuning, size: float, seed: int, device: torch.device
    ) -> Fitted: ...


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
        outputs = [{name: _as_found(one, s, size) for name, one in predict(s).items()} for s in data.scored]
        scores = {
            name: pd.DataFrame(_score(found[name], s, size) for found, s in zip(outputs, data.scored)).to_dict("list")
            for name in outputs[0]
        }
        if isinstance(chosen.get("object_size"), float):
            figures["object_size"] = chosen["object_size"]
        record = {"figures": figures, "chosen": chosen, "images": scores}
        median = np.argsort([len(sample.points) for sample in data.scored], kind="stable")[len(outputs) // 2]
        if data.scored[median].boxes is not None and not (self.seed or self.images or self.off_centre):
            record["example"] = _example(data.scored[median], outputs[median])
        return record


def example_window(true: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The box round the middle of an image's objects that figures show."""
    span = np.minimum(EXAMPLE_PX, size)
    corner = np.clip(np.median(true[:, :2], 0) - span / 2, 0, size - span) if len(true) else np.zeros(2)
    return np.concatenate([corner, corner + span]).astype(int)


def _off_centre(sample: Sample, distance_px: float, random: np.random.Generator) -> Sample:
    angles = random.uniform(0, 2 * np.pi, len(sample.points))
    return sample.jittered(distance_px * np.column_stack([np.cos(angles), np.sin(angles)]))


def _as_found(output: np.ndarray | Found, sample: Sample, size: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Points, boxes and the count. A method that gives no boxes gets squares of the object size."""
    if not isinstance(output, Found):
        return centres(output), output, len(output)
    boxes = clipped_squares(output.points, size, sample) if output.boxes is None else output.boxes
    return output.points, boxes, output.count


def _score(found: tuple[np.ndarray, np.ndarray, float], sample: Sample, size: float) -> dict[str, object]:
    points, boxes, count = found
    scores = {"name": sample.name, "true": len(sample.points), "count": count, "found": len(points)}
    scores["hits@point"] = hits(match_points(points, sample.points, size / 2))
    if sample.boxes is not None:
        scores |= {f"hits@{overlap}": hits(match_boxes(boxes, sample.boxes, overlap)) for overlap in IOUS}
    return scores


def _example(sample: Sample, outputs: dict[str, tuple[np.ndarray, np.ndarray, float]]) -> Record:
    true = np.asarray(sample.boxes)
    window = example_window(true, sample.size)
    kept = {}
    for name, boxes in {"true": true, **{name: found[1] for name, found in outputs.items()}}.items():
        near = ((boxes[:, 2:] > window[:2] - 30) & (boxes[:, :2] < window[2:] + 30)).all(1)
        kept[name] = boxes[near].astype(float).round(1)
    return {"name": sample.name, "size": sample.size, "window": window, "boxes": kept}
