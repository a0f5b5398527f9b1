"""An image's brightness, contrast and size, measured once so that all its tiles are treated alike."""

from dataclasses import dataclass

import numpy as np

from dotcount.formats.images import Raster

PATCH, PATCHES = 1024, 4  # a large image is judged from a grid of PATCHES x PATCHES windows


@dataclass(frozen=True)
class Levels:
    median: np.ndarray  # [3], the colour of the ground
    spread: float  # how far the most unusual pixels lie from it
    black: float
    white: float
    longest_side: int

    @classmethod
    def of(cls, image: Raster) -> "Levels":
        rows, columns = (_windows(side) for side in image.shape[:2])
        area = min(image.shape[0], PATCH * PATCHES) * min(image.shape[1], PATCH * PATCHES)
        step = max(1, round((area / 16_000) ** 0.5))
        parts = [image[ys, xs][::step, ::step].reshape(-1, 3).astype(np.float32) for ys in rows for xs in columns]
        pixels = np.ascontiguousarray(np.concatenate(parts).T)
        median = np.median(pixels, axis=1)
        spread = float(np.quantile(np.abs(pixels - median[:, None]).max(0), 0.995))
        if image.dtype == np.uint8:
            return cls(median, spread, 0.0, 255.0, max(image.shape[:2]))
        black = min(float(pixels.min()), 0.0)
        return cls(median, spread, black, max(float(pixels.max()), black + 1e-6), max(image.shape[:2]))

    def unit(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels on a scale from 0 to 1."""
        return np.clip((pixels.astype(np.float32) - self.black) / (self.white - self.black), 0, 1)


def _windows(side: int) -> list[slice]:
    if side <= PATCH * PATCHES:
        return [slice(0, side)]
    return [slice(start, start + PATCH) for start in np.linspace(0, side - PATCH, PATCHES).astype(int).tolist()]
