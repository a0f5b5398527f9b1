"""Made-up backgrounds for training crops.

A few labelled images show little of what is not an object, and a detector that has seen no roofs takes a skylight for
a car. Random clutter round the objects teaches it that standing out, at the right size, is not enough. None of the
clutter is round, as many true objects are. Mottle shows it an empty image whose contrast has been stretched.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter
from torch import Tensor

from dotcount.learning.crops import Augmentation, Crops
from dotcount.learning.devices import to_device

SIDE = 384  # of a made-up picture, in pixels
PICTURES = 10  # of each kind of clutter
MOTTLE_GRAINS = (0.08, 0.15, 0.25, 0.4, 0.6)  # the blur of each picture of mottle, in object sizes
MOTTLE_CONTRASTS = (0.8, 0.25, 0.08)  # its standard deviations, where an image's objects reach 2
GREY_LEVEL = 0.05  # about one level of an 8-bit image, in those units
SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2  # points of the plane are complex numbers here
VARIED = Augmentation(zoom=0.4, stretch=0.4, rotate=True, tone=0.4, tint=0.15)
SOFT_EDGE_PX = 4
STOCK, STOCK_BATCH = 512, 16  # crops of each kind are cut beforehand, which is cheaper than for every step


class Clutter:
    def __init__(self, crop_px: int, size: float, seed: int, device: torch.device) -> None:
        self.random, self.size, self.device = np.random.default_rng(seed), size, device
        self.cells = torch.arange(crop_px, device=device) + 0.5

        def crops_of(pictures: list[np.ndarray], chances: np.ndarray | None = None) -> Tensor:
            images = [to_device(picture.astype(np.float32), device) for picture in pictures]
            no_objects = [np.zeros((0, 1, 2))] * len(images)
            crops = Crops(images, no_objects, crop_px, VARIED, seed, chances)
            return torch.cat([crops.draw(STOCK_BATCH)[0] for _ in range(STOCK // STOCK_BATCH)])

        heaps = [self._paint(self._heaps()) for _ in range(PICTURES)]
        islands = [self._paint(self._islands()) for _ in range(PICTURES)]
        mottles = [self._mottle(grain * size, contrast) for contrast in MOTTLE_CONTRASTS for grain in MOTTLE_GRAINS]
        for picture, mottle in zip(islands, mottles[len(MOTTLE_GRAINS) :: 2]):
            picture += mottle
        chances = np.array([1] * len(heaps) + [1 / len(MOTTLE_CONTRASTS)] * len(mottles))
        self.backgrounds, self.litter = crops_of(heaps + mottles, chances), crops_of(islands)

    def add_to(self, crops: Tensor, outlines: Sequence[np.ndarray], covered: int, littered: int) -> None:
        """Cover the background of some crops and strew litter on others, sparing a disc round each object."""
        chosen = self.random.permutation(len(crops))[: covered + littered]
        index = to_device(chosen, self.device)
        originals = crops[index]
        replaced = self._some_of(self.backgrounds, covered)
        strewn = originals[covered:] + self._some_of(self.litter, littered)
        spared = self._discs([outlines[n] for n in chosen])
        crops[index] = torch.lerp(torch.cat([replaced, strewn]), originals, spared)

    def _some_of(self, stock: Tensor, number: int) -> Tensor:
        chosen = stock[to_device(self.random.integers(len(stock), size=number), self.device)]
        return chosen.rot90(int(self.random.integers(4)), (2, 3))

    def _discs(self, outlines: Sequence[np.ndarray]) -> Tensor:
        """[B,1,side,side]: 1 on and near the objects of each crop, fading to 0."""
        most = max(1, *map(len, outlines))
        discs = np.full((len(outlines), most, 3), -1e3, np.float32)  # x, y and radius; the spare rows cover nothing
        for rows, shapes in zip(discs, outlines):
            rows[: len(shapes), :2] = shapes[:, 0]
            rows[: len(shapes), 2] = 1.2 * np.linalg.norm(shapes - shapes[:, :1], axis=2).max(1)
        x, y, radius = to_device(discs, self.device)[..., None, None].unbind(2)
        squared_distance = (self.cells - x).square() + (self.cells[:, None] - y).square()
        depth = (radius - squared_distance.sqrt()).amax(1, keepdim=True)
        return (1 + depth / SOFT_EDGE_PX).clamp(0, 1)

    def _mottle(self, grain_px: float, contrast: float) -> np.ndarray:
        """Smooth random patches in whole grey levels. Noise covers only some parts, or it would give mottle away."""
        patches, noisy = (gaussian_filter(self.random.normal(size=(SIDE, SIDE)), px) for px in (grain_px, SIDE / 12))
        noise = self.random.normal(0, 0.1, (SIDE, SIDE)) * (noisy > np.quantile(noisy, 0.7))
        grey = GREY_LEVEL * np.round((contrast * patches / patches.std() + noise) / GREY_LEVEL)
        return np.dstack([grey] * 3)

    def _heaps(self) -> Iterator[np.ndarray]:
        """Overlapping blocks that fill the picture, large ones first, some in rows."""
        sides = self.size * np.exp(self.random.uniform(-1.8, 1.8, self.random.integers(120, 360)))
        for side in sorted(sides, reverse=True):
            repeated = side < self.size and self.random.random() < 0.25
            yield self._row(side, most_stretch=1.1, number=5 if repeated else 1) + self._place()

    def _islands(self) -> Iterator[np.ndarray]:
        """Things of about an object's size that stand alone, and thin stripes."""
        for _ in range(round(0.12 * (SIDE / self.size) ** 2)):
            place = self._place()
            if self.random.random() < 0.3:
                yield self._row(self.size / 3, most_stretch=2.0, number=int(self.random.integers(1, 7))) + place
                continue
            largest = self.size * np.exp(self.random.normal(-0.2, 0.3))
            for layer in range(self.random.integers(1, 5)):
                block = self._row(largest * 0.65**layer, most_stretch=0.7, number=1)
                yield block + place + complex(*self.random.normal(0, self.size / 7, 2))

    def _row(self, side: float, most_stretch: float, number: int) -> np.ndarray:
        """The corners [number,4] of equal blocks side by side."""
        stretch, turn = np.exp(self.random.uniform(0, most_stretch)), np.exp(1j * self.random.normal(0, 0.3))
        block = side * (SQUARE.real * stretch + 1j * SQUARE.imag / stretch) * turn * 1j ** self.random.integers(2)
        return block + np.arange(number)[:, None] * (block[3] - block[0]) * self.random.uniform(1.3, 4)

    def _place(self) -> complex:
        return complex(*self.random.uniform(0, SIDE, 2))

    def _paint(self, rows: Iterator[np.ndarray]) -> np.ndarray:
        canvas = Image.new("RGB", (SIDE, SIDE), (128, 128, 128))
        pen = ImageDraw.Draw(canvas)
        for row in rows:
            colour = np.clip(128 + self.random.normal(0, 45) + self.random.normal(0, 12, 3), 0, 255).astype(int)
            for corners in row:
                pen.polygon(list(zip(corners.real, corners.imag)), tuple(colour))
        pixels = np.asarray(canvas.filter(ImageFilter.GaussianBlur(self.random.uniform(0.5, 1.2))))
        return (pixels - self.random.normal(128, 2, (SIDE, SIDE, 1))) / 50
