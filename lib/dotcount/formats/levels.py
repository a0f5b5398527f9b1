"""An image's brightness and contrast, measured once so that all its tiles are treated alike."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from dotcount.formats.pixels import LazyRaster, Raster, missing, overview, shown, with_missing

PATCH, PATCHES = 1024, 4  # a large image is judged from a grid of PATCHES x PATCHES windows
SAMPLED_PIXELS = 16_000
SPREAD_QUANTILE = 0.995
HOT_IN_SPREADS = 2  # a hot pixel lies farther than this from the background,
HOT_OVER_NEIGHBOURS = 8  # and this many times farther than most of its neighbours
NEIGHBOURS = np.mgrid[-1:2, -1:2].reshape(2, 9)  # their offsets in rows and columns


@dataclass(frozen=True, eq=False)
class Levels:
    median: np.ndarray  # [3], the colour of the background
    spread: float  # how far the most unusual pixels lie from it
    black: float
    white: float
    sample: np.ndarray = field(repr=False)  # [N,3], the pixels that these were measured on

    @classmethod
    def of(cls, image: Raster) -> "Levels":
        """Pixels without data play no part, and neither do hot pixels."""
        area = min(image.shape[0], PATCH * PATCHES) * min(image.shape[1], PATCH * PATCHES)
        step = max(1, round(math.sqrt(area / SAMPLED_PIXELS)))
        windows = [(rows, columns) for rows in _spans(image.shape[0]) for columns in _spans(image.shape[1])]
        parts = [_sample(image[window], step) for window in windows]
        if sum(len(values) for values, _ in parts) < area / step**2 / 4:  # the grid has missed much of the picture
            fine_step = math.ceil(math.sqrt(image.shape[0] * image.shape[1]) / (2 * PATCH))
            cells = overview(image, fine_step)
            parts = [_sample(cells, step=max(1, round(math.sqrt((~missing(cells)).sum() / SAMPLED_PIXELS))))]
        values, surroundings = (np.concatenate(part) for part in zip(*parts))
        levels = cls.from_sample(values)
        hot = levels.is_hot(values, surroundings)
        return cls.from_sample(values[~hot]) if hot.any() else levels

    @classmethod
    def from_sample(cls, sample: np.ndarray) -> "Levels":
        if not len(sample):
            return cls(np.zeros(3, np.float32), 0.0, 0.0, 1.0, sample)
        channels = np.ascontiguousarray(sample.T, np.float32)
        median = np.median(channels, axis=1)
        spread = float(np.quantile(np.abs(channels - median[:, None]).max(0), SPREAD_QUANTILE))
        if sample.dtype == np.uint8:
            return cls(median, spread, 0.0, 255.0, sample)
        black = min(float(channels.min()), 0.0)
        return cls(median, spread, black, max(float(channels.max()), black + 1e-6), sample)

    def unit(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels on a scale from 0 to 1."""
        return np.clip((pixels.astype(np.float32) - self.black) / (self.white - self.black), 0, 1)

    def is_hot(self, values: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
        """For pixels [N,3] and the median colours round them."""
        at_pixel, around = (np.abs(colours - self.median).max(1) for colours in (values, surroundings))
        return (at_pixel > HOT_IN_SPREADS * self.spread) & (at_pixel > HOT_OVER_NEIGHBOURS * around)


def mended(image: Raster, levels: Levels) -> Raster:
    """The image with its hot and its dead pixels like their neighbours, and background under the rest of its mask."""

    def read(rows: slice, columns: slice) -> np.ndarray:
        window = image[rows, columns]
        pixels, absent = shown(window), missing(window)
        if absent.any():
            pixels = np.where(absent[..., None], levels.median.astype(pixels.dtype), pixels)
            dead = np.nonzero(absent & (ndimage.uniform_filter(absent.astype(np.float32), 3) < 0.4))
            pixels[dead] = _surroundings(pixels, *dead)
        return with_missing(_without_hot_pixels(pixels, levels), absent)

    return LazyRaster(image.shape, image.dtype, read)


def _without_hot_pixels(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    reach = HOT_IN_SPREADS * levels.spread
    low, high = levels.median.min() - reach, levels.median.max() + reach
    channels = pixels[..., :1] if pixels.strides[2] == 0 else pixels  # grey is one channel, shown three times
    if low <= channels.min() and channels.max() <= high:
        return pixels
    rows, columns, _ = np.unravel_index(np.flatnonzero((channels < low) | (channels > high)), channels.shape)
    surroundings = _surroundings(pixels, rows, columns)
    hot = levels.is_hot(pixels[rows, columns], surroundings)
    if not hot.any():
        return pixels
    pixels = pixels.copy()
    pixels[rows[hot], columns[hot]] = surroundings[hot]
    return pixels


def _sample(pixels: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels [N,3] on a grid that hold data, and the median colour round each."""
    rows, columns = (step * index for index in np.nonzero(~missing(pixels[::step, ::step])))
    values = shown(pixels)[rows, columns]
    if pixels.dtype == np.uint8:  # black and white are fixed, so a hot pixel does no harm to the levels
        return values, values
    return values, _surroundings(shown(pixels), rows, columns)


def _surroundings(pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The median colour [N,3] of the 3 x 3 pixels round each of these. The image is mirrored at its border."""
    near = []
    for index, offsets, length in zip((rows, columns), NEIGHBOURS, pixels.shape):
        last = length - 1
        near.append(np.clip(last - np.abs(last - np.abs(index[:, None] + offsets)), 0, last))
    return np.sort(pixels[near[0], near[1]], axis=1)[:, 4]


def _spans(side: int) -> list[slice]:
    if side <= PATCH * PATCHES:
        return [slice(0, side)]
    return [slice(start, start + PATCH) for start in np.linspace(0, side - PATCH, PATCHES).astype(int).tolist()]
