"""A density network as one of the tool's models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dotcount.adscnet.model import CrowdModel
from dotcount.adscnet.recipes import BEST_CPU, BEST_GPU
from dotcount.data.sample import Sample
from dotcount.learning.holdout import thin


def fit_crowd(
    training: Sequence[Sample], seed: int, device: torch.device, minutes: float | None, left: float
) -> CrowdModel:
    """`minutes` sets the number of steps; only a finite `left`, in seconds, hurries them."""
    seconds = 60 * (minutes or 4)
    recipe = BEST_GPU if device.type == "cuda" else BEST_CPU
    training = thin(training, 250e6, 10**7, 1024, seed)
    # More than some forty passes over a few images only memorises them.
    passes = 40 * sum(sample.size.prod() for sample in training) / (recipe.schedule.batch * recipe.crop_px**2)
    steps = round(min(recipe.schedule.steps * seconds / 120, max(passes, 600)))
    model = CrowdModel(replace(recipe, schedule=replace(recipe.schedule, steps=max(steps, 20))), device)
    order = np.random.default_rng(seed).permutation(len(training))  # time may run out before all are read
    model.fit([training[n] for n in order], seed, left * 0.94)
    return model
