"""ADSCNet on frozen features as one of the tool's models."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from dotcount.adscnet import Architecture, FrozenFeatures, Recipe, SelfCorrectionLoss, recipe, vary
from dotcount.adscnet.frozen_features import STRIDE
from dotcount.adscnet.inputs import Preprocessor
from dotcount.adscnet.training import predict_density, train_density_network
from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.learning.crops import PixelTable
from dotcount.learning.density_model import found_in_density, in_time, steps_for
from dotcount.learning.model import Found, Model
from dotcount.learning.settings import from_plain

# "ADSCNet, tuned" of notebook 12
RECIPE = vary(recipe("cpu"), convolution="dilation-2", loss=SelfCorrectionLoss(balance=0.5, density_weight=20))
RECIPE_MINUTES = 2  # with this many minutes a fit takes the recipe's steps, as it does by default


class AdscnetModel(Model):
    method = "adscnet"
    cell = align = STRIDE
    halo, tile = 256, 1280

    def __init__(self, architecture: Architecture, preprocessor: Preprocessor, network: nn.Module) -> None:
        self.architecture, self.preprocessor, self.network = architecture, preprocessor, network
        self.inputs: WeakKeyDictionary[Sample, Tensor] = WeakKeyDictionary()  # spares a fit's second stage the backbone

    def find(self, pixels: np.ndarray, levels: Levels) -> Found:
        density = predict_density(self.network, self.preprocessor(levels.unit(pixels)))
        return found_in_density(density, self.cell, pixels.shape[1::-1])

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        extractor = self.preprocessor.extractor
        settings = {"network": asdict(self.architecture), "features": extractor and asdict(extractor.design)}
        return settings, self._parts().state_dict()

    @classmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: torch.device) -> Self:
        if "recipe" in settings:
            settings, weights = _from_format_1(settings["recipe"]["network"], weights)
        architecture = from_plain(Architecture, settings["network"])
        features = settings["features"] and FrozenFeatures(**settings["features"])
        preprocessor = Preprocessor(features, device, pretrained=False)
        model = cls(architecture, preprocessor, architecture(preprocessor.channels, pretrained=False))
        model._parts().eval().to(device, memory_format=torch.channels_last).load_state_dict(weights)  # type: ignore[call-overload]
        return model

    def _parts(self) -> nn.Module:
        return nn.ModuleDict({"preprocessor": self.preprocessor, "network": self.network})


def fit_adscnet(
    training: Sequence[Sample], seed: int, device: torch.device, minutes: float | None, seconds: float
) -> AdscnetModel:
    """`minutes` sets the number of steps; only a finite `seconds` hurries them."""
    deadline = time.perf_counter() + seconds
    training = [training[n] for n in np.random.default_rng(seed).permutation(len(training))]
    preprocessor = Preprocessor(RECIPE.features, device)
    images = (sample.levels.unit(sample.image) for sample in in_time(training, seconds))
    inputs = PixelTable(list(preprocessor.fit_transform(images)))
    training = training[: len(inputs.sizes)]
    chosen, dots = _with_steps_for(training, minutes), [sample.points for sample in training]
    network, _ = train_density_network(chosen, inputs, preprocessor.stride, dots, seed, deadline - time.perf_counter())
    model = AdscnetModel(cast(Architecture, chosen.network), preprocessor, network)
    model.inputs.update((sample, inputs[n]) for n, sample in enumerate(training))
    return model


def train_adscnet_on(
    model: AdscnetModel,
    samples: Sequence[Sample],
    *,
    step_share: float,
    rate_share: float,
    seed: int,
    minutes: float | None,
    seconds: float,
) -> None:
    """Go on from the present weights, for a share of the usual steps at a share of the usual learning rate."""
    deadline = time.perf_counter() + seconds
    for sample in in_time([sample for sample in samples if sample not in model.inputs], seconds):
        model.inputs[sample] = model.preprocessor(sample.levels.unit(sample.image))
    samples = [sample for sample in samples if sample in model.inputs]
    inputs = PixelTable([model.inputs[sample] for sample in samples])
    model.inputs.clear()
    usual = _with_steps_for(samples, minutes).schedule
    steps, rate = math.ceil(step_share * usual.steps), rate_share * usual.learning_rate
    chosen = vary(RECIPE, network=lambda channels: model.network, steps=steps, learning_rate=rate, l2_warm_up=0)
    dots = [sample.points for sample in samples]
    train_density_network(chosen, inputs, model.preprocessor.stride, dots, seed, deadline - time.perf_counter())


def _with_steps_for(training: Sequence[Sample], minutes: float | None) -> Recipe:
    wanted = vary(RECIPE, steps=math.ceil(RECIPE.schedule.steps * (minutes or RECIPE_MINUTES) / RECIPE_MINUTES))
    pixels = sum(sample.size.prod() for sample in training)
    return vary(RECIPE, steps=steps_for(wanted.schedule, pixels=pixels, crop_side=RECIPE.crop_px))


def _from_format_1(design: dict[str, Any], weights: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """There a frozen backbone was a part of the network, and its features were used as they came."""
    architecture = Architecture(**{field.name: design[field.name] for field in fields(Architecture)})
    features = FrozenFeatures(design["backbone"], components=0) if design["frozen"] else None
    owners = {"backbone": "preprocessor.extractor" if features else "network", "decoder": "network"}
    settings = {
        "network": asdict(replace(architecture, backbone=None) if features else architecture),
        "features": features and asdict(features),
    }
    return settings, {f"{owners[name.partition('.')[0]]}.{name}": tensor for name, tensor in weights.items()}
