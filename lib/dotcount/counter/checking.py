"""Scoring a model in the course of its fit, and refusing one that has learnt nothing."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from dotcount.counter.budget import DENSITY_METHODS, Budget
from dotcount.counter.report import Report
from dotcount.counter.validation import Scores, has_learnt, score, score_classes, score_with_range
from dotcount.data.metrics import CROWD_RADIUS_PX
from dotcount.data.sample import Sample
from dotcount.errors import InputError
from dotcount.learning.holdout import Holdout
from dotcount.learning.model import Model
from dotcount.learning.tiling import find_in

ENOUGH_TO_JUDGE = 12  # held-out dots; an honest model might miss fewer by bad luck


def with_scores(
    report: Report, model: Model, split: Holdout, size: float, budget: Budget, *, must_learn: bool
) -> Report:
    """The report with the model's scores on the held-out samples, which have set no weight and no threshold."""
    scored_on, radius_px = str(split), _radius_px(model, size)
    held = budget.for_validation(split.held, model.method, size)
    if not split.kind:
        held, scored_on = budget.for_scoring_training(split.training), "its own training images (too few dots for more)"
    split, found = split._replace(held=held), [find_in(model, sample) for sample in held]
    if must_learn and not has_learnt(found, held, radius_px, cell_px=model.cell):
        # A few dots may be missed by bad luck, and a held-out group may be unlike all that the first stage has seen.
        if split.kind != "groups" and sum(len(sample.points) for sample in held) >= ENOUGH_TO_JUDGE:
            raise _learnt_nothing(score(found, held, radius_px), size, budget.minutes)
        check_learnt(model, budget.for_scoring_training(split.training), size, budget)
    by_class = {name: asdict(scores) for name, scores in score_classes(model, found, split, radius_px).items()}
    scores = asdict(score_with_range(found, split, radius_px))
    return replace(report, scored_on=scored_on, class_scores=by_class, **scores)


def check_learnt(model: Model, samples: Sequence[Sample], size: float, budget: Budget) -> None:
    found, radius_px = [find_in(model, sample) for sample in samples], _radius_px(model, size)
    if not has_learnt(found, samples, radius_px, cell_px=model.cell):
        raise _learnt_nothing(score(found, samples, radius_px), size, budget.minutes)


def _radius_px(model: Model, object_size: float) -> float:
    return max(object_size / 2, CROWD_RADIUS_PX) if model.method in DENSITY_METHODS else object_size / 2


def _learnt_nothing(scores: Scores, object_size: float, minutes: float | None) -> InputError:
    causes = [
        "x and y are swapped in the labels",
        "the dots are in other units than pixels, or were made on a resized, turned or different image",
        f"the objects are not about {object_size:.0f} px across (give --object-size), or not in this --channel",
    ]
    if minutes is None:
        causes.append("the objects are so hard to see that they need more labels, or more time (give --minutes)")
    else:
        causes.insert(0, f"{minutes:g} minutes were too little time; leave out --minutes, or give more")
    return InputError(
        f"the model has learnt nothing, so none is kept: it finds the {scores.objects:,} dots that it was checked on "
        f"no better than a guess (point F1 {scores.point_f1:.0f}). Likely causes:\n- " + "\n- ".join(causes)
    )
