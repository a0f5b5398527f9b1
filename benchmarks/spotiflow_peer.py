"""The detector beside Spotiflow (Dominguez Mantes et al., Nature Methods 2025), which also learns from points.

It is installed by `pip install -e '.[peers]'`.
"""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from dotcount.counter.fitting import fit_samples
from dotcount.counter.stages import Recipes
from dotcount.data.metrics import point_f1
from dotcount.data.sample import Sample
from dotcount.detector.recipe import DetectorRecipe
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split
from dotcount.learning.holdout import hold_out
from dotcount.learning.thresholds import best_threshold

from benchmarks.timing import race

CPU = torch.device("cpu")
ZOOM = 0.5  # it is made for spots of a few pixels, and smaller images make it four times as fast
SIGMA_IN_OBJECT_SIZES = 1 / 8  # its default is 1 px, and its manual asks for more with larger objects
CROP_PX, CROPS_PER_EPOCH = 128, 16  # by default an epoch is one crop of each image, too few where images are few
LOWEST_THRESHOLD = 0.05
Stop = dict[str, float]  # the seconds of training so far, and the point F1 on the test images


@dataclass(frozen=True)
class SpotiflowRace(Run):
    """Both learn from the same dots, are given the object size, and choose their thresholds without the test images."""

    epochs: int = 200  # its default
    scored_epochs: tuple[int, ...] = (5, 10, 20, 35, 50, 75, 100, 125, 150, 175, 200)
    our_steps: tuple[int, ...] = (50, 150, 500, 2200)

    def rough_seconds(self, device: torch.device) -> float:
        return 4 * self.epochs

    def device_for(self, wanted: torch.device) -> torch.device:
        return CPU

    def is_installed(self) -> bool:
        return find_spec("spotiflow") is not None

    def measure(self, data: Split, device: torch.device) -> Record:
        size = float(data.object_size or 0)
        theirs, their_points = self._spotiflow(data, size)
        ours: list[Stop] = []
        for steps in (2, *self.our_steps):  # the first only warms up, as the peer's imports are not timed either
            start, recipes = time.perf_counter(), Recipes(DetectorRecipe().lasting(steps))
            options: dict[str, Any] = {"object_size": size, "seed": self.seed, "device": CPU, "recipes": recipes}
            counter = fit_samples(data.training, method="detector", **options)
            seconds = time.perf_counter() - start
            found = [counter.predict(sample.image).points for sample in data.scored]
            ours.append({"seconds": seconds, "f1": _point_f1(found, data.scored, size)})
        ours = ours[1:]

        best = max(theirs, key=lambda stop: stop["f1"])  # picked on the test images, which favours the peer
        as_good = next((stop["seconds"] for stop in ours if stop["f1"] >= best["f1"]), None)
        predicting = race(
            lambda: [counter.predict(sample.image) for sample in data.scored],
            lambda: [their_points(sample) for sample in data.scored],
        )
        figures = {
            "f1@point": ours[-1]["f1"],
            "peer_f1@point": best["f1"],
            "peer_fit_seconds": best["seconds"],
            "training_speedup": best["seconds"] / as_good if as_good else 0.0,
            "predicting_speedup": predicting["speedup"],
        }
        return {"figures": figures, "stops": {"Our detector": ours, "Spotiflow": theirs}}

    def _spotiflow(self, data: Split, size: float) -> tuple[list[Stop], Callable[[Sample], np.ndarray]]:
        """Its stops, and how it finds an image's points once trained."""
        import lightning.pytorch as lightning
        from spotiflow.model import Spotiflow, SpotiflowModelConfig
        from spotiflow.utils import peaks

        threads = torch.get_num_threads()
        peaks.get_num_threads = lambda: threads  # or its C code would limit the process, torch too, to half the cores
        logging.disable(logging.INFO)
        lightning.seed_everything(self.seed)
        training, held, _ = hold_out(data.training)
        model = Spotiflow(SpotiflowModelConfig(in_channels=3, sigma=max(SIGMA_IN_OBJECT_SIZES * ZOOM * size, 1)))
        stops: list[Stop] = []
        threshold, clock = LOWEST_THRESHOLD, {"started": time.perf_counter(), "before": 0.0}

        def spots(sample: Sample, least: float) -> tuple[np.ndarray, np.ndarray]:
            options = {"prob_thresh": least, "min_distance": max(round(ZOOM * size / 4), 1), "verbose": False}
            rows_and_columns, details = model.predict(sample.zoomed(ZOOM).image, device="cpu", **options)
            return (rows_and_columns.reshape(-1, 2)[:, ::-1] + 0.5) / ZOOM, np.ravel(details.prob)

        def score(trainer: Any, module: Any) -> None:
            nonlocal threshold
            if trainer.current_epoch + 1 in self.scored_epochs:
                seconds = clock["before"] + time.perf_counter() - clock["started"]
                on_held = [spots(sample, LOWEST_THRESHOLD) for sample in held]
                threshold = best_threshold(on_held, held, size / 2, LOWEST_THRESHOLD)
                found = [spots(sample, threshold)[0] for sample in data.scored]
                stops.append({"seconds": seconds, "f1": _point_f1(found, data.scored, size)})
                model.train()
                clock.update(started=time.perf_counter(), before=seconds)

        with tempfile.TemporaryDirectory() as folder:
            model.fit(
                *_images_and_spots(training),
                *_images_and_spots(held),
                save_dir=folder,
                train_config={"num_epochs": self.epochs, "crop_size": CROP_PX, "num_train_samples": CROPS_PER_EPOCH},
                device="cpu",
                deterministic=False,  # the faster way, and it leaves torch's global setting alone
                callbacks=[lightning.callbacks.LambdaCallback(on_train_epoch_end=score)],
            )
        return stops, lambda sample: spots(sample, threshold)[0]


def _images_and_spots(samples: Sequence[Sample]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    zoomed = [sample.zoomed(ZOOM) for sample in samples]
    return [sample.image for sample in zoomed], [sample.points[:, ::-1] - 0.5 for sample in zoomed]


def _point_f1(found: Sequence[np.ndarray], samples: Sequence[Sample], size: float) -> float:
    return point_f1(found, [sample.points for sample in samples], size / 2)
