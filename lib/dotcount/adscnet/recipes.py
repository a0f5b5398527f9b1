"""The crowd recipes: the paper's at two sizes, and ours. Notebook 12 shows how ours follow from the paper's."""

from dataclasses import fields, replace
from typing import Any

from dotcount.adscnet.model import CrowdRecipe
from dotcount.adscnet.networks import Architecture
from dotcount.learning.crops import Augmentation
from dotcount.learning.training import Schedule

ADSCNET_GPU = CrowdRecipe(schedule=Schedule(steps=1500, batch=32, learning_rate=2e-4), crowded_first=0.5)

# Two cores cannot train VGG-16, but they can run it once over each image and train a narrow decoder on the result.
ADSCNET_CPU = CrowdRecipe(
    network=Architecture(frozen=True, neck=64, widths=(64, 64, 64, 32, 32, 16), adaptation=0.015),
    schedule=Schedule(steps=700, batch=16, learning_rate=1e-2),
    augmentation=Augmentation(),
    crop_px=192,
    crowded_first=1.0,
)


def vary(recipe: CrowdRecipe, **settings: Any) -> CrowdRecipe:
    """The recipe with some settings changed, in whichever of its parts they live."""
    for part in ("network", "schedule", "augmentation"):
        own = {
            field.name: settings.pop(field.name) for field in fields(getattr(recipe, part)) if field.name in settings
        }
        settings[part] = replace(getattr(recipe, part), **own)
    return replace(recipe, **settings)


def improved(adscnet: CrowdRecipe) -> CrowdRecipe:
    """Fixed dilations save the time for three times the steps; crowded crops weigh more; faint ground counts 0."""
    return vary(adscnet, convolution="dilation-2", balance=0.5, faint_floor=0.1, steps=3 * adscnet.schedule.steps)


BEST_CPU, BEST_GPU = improved(ADSCNET_CPU), improved(ADSCNET_GPU)
