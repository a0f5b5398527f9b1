"""Which labelled pixels to train on, and which to keep back for an honest error."""

from collections.abc import Sequence

import numpy as np

from dotcount.data.sample import Sample

HELD_SHARE = 1 / 6
LEAST_DOTS = 24  # with fewer, all are needed for training


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """Training samples, held-out samples, and words for the latter.

    Whole images are held out, spread from sparse to dense; of fewer than ten, a strip of each instead.
    """
    labelled = sorted((sample for sample in samples if len(sample.points)), key=lambda s: (len(s.points), s.name))
    empty = [sample for sample in samples if not len(sample.points)]
    if sum(len(sample.points) for sample in labelled) < LEAST_DOTS:
        return list(samples), [], ""
    if len(labelled) >= 10:
        number = round(HELD_SHARE * len(labelled))
        held = [labelled[int((n + 0.5) * len(labelled) / number)] for n in range(number)] + empty[2::6]
        return [sample for sample in samples if sample not in held], held, f"{len(held)} held-out images"
    training, held = empty, []
    for sample in labelled:
        axis = int(sample.size.argmax())
        along = np.sort(sample.points[:, axis])
        # The cut goes through the widest gap near the wanted share, so that it halves few objects.
        near = along[int(0.78 * len(along)) : int(0.88 * len(along)) + 2]
        at = round(near[np.diff(near).argmax() :][:2].mean()) if len(near) > 1 else 0
        if not 16 <= at <= sample.size[axis] - 16:
            training.append(sample)
            continue
        width, height = sample.size.tolist()
        training.append(sample.cut(0, 0, width, at) if axis else sample.cut(0, 0, at, height))
        held.append(sample.cut(0, at, width, height) if axis else sample.cut(at, 0, width, height))
    return training, held, f"held-out strips of {len(held)} image(s)"


def thin(samples: Sequence[Sample], pixels: float, dots: int, side: int, seed: int) -> list[Sample]:
    """At most about this many pixels and dots. If there are more, a random choice of tiles, most of them with dots."""
    if sum(s.size.prod() for s in samples) <= pixels and sum(len(s.points) for s in samples) <= dots:
        return list(samples)
    tiles = []
    for sample in samples:
        xs, ys = (np.linspace(0, n, max(1, round(n / side)) + 1).astype(int).tolist() for n in sample.size)
        for y1, y2 in zip(ys, ys[1:]):
            band = sample.cut(0, y1, xs[-1], y2)
            tiles += [band.cut(x1, 0, x2, y2 - y1) for x1, x2 in zip(xs, xs[1:])]
    occupied = np.array([len(tile.points) > 0 for tile in tiles])
    chance = np.where(occupied, max(1, 3 * (~occupied).sum() / max(occupied.sum(), 1)), 1)
    order = np.random.default_rng(seed).choice(len(tiles), len(tiles), replace=False, p=chance / chance.sum())
    order = np.roll(order, -int(occupied[order].argmax()))  # start on a tile with dots
    used = np.cumsum([(tiles[n].size.prod() / pixels, len(tiles[n].points) / dots) for n in order], axis=0)
    return [tiles[n] for n in order[: max(1, (used <= 1).all(1).sum())]]
