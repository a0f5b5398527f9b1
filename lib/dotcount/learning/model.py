"""What the three methods have in common once fitted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from dotcount.formats.levels import Levels
from dotcount.learning.appearance import Appearance
from dotcount.learning.classifier import Classifier
from dotcount.learning.familiarity import Familiarity


@dataclass(frozen=True)
class ScaleReading:
    """How much some pixels seem to be magnified against the training images."""

    log_magnification: float
    log_weight: float  # how much there was to go by, against the image's other windows
    objects: float  # that the model is sure of

    @staticmethod
    def joined(parts: Sequence["ScaleReading"]) -> "ScaleReading":
        log_weight = float(np.logaddexp.reduce([part.log_weight for part in parts]))
        mean = sum(math.exp(part.log_weight - log_weight) * part.log_magnification for part in parts)
        return ScaleReading(mean, log_weight, sum(part.objects for part in parts))


@dataclass(frozen=True, eq=False)
class Found:
    """The objects in some pixels."""

    points: np.ndarray  # [K,2]
    scores: np.ndarray  # [K]
    boxes: np.ndarray | None  # [K,4]
    density: np.ndarray  # [h,w], objects per cell
    shares: np.ndarray | None  # [K], what each object adds to the count; None when the density's sum is the count
    scale: ScaleReading | None = None  # from a model that can tell

    def __getitem__(self, keep: np.ndarray) -> "Found":
        boxes, shares = (None if column is None else column[keep] for column in (self.boxes, self.shares))
        return replace(self, points=self.points[keep], scores=self.scores[keep], boxes=boxes, shares=shares)

    def moved(self, x: int, y: int) -> "Found":
        boxes = None if self.boxes is None else self.boxes + (x, y, x, y)
        return replace(self, points=self.points + (x, y), boxes=boxes)

    def without_density(self) -> "Found":
        return replace(self, density=np.zeros((0, 0)))

    @staticmethod
    def joined(parts: Sequence["Found"], density: np.ndarray) -> "Found":
        def column(name: str) -> Any:
            return None if getattr(parts[0], name) is None else np.concatenate([getattr(p, name) for p in parts])

        readings = [part.scale for part in parts if part.scale is not None]
        scale = ScaleReading.joined(readings) if readings else None
        return Found(column("points"), column("scores"), column("boxes"), density, column("shares"), scale)

    def counted_places(self, cell: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What the count is made of: places [N,2], what each adds, and the index of its object (K if there is none).

        The places are the objects themselves, or the cells of a density map, which belong to the nearest object.
        """
        if self.shares is not None:
            return self.points, self.shares, np.arange(len(self.points))
        cells = np.argwhere(self.density > 0)
        middles = (cells[:, ::-1] + 0.5) * cell
        return middles, self.density[tuple(cells.T)].astype(float), KDTree(self.points).query(middles)[1]

    @property
    def count(self) -> float:
        return float((self.density if self.shares is None else self.shares).sum(dtype=np.float64))


class Model(ABC):
    """Finds objects in a window of an image. The attributes tell the tiler how to cut, in pixels of the image."""

    method: ClassVar[str]
    cell: float  # the side of a density cell
    align: int  # windows start at multiples of this, itself a whole number of cells
    halo: int  # the context that an object needs
    tile: int  # the side of a window that fits in memory with ease
    appearance: Appearance | None = None  # of the training images; a model of format 1 does not know it
    familiarity: Familiarity | None = None  # nor this
    classifier: Classifier | None = None  # if there are several classes

    @abstractmethod
    def find(self, pixels: np.ndarray, levels: Levels) -> Found: ...

    def is_unusual(self, log_magnification: float, objects: float) -> bool:
        """Whether a reading of the scale, from so many objects, is unlike those of the labelled images."""
        return False

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Settings for JSON, and weights."""

    @classmethod
    @abstractmethod
    def restore(cls, settings: dict[str, Any], weights: dict[str, Tensor], device: Any) -> Self: ...
