"""Everything that decides a training, and the settings that we use at each scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from torch import Tensor, nn

from dotcount.adscnet.frozen_features import FrozenFeatures
from dotcount.adscnet.networks import Architecture
from dotcount.adscnet.self_correction import L2Loss, SelfCorrectionLoss
from dotcount.errors import InputError
from dotcount.learning.crops import Augmentation
from dotcount.learning.settings import settings_as_markdown
from dotcount.learning.training import Schedule

SCALES = ("demo", "cpu", "full")
LOSSES = {"L2": L2Loss, "SC": SelfCorrectionLoss}
Loss = Callable[[Tensor, Sequence[Tensor]], Tensor]  # density [B,1,h,w], and each crop's dots [K,2] in its cells
Network = Callable[[int], nn.Module]  # from the number of input channels, a network that gives such a density


@dataclass(frozen=True)
class Recipe:
    loss: Loss
    network: Network
    features: FrozenFeatures | None  # if set, the network is given these in place of the image
    schedule: Schedule
    augmentation: Augmentation
    crop_px: int
    l2_warm_up: float = 0.07  # the share of the steps that use the L2 loss, whatever `loss` is
    crowd_sampling: float = 0.0  # an image is drawn in proportion to its count to this power

    def _repr_markdown_(self) -> str:
        return settings_as_markdown(self)


def recipe(scale: str, loss: str = "SC") -> Recipe:
    """ADSCNet at one of the three scales or, with the loss "L2", ADNet. Notebook 03 chooses the `cpu` settings."""
    if scale not in SCALES:
        raise InputError(f"the scale must be {', '.join(SCALES)}; not {scale!r}")
    if loss not in LOSSES:
        raise InputError(f"the loss must be {' or '.join(LOSSES)}; for another, use replace(recipe(scale), loss=...)")
    if scale == "full":
        return Recipe(
            loss=LOSSES[loss](),
            network=Architecture(),
            features=None,
            schedule=Schedule(steps=1500, batch=32, learning_rate=3e-4, gradient_limit=5.0),
            augmentation=Augmentation(zoom=0.35, gain=0.2, tint=0.03),
            crop_px=256,
        )
    on_cpu = Recipe(
        loss=LOSSES[loss](),
        network=Architecture(backbone=None, neck=32, widths=(32, 32, 16), adaptation=0.04),
        features=FrozenFeatures(),
        schedule=Schedule(
            steps=2000, batch=8, learning_rate=4e-3, weight_decay=0.5, settling=0.05, fixed_statistics=0.5
        ),
        augmentation=Augmentation(flip=False),  # mirrored features are not those of the mirrored image
        crop_px=256,
        crowd_sampling={"L2": 0.5, "SC": 1.0}[loss],
    )
    if scale == "cpu":
        return on_cpu
    small = replace(on_cpu, features=FrozenFeatures("resnet18.tv_in1k", components=32), crop_px=96)
    return vary(small, neck=16, widths=(16, 16, 8), steps=120, learning_rate=0.01)


def vary(base: Recipe, **settings: Any) -> Recipe:
    """Like `dataclasses.replace`, but it also finds the settings of the network, schedule and augmentation."""
    for name in ("network", "schedule", "augmentation"):
        part: Any = settings.get(name, getattr(base, name))
        if is_dataclass(part) and not isinstance(part, type):
            changes = {field.name: settings.pop(field.name) for field in fields(part) if field.name in settings}
            settings[name] = replace(part, **changes)
    return replace(base, **settings)
