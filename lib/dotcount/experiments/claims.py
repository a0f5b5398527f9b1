"""The papers' claims, each as a comparison that the records can settle."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dotcount.experiments import figure3
from dotcount.experiments.object_tables import BOXED, METHODS
from dotcount.experiments.statistics import paired_bootstrap
from dotcount.experiments.study import Study

NOT_MEASURED = ("", "not measured")
Judgement = tuple[str, str]  # the evidence and the verdict


@dataclass(frozen=True)
class Claim:
    table: str
    text: str
    judge: Callable[[Study], Judgement]


def gap(
    *terms: tuple[float, str, str], on: tuple[str, ...] = ("shanghaitech_a",), plus: float = 0
) -> Callable[[Study], Judgement]:
    """The claim that a weighted sum of (weight, row, metric), averaged over some data sets, is above 0."""

    def judge(study: Study) -> Judgement:
        present = {(row.name, row.dataset) for row in study.rows}
        generated = study.scale == "demo" and on[0] in ("shanghaitech_a", *BOXED)
        sets = [d for d in ((study.rows[0].dataset,) if generated else on) if all((t[1], d) in present for t in terms)]
        parts = [[(w, metric, study.images(study.row(row, d))) for w, row, metric in terms] for d in sets]
        seeds = min((len(images) for part in parts for *_, images in part), default=0)
        if not seeds:
            return NOT_MEASURED
        found = paired_bootstrap(parts, plus)
        unit = "MAE" if terms[0][2] == "mae" else "points"
        evidence = f"{found.value:+.1f} {unit} ({found.low:+.1f} to {found.high:+.1f})"
        if len(parts) > 1:
            evidence += f"; above 0 on {sum(paired_bootstrap([part]).value > 0 for part in parts)} of {len(parts)} sets"
        return evidence, _qualified(found.verdict, study, seeds)

    return judge


def lower_error(better: str, worse: str, dataset: str = "shanghaitech_a") -> Callable[[Study], Judgement]:
    return gap((1, worse, "mae"), (-1, better, "mae"), on=(dataset,))


def higher(better: str, worse: str, metric: str = "f1@0.5") -> Callable[[Study], Judgement]:
    return gap((1, better, metric), (-1, worse, metric), on=BOXED)


def _qualified(verdict: str, study: Study, seeds: int) -> str:
    return verdict + " (indicative)" * (seeds < 3 or study.scale != "full")


def _dilation_follows_scale(study: Study) -> Judgement:
    if not (record := study.first_record("ADSCNet")):
        return NOT_MEASURED
    rho = np.array([layer["spearman"] for layer in record["dilations"]])
    verdict = "reproduced" if rho.min() > 0 else "contradicted" if rho.max() < 0 else "not distinguishable"
    evidence = f"rank correlation with head spacing from {rho.min():+.2f} to {rho.max():+.2f}"
    evidence += f", above 0 in {(rho > 0).sum()} of {len(rho)} layers"
    return evidence, _qualified(verdict, study, 1)


def _cost_in_between(study: Study) -> Judgement:
    times = (
        study.table.query("metric == 'ms_per_step'").set_index("row").measured[["Dilation 2", "Adaptive", "Deformable"]]
    )
    if times.isna().any():
        return NOT_MEASURED
    verdict = "reproduced" if times.is_monotonic_increasing else "contradicted"
    return ", ".join(f"{ms:.0f}" for ms in times) + " ms a step", _qualified(verdict, study, 1)


_BENCHMARKS = {  # the name, and the best MAE before the paper in its Table 4
    "shanghaitech_a": ("Part A", 57.0),
    "shanghaitech_b": ("Part B", 6.5),
    "ucf_cc_50": ("UCF_CC_50", 212.2),
    "ucf_qnrf": ("UCF-QNRF", 88.7),
    "trancos": ("TRANCOS", 3.35),
}
_F1 = "f1@0.5"
CLAIMS = [
    Claim(
        "adscnet",
        "SC forgives jitter and kernel changes, but not missing or misplaced objects (Fig. 3)",
        lambda study: figure3.verdict(),
    ),
    Claim("adscnet", "ADNet beats the baseline (by 5.2)", lower_error("ADNet", "Baseline")),
    Claim("adscnet", "ADSCNet beats ADNet (by 5.9)", lower_error("ADSCNet", "ADNet")),
    Claim("adscnet", "ADSCNet beats the baseline (by 11.1)", lower_error("ADSCNet", "Baseline")),
    Claim("adscnet", "Dilations grow with the size of heads (Fig. 5)", _dilation_follows_scale),
    Claim("adscnet", "SC responds evenly, and at the upper left of each head (Fig. 5)", lambda study: NOT_MEASURED),
    Claim("batch_size", "CSRNet gets worse from batch 1 to 32", lower_error("CSRNet, batch 1", "CSRNet, batch 32")),
    Claim("batch_size", "CSRNet* gets better from batch 1 to 32", lower_error("CSRNet*, batch 32", "CSRNet*, batch 1")),
    Claim("batch_size", "CSRNet* at batch 32 beats CSRNet at 1", lower_error("CSRNet*, batch 32", "CSRNet, batch 1")),
    Claim("em_iterations", "One EM iteration beats L2 (by 5.1)", lower_error("SC, 1 EM", "ADNet")),
    *(
        Claim("em_iterations", f"Two iterations beat {n} (by {by})", lower_error("SC, 2 EM", f"SC, {n} EM"))
        for n, by in ((1, 0.8), (3, 2.2), (4, 2.9))
    ),
    Claim("label_noise", "Moving every dot hurts L2", lower_error("L2, 0% moved", "L2, 100% moved")),
    Claim(
        "label_noise",
        "It hurts SC less than L2",
        gap(
            *(
                (w, f"{row} moved", "mae")
                for w, row in ((1, "L2, 100%"), (-1, "L2, 0%"), (-1, "SC, 100%"), (1, "SC, 0%"))
            )
        ),
    ),
    *(
        Claim("sc_across_models", f"SC improves {model} (by {by})", lower_error(f"{model}, SC", f"{model}, L2"))
        for model, by in (("MCNN*", 6.7), ("CSRNet*", 5.5), ("VGG", 5.8))
    ),
    *(
        Claim("dilation", f"{better} beats {worse} (by {by})", lower_error(better, worse))
        for better, worse, by in (
            ("Dilation 2", "Dilation 1", 2.3),
            ("Dilation 2", "Dilation 3", 1.5),
            ("Multi-branch", "Dilation 2", 0.6),
            ("Adaptive", "Dilation 2", 2.9),
            ("Adaptive", "Multi-branch", 2.3),
            ("Adaptive", "DADNet-style", 2.9),
            ("Adaptive", "Deformable", 1.3),
        )
    ),
    Claim("dilation", "Adaptive costs more than static and less than deformable", _cost_in_between),
    *(
        Claim("counting_benchmarks", f"{name}: {text}", judge)
        for dataset, (name, best) in _BENCHMARKS.items()
        for text, judge in (
            ("ADNet beats the baseline", lower_error("ADNet", "Baseline", dataset)),
            ("ADSCNet beats ADNet", lower_error("ADSCNet", "ADNet", dataset)),
            (f"ADSCNet beats the best earlier MAE ({best})", gap((-1, "ADSCNet", "mae"), on=(dataset,), plus=best)),
        )
    ),
    *(
        Claim("sod_f1", f"The pipeline beats {name} at IoU 0.5", higher("Superpixel", name))
        for name in list(METHODS)[:5]
    ),
    Claim(
        "sod_f1",
        "With five training images it loses less than LM",
        gap(
            (1, "LM", _F1),
            (-1, "LM, 5 images", _F1),
            (-1, "Superpixel", _F1),
            (1, "Superpixel, 5 images", _F1),
            on=BOXED,
        ),
    ),
    Claim(
        "sod_f1",
        "From IoU 0.5 to 0.6 it loses less than LM",
        gap((1, "LM", _F1), (-1, "LM", "f1@0.6"), (-1, "Superpixel", _F1), (1, "Superpixel", "f1@0.6"), on=BOXED),
    ),
    Claim("sod_f1", "Its boxes fit better than LM's (F1 at IoU 0.7)", higher("Superpixel", "LM", "f1@0.7")),
    Claim(
        "sod_f1",
        "More proposals raise Faster R-CNN's recall",
        higher("Faster R-CNN, 3000", "Faster R-CNN, 300", "recall@0.5"),
    ),
    Claim("sod_f1", "Selecting by saliency helps", higher("Superpixel", "Superpixel, no saliency")),
    Claim("sod_f1", "Merging by density helps", higher("Superpixel", "Superpixel, no merge")),
    *(
        Claim("boxes_from_dots", f"Our detector beats “{name}” at IoU 0.5", higher("Detector", name))
        for name in ("Superpixel", "Faster R-CNN, 3000", "True dots, fixed box")
    ),
    *(
        Claim(
            "best_counter",
            f"{_BENCHMARKS[dataset][0]}: our counter beats our ADSCNet",
            lower_error("Best", "ADSCNet", dataset),
        )
        for dataset in list(_BENCHMARKS)[:3]
    ),
]


def verdicts(study: Study) -> pd.DataFrame:
    rows = [(claim.text, *claim.judge(study)) for claim in CLAIMS if claim.table == study.name]
    return pd.DataFrame(rows, columns=["claim", "in its favour (95% interval)", "verdict"])
