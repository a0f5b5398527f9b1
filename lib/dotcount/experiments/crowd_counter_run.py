"""One training of our crowd counter, as the last stage of `fit` does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pandas as pd
import torch
from torch import Tensor

from dotcount.crowd.features import TokenDesign
from dotcount.crowd.model import CrowdModel, CrowdRecipe
from dotcount.crowd.network import CountLoss
from dotcount.experiments.crowd_run import count_and_point_scores
from dotcount.experiments.records import Record
from dotcount.experiments.run import Run, Split


@dataclass(frozen=True)
class CrowdCounterRun(Run):
    recipe: CrowdRecipe = CrowdRecipe()
    loss: Callable[[Tensor, Sequence[Tensor]], Tensor] = CountLoss()

    def rough_seconds(self, device: torch.device) -> float:
        return 200

    def measure(self, data: Split, device: torch.device) -> Record:
        shared = _shared_by(data, self.recipe.features, self.recipe.token_in_spacings, device)
        model = shared.model
        model.recipe = self.recipe
        torch.manual_seed(self.seed)
        model.forget()
        curve = model.learn(data.training, self.recipe.schedule, self.seed, loss=self.loss)
        rows = []
        for features, sample in zip(shared.scored, data.scored):
            found = model.find_from(features, sample.size)
            rows.append(count_and_point_scores(found.count, found.points, sample))
        figures = {"token_px": model.token_px}
        return {"figures": figures, "curve": curve, "images": {"": pd.DataFrame(rows).to_dict("list")}}


@dataclass(frozen=True, eq=False)
class _SharedFeatures:
    """The backbone takes most of a run's time, so its work is kept for the next run. It starts on first use."""

    data: Split
    recipe: CrowdRecipe
    device: torch.device

    @cached_property
    def model(self) -> CrowdModel:
        return CrowdModel.untrained(self.data.training, self.recipe, self.device)

    @cached_property
    def scored(self) -> list[Tensor]:
        samples = [sample.dots_only() for sample in self.data.scored]
        return [self.model.features(sample.levels.unit(sample.image), self.model.token_px) for sample in samples]


@lru_cache(maxsize=1)
def _shared_by(data: Split, features: TokenDesign, token_in_spacings: float, device: torch.device) -> _SharedFeatures:
    return _SharedFeatures(data, CrowdRecipe(features=features, token_in_spacings=token_in_spacings), device)
