"""ADSCNet (Bai et al., CVPR 2020): self-correction supervision and adaptive dilated convolutions."""

from dotcount.adscnet.adaptive_conv import AdaptiveDilatedConv2d
from dotcount.adscnet.frozen_features import FrozenFeatures
from dotcount.adscnet.networks import Architecture
from dotcount.adscnet.recipes import Recipe, recipe, vary
from dotcount.adscnet.self_correction import L2Loss, SelfCorrectionLoss

__all__ = [
    "AdaptiveDilatedConv2d",
    "Architecture",
    "FrozenFeatures",
    "L2Loss",
    "Recipe",
    "SelfCorrectionLoss",
    "recipe",
    "vary",
]
