"""How well a fitted model finds the labelled dots, and whether it has learnt anything at all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from dotcount.counter.error_range import error_range, independent_units
from dotcount.data.metrics import count_error, point_f1
from dotcount.data.sample import Sample
from dotcount.learning.holdout import Holdout
from dotcount.learning.model import Found, Model

UNLUCKY_DENSITY_ERROR = 15  # percent; a density map's points do not tell how its count might have gone
UNSEEN_MISTAKES = 3  # so many may be usual where none was seen
DECOYS_PER_DOT = 32
DECOY_DISTANCE_IN_REACHES = (1, 3)  # near, so that a model gains nothing by learning which part of an image has dots
LEAST_SHARE_FOUND = 0.1
# Honest fits showed a skill of 0.35 to 1 with detections, and of 0.08 to 0.3 with density maps of very dense crowds.
# Fits to misplaced dots showed under 0.06, or up to 0.22 along with a count error of over 70%.
LEAST_DETECTION_SKILL = 0.1
LEAST_DENSITY_SKILL = 0.02
SKILL_PER_COUNT_ERROR = 0.25  # more, when the counts are out by 100%


@dataclass(frozen=True)
class Scores:
    objects: int
    count_error: float  # percent
    point_f1: float  # percent
    error_range: tuple[float, ...] = ()


def score(found: Sequence[Found], samples: Sequence[Sample], radius_px: float) -> Scores:
    """Score what was found in each sample. A point matches a dot within `radius_px`."""
    true_counts = [len(sample.points) for sample in samples]
    return Scores(
        objects=sum(true_counts),
        count_error=float(count_error([f.count for f in found], true_counts)),
        point_f1=point_f1([f.points for f in found], [sample.points for sample in samples], radius_px),
    )


def score_with_range(found: Sequence[Found], split: Holdout, radius_px: float) -> Scores:
    """Score what was found in the held-out samples."""
    scores = score(found, split.held, radius_px)
    if not split.kind or not scores.objects:
        return scores
    is_density = found[0].boxes is None
    unlucky = max(scores.count_error, UNLUCKY_DENSITY_ERROR) if is_density else 100 - scores.point_f1
    unlucky = max(unlucky, 100 * UNSEEN_MISTAKES / scores.objects)
    units, area_share = independent_units(split.held, [len(sample.points) for sample in split.held]), 1.0
    if split.kind == "strips":  # they show nothing of how images differ, however many they are
        held, rest = (sum(sample.size.prod() for sample in part) for part in (split.held, split.training))
        units, area_share = 1.0, held / (held + rest)
    return replace(scores, error_range=error_range(scores.count_error, unlucky, units, area_share))


def score_classes(model: Model, found: Sequence[Found], split: Holdout, radius_px: float) -> dict[str, Scores]:
    """Each class as if it were the only one."""
    if model.classifier is None:
        return {}
    classes = [model.classifier.classes_of(s.image, s.levels, objects.points) for objects, s in zip(found, split.held)]
    shared_out = []
    for objects in found:
        _, weights, owners = objects.counted_places(model.cell)
        shared_out.append(replace(objects, shares=np.bincount(owners, weights, len(objects.points) + 1)[:-1]))
    scores = {}
    for name in model.classifier.names:
        held = [replace(sample, points=sample.points[sample.classes == name]) for sample in split.held]
        of_class = [objects[named == name] for objects, named in zip(shared_out, classes)]
        scores[name] = score_with_range(of_class, split._replace(held=held), radius_px)
    return scores


def has_learnt(found: Sequence[Found], samples: Sequence[Sample], radius_px: float, cell_px: float) -> bool:
    """Whether a model does better than a guess. The worse it counts, the more skill it must show.

    A good count alone proves nothing, since a guess at the usual number can give one. Nor does a low F1 disprove
    anything, since a density map of a dense crowd has few points.
    """
    counts, true_counts = [objects.count for objects in found], [len(sample.points) for sample in samples]
    if sum(counts) < LEAST_SHARE_FOUND * sum(true_counts):
        return False
    is_density = found[0].shares is None
    error = min(count_error(counts, true_counts) / 100, 1)
    needed = (LEAST_DENSITY_SKILL if is_density else LEAST_DETECTION_SKILL) + SKILL_PER_COUNT_ERROR * error
    return _skill(found, samples, reach_px=cell_px if is_density else radius_px) >= needed


def _skill(found: Sequence[Found], samples: Sequence[Sample], reach_px: float) -> float:
    """How much more often a model responds at a dot than at a decoy near it: 0 by chance, and 1 at best."""
    random = np.random.default_rng(0)
    wins, total = 0.0, 0.0
    for objects, sample in zip(found, samples):
        dots = np.repeat(sample.points, DECOYS_PER_DOT, axis=0)
        distances = reach_px * random.uniform(*DECOY_DISTANCE_IN_REACHES, len(dots))
        angles = random.uniform(0, 2 * np.pi, len(dots))
        decoys = dots + distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        inside = ((decoys >= 0) & (decoys <= sample.size)).all(1)
        dots, decoys = dots[inside], decoys[inside]
        weights = _distance(decoys, sample.points, reach_px) ** 2  # a decoy that lies on another object tells nothing
        wins += weights @ np.sign(_response(objects, dots, reach_px) - _response(objects, decoys, reach_px))
        total += weights.sum()
    return wins / total if total else 1.0  # an object that fills its image leaves no room for a decoy


def _response(found: Found, places: np.ndarray, reach_px: float) -> np.ndarray:
    """What the count is made of at each place: the density, whose cells are one reach wide, or a near detection."""
    if found.shares is None:
        return map_coordinates(found.density, (places[:, ::-1] / reach_px - 0.5).T, order=1, mode="nearest")
    return 1 - _distance(places, found.points, reach_px)


def _distance(places: np.ndarray, points: np.ndarray, reach_px: float) -> np.ndarray:
    """From each place to the nearest point, in reaches, and at most 1."""
    return np.minimum(KDTree(points).query(places)[0] / reach_px, 1)
