"""Made-up ground for training crops.

A few labelled images show little of what is not an object, and a detector that has seen no roofs takes a skylight for
a car. Random clutter round the objects teaches it that standing out, at the right size, is not enough. None of the
clutter is round, as many true objects are.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from dotcount.learning.crops import Augmentation, Crops

SIDE, PICTURES = 384, 10
SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2  # points of the plane are complex numbers here
VARIED = Augmentation(zoom=0.4, stretch=0.4, rotate=True, tone=0.4, tint=0.15)


class Clutter:
    def __init__(self, crop_px: int, size: float, seed: int, device: torch.device) -> None:
        self.random, self.size = np.random.default_rng(seed), size
        self.cells = torch.arange(crop_px, device=device) + 0.5
        self.grounds, self.litter = (
            Crops(
                [self._paint(blocks()).to(device) for _ in range(PICTURES)],
                [np.zeros((0, 1, 2))] * PICTURES,
                crop_px,
                VARIED,
                seed,
            )
            for blocks in (self._heaps, self._islands)
        )

    def add_to(self, crops: Tensor, outlines: Sequence[np.ndarray], covered: int, littered: int) -> None:
        """Cover the ground of some crops and strew litter on others, sparing a soft-edged disc round each object."""
        order = self.random.permutation(len(crops))
        grounds = torch.cat(
            [self.grounds.draw(covered)[0], crops[order[covered:][:littered]] + self.litter.draw(littered)[0]]
        )
        for n, ground in zip(order, grounds):
            centres, reach = outlines[n][:, 0], np.linalg.norm(outlines[n] - outlines[n][:, :1], axis=2).max(1)
            x, y, radius = torch.from_numpy(np.c_[centres, reach].T[..., None, None]).to(crops)
            kept = ((1.2 * radius + 4 - torch.hypot(self.cells - x, self.cells[:, None] - y)) / 4).clamp(0, 1)
            crops[n] = torch.lerp(ground, crops[n], kept.amax(0)) if len(kept) else ground

    def _heaps(self) -> Iterator[np.ndarray]:
        """Overlapping blocks that fill the picture, large ones first, some in rows."""
        for side in -np.sort(-self.size * np.exp(self.random.uniform(-1.8, 1.8, self.random.integers(120, 360)))):
            yield self._row(side, 1.1, 5 if side < self.size and self.random.random() < 0.25 else 1) + self._place()

    def _islands(self) -> Iterator[np.ndarray]:
        """Things of about an object's size that stand alone, and thin stripes."""
        for _ in range(round(0.12 * (SIDE / self.size) ** 2)):
            place = self._place()
            if self.random.random() < 0.3:
                yield self._row(self.size / 3, 2.0, int(self.random.integers(1, 7))) + place
                continue
            for side in (
                self.size * np.exp(self.random.normal(-0.2, 0.3)) * 0.65 ** np.arange(self.random.integers(1, 5))
            ):
                yield self._row(side, 0.7, 1) + place + self.random.normal(0, self.size / 7, 2) @ (1, 1j)

    def _row(self, side: float, most_stretch: float, number: int) -> np.ndarray:
        """The corners [number,4] of equal blocks side by side."""
        stretch, turn = np.exp(self.random.uniform(0, most_stretch)), np.exp(1j * self.random.normal(0, 0.3))
        block = side * (SQUARE.real * stretch + 1j * SQUARE.imag / stretch) * turn * 1j ** self.random.integers(2)
        return block + np.arange(number)[:, None] * (block[3] - block[0]) * self.random.uniform(1.3, 4)

    def _place(self) -> complex:
        return complex(*self.random.uniform(0, SIDE, 2))

    def _paint(self, rows: Iterator[np.ndarray]) -> Tensor:
        pen = ImageDraw.Draw(canvas := Image.new("RGB", (SIDE, SIDE), (128, 128, 128)))
        for row in rows:
            colour = np.clip(128 + self.random.normal(0, 45) + self.random.normal(0, 12, 3), 0, 255).astype(int)
            for corners in row:
                pen.polygon(list(zip(corners.real, corners.imag)), tuple(colour))
        pixels = np.asarray(canvas.filter(ImageFilter.GaussianBlur(self.random.uniform(0.5, 1.2))))
        return torch.from_numpy((pixels - self.random.normal(128, 2, (SIDE, SIDE, 1))) / 50).float()
