"""Whether an image is like the training images, judged from its colours and its texture at the objects' scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from dotcount.data.sample import Sample
from dotcount.formats.levels import Levels
from dotcount.formats.pixels import Raster, missing, shown
from dotcount.formats.regions import Mask

Contains = Callable[[np.ndarray], np.ndarray] | None  # which points [N,2] lie in the region, if there is one
OPPONENT = torch.tensor([[0.3, 0.59, 0.11], [0.6, -0.6, 0.0], [0.3, 0.3, -0.6]])  # lightness and two colour axes
PATCHES, LEAST_PATCHES = 36, 12  # an image is judged from this many squares on a grid,
PATCH_IN_OBJECT_SIZES = 3  # each this wide,
PATCH_PX = 32  # and resized to this
GRIDS = (6, 12, 24)  # the squares along a side; a finer grid is tried if too few lie in the region and hold data
OCTAVES = 4
FAINTEST_DETAIL = 0.01  # of the image's spread; noise below this is not told apart
MOST_REMEMBERED = 300  # training images
# The differences that mean little, however alike the training images are.
COLOUR_TOLERANCE = torch.tensor([0.08, 0.02, 0.02])  # lightness and two colour axes, from 0 to 1
DETAIL_TOLERANCE = torch.tensor([0.25, 0.4, 0.4])  # the logarithm of their contrast in an octave
SHAPE_TOLERANCE = 0.08
LEAST_LIMITS = (1.2, 0.4)  # in those tolerances: with one training image, and with very many
USUAL_SHARE, MARGIN = 0.9, 1.25  # the limit lies this many times as far as that share of the training images do
NOTE = "unfamiliar: its colours or textures are unlike those of the training images"


def is_unfamiliar(*notes: str) -> bool:
    """Whether an image's notes say so. Users filter the column `note` by the same word."""
    return any("unfamiliar" in note for note in notes)


@dataclass(frozen=True)
class Familiarity:
    known: list[list[float]]  # a description of each training image
    limit: float  # the distance from them beyond which an image is unfamiliar

    @classmethod
    def learn(cls, samples: Sequence[Sample], object_size: float) -> Self:
        """The limit comes from each image's distance to the others, those of its own group apart."""
        samples = samples[:: math.ceil(len(samples) / MOST_REMEMBERED)]
        regions = [None if sample.mask is None else Mask(sample.mask).contains for sample in samples]
        known = np.array(
            [describe(s.image, s.levels, object_size, region) for s, region in zip(samples, regions)]
        ).round(3)
        groups = np.array([sample.group or f"image {n}" for n, sample in enumerate(samples)])
        usual = 0.0
        if len(set(groups)) > 1:
            distances = [_distance(description, known[groups != group]) for description, group in zip(known, groups)]
            usual = float(np.quantile(distances, USUAL_SHARE))
        least = np.interp(1 / math.sqrt(len(known)), (0, 1), LEAST_LIMITS[::-1])
        return cls(known.tolist(), float(max(MARGIN * usual, least)))

    def strangeness(self, image: Raster, levels: Levels, object_size: float, contains: Contains = None) -> float:
        """Above 1 for an unfamiliar image."""
        return _distance(describe(image, levels, object_size, contains), np.array(self.known)) / self.limit


def describe(image: Raster, levels: Levels, object_size: float, contains: Contains) -> np.ndarray:
    """In tolerances: the mean colour; and for each octave, the contrast of lightness and colour, and its kind."""
    patches = _patches(image, levels, object_size, contains) @ OPPONENT.T
    colour = patches.mean((0, 1, 2)) / COLOUR_TOLERANCE
    layer = patches.permute(0, 3, 1, 2) / max(levels.spread / (levels.white - levels.black), 0.04)
    contrasts, shapes = [], []
    for _ in range(OCTAVES):
        coarser = F.avg_pool2d(layer, 2)
        detail, layer = layer - F.interpolate(coarser, scale_factor=2.0, mode="bilinear"), coarser
        strength = detail.square().mean((2, 3)).sqrt() + FAINTEST_DETAIL
        contrasts.append(strength.log().mean(0) / DETAIL_TOLERANCE)
        lightness = detail[:, 0] / strength[:, 0, None, None]
        evenness, sign = lightness.abs().mean(), (lightness * lightness.abs()).mean()
        shapes.append(torch.stack([evenness, sign, strength[:, 0].log().std(correction=0) / 3]) / SHAPE_TOLERANCE)
    return torch.cat([colour, *contrasts, *shapes]).numpy().astype(float)


def _patches(image: Raster, levels: Levels, object_size: float, contains: Contains) -> torch.Tensor:
    """[N,PATCH_PX,PATCH_PX,3] from 0 to 1. They lie in the region and hold data, unless none does."""
    size = np.array(image.shape[1::-1])
    side = min(round(PATCH_IN_OBJECT_SIZES * object_size), *size.tolist())
    for number in GRIDS:
        corners = ((np.indices((number, number)).reshape(2, -1).T + 0.5) / number * (size - side)).astype(int)
        if contains is not None:
            inside = [contains(corners + np.multiply(end, side - 1) + 0.5) for end in ((0, 0), (0, 1), (1, 0), (1, 1))]
            corners = corners[np.all(inside, axis=0)]
        whole = [window for x, y in corners if not missing(window := image[y : y + side, x : x + side]).any()]
        if len(whole) >= LEAST_PATCHES:
            break
    x, y = (size - side) // 2
    whole = whole[:: math.ceil(len(whole) / PATCHES)] if whole else [image[y : y + side, x : x + side]]
    patches = torch.from_numpy(levels.unit(np.stack([shown(window) for window in whole]))).permute(0, 3, 1, 2)
    return F.interpolate(patches, (PATCH_PX, PATCH_PX), mode="bilinear", antialias=True).permute(0, 2, 3, 1)


def _distance(description: np.ndarray, known: np.ndarray) -> float:
    """To the nearest known image. A difference counts for less in the directions in which those differ themselves."""
    covariance = np.cov(known.T, ddof=0) + np.eye(len(description))
    differences = known - description
    return math.sqrt((differences * np.linalg.solve(covariance, differences.T).T).mean(1).min())
