"""How much a fit may spend. By default its pixels and steps are fixed; only `minutes` gives the clock a say."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from dotcount.crowd.model import CrowdRecipe
from dotcount.data.sample import Sample
from dotcount.learning.holdout import thin, tiles_of

DENSITY_METHODS = ("crowd", "adscnet")  # they sum a density map, and know no object size
TRAINING_SHARE = 0.88  # of the minutes; scoring and saving take the rest
DETECTOR_MINUTES, CLASSIFIER_MINUTES = 1.25, 0.6  # what the steps of their recipes take on two cores

# A fit reads all the pixels below unless it is given fewer minutes than these, and then reads a share of them.
OBJECT_MINUTES = 2
CROWD_MINUTES = 4

# Images of separate objects are resized by their objects' size, so their pixels are counted in squares of that size.
TRAINING_OBJECT_AREAS = {"detector": 120_000, "superpixel": 60_000}
VALIDATION_OBJECT_AREAS = {"detector": 36_000, "superpixel": 18_000}
CALIBRATION_OBJECT_AREAS = 12_000
MOST_DOTS = 25_000
CALIBRATION_DOTS = 2000
TILE_IN_OBJECT_SIZES = 24

CROWD_TRAINING_PIXELS, CROWD_DOTS, CROWD_TILE_PX = 250_000_000, 10_000_000, 1024
CROWD_TRAINING_TOKENS = 1_900_000  # in each stage; their features take 2.3 GB
MOST_CROWD_PIXELS, LARGEST_CROWD_PIECE_PX = 1_000_000_000, 2048
CROWD_VALIDATION_PIXELS = 14_400_000
SCORED_TRAINING_PIXELS = 5_000_000
SCORED_DOTS = 1_000_000
SCORED_TILE_PX = 768

SIZE_ESTIMATE_PIXELS = 30_000_000
SIZE_ESTIMATE_DOTS = 20_000
SIZE_ESTIMATE_TILE_PX = 1024


@dataclass(frozen=True)
class Budget:
    minutes: float | None
    seed: int  # chooses the tiles, where there are more pixels than the budget allows
    start: float = field(default_factory=time.perf_counter)

    def seconds_left(self) -> float:
        """For training."""
        if self.minutes is None:
            return math.inf
        return max(TRAINING_SHARE * 60 * self.minutes - (time.perf_counter() - self.start), 1)

    def steps(self, recipe_steps: float, *, with_classes: bool) -> int:
        """Of the detector or the classifier."""
        recipe_minutes = DETECTOR_MINUTES + (CLASSIFIER_MINUTES if with_classes else 0)
        return math.ceil(recipe_steps if self.minutes is None else recipe_steps * self.minutes / recipe_minutes)

    def for_size_estimate(self, samples: Sequence[Sample]) -> list[Sample]:
        return thin(
            samples, pixels=SIZE_ESTIMATE_PIXELS, dots=SIZE_ESTIMATE_DOTS, side=SIZE_ESTIMATE_TILE_PX, seed=self.seed
        )

    def for_training(self, samples: Sequence[Sample], method: str, object_size: float) -> list[Sample]:
        if method in DENSITY_METHODS:
            pixels = CROWD_TRAINING_PIXELS
            if method == "crowd" and any(len(sample.points) for sample in samples):
                pixels = min(CROWD_TRAINING_TOKENS * CrowdRecipe().token_px(samples) ** 2, MOST_CROWD_PIXELS)
            pieces = [piece for sample in samples for piece in _in_pieces(sample)]
            return thin(pieces, pixels=pixels, dots=CROWD_DOTS, side=CROWD_TILE_PX, seed=self.seed)
        return self._object_tiles(samples, object_size, areas=TRAINING_OBJECT_AREAS[method], dots=MOST_DOTS)

    def for_calibration(self, samples: Sequence[Sample], object_size: float) -> list[Sample]:
        return self._object_tiles(samples, object_size, areas=CALIBRATION_OBJECT_AREAS, dots=CALIBRATION_DOTS)

    def for_validation(self, samples: Sequence[Sample], method: str, object_size: float) -> list[Sample]:
        if method not in DENSITY_METHODS:
            return self._object_tiles(samples, object_size, areas=VALIDATION_OBJECT_AREAS[method], dots=MOST_DOTS)
        pixels = CROWD_VALIDATION_PIXELS * self._share_of(CROWD_MINUTES)
        return thin(samples, pixels=pixels, dots=SCORED_DOTS, side=SCORED_TILE_PX, seed=self.seed)

    def for_scoring_training(self, samples: Sequence[Sample]) -> list[Sample]:
        return thin(samples, pixels=SCORED_TRAINING_PIXELS, dots=SCORED_DOTS, side=SCORED_TILE_PX, seed=self.seed)

    def _object_tiles(self, samples: Sequence[Sample], object_size: float, *, areas: int, dots: int) -> list[Sample]:
        pixels = areas * object_size**2 * self._share_of(OBJECT_MINUTES)
        return thin(samples, pixels=pixels, dots=dots, side=int(TILE_IN_OBJECT_SIZES * object_size), seed=self.seed)

    def _share_of(self, full_minutes: float) -> float:
        return 1.0 if self.minutes is None else min(self.minutes / full_minutes, 1.0)


def _in_pieces(sample: Sample) -> list[Sample]:
    """A backbone takes each training image whole, so a large one would not fit in memory."""
    return list(tiles_of(sample, LARGEST_CROWD_PIECE_PX)) if sample.size.max() > LARGEST_CROWD_PIECE_PX else [sample]
