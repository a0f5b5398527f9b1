"""One training of a density network."""

import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dotcount.adscnet import diagnostics
from dotcount.adscnet.frozen_features import STRIDE, FrozenFeatures
from dotcount.adscnet.inputs import Preprocessor
from dotcount.adscnet.recipes import Recipe
from dotcount.adscnet.training import predict_density, train_density_network
from dotcount.data.metrics import hits, match_points
from dotcount.data.sample import Sample
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split
from dotcount.learning.crops import PixelTable
from dotcount.learning.density import density_peaks
from dotcount.learning.training import Curve

TRAINING_IMAGES_SCORED = 75  # the fit to the training images is measured on about this many
DILATION_IMAGES = 40
EXAMPLE_PIXELS = 450_000  # the image whose maps are kept is no larger than this, if there is such a one
POINT_RADII_PX = (4, 8)


@dataclass(frozen=True)
class CrowdRun(Run):
    recipe: Recipe
    moved_share: float = 0.0  # this share of the training dots is moved, once,
    moved_px: float = 16.0  # by up to this far each way

    def rough_seconds(self, device: torch.device) -> float:
        megapixels = self.recipe.schedule.steps * self.recipe.schedule.batch * self.recipe.crop_px**2 / 1e6
        if device.type == "cuda":
            return megapixels / 50
        return megapixels / 10 if self.recipe.features else megapixels * 5

    def measure(self, data: Split, device: torch.device) -> Record:
        inputs = _inputs_of(data, self.recipe.features, device)
        training_inputs, scored_inputs = inputs.training_and_scored
        random = np.random.default_rng(self.seed)
        dots = [self._moved(sample, random) for sample in data.training]
        stride = inputs.preprocessor.stride
        network, curve = train_density_network(self.recipe, training_inputs, stride, dots, self.seed)

        densities = [predict_density(network, image).cpu() for image in scored_inputs]
        scored = [_score(density, sample) for density, sample in zip(densities, data.scored)]
        fitted = []
        for n in range(0, len(dots), max(1, len(dots) // TRAINING_IMAGES_SCORED)):
            density, sample = predict_density(network, training_inputs[n]).cpu(), data.training[n]
            fitted.append({"true": len(sample.points), "count": float(density.sum())})
            if self.moved_share:
                fitted[-1] |= diagnostics.label_recovery(density, _cell_px(density, sample), sample.points, dots[n])

        record: Record = {
            "figures": {
                "parameters": sum(parameter.numel() for parameter in network.parameters()),
                "ms_per_step": _ms_per_step(curve, device),
            },
            "curve": curve,
            "images": {"": _columns(scored), "training": _columns(fitted)},
        }
        if self.score_on == "test" and not self.moved_share:
            record["dilations"] = _dilations(network, scored_inputs, data.scored)
            if record["dilations"]:
                record["figures"]["dilation_spearman"] = np.mean([layer["spearman"] for layer in record["dilations"]])
            if self.seed == 0:
                record["example"] = _example(network, scored_inputs, data.scored)
        return record

    def _moved(self, sample: Sample, random: np.random.Generator) -> np.ndarray:
        moved = random.random((len(sample.points), 1)) < self.moved_share
        shifts = random.uniform(-self.moved_px, self.moved_px, sample.points.shape)
        return np.clip(sample.points + moved * shifts, 0, sample.size)


class _Inputs:
    """A split's images as the network is given them. They are kept for the next run, which mostly shares them.

    They are made on first use, when those of the run before have been let go.
    """

    def __init__(self, data: Split, features: FrozenFeatures | None, device: torch.device) -> None:
        cache = Path(os.environ.get("DOTCOUNT_CACHE") or Path.home() / ".cache/dotcount") / "features"
        self.data, self.preprocessor = data, Preprocessor(features, device, cache=cache)

    @cached_property
    def training_and_scored(self) -> tuple[PixelTable, list[Tensor]]:
        training = self.preprocessor.table([sample.image for sample in self.data.training], fit=True)
        scored = self.preprocessor.table([sample.image for sample in self.data.scored], fit=False)
        return training, [scored[n] for n in range(len(self.data.scored))]


@lru_cache(maxsize=1)
def _inputs_of(data: Split, features: FrozenFeatures | None, device: torch.device) -> _Inputs:
    return _Inputs(data, features, device)


def _cell_px(density: Tensor, sample: Sample) -> float:
    width = sample.image.shape[1]
    return (width + -width % STRIDE) / density.shape[1]


def _score(density: Tensor, sample: Sample) -> dict[str, object]:
    cell_px = _cell_px(density, sample)
    if sample.mask is not None:  # only a part of the image is labelled
        y, x = (
            np.minimum((np.arange(n) + 0.5) * cell_px, side - 1) for n, side in zip(density.shape, sample.mask.shape)
        )
        density = density * torch.from_numpy(sample.mask[np.ix_(y.astype(int), x.astype(int))])
    scores = count_and_point_scores(float(density.sum()), density_peaks(density)[0].numpy() * cell_px, sample)
    return scores | diagnostics.head_responses(density, cell_px, sample.points)


def count_and_point_scores(count: float, points: np.ndarray, sample: Sample) -> dict[str, object]:
    """One image's entries in the record of a crowd counter."""
    scores = {"name": sample.name, "true": len(sample.points), "count": count, "found": len(points)}
    return scores | {f"hits@{px}px": hits(match_points(points, sample.points, px)) for px in POINT_RADII_PX}


def _columns(rows: list[dict]) -> dict[str, list]:
    return {column: [row[column] for row in rows] for column in rows[0]}


def _ms_per_step(curve: Curve, device: torch.device) -> float:
    """Over the second half, when nothing is left to compile. One thread's own time is not swollen by other work."""
    clock = "cpu_seconds" if device.type == "cpu" and torch.get_num_threads() == 1 else "seconds"
    middle, last = curve[(len(curve) - 1) // 2], curve[-1]
    return 1000 * (last[clock] - middle[clock]) / max(last["step"] - middle["step"], 1)


def _dilations(network: nn.Module, inputs: list[Tensor], samples: list[Sample]) -> list[Record]:
    chosen = [n for n, sample in enumerate(samples) if len(sample.points) > diagnostics.NEIGHBOURS][:DILATION_IMAGES]
    maps = [diagnostics.dilation_maps(network, inputs[n]) for n in chosen]
    dots = [samples[n].points / STRIDE for n in chosen]
    return [diagnostics.dilation_against_spacing(layer, dots, STRIDE) for layer in zip(*maps)]


def _example(network: nn.Module, inputs: list[Tensor], samples: list[Sample]) -> Record:
    """Fig. 5's maps, in whole thousandths and tenths, for a crowded image whose heads vary most in spacing."""
    usual_count = np.median([len(sample.points) for sample in samples])

    def merit(n: int) -> tuple[bool, bool, float]:
        points = samples[n].points
        return samples[n].size.prod() <= EXAMPLE_PIXELS, len(points) >= usual_count, diagnostics.spacing_spread(points)

    shown = max(range(len(samples)), key=merit)
    dilations = diagnostics.dilation_maps(network, inputs[shown])
    return {
        "name": samples[shown].name,
        "size": samples[shown].size,
        "dots": samples[shown].points.round().astype(int),
        "density_thousandths": (1000 * predict_density(network, inputs[shown])).round().int().tolist(),
        "dilation_tenths": [(10 * rates).round().astype(int) for rates in dilations],
    }
