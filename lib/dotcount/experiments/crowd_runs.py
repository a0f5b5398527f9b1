"""One training of a density network, scored on images that it has not seen."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

from dotcount.adscnet.model import CrowdModel, CrowdRecipe
from dotcount.data.datasets import GENERATED, load_dataset
from dotcount.data.metrics import hits, match_points, spacing
from dotcount.data.sample import Sample
from dotcount.experiments.records import Record, Run
from dotcount.learning.devices import mixed_precision
from dotcount.learning.tiling import find_in

NOISE_PX = 16  # the paper's Fig. 6 names no magnitude


@dataclass(frozen=True)
class CrowdRun(Run):
    recipe: CrowdRecipe
    score_on: str = "test"
    noisy_share: float = 0.0  # of the training dots, each moved once by up to NOISE_PX each way
    zoom: float = 1.0  # of every image
    keep_maps: bool = False
    full_scale: bool = False  # then it would take a CPU a day, and waits for a GPU

    @property
    def version(self) -> int:
        return 1

    @property
    def label(self) -> str:
        return f"{self.recipe.network.convolution}-{'sc' if self.recipe.em_iterations else 'l2'}-seed{self.seed}"

    @property
    def needs_gpu(self) -> bool:
        return self.full_scale

    def measure(self, device: torch.device) -> Record:
        training, scored = load_dataset(self.dataset).split(self.score_on)
        random = np.random.default_rng(self.seed)
        torch.manual_seed(self.seed)
        model = CrowdModel(self.recipe, device)
        model.tile = 4096  # whole images, as the benchmarks do
        if self.dataset not in GENERATED:
            model.cache = Path(os.environ.get("DOTCOUNT_CACHE") or Path.home() / ".cache/dotcount") / "features"
        curve = model.fit([self._noisy(s.dots_only(), random).zoomed(self.zoom) for s in training], self.seed)

        rows = []
        for original in scored:
            sample = original.zoomed(self.zoom)
            found = find_in(model, sample)
            row = {"name": sample.name, "true": len(sample.points), "count": found.count, "found": len(found.points)}
            for px in (4, 8):
                row[f"hits@{px}px"] = hits(match_points(found.points / self.zoom, original.points, px))
            rows.append(row)
        trained = model.network.decoder if self.recipe.network.frozen else model.network
        record: Record = {
            "figures": {
                "parameters": sum(parameter.numel() for parameter in trained.parameters()),
                "training_seconds": curve[-1]["seconds"],
                "ms_per_step": 1000 * curve[-1]["seconds"] / curve[-1]["step"],
            },
            "curve": curve,
            "images": {"": {column: [row[column] for row in rows] for column in rows[0]}},
        }
        if self.keep_maps and self.seed == 0:
            record |= _look_inside(model, [sample.zoomed(self.zoom) for sample in scored[:40]])
        return record

    def _noisy(self, sample: Sample, random: np.random.Generator) -> Sample:
        moved = random.random((len(sample.points), 1)) < self.noisy_share
        return sample.jittered(moved * random.uniform(-NOISE_PX, NOISE_PX, sample.points.shape))


@torch.no_grad()
def _look_inside(model: CrowdModel, samples: list[Sample]) -> Record:
    """Fig. 5's maps for the image whose heads vary most in spacing, and each layer's dilations over all `samples`."""
    samples = [sample for sample in samples if len(sample.points) > 3]
    gaps = [spacing(sample.points, 3) for sample in samples]
    with mixed_precision(model.device):
        rates = [
            [d[0, 0].cpu().numpy() for d in model.network.dilations(model.decoder_input(s.image, s.levels))]
            for s in samples
        ]
    cells = [(np.minimum(s.points, s.size - 1) // model.cell).astype(int).T for s in samples]
    layers = []
    for maps in zip(*rates):
        everywhere = np.concatenate([rate.ravel() for rate in maps])
        at_heads = np.concatenate([rate[y, x] for rate, (x, y) in zip(maps, cells)])
        edges = np.quantile(np.concatenate(gaps), np.linspace(0, 1, 9))
        band = np.digitize(np.concatenate(gaps), edges[1:-1])
        layers.append(
            {
                "quantiles": np.quantile(everywhere, [0.05, 0.25, 0.5, 0.75, 0.95]),
                "mean": everywhere.mean(),
                "sd": everywhere.std(),
                "share_at_zero": (everywhere < 0.05).mean(),
                "spearman": np.nan_to_num(spearmanr(at_heads, np.concatenate(gaps)).statistic),
                "spacing_px": [np.median(np.concatenate(gaps)[band == n]) for n in np.unique(band)],
                "at_spacing": [at_heads[band == n].mean() for n in np.unique(band)],
            }
        )
    shown = int(np.argmax([np.log(gap + 1).std() * (len(gap) >= np.median(list(map(len, gaps)))) for gap in gaps]))
    sample = samples[shown]
    maps_shown = {
        "name": sample.name,
        "size": sample.size,
        "dots": sample.points.round(1),
        "density": model.find(sample.image, sample.levels).density.round(3),
        "dilations": [rate.round(2) for rate in rates[shown]],
    }
    return {"dilations": layers, "maps": maps_shown}
