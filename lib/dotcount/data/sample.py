"""A labelled image, and the few things done to one before training."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from dotcount.formats.levels import Levels


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    image: np.ndarray  # [H,W,3]
    points: np.ndarray  # [K,2], x and y in pixels from the top-left corner
    boxes: np.ndarray | None = None  # [K,4], x1 y1 x2 y2; for scoring only
    mask: np.ndarray | None = None  # [H,W], true where objects were labelled
    whole: Levels | None = None  # of the image that this was cut from
    classes: np.ndarray | None = None  # [K], the name of each object's class, if there are several
    group: str = ""  # the plate, patient or site; images of one group are held out together

    @cached_property
    def levels(self) -> Levels:
        return self.whole or Levels.of(self.image)

    @property
    def size(self) -> np.ndarray:
        """Width and height."""
        return np.array(self.image.shape[1::-1])

    def dots_only(self) -> "Sample":
        """What training may see: no true boxes, and plain background wherever nobody labelled."""
        if self.mask is None:
            return replace(self, boxes=None)
        background = np.median(self.image[self.mask], axis=0).astype(self.image.dtype)
        image = np.where(self.mask[..., None], self.image, background)
        return replace(self, image=image, boxes=None, mask=None, whole=self.levels)

    def cut(self, x1: int, y1: int, x2: int, y2: int) -> "Sample":
        """A rectangle of the image with the dots in it."""
        shifted = np.minimum(self.points, self.size - 1e-3) - (x1, y1)
        inside = ((shifted >= 0) & (shifted < (x2 - x1, y2 - y1))).all(1)
        boxes = None if self.boxes is None else self.boxes[inside] - (x1, y1, x1, y1)
        mask = None if self.mask is None else self.mask[y1:y2, x1:x2]
        classes = None if self.classes is None else self.classes[inside]
        image = self.image[y1:y2, x1:x2]
        return Sample(self.name, image, shifted[inside], boxes, mask, self.levels, classes, self.group)

    def zoomed(self, zoom: float) -> "Sample":
        """An 8-bit sample at another size."""
        if zoom == 1:
            return self
        width, height = np.maximum(np.round(self.size * zoom), 1).astype(int).tolist()
        image = np.asarray(Image.fromarray(self.image).resize((width, height), Image.Resampling.BILINEAR))
        mask = None if self.mask is None else np.asarray(Image.fromarray(self.mask).resize((width, height)))
        factor = (width, height) / self.size
        boxes = None if self.boxes is None else self.boxes * np.tile(factor, 2)
        return replace(self, image=image, points=self.points * factor, boxes=boxes, mask=mask, whole=None)

    def jittered(self, shifts: np.ndarray) -> "Sample":
        """The sample with its dots moved by `shifts` [K,2], but kept in the image."""
        return replace(self, points=np.clip(self.points + shifts, 0, self.size))


def mean_size(boxes: np.ndarray) -> float:
    """The object size S: the mean of sqrt(width x height)."""
    return float(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).mean())


def square_boxes(points: np.ndarray, size: float) -> np.ndarray:
    return np.hstack([points - size / 2, points + size / 2])
