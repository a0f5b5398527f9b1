"""What a model's training images looked like, and bringing an image that was stored otherwise to look the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Self

import numpy as np

from dotcount.data.sample import Sample
from dotcount.formats.levels import SPREAD_QUANTILE, Levels
from dotcount.formats.margins import overview_step
from dotcount.formats.pixels import LazyRaster, Raster, missing, overview, shown, with_missing

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ONE_SIDED = 2.5  # objects are taken to be light if an image reaches this many times farther above its background
RARE = 3  # objects are too rare to show in the spread if they stand out this many times as far
FAINT = 1 / 4  # of the training images' contrast
GAIN_STEP = 4  # 8, 10, 12, 14 and 16 bits, and 0 to 1, all lie powers of this apart


@dataclass(frozen=True)
class Conversion:
    """A change of every pixel alike: to grey if there are `weights`, then times `gain` plus `offset`."""

    number_type: np.dtype
    weights: np.ndarray | None = None
    gain: float = 1.0
    offset: float = 0.0

    def changes(self, image: Raster) -> bool:
        return self.weights is not None or (self.gain, self.offset) != (1, 0) or self.number_type != image.dtype

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        values = shown(pixels).astype(np.float32)
        if self.weights is not None:
            values = values @ self.weights[:, None]
        values = values * np.float32(self.gain) + np.float32(self.offset)
        if self.number_type.kind != "f":
            limits = np.iinfo(self.number_type)
            values = np.floor(values + 1e-3).clip(limits.min, limits.max)  # 8 bits saved as 16 come back exactly
        return with_missing(np.broadcast_to(values.astype(self.number_type), pixels.shape), missing(pixels))

    def of_levels(self, levels: Levels) -> Levels:
        return Levels.from_sample(self(levels.sample))


@dataclass(frozen=True)
class Tones:
    """An image's background, and how far its objects lie above and below that."""

    background: float
    above: float
    below: float

    @classmethod
    def of(cls, levels: Levels, cells: np.ndarray | None = None) -> Self:
        """With the `cells` of an overview, objects count however little of the image they cover."""
        deviations = (levels.sample - levels.median).astype(np.float32)
        reaches = []
        for sign in (1, -1):
            reach = max(float(np.quantile((sign * deviations).max(1), SPREAD_QUANTILE)), 0.0)
            if cells is not None and min(cells.shape[:2]) > 1:
                lit = (sign * (shown(cells) - levels.median)).max(2)
                solid = np.minimum.reduce([lit[:-1, :-1], lit[1:, :-1], lit[:-1, 1:], lit[1:, 1:]])  # no lone pixels
                if solid.max() > RARE * levels.spread:
                    reach = float(np.quantile(solid[solid > solid.max() / RARE], 0.9))
            reaches.append(reach)
        return cls(float(levels.median.mean()), *reaches)

    @property
    def contrast(self) -> float:
        return max(self.above, self.below, 1e-12)

    @property
    def direction(self) -> int:
        """1 for light objects, -1 for dark ones, and 0 if nothing stands out or both do."""
        if self.above > ONE_SIDED * self.below:
            return 1
        return -1 if self.below > ONE_SIDED * self.above else 0

    @property
    def level(self) -> float:
        """The size of the background's values, which grows with the units even where the background is 0."""
        return abs(self.background) + min(self.above, self.below) + 1e-12


@dataclass(frozen=True)
class Appearance:
    number_type: str
    monochrome: bool  # grey, or a single stain in one colour; the model then sees every image in grey
    stain: int | None = None  # the channel that held it
    tones: Tones = Tones(0, 0, 0)  # the medians over the images
    spread: float = 0.0
    direction: int = 0  # that of the objects, if nearly all images agree
    some_grey: bool = False  # whether grey images were among the coloured ones

    @classmethod
    def learn(cls, samples: Sequence[Sample], object_size: float) -> tuple[Self, list[Sample]]:
        """The appearance of the samples, and the samples brought to it."""
        labelled = [sample for sample in samples if len(sample.points)] or samples
        number_type = mode(sample.image.dtype.name for sample in labelled)
        typical = [sample for sample in labelled if sample.image.dtype.name == number_type]
        pixels = np.concatenate([sample.levels.sample[::16] for sample in typical]).astype(float)
        monochrome = _off_line(pixels) <= 0.03 * pixels.std(0).max()
        stain, some_grey = _only_channel(pixels) if monochrome else None, any(_is_grey(s.levels) for s in labelled)
        appearance = cls(number_type, bool(monochrome), stain, some_grey=some_grey)

        tones, spreads = [], []
        for sample in typical:
            grey = appearance._to_grey(sample.levels)[0]
            levels = grey.of_levels(sample.levels)
            tones.append(Tones.of(levels, grey(overview(sample.image, overview_step(sample.image, object_size)))))
            spreads.append(levels.spread)
        medians = np.median([(one.background, one.above, one.below) for one in tones], axis=0).tolist()
        agreement = np.mean([one.direction for one in tones])
        direction = int(np.sign(agreement)) if abs(agreement) >= 0.7 else 0
        appearance = replace(appearance, tones=Tones(*medians), spread=float(np.median(spreads)), direction=direction)
        return appearance, appearance.matched(samples, object_size)

    def matched(self, samples: Sequence[Sample], object_size: float) -> list[Sample]:
        brought = []
        for sample in samples:
            image, levels, _ = self.match(sample.image, sample.levels, object_size)
            brought.append(replace(sample, image=image[:, :], whole=levels))
        return brought

    def match(self, image: Raster, levels: Levels, object_size: float) -> tuple[Raster, Levels, list[str]]:
        """The image in the training images' colours and units, its levels in those, and any notes for the user."""
        conversion, notes = self._to_grey(levels)
        grey_levels = conversion.of_levels(levels) if conversion.changes(image) else levels
        tones = Tones.of(grey_levels)
        is_faint = grey_levels.spread < self.spread / 2
        if is_faint or not self._has_same_units(image, tones):
            tones = Tones.of(grey_levels, conversion(overview(image, overview_step(image, object_size))))

        if self._is_negative(image, tones):
            notes.append("light and dark were exchanged, to match the training images")
            white = 255.0 if image.dtype == np.uint8 else tones.background + tones.above
            conversion = replace(conversion, gain=-1.0, offset=white)
            tones = Tones(white - tones.background, above=tones.below, below=tones.above)
        elif self.direction and tones.direction == -self.direction and tones.contrast > self.tones.contrast / 2:
            found, learnt = ("dark", "light") if self.direction > 0 else ("light", "dark")
            notes.append(f"unfamiliar: what stands out is {found}, but was {learnt} in the training images")
        gain, offset = (1.0, 0.0) if self._has_same_units(image, tones) else self._change_of_units(tones)
        if self._is_mottle(tones, gain):
            notes.append("counted as empty: nothing stands out from a faint, uneven background")
            gain, offset = 0.0, self.tones.background
        conversion = Conversion(
            np.dtype(self.number_type), conversion.weights, gain * conversion.gain, gain * conversion.offset + offset
        )

        if conversion.changes(image):
            stored, levels = image, conversion.of_levels(levels)
            image = LazyRaster(image.shape, conversion.number_type, lambda *window: conversion(stored[window]))
        if levels.spread < self.spread / 2 and gain * tones.contrast > RARE * levels.spread:
            levels = replace(levels, spread=min(gain * tones.contrast, self.spread))  # a few objects on a blank slide
        return image, levels, notes

    def _to_grey(self, levels: Levels) -> tuple[Conversion, list[str]]:
        pixels, unchanged = levels.sample, Conversion(levels.sample.dtype)
        is_grey = _is_grey(levels)
        if not self.monochrome:
            lost_colour = is_grey and levels.spread > 0 and not self.some_grey
            return unchanged, ["unfamiliar: a grey image, but the training images had colour"] if lost_colour else []
        if is_grey:
            return unchanged, []
        deviations = pixels - pixels.mean(0)
        channel, notes = _only_channel(deviations), []
        if _off_line(deviations) > 0.25 * deviations.std(0).max():  # several colours
            channel = self.stain
            if channel is None:
                notes.append("several colours were counted as grey; pick one with --channel if they are stains")
        weights = LUMA if channel is None else np.eye(3, dtype=np.float32)[channel]
        return replace(unchanged, weights=weights), notes

    def _has_same_units(self, image: Raster, tones: Tones) -> bool:
        if image.dtype.name != self.number_type:
            return False
        return image.dtype == np.uint8 or 1 / GAIN_STEP < tones.level / self.tones.level < GAIN_STEP

    def _is_mottle(self, tones: Tones, gain: float) -> bool:
        """Objects that are all light or all dark make an image one-sided however faint it is. Mottle goes both ways."""
        is_two_sided = not tones.direction and min(tones.above, tones.below) > 0
        return bool(self.direction) and is_two_sided and gain * tones.contrast < FAINT * self.tones.contrast

    def _is_negative(self, image: Raster, tones: Tones) -> bool:
        """Specks of the other sign on the usual background do not make a negative."""
        if not self.monochrome or not self.direction or tones.direction != -self.direction:
            return False
        if image.dtype.name == self.number_type:
            return self.direction * (tones.background - self.tones.background) > self.tones.contrast / 2
        is_on_dark = tones.background < tones.contrast  # whatever the units
        return is_on_dark != (self.tones.background < self.tones.contrast)

    def _change_of_units(self, tones: Tones) -> tuple[float, float]:
        """The gain and offset that take an image's values to the training images'."""
        usual = self.tones
        contrast = tones.contrast
        if not tones.direction:  # it may be empty, so its background limits how far its contrast is stretched
            least_share = min(usual.contrast / usual.level, 2) if self.direction else 1 / 8
            contrast = max(contrast, least_share * tones.level)
        gain = usual.contrast / contrast
        # The same picture at another bit depth should come out the same, not with the usual contrast.
        by_depth = float(GAIN_STEP ** round(math.log(gain, GAIN_STEP)))
        is_8_bit, top = self.number_type == "uint8", tones.background + tones.above
        fills_8_bits = is_8_bit and 200 < by_depth * top <= 256
        if fills_8_bits or 1 / 1.5 < by_depth / gain < 1.5:
            gain = by_depth
        is_partly_negative = tones.background - tones.below < -1e-3 * contrast
        if abs(gain * tones.background - usual.background) <= usual.contrast and not is_partly_negative:
            return min(gain, 256 / max(top, 1e-12)) if is_8_bit else gain, 0.0
        if is_8_bit:
            gain = min(gain, 255 / max(tones.above + tones.below, 1e-12))
        lowest = gain * tones.below if np.dtype(self.number_type).kind == "u" else -math.inf
        highest = 255 - gain * tones.above if is_8_bit else math.inf
        return gain, min(max(usual.background, lowest), highest) - gain * tones.background


def _is_grey(levels: Levels) -> bool:
    return bool((levels.sample == levels.sample[:, :1]).all())


def _off_line(pixels: np.ndarray) -> float:
    """How far colours [N,3] lie, as a root mean square, from the line through 0 that fits them best."""
    pixels = pixels.astype(float)
    return math.sqrt(max(np.linalg.eigvalsh(pixels.T @ pixels / len(pixels))[:2].sum(), 0))


def _only_channel(pixels: np.ndarray) -> int | None:
    """The channel that varies most, if the colours are far from grey."""
    variation = pixels.std(0)
    return int(variation.argmax()) if variation.min() < variation.max() / 2 else None
