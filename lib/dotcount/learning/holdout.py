"""Which labelled pixels to train on, and which to keep back for an honest error."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dotcount.data.sample import Sample

HELD_ONE_IN = 4
LEAST_DOTS = 24  # with fewer, all are needed for training
LEAST_IMAGES = 4  # with fewer, and no groups, a strip of each is held out instead of whole images
CUT_AFTER_SHARE = (0.7, 0.8)  # of an image's dots, counted along its longer side
LEAST_STRIP_PX = 16
OCCUPIED_PER_EMPTY_TILE = 3  # tiles with dots are drawn at least this many times as often as those without


class Holdout(NamedTuple):
    training: list[Sample]
    held: list[Sample]
    kind: str  # of what is held out: "groups", "images", "strips", or "" if nothing is

    def __str__(self) -> str:
        images = f"{len({sample.name for sample in self.held})} image(s)"
        if self.kind == "groups":
            return f"{len({unit_of(sample) for sample in self.held})} held-out group(s) of {images}"
        return f"held-out strips of {images}" if self.kind == "strips" else images.replace(" ", " held-out ")


def unit_of(sample: Sample) -> tuple[str, str]:
    """What is held out as a whole: a group, or else an image."""
    return ("group", sample.group) if sample.group else ("image", sample.name)


def hold_out(samples: Sequence[Sample]) -> Holdout:
    """Whole groups or images are held out, spread from sparse to dense; of very few images, a strip of each instead."""
    dots: dict[tuple[str, str], int] = defaultdict(int)
    for sample in samples:
        dots[unit_of(sample)] += len(sample.points)
    if sum(dots.values()) < LEAST_DOTS:
        return Holdout(list(samples), [], "")
    labelled = sorted((unit for unit in dots if dots[unit]), key=lambda unit: (dots[unit], unit))
    has_groups = any(sample.group for sample in samples)
    if len(labelled) >= (2 if has_groups else LEAST_IMAGES):
        number = max(round(len(labelled) / HELD_ONE_IN), 1)
        chosen = {labelled[int((n + 0.5) * (len(labelled) - 1) / number)] for n in range(number)}
        chosen |= set([unit for unit in dots if not dots[unit]][2::HELD_ONE_IN])  # the first two teach more than tell
        training, held = [s for s in samples if unit_of(s) not in chosen], [s for s in samples if unit_of(s) in chosen]
        return Holdout(training, held, "groups" if has_groups else "images")
    training, held = [], []
    for sample in samples:
        rest, *strip = _cut_off_strip(sample)
        training.append(rest)
        held += strip
    return Holdout(training, held, "strips" if held else "")


def _cut_off_strip(sample: Sample) -> list[Sample]:
    """The larger part of the image and a strip; or the whole image, if it has no room for a strip."""
    width, height = sample.size.tolist()
    axis = 0 if width >= height else 1
    along = np.sort(sample.points[:, axis])
    first, last = (int(share * len(along)) for share in CUT_AFTER_SHARE)
    near = along[first : last + 2]
    if len(near) < 2:
        return [sample]
    widest_gap = np.diff(near).argmax()  # a cut through it halves few objects
    cut = round((near[widest_gap] + near[widest_gap + 1]) / 2)
    if not LEAST_STRIP_PX <= cut <= sample.size[axis] - LEAST_STRIP_PX:
        return [sample]
    if axis == 0:
        return [sample.cut(0, 0, cut, height), sample.cut(cut, 0, width, height)]
    return [sample.cut(0, 0, width, cut), sample.cut(0, cut, width, height)]


def thin(samples: Sequence[Sample], pixels: float, dots: int, side: int, seed: int) -> list[Sample]:
    """At most about this many pixels and dots. If there are more, a random choice of tiles, most of them with dots."""
    if sum(s.size.prod() for s in samples) <= pixels and sum(len(s.points) for s in samples) <= dots:
        return list(samples)
    tiles = [tile for sample in samples for tile in tiles_of(sample, side)]
    occupied = np.array([len(tile.points) > 0 for tile in tiles])
    occupied_weight = max(1, OCCUPIED_PER_EMPTY_TILE * (~occupied).sum() / max(occupied.sum(), 1))
    weights = np.where(occupied, occupied_weight, 1)
    order = np.random.default_rng(seed).choice(len(tiles), len(tiles), replace=False, p=weights / weights.sum())
    order = np.roll(order, -int(occupied[order].argmax()))  # start on a tile with dots
    used_pixels = np.cumsum([tiles[n].size.prod() for n in order])
    used_dots = np.cumsum([len(tiles[n].points) for n in order])
    fitting = np.count_nonzero((used_pixels <= pixels) & (used_dots <= dots))
    return [tiles[n] for n in order[: max(1, fitting)]]


def tiles_of(sample: Sample, side: int) -> Iterator[Sample]:
    """Equal tiles of about this side."""
    width, height = sample.size.tolist()
    for top, bottom in pairwise(_edges(height, side)):
        band = sample.cut(0, top, width, bottom)  # cutting twice looks at each dot far less often
        for left, right in pairwise(_edges(width, side)):
            yield band.cut(left, 0, right, bottom - top)


def _edges(length: int, side: int) -> list[int]:
    pieces = max(1, round(length / side))
    return np.linspace(0, length, pieces + 1).astype(int).tolist()
