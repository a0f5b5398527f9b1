"""One training of a network on whole images, whose map is turned into points as our crowd counter's is."""

from dataclasses import dataclass

import pandas as pd
import torch

from dotcount.adscnet.inputs import Preprocessor
from dotcount.adscnet.recipes import Recipe
from dotcount.adscnet.training import predict_density, train_density_network
from dotcount.experiments.crowd_run import count_and_point_scores
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split
from dotcount.learning.density_model import found_in_density


@dataclass(frozen=True)
class FineTunedRun(Run):
    recipe: Recipe

    def rough_seconds(self, device: torch.device) -> float:
        return 80

    def measure(self, data: Split, device: torch.device) -> Record:
        preprocessor = Preprocessor(None, device)
        training = preprocessor.table([sample.image for sample in data.training], fit=True)
        dots = [sample.points for sample in data.training]
        network, curve = train_density_network(self.recipe, training, 1, dots, self.seed)
        rows = []
        for sample in data.scored:
            inputs = preprocessor(sample.image)
            density = predict_density(network, inputs)
            found = found_in_density(density, len(inputs) / len(density), sample.size)
            rows.append(count_and_point_scores(found.count, found.points, sample))
        return {"figures": {}, "curve": curve, "images": {"": pd.DataFrame(rows).to_dict("list")}}
