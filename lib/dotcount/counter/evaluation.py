"""Scoring a results folder against the truth."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from PIL import Image

from dotcount.counter.comparison import BOX, Counts, Objects, SavedResults
from dotcount.counter.evaluation_files import counts_plot, errors_overlay, save_evaluation
from dotcount.data.metrics import CROWD_RADIUS_PX, bias, count_error, f1, hits, mae, match_boxes, match_points, rmse
from dotcount.data.sample import mean_size
from dotcount.errors import InputError, first_few, say
from dotcount.files import PathLike, as_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BOX_OVERLAPS = (0.5, 0.7)


def evaluate(
    folder: PathLike,
    labels: PathLike,
    radius: float | None = None,
    classes: Sequence[str] | str | None = None,
    *,
    out: PathLike | None = None,
    overlays: bool = True,
) -> pd.Series:
    """The figures of an `Evaluation`. Its tables and pictures are saved in `out`, by default FOLDER/evaluation."""
    evaluation = Evaluation(folder, labels, radius, classes)
    try:
        evaluation.save(as_path(folder) / "evaluation" if out is None else out, overlays=overlays)
    except (InputError, OSError) as error:
        if out is not None:
            raise
        say(f"The row for each image, the plot and the overlays are not saved: {error}")
    return evaluation.figures


class Evaluation:
    """A results folder against labels, or against a table of true counts. Only the region that was counted is scored.

    Points match within `radius`, by default half the object size. Errors, precision, recall and F1 are in percent.
    """

    def __init__(
        self,
        folder: PathLike,
        labels: PathLike,
        radius: float | None = None,
        classes: Sequence[str] | str | None = None,
    ) -> None:
        self.results = results = SavedResults(as_path(folder))
        picked = [classes] if isinstance(classes, str) else classes or []
        compared, self.uncounted = results.compare(as_path(labels), picked)
        self.compared = {name: image for name, image in compared.items() if name not in results.checked}
        if not self.compared:
            raise InputError("the counts of these images are the checked labels themselves; count them without those")
        self.objects = {
            name: (image.found, image.true)
            for name, image in self.compared.items()
            if image.found is not None and image.true is not None
        }
        true_boxes = np.concatenate([np.zeros((0, 6)), *(true.rows for _, true in self.objects.values())])[:, BOX]
        self.has_true_boxes = len(true_boxes) > 0 and not np.isnan(true_boxes).any()
        size = mean_size(true_boxes) if self.has_true_boxes else results.journal.job.get("object_size")
        self.radius = radius if radius is not None else size / 2 if size else CROWD_RADIUS_PX
        self.matches = {
            name: match_points(found.points, true.points, self.radius) for name, (found, true) in self.objects.items()
        }

        if left := len(compared) - len(self.compared):
            say(f"{left:,} image(s) have checked labels as their counts, and are left out.")
        if len(compared) < len(results.counts):
            say(f"{len(results.counts) - len(compared):,} counted images have no labels, and are left out.")
        if self.uncounted:
            names = first_few(self.uncounted)
            say(f"{len(self.uncounted):,} labelled image(s) were not counted, so are left out: {names}")
        self.trained_on = self._training_images()

    @cached_property
    def figures(self) -> pd.Series:
        figures = self._point_figures(list(self.compared))
        if self.has_true_boxes and not any(np.isnan(found.rows).any() for found, _ in self.objects.values()):
            pairs = list(self.objects.values())
            for overlap in BOX_OVERLAPS:
                matched = sum(
                    hits(match_boxes(found.rows[:, BOX], true.rows[:, BOX], overlap)) for found, true in pairs
                )
                figures[f"f1@{overlap}"] = _f1(matched, pairs)
        if self.uncounted:
            figures["uncounted_images"] = len(self.uncounted)
        if self.trained_on:
            figures["training_images"] = len(self.trained_on)
            if unseen := [name for name in self.compared if name not in self.trained_on]:
                of_unseen = self._point_figures(unseen)
                figures |= {
                    f"unseen_{name}": of_unseen[name] for name in ("count_error", "f1@point") if name in of_unseen
                }
        figures["bias"] = bias(*zip(*(image.counts for image in self.compared.values())))
        if self.objects:
            matched, found, true = self.images[["matched", "found", "true"]].sum()
            figures |= {"precision": _percent(matched, found), "recall": _percent(matched, true)}
        if len(self.regions):
            figures["region_count_error"] = count_error(*self.regions[["count", "true"]].to_numpy().T)
        return pd.Series(figures | self._class_figures(), name="value").rename_axis("metric")

    @cached_property
    def images(self) -> pd.DataFrame:
        """A row for each image."""
        rows = []
        for name, image in self.compared.items():
            row = {"image": name, **_row(image.counts)}
            if name in self.objects:
                matched, (found, true) = hits(self.matches[name]), map(len, self.objects[name])
                row |= {"found": found, "matched": matched, "missed": true - matched, "false_alarms": found - matched}
                row |= {"precision": _percent(matched, found), "recall": _percent(matched, true)}
                row["f1"] = float(f1(matched, found, true))
            for kind, (count, true_count) in image.by_class.items():
                row |= {f"count_{kind}": count, f"true_{kind}": true_count}
            rows.append(row | {"training_image": "yes" if name in self.trained_on else "no"})
        return pd.DataFrame(rows)

    @cached_property
    def regions(self) -> pd.DataFrame:
        """A row for each image and named region."""
        return pd.DataFrame(
            {"image": name, "region": region, **_row(counts)}
            for name, image in self.compared.items()
            for region, counts in image.by_region.items()
        )

    def plot(self) -> "Figure":
        """Counted against labelled."""
        return counts_plot(self.compared, self.trained_on)

    def overlay(self, image: str) -> Image.Image:
        """An image with its misses and false alarms."""
        if image not in self.objects:
            raise InputError(
                f"{image} has no dots to compare with; those that have are {first_few(list(self.objects))}"
            )
        return errors_overlay(self.compared[image], self.matches[image], self.radius, self.results.channel)

    def save(self, out: PathLike, *, overlays: bool = True) -> None:
        tables = {"images.csv": self.images, "regions.csv": self.regions}
        on_disk = [name for name in self.objects if overlays and Path(self.compared[name].path).is_file()]
        save_evaluation(as_path(out), tables, self.plot(), on_disk, self.overlay)
        say(f"A row for each image, a plot{' and overlays' if on_disk else ''} are in {out}")

    def _repr_html_(self) -> str:
        return self.figures.round(1).to_frame().to_html()

    def _point_figures(self, names: Sequence[str]) -> dict[str, float]:
        counted, true = zip(*(self.compared[name].counts for name in names))
        figures = {"images": len(names), "objects": sum(true), "mae": mae(counted, true), "rmse": rmse(counted, true)}
        figures["count_error"] = count_error(counted, true)
        if self.objects:
            matched = sum(hits(self.matches[name]) for name in names)
            figures |= {"radius_px": self.radius, "f1@point": _f1(matched, [self.objects[name] for name in names])}
        return figures

    def _class_figures(self) -> dict[str, float]:
        """Each class as if it were the only one."""
        figures: dict[str, float] = {}
        scores = []
        for name in dict.fromkeys(kind for image in self.compared.values() for kind in image.by_class):
            counted, true = zip(*(image.by_class[name] for image in self.compared.values() if name in image.by_class))
            figures |= {f"objects_{name}": sum(true), f"count_error_{name}": count_error(counted, true)}
            pairs = [
                (found[found.classes == name], dots[dots.classes == name]) for found, dots in self.objects.values()
            ]
            if any(len(found) or len(dots) for found, dots in pairs):
                matched = sum(hits(match_points(found.points, dots.points, self.radius)) for found, dots in pairs)
                scores.append(_f1(matched, pairs))
                figures[f"f1@point_{name}"] = scores[-1]
        return figures | ({"mean_class_f1": float(np.mean(scores))} if scores else {})

    def _training_images(self) -> set[str]:
        journal = self.results.journal
        if not (digests := set(journal.job.get("trained_on") or ())):
            say("The model does not record its image files. If it was fitted on some of these, the figures flatter it.")
        seen = {name for name in self.compared if journal.images.get(name, {}).get("digest") in digests}
        if seen:
            say(
                f"{len(seen):,} of the {len(self.compared):,} images are the model's own training images, "
                f"so the figures flatter it: {first_few(sorted(seen))}"
            )
        return seen


def _row(counts: Counts) -> Mapping[str, float]:
    return {"count": counts[0], "true": counts[1], "error": counts[0] - counts[1]}


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 100.0


def _f1(matched: int, pairs: Sequence[tuple[Objects, Objects]]) -> float:
    return float(f1(matched, sum(len(found) for found, _ in pairs), sum(len(true) for _, true in pairs)))
