"""The runs behind the small-object tables. They need only a CPU, so the `cpu` scale shares those of `full`."""

from typing import Any

from dotcount.detector.model import DetectorRecipe
from dotcount.experiments.object_runs import IOUS, ObjectRun
from dotcount.experiments.table import Row

BOXED = ("nuclei_fluorescence", "nuclei_histology", "nuclei_brightfield", "fly_larvae", "aerial_cars")
PAPERS_OWN = ("fly", "fish", "seagull")
MANY_IMAGES = ("nuclei_fluorescence", "nuclei_histology", "aerial_cars", "fly", "fish", "generated_objects")
TABLE_1 = ("recall@0.5", "precision@0.5", "f1@0.5", "f1@0.6", "f1@0.7")
CURVE = (*(f"f1@{overlap}" for overlap in IOUS), "f1@point", "count_error")
METHODS = {  # row: method and output
    "HOG+SVM": ("hog", ""),
    "Faster R-CNN, 300": ("faster_rcnn", "300"),
    "Faster R-CNN, 3000": ("faster_rcnn", "3000"),
    "SW": ("paper", "SW"),
    "LM": ("paper", "LM"),
    "Superpixel": ("paper", ""),
    "True dots, fixed box": ("true_dots", ""),
}
ABLATIONS = {f"Superpixel, {name}": ("paper", name) for name in ("no merge", "no saliency", "neither", "all seeds")}


def boxed_sets(scale: str) -> tuple[str, ...]:
    return ("generated_objects",) if scale == "demo" else BOXED


def object_row(
    name: str, scale: str, dataset: str, method: str, output: str, metrics: tuple[str, ...], **how: Any
) -> Row:
    if method == "faster_rcnn":
        how["steps"] = 150 if scale == "demo" else 1500
    if method == "detector" and scale == "demo":
        how["recipe"] = DetectorRecipe().lasting(250)
    seeds = 3 if method == "paper" and scale != "demo" else 1
    return Row(name, (ObjectRun(dataset, method, **how),), metrics, seeds, output)


def sod_f1(scale: str) -> list[Row]:
    rows = []
    ways: dict[str, tuple[str, str]] = METHODS | ABLATIONS
    for dataset in boxed_sets(scale) + (() if scale == "demo" else PAPERS_OWN):
        rows += [object_row(name, scale, dataset, *way, TABLE_1) for name, way in ways.items()]
        if dataset in MANY_IMAGES:
            rows += [
                object_row(f"{n}, 5 images", scale, dataset, *METHODS[n], TABLE_1, images=5)
                for n in ("LM", "Superpixel")
            ]
    return rows


def boxes_from_dots(scale: str) -> list[Row]:
    rows = []
    for dataset in boxed_sets(scale) + (() if scale == "demo" else ("honeybees",)):
        metrics = CURVE[-2:] if dataset == "honeybees" else CURVE
        own = (*metrics, "fit_seconds")
        rows.append(object_row("Detector", scale, dataset, "detector", "", own))
        rows.append(
            object_row("Detector, as a user", scale, dataset, "detector", "", (*own, "object_size"), like_a_user=True)
        )
        if dataset != "honeybees":
            rows += [object_row(name, scale, dataset, *way, metrics) for name, way in METHODS.items()]
        for images in (1, 5) if dataset in MANY_IMAGES else ():
            for name, way in (("Detector", ("detector", "")), ("Superpixel", METHODS["Superpixel"])):
                label = f"{name}, {images} image{'s' * (images > 1)}"
                rows.append(object_row(label, scale, dataset, *way, ("f1@0.5", "f1@0.7"), images=images))
    return rows
